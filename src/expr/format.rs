//! Python's two formatting languages: the specs of f-strings, and `%` templates.

use std::sync::LazyLock;

use num_traits::Signed;
use regex::{Captures, Regex};

use super::arena::Arena;
use super::library::calendar;
use super::value::{Sequence, Value};
use super::{Error, Result, text};

/// No float has more digits after its point.
const MAX_PRECISION: usize = 1100;

static SPEC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)^(?:(.)?([<>=^]))?([-+ ])?(#)?(0)?([0-9]{1,9})?([,_])?(?:\.([0-9]{1,9}))?([bdeEfFgGosxX%])?$")
        .expect("the pattern is valid")
});

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)%(?:\(([^()]*)\))?([-+ #0]*)([0-9]{1,9})?(?:\.([0-9]{1,9}))?(.?)").expect("the pattern is valid")
});

#[derive(Debug, Default)]
pub struct Spec {
    fill: Option<char>,
    align: Option<char>,
    width: usize,
    sign: Option<char>,
    prefixed: bool,
    zero_padded: bool,
    grouping: Option<char>,
    precision: Option<usize>,
    style: Option<char>,
}

fn letter(captures: &Captures<'_>, group: usize) -> Option<char> {
    captures.get(group)?.as_str().chars().next()
}

fn count(captures: &Captures<'_>, group: usize) -> Option<usize> {
    captures.get(group)?.as_str().parse().ok()
}

/// `format(value, spec)`.
pub fn with_spec<'a>(value: Value<'a>, spec: &str, arena: &'a Arena) -> Result<Value<'a>> {
    if spec.is_empty() {
        return text::str(value, arena).map(Value::Str);
    }
    if matches!(value, Value::DateTime(..) | Value::Date(_) | Value::Time(_)) {
        return calendar::strftime(value, spec, arena);
    }
    arena.spend_steps(8 + spec.len())?;
    let parts = SPEC.captures(spec).ok_or_else(|| Error::new("a format spec is not valid"))?;
    let spec = Spec {
        fill: letter(&parts, 1),
        align: letter(&parts, 2),
        sign: letter(&parts, 3),
        prefixed: parts.get(4).is_some(),
        zero_padded: parts.get(5).is_some(),
        width: count(&parts, 6).unwrap_or(0),
        grouping: letter(&parts, 7),
        precision: count(&parts, 8),
        style: letter(&parts, 9),
    };
    arena.text(&spec.apply(value, arena)?)
}

/// `template % values`.
pub fn percent<'a>(template: &'a str, values: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    arena.spend_steps(template.len() / 8)?;
    let mut unused = if let Value::Items(Sequence::Tuple, items) = values { items } else { arena.slice(&[values])? };
    let mismatch = || Error::new("a % template and its values do not match");
    let mut out = String::new();
    let mut copied = 0;
    for parts in PLACEHOLDER.captures_iter(template) {
        arena.spend_steps(8)?;
        let whole = parts.get_match();
        out += &template[copied..whole.start()];
        copied = whole.end();
        if whole.as_str() == "%%" {
            out.push('%');
            continue;
        }
        let value = match parts.get(1) {
            Some(key) => values.lookup(Value::Str(key.as_str()), arena)?,
            None => unused.split_off_first().copied(),
        };
        out += &placeholder(&parts, value.ok_or_else(mismatch)?, arena)?;
    }
    if !unused.is_empty() && !values.is_dict() {
        return Err(mismatch());
    }
    arena.text(&(out + &template[copied..]))
}

fn placeholder<'a>(parts: &Captures<'_>, value: Value<'a>, arena: &'a Arena) -> Result<String> {
    let (value, style) = match (letter(parts, 5), value) {
        (Some('s'), _) => (Value::Str(text::str(value, arena)?), 's'),
        (Some('r'), _) => (arena.text(&text::repr(value, arena)?)?, 's'),
        (Some('d' | 'i'), Value::Float(number)) => (Value::truncated(number, arena)?, 'd'),
        (Some('d' | 'i'), _) => (value, 'd'),
        (Some(style @ ('e' | 'E' | 'f' | 'F' | 'g' | 'G' | 'o' | 'x' | 'X')), _) => (value, style),
        _ => return Err(Error::new("a % template is not valid")),
    };
    let flags = &parts[2];
    let zero_padded = flags.contains('0') && !flags.contains('-') && style != 's';
    let spec = Spec {
        align: (!zero_padded).then_some(if flags.contains('-') { '<' } else { '>' }),
        sign: ['+', ' '].into_iter().find(|sign| flags.contains(*sign)),
        prefixed: flags.contains('#'),
        zero_padded,
        width: count(parts, 3).unwrap_or(0),
        precision: count(parts, 4),
        style: Some(style),
        ..Spec::default()
    };
    spec.apply(value, arena)
}

impl Spec {
    pub fn padding(fill: char, align: char, width: usize) -> Self {
        Self { fill: Some(fill), align: Some(align), width, ..Self::default() }
    }

