//! `json.dumps` and `json.loads`, with Python's spacing, escapes and numbers.

use std::cmp::Ordering;

use ruff_python_ast::Operator;

use super::{ANY, Builtin, Call, STRING, builtin, collections};
use crate::expr::arena::Arena;
use crate::expr::value::Value;
use crate::expr::{Error, Result, arithmetic, text};

pub const FUNCTIONS: &[Builtin] = &[
    builtin("json.dumps(obj, indent?, separators?, sort_keys?, ensure_ascii?, default?)", STRING, dumps),
    builtin("json.loads(s)", ANY, |call| {
        let text = call.str(0)?;
        // The parsed tree takes many times the room of its text.
        call.arena.spend_steps(text.len() / 4)?;
        load(&serde_json::from_str(text).map_err(|_| Error::new("the text is not JSON"))?, call.arena)
    }),
];

/// A dict key as JSON and BSON need it: text.
pub fn key<'a>(key: Value<'a>, arena: &'a Arena) -> Result<&'a str> {
    literal(key).map_or_else(|| text::str(key, arena), Ok)
}

fn literal(value: Value<'_>) -> Option<&'static str> {
    match value {
        Value::None => Some("null"),
        Value::Bool(flag) => Some(if flag { "true" } else { "false" }),
        Value::Float(f64::INFINITY) => Some("Infinity"),
        Value::Float(f64::NEG_INFINITY) => Some("-Infinity"),
        Value::Float(number) if number.is_nan() => Some("NaN"),
        _ => None,
    }
}

fn load<'a>(json: &serde_json::Value, arena: &'a Arena) -> Result<Value<'a>> {
    use serde_json::Value as Json;
    match json {
        Json::Null => Ok(Value::None),
        Json::Bool(flag) => Ok(Value::Bool(*flag)),
        Json::Number(number) => match number.as_i128() {
            Some(integer) => Value::from_big(&integer.into(), arena),
            None => Ok(number.as_f64().map_or(Value::None, Value::Float)),
        },
        Json::String(text) => arena.text(text),
        Json::Array(items) => Value::list(items.iter().map(|item| load(item, arena)), arena),
        Json::Object(fields) => {
            let pairs = fields.iter().map(|(key, value)| Ok((arena.text(key)?, load(value, arena)?)));
            Value::dict(pairs.collect::<Result<Vec<_>>>()?, arena)
        }
    }
}

fn dumps<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let indent = match call.given(1) {
        None => None,
        Some(Value::Str(indent)) => Some(indent),
        Some(width) => Some(arithmetic::binary(Value::Str(" "), Operator::Mult, width, call.arena)?.str()?),
    };
    let (comma, colon) = match call.given(2).map(|separators| separators.items(call.arena)).transpose()? {
        None => (if indent.is_some() { "," } else { ", " }, ": "),
        Some([comma, colon]) => (comma.str()?, colon.str()?),
        Some(_) => return Err(Error::new("separators must be a pair")),
    };
    let mut dump = Dump {
        out: String::new(),
        arena: call.arena,
        indent,
        comma,
        colon,
        sort_keys: call.value(3).is_true(),
        ascii_only: call.arguments[4].is_none_or(Value::is_true),
    };
    dump.value(call.value(0), 0)?;
    call.arena.text(&dump.out)
}

struct Dump<'a> {
    out: String,
    arena: &'a Arena,
    indent: Option<&'a str>,
    comma: &'a str,
    colon: &'a str,
    sort_keys: bool,
    ascii_only: bool,
}

impl<'a> Dump<'a> {
    fn put(&mut self, text: &str) -> Result<()> {
        self.arena.spend_bytes(text.len() + 1)?;
        self.out += text;
        Ok(())
    }

    fn value(&mut self, value: Value<'a>, level: usize) -> Result<()> {
        let arena = self.arena;
        match value {
            _ if let Some(literal) = literal(value) => self.put(literal),
            Value::Int(_) | Value::Big(_) | Value::Float(_) => self.put(text::str(value, arena)?),
            _ if value.is_dict() => {
                let mut entries = collections::entries(value, arena)?.items(arena)?.to_vec();
                if self.sort_keys {
                    entries = collections::sorted(&entries, Ordering::Less, arena)?;
                }
                self.container(["{", "}"], &entries, level, |dump, entry| {
                    let entry = entry.items(arena)?;
                    dump.string(key(entry[0], arena)?)?;
                    dump.put(dump.colon)?;
                    dump.value(entry[1], level + 1)
                })
            }
            _ if value.sequence_kind().is_some() => {
                self.container(["[", "]"], value.items(arena)?, level, |dump, item| dump.value(item, level + 1))
            }
            // As with `default=str`.
            _ => self.string(text::str(value, arena)?),
        }
    }

    fn container(
        &mut self,
        [open, close]: [&str; 2],
        items: &[Value<'a>],
        level: usize,
        write: impl Fn(&mut Self, Value<'a>) -> Result<()>,
    ) -> Result<()> {
        let arena = self.arena;
        self.put(open)?;
        for (index, item) in items.iter().enumerate() {
            self.put(if index > 0 { self.comma } else { "" })?;
            self.new_line(level + 1)?;
            arena.descend(|| write(self, *item))?;
        }
        if !items.is_empty() {
            self.new_line(level)?;
        }
        self.put(close)
    }

    fn new_line(&mut self, level: usize) -> Result<()> {
        let Some(indent) = self.indent else { return Ok(()) };
        self.put("\n")?;
        (0..level).try_for_each(|_| self.put(indent))
    }

    fn string(&mut self, text: &str) -> Result<()> {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ascii_only || quoted.bytes().all(|byte| byte < 0x7f) {
            return self.put(&quoted);
        }
        quoted.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => self.put(char::from(byte).encode_utf8(&mut [0; 4])),
            _ => self.put(&format!("\\u{unit:04x}")),
        })
    }
}
