//! The `datetime` module: making dates and durations, and arithmetic on them. A naive datetime is in UTC.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, SubsecRound, TimeDelta, Timelike, Utc};
use ruff_python_ast::Operator;

use super::{ANY, ARRAY, Builtin, Call, DATE, DATETIME, INTEGER, NUMBER, builtin};
use crate::expr::arithmetic::division_by_zero;
use crate::expr::value::{Sequence, Value, is_python_year};
use crate::expr::{Error, Result};

const SECOND: i128 = 1_000_000;
const DAY: i128 = 86_400 * SECOND;
const MAX_DAYS: i128 = 999_999_999;

pub const FUNCTIONS: &[Builtin] = &[
    builtin("datetime.datetime(year, month, day, hour?, minute?, second?, microsecond?, tzinfo?)", DATETIME, |call| {
        replace(Value::DateTime(NaiveDateTime::default(), None), call.arguments)
    }),
    builtin("datetime.datetime.now(tz?)", DATETIME, |call| in_zone(now(), zone(call.value(0))?)),
    builtin("datetime.datetime.utcnow()", DATETIME, |_| in_zone(now(), None)),
    builtin("datetime.datetime.today()", DATETIME, |_| in_zone(now(), None)),
    builtin("datetime.datetime.fromtimestamp(timestamp, tz?)", DATETIME, |call| {
        in_zone(from_timestamp(call.value(0))?, zone(call.value(1))?)
    }),
    builtin("datetime.datetime.utcfromtimestamp(timestamp)", DATETIME, |call| {
        in_zone(from_timestamp(call.value(0))?, None)
    }),
    builtin("datetime.datetime.combine(date, time, tzinfo?)", DATETIME, |call| {
        Ok(Value::DateTime(date(call.value(0))?.and_time(time(call.value(1))?), zone(call.value(2))?))
    }),
    builtin("datetime.date(year, month, day)", DATE, |call| {
        with_date(NaiveDate::default(), call.arguments).map(Value::Date)
    }),
    builtin("datetime.date.today()", DATE, |_| Ok(Value::Date(now().date()))),
    builtin("datetime.date.fromtimestamp(timestamp)", DATE, |call| {
        Ok(Value::Date(from_timestamp(call.value(0))?.date()))
    }),
    builtin("datetime.time(hour?, minute?, second?, microsecond?)", ANY, |call| {
        with_time(NaiveTime::MIN, call.arguments).map(Value::Time)
    }),
    builtin(
        "datetime.timedelta(days?, seconds?, microseconds?, milliseconds?, minutes?, hours?, weeks?)",
        ANY,
        timedelta,
    ),
    builtin("datetime.timezone(offset)", ANY, |call| match call.value(0) {
        Value::Delta(offset) if offset.num_days() == 0 => Ok(Value::Zone(offset.num_seconds() as i32)),
        other => Err(other.expected("a timedelta of less than a day")),
    }),
];

pub const METHODS: &[Builtin] = &[
    builtin("date()", DATE, |call| date(call.value(0)).map(Value::Date)),
    builtin("time()", ANY, |call| time(call.value(0)).map(Value::Time)),
    builtin("timestamp()", NUMBER, |call| {
        Ok(Value::Float(instant(call.value(0))?.and_utc().timestamp_micros() as f64 / 1e6))
    }),
    builtin("astimezone(tz?)", DATETIME, |call| in_zone(instant(call.value(0))?, zone(call.value(1))?.or(Some(0)))),
    builtin("weekday()", INTEGER, |call| Ok(Value::Int(date(call.value(0))?.weekday().num_days_from_monday().into()))),
    builtin("isoweekday()", INTEGER, |call| Ok(Value::Int(date(call.value(0))?.weekday().number_from_monday().into()))),
    builtin("toordinal()", INTEGER, |call| Ok(Value::Int(date(call.value(0))?.num_days_from_ce().into()))),
    builtin("isocalendar()", ARRAY, |call| {
        let day = date(call.value(0))?;
        let parts =
            [day.iso_week().year().into(), day.iso_week().week().into(), day.weekday().number_from_monday().into()];
        Value::sequence(Sequence::Tuple, &parts.map(Value::Int), call.arena)
    }),
    builtin("total_seconds()", NUMBER, |call| match call.value(0) {
        Value::Delta(delta) => Ok(Value::Float(micros(delta) as f64 / 1e6)),
        other => Err(other.expected("timedelta")),
    }),
];

