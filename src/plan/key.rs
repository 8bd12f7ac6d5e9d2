//! The values of a replication key that can be a bookmark: their text in the state, and their time if they have one.

use anyhow::{Context, Result, bail};
use bson::oid::ObjectId;

use crate::config::parse_date;
use crate::encode::identity::{object_id_millis, write_timed_object_id};
use crate::encode::text::write_date;
use crate::encode::{Encoder, Form};
use crate::raw::{self, OwnedValue, Type, Value};
use crate::schema::kind::WRITABLE_DATES;

/// The `key_type` of a string that is not UTF-8, whose text is hex.
const RAW_STRING: &str = "stringHex";

/// A key's `key_type` and text, from which [`parse`] makes the very same value.
pub fn text(key: Value<'_>) -> (&'static str, String) {
    let mut text = Vec::new();
    match key.kind {
        Type::ObjectId => write_timed_object_id(key.fixed(), &mut text),
        Type::DateTime if WRITABLE_DATES.contains(&key.integer()) => write_date(key.integer(), false, &mut text),
        Type::DateTime => text = key.integer().to_string().into_bytes(),
        Type::Timestamp => text = timestamp_text(key.timestamp()).into_bytes(),
        // The empty text means that there is no bookmark.
        Type::String | Type::Symbol if key.bytes.is_empty() || str::from_utf8(key.bytes).is_err() => {
            return (RAW_STRING, const_hex::encode_prefixed(key.bytes));
        }
        _ => Encoder::new(Form::CANONICAL).text(key, &mut text).unwrap_or_default(),
    }
    (raw::type_name(key.kind), String::from_utf8_lossy(&text).into_owned())
}

pub fn parse(key_type: &str, text: &str) -> Result<OwnedValue> {
    if key_type == RAW_STRING {
        return Ok(OwnedValue::new(Type::String, const_hex::decode(text)?));
    }
    let kind = raw::type_named(key_type).with_context(|| format!("`key_type` names no BSON type: {key_type}"))?;
    let trimmed = text.trim();
    let bytes = match kind {
        Type::String | Type::Symbol => text.as_bytes().to_vec(),
        Type::Int32 => trimmed.parse::<i32>()?.to_le_bytes().to_vec(),
        Type::Int64 => trimmed.parse::<i64>()?.to_le_bytes().to_vec(),
        Type::Double => trimmed.parse::<f64>()?.to_le_bytes().to_vec(),
        Type::Decimal128 => trimmed.parse::<bson::Decimal128>()?.bytes().to_vec(),
        Type::Timestamp => return OwnedValue::of(parse_timestamp(trimmed)?),
        Type::DateTime => match trimmed.parse::<i64>() {
            Ok(millis) if !WRITABLE_DATES.contains(&millis) => millis.to_le_bytes().to_vec(),
            _ => parse_date(trimmed)?.timestamp_millis().to_le_bytes().to_vec(),
        },
        // The Python tap also takes a date alone.
        Type::ObjectId => match ObjectId::parse_str(trimmed.rsplit('|').next().unwrap_or_default()) {
            Ok(id) => id.bytes().to_vec(),
            Err(_) => {
                return least_at(kind, parse_date(trimmed)?.timestamp_millis()).context("no ObjectId has that time");
            }
        },
        _ => bail!("a bookmark cannot be of type {key_type}"),
    };
    Ok(OwnedValue::new(kind, bytes))
}

pub fn timestamp_text(time: bson::Timestamp) -> String {
    format!("{}:{}", time.time, time.increment)
}

pub fn parse_timestamp(text: &str) -> Result<bson::Timestamp> {
    let (time, increment) = text.split_once(':').context("a timestamp is written `seconds:increment`")?;
    Ok(bson::Timestamp { time: time.parse()?, increment: increment.parse()? })
}

/// The time that a key tells, if its type tells one.
#[inline]
pub fn millis(key: Value<'_>) -> Option<i64> {
    match key.kind {
        Type::ObjectId => Some(object_id_millis(key.fixed())),
        Type::DateTime => Some(key.integer()),
        Type::Timestamp => Some(i64::from(key.timestamp().time) * 1000),
        _ => None,
    }
}

/// A number that orders keys of one type that tells time exactly as the server does.
#[inline]
pub fn rank(key: Value<'_>) -> Option<i128> {
    match key.kind {
        Type::ObjectId => Some(key.bytes.iter().fold(0, |rank, byte| rank << 8 | i128::from(*byte))),
        Type::DateTime => Some(key.integer().into()),
        Type::Timestamp => Some((key.integer() as u64).into()),
        _ => None,
    }
}

/// The least key of a type that tells this time; none for a type that tells no time.
pub fn least_at(kind: Type, millis: i64) -> Option<OwnedValue> {
    at(kind, millis, 0)
}

pub fn greatest_at(kind: Type, millis: i64) -> Option<OwnedValue> {
    at(kind, millis, 0xff)
}

fn at(kind: Type, millis: i64, filler: u8) -> Option<OwnedValue> {
    let seconds = millis.div_euclid(1000).clamp(0, u32::MAX.into()) as u32;
    let bytes = match kind {
        Type::ObjectId => [&seconds.to_be_bytes()[..], &[filler; 8]].concat(),
        Type::DateTime => millis.to_le_bytes().to_vec(),
        Type::Timestamp => [[filler; 4], seconds.to_le_bytes()].concat(),
        _ => return None,
    };
    Some(OwnedValue::new(kind, bytes))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_key_survives_its_text() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..2000 {
            let number = random.random::<i64>() >> random.random_range(0..64);
            let text_bytes: Vec<u8> = (0..random.random_range(0..4)).map(|_| random.random()).collect();
            for key in [
                OwnedValue::new(Type::ObjectId, random.random::<[u8; 12]>()),
                OwnedValue::new(Type::DateTime, number.to_le_bytes()),
                OwnedValue::new(Type::Timestamp, number.to_le_bytes()),
                OwnedValue::new(Type::Int64, number.to_le_bytes()),
                OwnedValue::new(Type::Double, (number as f64 / 7.0).to_le_bytes()),
                OwnedValue::new(Type::String, text_bytes),
            ] {
                let (key_type, text) = text(key.as_value());
                assert_eq!(parse(key_type, &text).unwrap(), key, "{key_type} {text}");
            }
        }
    }
}