    fn apply<'a>(&self, value: Value<'a>, arena: &'a Arena) -> Result<String> {
        let unfit = || Error::new(format!("the format does not apply to {}", value.type_name()));
        match (self.style, value.as_big(), value.approximate()) {
            (None | Some('s'), _, None) => {
                let text = if let Value::Bson(_) = value { text::str(value, arena)? } else { value.str()? };
                let end = self.precision.and_then(|length| text.char_indices().nth(length));
                self.pad("", &text[..end.map_or(text.len(), |(end, _)| end)], '<', arena)
            }
            (None | Some('d' | 'b' | 'o' | 'x' | 'X'), Some(_), _) if self.precision.is_some() => Err(unfit()),
            (None | Some('d' | 'b' | 'o' | 'x' | 'X'), Some(number), _) => {
                let (radix, prefix) = match self.style {
                    Some('b') => (2, "0b"),
                    Some('o') => (8, "0o"),
                    Some('x' | 'X') => (16, "0x"),
                    _ => (10, ""),
                };
                let prefix = if self.prefixed { prefix } else { "" };
                self.number(number.is_negative(), prefix, &number.abs().to_str_radix(radix), "", arena)
            }
            (None | Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%'), _, Some(number)) => {
                if self.precision > Some(MAX_PRECISION) {
                    return Err(Error::new(format!("a precision is over {MAX_PRECISION}")));
                }
                arena.spend_steps(self.precision.unwrap_or(0))?;
                let text = self.unsigned_float(number.abs());
                let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
                self.number(number.is_sign_negative() && !number.is_nan(), "", digits, rest, arena)
            }
            _ => Err(unfit()),
        }
    }

    fn unsigned_float(&self, number: f64) -> String {
        let precision = self.precision.unwrap_or(6);
        match self.style {
            Some('%') => format!("{:.precision$}%", number * 100.0).to_lowercase(),
            _ if !number.is_finite() => text::float(number),
            Some('f' | 'F') => format!("{number:.precision$}"),
            Some('e' | 'E') => text::with_python_exponent(format!("{number:.precision$e}")),
            None if self.precision.is_none() => text::float(number),
            _ => self.significant_digits(number, precision.max(1)),
        }
    }

    /// The style `g`. With no style the result keeps a digit after its point, and so takes an exponent sooner.
    fn significant_digits(&self, number: f64, digits: usize) -> String {
        let trim = |text: &str| {
            let is_padded = text.contains('.') && !self.prefixed;
            if is_padded { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
        };
        let scientific = format!("{number:.*e}", digits - 1);
        let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
        let exponent: isize = exponent.parse().unwrap_or(0);
        if exponent < -4 || exponent >= digits as isize - isize::from(self.style.is_none()) {
            return format!("{}e{exponent:+03}", trim(mantissa));
        }
        let fixed = trim(&format!("{number:.*}", (digits as isize - 1 - exponent) as usize));
        if self.style.is_none() && !fixed.contains('.') { fixed + ".0" } else { fixed }
    }

    fn number(&self, is_negative: bool, prefix: &str, digits: &str, rest: &str, arena: &Arena) -> Result<String> {
        let sign = if is_negative { Some('-') } else { self.sign.filter(|sign| *sign != '-') };
        let mut head: String = sign.into_iter().chain(prefix.chars()).collect();
        let mut body = self.grouped(digits, self.width.saturating_sub(head.len() + rest.len()), arena)? + rest;
        if self.style.is_some_and(|style| style.is_ascii_uppercase()) {
            head.make_ascii_uppercase();
            body.make_ascii_uppercase();
        }
        self.pad(&head, &body, if self.zero_padded { '=' } else { '>' }, arena)
    }

    /// Padding zeros are grouped like the digits, up to `width`.
    fn grouped(&self, digits: &str, width: usize, arena: &Arena) -> Result<String> {
        let Some(separator) = self.grouping else { return Ok(digits.to_owned()) };
        arena.spend_steps(width)?;
        let size = if matches!(self.style, Some('b' | 'o' | 'x' | 'X')) { 4 } else { 3 };
        let width = if self.zero_padded && self.align.is_none() { width } else { 0 };
        let mut reversed = String::new();
        for (index, digit) in digits.chars().rev().chain(std::iter::repeat('0')).enumerate() {
            if index >= digits.len() && reversed.len() >= width {
                break;
            }
            reversed.extend((index > 0 && index % size == 0).then_some(separator));
            reversed.push(digit);
        }
        Ok(reversed.chars().rev().collect())
    }

    /// Fills to the width. The alignment `=` puts the filling between `head` and `body`.
    pub fn pad(&self, head: &str, body: &str, default_align: char, arena: &Arena) -> Result<String> {
        arena.spend_bytes(self.width.saturating_mul(4).saturating_add(body.len()))?;
        let fill = self.fill.unwrap_or(if self.zero_padded { '0' } else { ' ' }).to_string();
        let missing = self.width.saturating_sub(head.len() + body.chars().count());
        let (before, between, after) = match self.align.unwrap_or(default_align) {
            '<' => (0, 0, missing),
            '^' => (missing / 2, 0, missing.div_ceil(2)),
            '=' => (0, missing, 0),
            _ => (missing, 0, 0),
        };
        Ok([&fill.repeat(before), head, &fill.repeat(between), body, &fill.repeat(after)].concat())
    }
}
