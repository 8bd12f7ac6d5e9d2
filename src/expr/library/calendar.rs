//! Dates to text and back.

use std::fmt::Write as _;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime, SubsecRound, Timelike};

use super::{Builtin, DATE, DATETIME, STRING, builtin, dates};
use crate::expr::arena::Arena;
use crate::expr::value::{Value, is_python_year};
use crate::expr::{Error, Result};

pub const FUNCTIONS: &[Builtin] = &[
    builtin("datetime.datetime.strptime(string, format)", DATETIME, |call| {
        call.arena.spend_steps(call.str(1)?.len())?;
        strptime(call.str(0)?, call.str(1)?).ok_or_else(|| Error::new("the text does not match the format"))
    }),
    builtin("datetime.datetime.strftime(self, format)", STRING, |call| {
        strftime(call.value(0), call.str(1)?, call.arena)
    }),
    builtin("datetime.datetime.fromisoformat(string)", DATETIME, |call| from_iso_format(call.value(0), call.arena)),
    builtin("datetime.date.fromisoformat(string)", DATE, |call| {
        dates::date(from_iso_format(call.value(0), call.arena)?).map(Value::Date)
    }),
];

pub const METHODS: &[Builtin] = &[
    builtin("strftime(format)", STRING, |call| strftime(call.value(0), call.str(1)?, call.arena)),
    builtin("isoformat(sep?, timespec?)", STRING, |call| {
        let (separator, precision) = (call.optional_str(1)?.unwrap_or("T"), call.optional_str(2)?.unwrap_or("auto"));
        call.arena.text(&iso_format(call.value(0), separator, precision)?)
    }),
];

pub fn iso_format(value: Value<'_>, separator: &str, precision: &str) -> Result<String> {
    let clock = |time: NaiveTime| {
        let micros = time.nanosecond() / 1000;
        let length = match precision {
            "hours" => "HH".len(),
            "minutes" => "HH:MM".len(),
            "auto" if micros == 0 => "HH:MM:SS".len(),
            "seconds" => "HH:MM:SS".len(),
            "milliseconds" => "HH:MM:SS.mmm".len(),
            "auto" | "microseconds" => "HH:MM:SS.mmmmmm".len(),
            _ => return Err(Error::new("the timespec is not valid")),
        };
        Ok(format!("{:02}:{:02}:{:02}.{micros:06}", time.hour(), time.minute(), time.second())[..length].to_owned())
    };
    match value {
        Value::DateTime(at, offset) => {
            let offset = offset.map(|offset| offset_text(offset, ":")).unwrap_or_default();
            Ok(format!("{}{separator}{}{offset}", at.date(), clock(at.time())?))
        }
        Value::Time(time) => clock(time),
        _ => Ok(dates::date(value)?.to_string()),
    }
}

pub fn zone_name(offset: i32) -> String {
    if offset == 0 { "UTC".to_owned() } else { format!("UTC{}", offset_text(offset, ":")) }
}

fn offset_text(offset: i32, colon: &str) -> String {
    let minutes = offset.abs() / 60;
    format!("{}{:02}{colon}{:02}", if offset < 0 { '-' } else { '+' }, minutes / 60, minutes % 60)
}

/// Rewrites those directives for which `replacement` has chrono's spelling.
fn translate(format: &str, replacement: impl Fn(char) -> Option<String>) -> String {
    let mut out = String::new();
    let mut letters = format.chars();
    while let Some(letter) = letters.next() {
        match (letter == '%').then(|| letters.next()).flatten() {
            Some(directive) => out += &replacement(directive).unwrap_or_else(|| format!("%{directive}")),
            None => out.push(letter),
        }
    }
    out
}

/// Python's date for a time that has none.
fn default_date() -> NaiveDate {
    NaiveDate::from_ymd_opt(1900, 1, 1).expect("the date is valid")
}

pub fn strftime<'a>(value: Value<'a>, format: &str, arena: &'a Arena) -> Result<Value<'a>> {
    arena.spend_steps(format.len())?;
    let (at, offset): (NaiveDateTime, _) = match value {
        Value::DateTime(at, offset) => (at, offset),
        Value::Time(time) => (default_date().and_time(time), None),
        _ => (dates::date(value)?.into(), None),
    };
    let format = translate(format, |directive| match directive {
        'f' => Some("%6f".to_owned()),
        'z' => Some(offset.map(|offset| offset_text(offset, "")).unwrap_or_default()),
        'Z' => Some(offset.map(zone_name).unwrap_or_default()),
        _ => None,
    });
    let mut text = String::new();
    write!(text, "{}", at.format(&format)).map_err(|_| Error::new("the date format is not valid"))?;
    arena.text(&text)
}

fn strptime(text: &str, format: &str) -> Option<Value<'static>> {
    let format = translate(&format.replace(".%f", "%.f"), |directive| match directive {
        'f' => Some("%6f".to_owned()),
        'z' => Some("%#z".to_owned()),
        _ => None,
    });
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(&format)).ok()?;
    // chrono wants every field, where Python has defaults. Setting one that is there already fails, and changes nothing.
    if parsed.year_mod_100().is_none() && parsed.isoyear().is_none() {
        parsed.set_year(1900).ok();
    }
    if parsed.to_naive_date().is_err() {
        parsed.set_month(1).ok();
        parsed.set_day(1).ok();
    }
    parsed.set_ampm(false).ok();
    parsed.set_hour12(12).ok();
    parsed.set_minute(0).ok();
    parsed.set_second(0).ok();
    let time = parsed.to_naive_time().ok().filter(|time| time.nanosecond() < 1_000_000_000)?;
    let date = parsed.to_naive_date().ok().filter(is_python_year)?;
    let offset = parsed.offset().map_or(Some(None), |offset| (offset.abs() < 86_400).then_some(Some(offset)))?;
    Some(Value::DateTime(date.and_time(time.trunc_subsecs(6)), offset))
}

/// A datetime passes as it is, since `cluster_time` is one here and text in the Python tap.
pub fn from_iso_format<'a>(value: Value<'a>, arena: &Arena) -> Result<Value<'a>> {
    if let Value::DateTime(..) = value {
        return Ok(value);
    }
    let text = value.str()?;
    arena.spend_steps(32 + text.len())?;
    let (date, time) = text.split_once(['T', ' ']).unwrap_or((text, "00"));
    let zone = if time.contains(['Z', '+', '-']) { "%z" } else { "" };
    let day = if date.contains('-') { "%Y-%m-%d" } else { "%Y%m%d" };
    let text = format!("{date}T{time}");
    ["%H:%M:%S.%f", "%H:%M", "%H%M%S.%f", "%H%M", "%H"]
        .iter()
        .find_map(|clock| strptime(&text, &format!("{day}T{clock}{zone}")))
        .ok_or_else(|| Error::new("the text is not an ISO 8601 date"))
}