pub fn constant(name: &str) -> Option<Value<'static>> {
    matches!(name, "datetime.timezone.utc" | "datetime.UTC").then_some(Value::Zone(0))
}

pub fn utc(wall: NaiveDateTime, offset: Option<i32>) -> NaiveDateTime {
    wall - TimeDelta::seconds(offset.unwrap_or(0).into())
}

pub fn date(value: Value<'_>) -> Result<NaiveDate> {
    match value {
        Value::DateTime(at, _) => Ok(at.date()),
        Value::Date(date) => Ok(date),
        _ => Err(value.expected("a date or a datetime")),
    }
}

pub fn time(value: Value<'_>) -> Result<NaiveTime> {
    match value {
        Value::DateTime(at, _) => Ok(at.time()),
        Value::Time(time) => Ok(time),
        _ => Err(value.expected("a time or a datetime")),
    }
}

/// Days, seconds and microseconds, of which only the days may be negative.
pub fn delta_parts(delta: TimeDelta) -> (i64, i64, i64) {
    let (days, rest) = (micros(delta).div_euclid(DAY), micros(delta).rem_euclid(DAY));
    (days as i64, (rest / SECOND) as i64, (rest % SECOND) as i64)
}

pub fn out_of_range() -> Error {
    Error::new("a date, a time or a duration is out of range")
}

/// Sets those of year, month, day, hour, minute, second, microsecond and tzinfo that are given.
pub fn replace<'a>(value: Value<'a>, fields: &[Option<Value<'a>>]) -> Result<Value<'a>> {
    match value {
        Value::DateTime(at, offset) => {
            let at = with_date(at.date(), fields)?.and_time(with_time(at.time(), &fields[3..])?);
            Ok(Value::DateTime(at, fields[7].map_or(Ok(offset), zone)?))
        }
        Value::Date(date) => with_date(date, fields).map(Value::Date),
        Value::Time(time) => with_time(time, &fields[3..]).map(Value::Time),
        _ => Err(value.expected("a date or a datetime")),
    }
}

/// `None` when the operator does not apply to these types.
pub fn arithmetic<'a>(left: Value<'a>, operator: Operator, right: Value<'a>) -> Result<Option<Value<'a>>> {
    use Value::{Date, Delta, Float, Int};
    let shifted = |at: NaiveDateTime, by| at.checked_add_signed(by).filter(is_python_year).ok_or_else(out_of_range);
    let whole_days = |delta| TimeDelta::days(delta_parts(delta).0);
    Ok(Some(match (left, operator, right) {
        (Delta(_), Operator::Div | Operator::FloorDiv | Operator::Mod, _) if !right.is_true() => {
            return Err(division_by_zero());
        }
        (Value::DateTime(at, offset), Operator::Add, Delta(by))
        | (Delta(by), Operator::Add, Value::DateTime(at, offset)) => Value::DateTime(shifted(at, by)?, offset),
        (Value::DateTime(at, offset), Operator::Sub, Delta(by)) => Value::DateTime(shifted(at, -by)?, offset),
        (Value::DateTime(..), Operator::Sub, Value::DateTime(..)) => Delta(instant(left)? - instant(right)?),
        (Date(date), Operator::Add, Delta(by)) | (Delta(by), Operator::Add, Date(date)) => {
            Date(shifted(date.into(), whole_days(by))?.date())
        }
        (Date(date), Operator::Sub, Delta(by)) => Date(shifted(date.into(), -whole_days(by))?.date()),
        (Date(left), Operator::Sub, Date(right)) => Delta(left - right),
        (Delta(left), Operator::Add, Delta(right)) => Delta(duration(micros(left) + micros(right))?),
        (Delta(left), Operator::Sub, Delta(right)) => Delta(duration(micros(left) - micros(right))?),
        (Delta(left), Operator::Div, Delta(right)) => Float(micros(left) as f64 / micros(right) as f64),
        (Delta(left), Operator::FloorDiv, Delta(right)) => {
            Int(num_integer::div_floor(micros(left), micros(right)).try_into().map_err(|_| out_of_range())?)
        }
        (Delta(left), Operator::Mod, Delta(right)) => {
            Delta(duration(num_integer::mod_floor(micros(left), micros(right)))?)
        }
        (Delta(delta), Operator::Mult, factor @ (Int(_) | Float(_)))
        | (factor @ (Int(_) | Float(_)), Operator::Mult, Delta(delta)) => {
            Delta(duration(scaled(factor, micros(delta))?)?)
        }
        (Delta(delta), Operator::Div, Int(_) | Float(_)) => {
            Delta(duration(rounded(micros(delta) as f64 / right.float()?)?)?)
        }
        (Delta(delta), Operator::FloorDiv, Int(by)) => {
            Delta(duration(num_integer::div_floor(micros(delta), by.into()))?)
        }
        _ => return Ok(None),
    }))
}

fn now() -> NaiveDateTime {
    Utc::now().naive_utc().trunc_subsecs(6)
}

fn instant(value: Value<'_>) -> Result<NaiveDateTime> {
    match value {
        Value::DateTime(at, offset) => Ok(utc(at, offset)),
        _ => Err(value.expected("datetime")),
    }
}

fn zone(value: Value<'_>) -> Result<Option<i32>> {
    match value {
        Value::None => Ok(None),
        Value::Zone(offset) => Ok(Some(offset)),
        _ => Err(value.expected("timezone")),
    }
}

fn in_zone(instant: NaiveDateTime, offset: Option<i32>) -> Result<Value<'static>> {
    let wall = instant + TimeDelta::seconds(offset.unwrap_or(0).into());
    is_python_year(&wall).then_some(Value::DateTime(wall, offset)).ok_or_else(out_of_range)
}

