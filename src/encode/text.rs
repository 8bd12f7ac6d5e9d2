//! The text of each scalar, the same in every output format.

use std::borrow::Cow;

use base64::Engine;
use chrono::{Datelike, NaiveDate};

use super::decimal::Decimal;
use super::{Cause, Encoder, Written};
use crate::config::DatetimeConversion;
use crate::raw::{Type, Value};
use crate::schema::kind::WRITABLE_DATES;

const MILLIS_A_DAY: i64 = 86_400_000;
pub const UUID_SUBTYPE: u8 = 4;

/// A date after `datetime_conversion`.
pub enum Moment {
    Date(i64),
    Millis(i64),
}

impl Encoder {
    /// Appends a value as the text of a string column. Objects and arrays are compact JSON.
    #[inline]
    pub fn text(&mut self, value: Value<'_>, out: &mut Vec<u8>) -> Written {
        match value.kind {
            Type::String | Type::Symbol | Type::JavaScriptCode => {
                if value.bytes.is_ascii() && !self.form.sanitize {
                    out.extend_from_slice(value.bytes);
                } else {
                    out.extend_from_slice(self.checked(value.bytes)?.as_bytes());
                }
            }
            Type::ObjectId => write_object_id(value.fixed(), out),
            Type::Int32 | Type::Int64 => write_integer(value.integer(), out),
            Type::Double => out.extend_from_slice(zmij::Buffer::new().format(value.double()).as_bytes()),
            Type::Boolean => out.extend_from_slice(if value.boolean() { b"true" } else { b"false" }),
            Type::DateTime | Type::Timestamp => match self.moment(value)? {
                Moment::Date(millis) => write_date(millis, self.form.naive, out),
                Moment::Millis(millis) => write_integer(millis, out),
            },
            Type::Decimal128 => Decimal::from_bytes(value.fixed()).write(out),
            Type::Binary => match value.binary() {
                (UUID_SUBTYPE, data) if let Ok(uuid) = uuid::Uuid::from_slice(data) => {
                    out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
                }
                (_, data) => write_base64(data, out),
            },
            Type::RegularExpression => {
                let (pattern, flags) = value.regex();
                for part in [pattern, flags] {
                    out.push(b'/');
                    out.extend_from_slice(self.checked(part)?.as_bytes());
                }
            }
            _ => self.json(value, out)?,
        }
        Ok(())
    }

    /// Whether a value is written as null. NaN and the infinities are, and are counted.
    #[inline]
    pub fn is_null(&mut self, value: Value<'_>) -> bool {
        let non_finite = value.kind == Type::Double && !value.double().is_finite();
        self.tally.non_finite += u64::from(non_finite);
        non_finite || value.is_null()
    }

    #[inline]
    pub fn moment(&self, value: Value<'_>) -> Written<Moment> {
        if value.kind == Type::Timestamp {
            return Ok(Moment::Date(i64::from(value.timestamp().time) * 1000));
        }
        let millis = value.integer();
        Ok(match self.form.dates {
            DatetimeConversion::DatetimeMs => Moment::Millis(millis),
            _ if WRITABLE_DATES.contains(&millis) => Moment::Date(millis),
            DatetimeConversion::DatetimeAuto => Moment::Millis(millis),
            DatetimeConversion::DatetimeClamp => {
                Moment::Date(millis.clamp(*WRITABLE_DATES.start(), *WRITABLE_DATES.end()))
            }
            DatetimeConversion::Datetime => return Err(Cause::FarDate.into()),
        })
    }

    /// Stored bytes as text, under `sanitize_text`.
    #[inline]
    pub(super) fn checked<'a>(&mut self, bytes: &'a [u8]) -> Written<Cow<'a, str>> {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) if !self.form.sanitize || memchr::memchr(0, bytes).is_none() => Ok(text.into()),
            Err(_) if !self.form.sanitize => Err(Cause::InvalidText.into()),
            _ => {
                self.tally.sanitized += 1;
                Ok(String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}").into())
            }
        }
    }
}

#[inline]
pub fn write_integer(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline]
pub fn write_object_id(id: [u8; 12], out: &mut Vec<u8>) {
    out.extend_from_slice(const_hex::Buffer::<12>::new().format(&id).as_bytes());
}

pub fn write_base64(data: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + data.len().div_ceil(3) * 4, 0);
    let written = base64::engine::general_purpose::STANDARD.encode_slice(data, &mut out[start..]);
    out.truncate(start + written.unwrap_or(0));
}

/// Appends a date of the years 1 to 9999 as Python's `isoformat` does. chrono's formatter takes ten times as long.
pub fn write_date(millis: i64, naive: bool, out: &mut Vec<u8>) {
    let day = NaiveDate::from_epoch_days(millis.div_euclid(MILLIS_A_DAY) as i32).unwrap_or_default();
    let of_day = millis.rem_euclid(MILLIS_A_DAY) as u32;
    let (seconds, fraction, year) = (of_day / 1000, of_day % 1000, day.year() as u32);
    let mut text = *b"0000-00-00T00:00:00.000000";
    let pairs = [
        (0, year / 100),
        (2, year % 100),
        (5, day.month()),
        (8, day.day()),
        (11, seconds / 3600),
        (14, seconds / 60 % 60),
        (17, seconds % 60),
        (20, fraction / 10),
        (22, fraction % 10 * 10),
    ];
    for (at, pair) in pairs {
        text[at] = b'0' + (pair / 10) as u8;
        text[at + 1] = b'0' + (pair % 10) as u8;
    }
    out.extend_from_slice(&text);
    if fraction == 0 {
        out.truncate(out.len() - ".000000".len());
    }
    if !naive {
        out.extend_from_slice(b"+00:00");
    }
}
