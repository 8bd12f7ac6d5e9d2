//! The attributes of dates, durations and ObjectIds.

use chrono::{DateTime, Datelike, Timelike};

use super::dates;
use crate::expr::value::Value;
use crate::raw::Type;

pub const NAMES: [&str; 12] = [
    "year",
    "month",
    "day",
    "hour",
    "minute",
    "second",
    "microsecond",
    "tzinfo",
    "days",
    "seconds",
    "microseconds",
    "generation_time",
];

pub fn get<'a>(value: Value<'a>, name: &str) -> Option<Value<'a>> {
    let date = || dates::date(value).ok();
    let time = || dates::time(value).ok();
    Some(Value::Int(match (value, name) {
        (_, "year") => date()?.year().into(),
        (_, "month") => date()?.month().into(),
        (_, "day") => date()?.day().into(),
        (_, "hour") => time()?.hour().into(),
        (_, "minute") => time()?.minute().into(),
        (_, "second") => time()?.second().into(),
        (_, "microsecond") => (time()?.nanosecond() / 1000).into(),
        (Value::DateTime(_, offset), "tzinfo") => return Some(offset.map_or(Value::None, Value::Zone)),
        (Value::Delta(delta), "days") => dates::delta_parts(delta).0,
        (Value::Delta(delta), "seconds") => dates::delta_parts(delta).1,
        (Value::Delta(delta), "microseconds") => dates::delta_parts(delta).2,
        (Value::Bson(id), "generation_time") if id.kind == Type::ObjectId => {
            let seconds = u32::from_be_bytes(*id.bytes.first_chunk()?);
            return Some(Value::DateTime(DateTime::from_timestamp(seconds.into(), 0)?.naive_utc(), Some(0)));
        }
        _ => return None,
    }))
}