fn from_timestamp(seconds: Value<'_>) -> Result<NaiveDateTime> {
    let at = DateTime::UNIX_EPOCH.naive_utc().checked_add_signed(duration(scaled(seconds, SECOND)?)?);
    at.filter(is_python_year).ok_or_else(out_of_range)
}

fn field(given: Option<Value<'_>>, current: u32) -> Result<u32> {
    given.map_or(Ok(current), |value| value.int()?.try_into().map_err(|_| out_of_range()))
}

fn with_date(date: NaiveDate, fields: &[Option<Value<'_>>]) -> Result<NaiveDate> {
    let year = field(fields[0], date.year().unsigned_abs())?.try_into().map_err(|_| out_of_range())?;
    let date = NaiveDate::from_ymd_opt(year, field(fields[1], date.month())?, field(fields[2], date.day())?);
    date.filter(is_python_year).ok_or_else(out_of_range)
}

fn with_time(time: NaiveTime, fields: &[Option<Value<'_>>]) -> Result<NaiveTime> {
    let [hour, minute, second] =
        [field(fields[0], time.hour())?, field(fields[1], time.minute())?, field(fields[2], time.second())?];
    let micros = field(fields[3], time.nanosecond() / 1000)?;
    NaiveTime::from_hms_micro_opt(hour, minute, second, micros).filter(|_| micros < 1_000_000).ok_or_else(out_of_range)
}

fn timedelta<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let units = [DAY, SECOND, 1, 1000, 60 * SECOND, 3600 * SECOND, 7 * DAY];
    let mut total = 0_i128;
    for (count, unit) in call.arguments.iter().zip(units) {
        total = total.saturating_add(count.map_or(Ok(0), |count| scaled(count, unit))?);
    }
    duration(total).map(Value::Delta)
}

fn micros(delta: TimeDelta) -> i128 {
    i128::from(delta.num_seconds()) * SECOND + i128::from(delta.subsec_micros())
}

fn duration(micros: i128) -> Result<TimeDelta> {
    if !(-MAX_DAYS..=MAX_DAYS).contains(&(micros / DAY)) {
        return Err(out_of_range());
    }
    Ok(TimeDelta::seconds((micros / SECOND) as i64) + TimeDelta::microseconds((micros % SECOND) as i64))
}

/// `count` times `unit`. The whole part is multiplied apart, so that a large count keeps its microseconds.
fn scaled(count: Value<'_>, unit: i128) -> Result<i128> {
    let (whole, fraction) = match count.as_int() {
        Some(whole) => (whole.into(), 0.0),
        None => (rounded(count.float()?.trunc())?, count.float()?.fract()),
    };
    Ok(whole.saturating_mul(unit).saturating_add(rounded(fraction * unit as f64)?))
}

fn rounded(number: f64) -> Result<i128> {
    number.is_finite().then_some(number.round_ties_even() as i128).ok_or_else(out_of_range)
}
