//! Python's `str()` and `repr()`. Users hash these texts, so they match to the letter.

use chrono::{Datelike, NaiveTime, Timelike};

use super::arena::Arena;
use super::library::{calendar, dates};
use super::value::{Sequence, Value};
use super::{Error, Result};
use crate::encode::{Encoder, Form};
use crate::raw::{self, Type};

pub fn str<'a>(value: Value<'a>, arena: &'a Arena) -> Result<&'a str> {
    let text = match value {
        Value::Str(text) => return Ok(text),
        Value::DateTime(..) | Value::Date(_) | Value::Time(_) => calendar::iso_format(value, " ", "auto")?,
        Value::Delta(delta) => {
            let (days, seconds, micros) = dates::delta_parts(delta);
            let plural = if days.abs() == 1 { "" } else { "s" };
            let days = if days == 0 { String::new() } else { format!("{days} day{plural}, ") };
            let fraction = if micros == 0 { String::new() } else { format!(".{micros:06}") };
            format!("{days}{}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        Value::Zone(offset) => calendar::zone_name(offset),
        Value::Bson(raw) if !raw.is_container() => bson_text(raw)?,
        _ => repr(value, arena)?,
    };
    arena.text(&text)?.str()
}

pub fn repr<'a>(value: Value<'a>, arena: &'a Arena) -> Result<String> {
    let text = if value.is_dict() {
        let pair = |(key, value): &(_, _)| Ok(format!("{}: {}", repr(*key, arena)?, repr(*value, arena)?));
        let pairs = arena.descend(|| value.pairs(arena)?.iter().map(pair).collect::<Result<Vec<_>>>())?;
        format!("{{{}}}", pairs.join(", "))
    } else if let Some(kind) = value.sequence_kind() {
        let item = |item: &_| repr(*item, arena);
        let items = arena.descend(|| value.items(arena)?.iter().map(item).collect::<Result<Vec<_>>>())?;
        match (kind, items.len(), items.join(", ")) {
            (Sequence::List, _, items) => format!("[{items}]"),
            (Sequence::Tuple, 1, items) => format!("({items},)"),
            (Sequence::Tuple, _, items) => format!("({items})"),
            (Sequence::Set, 0, _) => "set()".to_owned(),
            (Sequence::Set, _, items) => format!("{{{items}}}"),
        }
    } else {
        scalar_repr(value)?
    };
    arena.spend_bytes(text.len())?;
    Ok(text)
}

fn scalar_repr(value: Value<'_>) -> Result<String> {
    Ok(match value {
        Value::None => "None".to_owned(),
        Value::Bool(flag) => if flag { "True" } else { "False" }.to_owned(),
        Value::Int(number) => number.to_string(),
        Value::Big(_) => value.as_big().unwrap_or_default().to_string(),
        Value::Float(number) => float(number),
        Value::Str(text) => quoted(text, is_printable),
        Value::Bytes(bytes) => {
            let letters: String = bytes.iter().copied().map(char::from).collect();
            format!("b{}", quoted(&letters, |letter| (' '..='~').contains(&letter)))
        }
        Value::DateTime(at, offset) => {
            let zone = offset.map(|offset| scalar_repr(Value::Zone(offset))).transpose()?;
            let zone = zone.map(|zone| format!(", tzinfo={zone}")).unwrap_or_default();
            format!("datetime.datetime({}, {}{zone})", date_fields(at.date()), time_fields(at.time()))
        }
        Value::Date(date) => format!("datetime.date({})", date_fields(date)),
        Value::Time(time) => format!("datetime.time({})", time_fields(time)),
        Value::Delta(delta) => {
            let (days, seconds, micros) = dates::delta_parts(delta);
            let fields = [("days", days), ("seconds", seconds), ("microseconds", micros)];
            let fields: Vec<_> =
                fields.iter().filter(|(_, count)| *count != 0).map(|(unit, count)| format!("{unit}={count}")).collect();
            format!("datetime.timedelta({})", if fields.is_empty() { "0".to_owned() } else { fields.join(", ") })
        }
        Value::Zone(0) => "datetime.timezone.utc".to_owned(),
        Value::Zone(offset) => {
            format!("datetime.timezone({})", scalar_repr(Value::Delta(chrono::TimeDelta::seconds(offset.into())))?)
        }
        Value::Bson(raw) if matches!(raw.kind, Type::ObjectId | Type::Decimal128) => {
            format!("{}('{}')", value.type_name(), bson_text(raw)?)
        }
        Value::Bson(raw) => quoted(&bson_text(raw)?, is_printable),
        Value::Items(..) | Value::Dict(_) => return Err(value.expected("a scalar")),
    })
}

fn date_fields(date: chrono::NaiveDate) -> String {
    format!("{}, {}, {}", date.year(), date.month(), date.day())
}

fn time_fields(time: NaiveTime) -> String {
    let start = format!("{}, {}", time.hour(), time.minute());
    match (time.second(), time.nanosecond() / 1000) {
        (0, 0) => start,
        (second, 0) => format!("{start}, {second}"),
        (second, micros) => format!("{start}, {second}, {micros}"),
    }
}

/// A BSON scalar that has no Python form here has the text that a string column gives it.
fn bson_text(value: raw::Value<'_>) -> Result<String> {
    let mut text = Vec::new();
    let written = Encoder::new(Form { extended: false, ..Form::CANONICAL }).text(value, &mut text);
    written
        .ok()
        .and_then(|()| String::from_utf8(text).ok())
        .ok_or_else(|| Error::new(format!("{} cannot be made into text", Value::Bson(value).type_name())))
}

/// The shortest digits that read back the same, with an exponent outside 1e-4 to 1e16.
pub fn float(number: f64) -> String {
    if number.is_nan() {
        return "nan".to_owned();
    }
    with_python_exponent(format!("{number:?}"))
}

/// Python's exponents have a sign and at least two digits.
pub fn with_python_exponent(number: String) -> String {
    match number.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => number,
    }
}

fn is_printable(letter: char) -> bool {
    let is_invisible = matches!(letter, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{e000}'..='\u{f8ff}' | '\u{feff}');
    letter == ' ' || !(letter.is_control() || letter.is_whitespace() || is_invisible)
}

fn quoted(text: &str, is_printable: impl Fn(char) -> bool) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let mut out = String::from(quote);
    for letter in text.chars() {
        match letter {
            '\\' | '\n' | '\r' | '\t' => out.extend(letter.escape_default()),
            _ if letter == quote => out.extend(['\\', quote]),
            _ if is_printable(letter) => out.push(letter),
            ..='\u{ff}' => out += &format!("\\x{:02x}", u32::from(letter)),
            _ => out += &format!("\\u{:04x}", u32::from(letter)),
        }
    }
    out.push(quote);
    out
}
