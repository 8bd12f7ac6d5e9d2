//! Python's values. They borrow from the row, the expression or the arena, so they are `Copy`.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use indexmap::IndexMap;
use num_bigint::BigInt;
use num_traits::{FromPrimitive, ToPrimitive};

use super::arena::Arena;
use super::{Error, Result, compare, text};
use crate::raw::{self, Type};

/// Enough for `int(sha256(x), 16)` and arithmetic on it.
pub const MAX_INTEGER_BITS: u64 = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sequence {
    List,
    Tuple,
    Set,
}

pub type Pair<'a> = (Value<'a>, Value<'a>);

#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    /// An integer beyond 64 bits, in two's complement with the lowest byte first.
    Big(&'a [u8]),
    Float(f64),
    Str(&'a str),
    Bytes(&'a [u8]),
    Items(Sequence, &'a [Value<'a>]),
    Dict(&'a [Pair<'a>]),
    /// The time on the wall and, if it is aware, the seconds by which that is ahead of UTC.
    DateTime(NaiveDateTime, Option<i32>),
    Date(NaiveDate),
    Time(NaiveTime),
    Delta(TimeDelta),
    Zone(i32),
    /// A document or array not yet opened, or a value with no Python form here, which passes through unchanged.
    Bson(raw::Value<'a>),
}

impl<'a> Value<'a> {
    #[inline]
    pub fn decode(value: raw::Value<'a>, arena: &Arena) -> Result<Self> {
        let date = |millis| DateTime::from_timestamp_millis(millis).filter(is_python_year).map(|at| at.naive_utc());
        let decoded = match value.kind {
            Type::String | Type::Symbol | Type::JavaScriptCode => {
                arena.spend_bytes(value.bytes.len())?;
                str::from_utf8(value.bytes).ok().map(Self::Str)
            }
            Type::Int32 | Type::Int64 => Some(Self::Int(value.integer())),
            Type::Double => Some(Self::Float(value.double())),
            Type::Boolean => Some(Self::Bool(value.boolean())),
            Type::Null | Type::Undefined => Some(Self::None),
            Type::DateTime => date(value.integer()).map(|at| Self::DateTime(at, None)),
            Type::Timestamp => date(i64::from(value.timestamp().time) * 1000).map(|at| Self::DateTime(at, Some(0))),
            Type::Binary if value.binary().0 == 0 => Some(Self::Bytes(value.binary().1)),
            _ => None,
        };
        Ok(decoded.unwrap_or(Self::Bson(value)))
    }

    pub fn from_big(number: &BigInt, arena: &'a Arena) -> Result<Self> {
        arena.spend_steps(4)?;
        match number.to_i64() {
            Some(small) => Ok(Self::Int(small)),
            None if number.bits() > MAX_INTEGER_BITS => Err(integer_too_large()),
            None => Ok(Self::Big(arena.slice(&number.to_signed_bytes_le())?)),
        }
    }

    /// A float without its fraction.
    pub fn truncated(number: f64, arena: &'a Arena) -> Result<Self> {
        Self::from_big(&BigInt::from_f64(number).ok_or_else(|| Error::new("NaN and infinity are not integers"))?, arena)
    }

    pub fn sequence(kind: Sequence, items: &[Self], arena: &'a Arena) -> Result<Self> {
        if kind == Sequence::Set {
            let unique = unique(items.iter().map(|item| (*item, Self::None)), arena)?;
            return Ok(Self::Items(kind, arena.slice(&unique.iter().map(|pair| pair.0).collect::<Vec<_>>())?));
        }
        Ok(Self::Items(kind, arena.slice(items)?))
    }

    pub fn list(items: impl IntoIterator<Item = Result<Self>>, arena: &'a Arena) -> Result<Self> {
        Ok(Self::Items(Sequence::List, collect(items, arena)?))
    }

    pub fn dict(pairs: impl IntoIterator<Item = Pair<'a>>, arena: &'a Arena) -> Result<Self> {
        Ok(Self::Dict(arena.slice(&unique(pairs, arena)?)?))
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::None => "None",
            Self::Bool(_) => "bool",
            Self::Int(_) | Self::Big(_) => "int",
            Self::Float(_) => "float",
            Self::Str(_) => "str",
            Self::Bytes(_) => "bytes",
            Self::Items(Sequence::List, _) => "list",
            Self::Items(Sequence::Tuple, _) => "tuple",
            Self::Items(Sequence::Set, _) => "set",
            Self::Dict(_) => "dict",
            Self::DateTime(..) => "datetime",
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::Delta(_) => "timedelta",
            Self::Zone(_) => "timezone",
            Self::Bson(value) => match value.kind {
                Type::EmbeddedDocument => "dict",
                Type::Array => "list",
                Type::ObjectId => "ObjectId",
                Type::Decimal128 => "Decimal128",
                Type::DateTime => "a date outside the years 1-9999",
                Type::String | Type::Symbol | Type::JavaScriptCode => "text that is not UTF-8",
                other => raw::type_name(other),
            },
        }
    }

    pub fn expected(self, wanted: &str) -> Error {
        Error::new(format!("expected {wanted}, got {}", self.type_name()))
    }

    #[inline]
    pub fn is_true(self) -> bool {
        match self {
            Self::None => false,
            Self::Bool(flag) => flag,
            Self::Int(number) => number != 0,
            Self::Float(number) => number != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::Bytes(bytes) => !bytes.is_empty(),
            Self::Items(_, items) => !items.is_empty(),
            Self::Dict(pairs) => !pairs.is_empty(),
            Self::Delta(delta) => !delta.is_zero(),
            Self::Bson(value) if value.is_container() => value.bytes.len() > raw::EMPTY_DOCUMENT.len(),
            _ => true,
        }
    }

    #[inline]
    pub fn as_int(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number),
            Self::Bool(flag) => Some(flag.into()),
            _ => None,
        }
    }

    pub fn as_big(self) -> Option<BigInt> {
        match self {
            Self::Big(bytes) => Some(BigInt::from_signed_bytes_le(bytes)),
            _ => self.as_int().map(BigInt::from),
        }
    }

    pub fn as_float(self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(number),
            Self::Big(_) => self.as_big()?.to_f64(),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    /// The digits of a Decimal128.
    pub fn as_decimal(self) -> Option<String> {
        match self {
            Self::Bson(value) if value.kind == Type::Decimal128 => {
                Some(bson::Decimal128::from_bytes(value.fixed()).to_string())
            }
            _ => None,
        }
    }

    /// The float nearest to any number, a Decimal128 too.
    pub fn approximate(self) -> Option<f64> {
        self.as_float().or_else(|| self.as_decimal()?.parse().ok())
    }

    pub fn int(self) -> Result<i64> {
        self.as_int().ok_or_else(|| self.expected("an int of up to 64 bits"))
    }

    pub fn float(self) -> Result<f64> {
        self.as_float().ok_or_else(|| self.expected("a number"))
    }

    pub fn str(self) -> Result<&'a str> {
        match self {
            Self::Str(text) => Ok(text),
            _ => Err(self.expected("str")),
        }
    }

    pub fn is_dict(self) -> bool {
        matches!(self, Self::Dict(_) | Self::Bson(raw::Value { kind: Type::EmbeddedDocument, .. }))
    }

    pub fn sequence_kind(self) -> Option<Sequence> {
        match self {
            Self::Items(kind, _) => Some(kind),
            Self::Bson(value) if value.kind == Type::Array => Some(Sequence::List),
            _ => None,
        }
    }

    /// What a `for` meets in it.
    pub fn items(self, arena: &'a Arena) -> Result<&'a [Self]> {
        match self {
            Self::Items(_, items) => arena.spend_steps(items.len()).map(|()| items),
            Self::Bson(array) if array.kind == Type::Array => {
                collect(array.elements().map(|element| Self::decode(element?.1, arena)), arena)
            }
            Self::Str(text) => collect(text.split_inclusive(|_| true).map(|letter| Ok(Self::Str(letter))), arena),
            Self::Bytes(bytes) => collect(bytes.iter().map(|byte| Ok(Self::Int((*byte).into()))), arena),
            _ if self.is_dict() => collect(self.pairs(arena)?.iter().map(|pair| Ok(pair.0)), arena),
            _ => Err(self.expected("a list, a dict or str")),
        }
    }

    pub fn pairs(self, arena: &'a Arena) -> Result<&'a [Pair<'a>]> {
        match self {
            Self::Dict(pairs) => arena.spend_steps(pairs.len()).map(|()| pairs),
            Self::Bson(document) if document.is_document() => {
                let decoded = document.elements().map(|element| {
                    let (key, value) = element?;
                    Ok((Self::decode(raw::Value::string(key), arena)?, Self::decode(value, arena)?))
                });
                arena.slice(&unique(collect(decoded, arena)?.iter().copied(), arena)?)
            }
            _ => Err(self.expected("a dict")),
        }
    }

    /// A dict's value under `key`.
    #[inline]
    pub fn lookup(self, key: Self, arena: &'a Arena) -> Result<Option<Self>> {
        if let (Self::Bson(document @ raw::Value { kind: Type::EmbeddedDocument, .. }), Self::Str(key)) = (self, key) {
            let mut found = None;
            let mut passed_bytes = 0;
            for element in document.elements() {
                let (name, value) = element?;
                passed_bytes += name.len() + 4;
                if name == key.as_bytes() {
                    found = Some(value);
                }
            }
            arena.spend_bytes(passed_bytes)?;
            return found.map(|value| Self::decode(value, arena)).transpose();
        }
        for (name, value) in self.pairs(arena)? {
            if compare::equal(*name, key, arena)? {
                return Ok(Some(*value));
            }
        }
        Ok(None)
    }
}

pub fn is_python_year(date: &impl Datelike) -> bool {
    (1..=9999).contains(&date.year())
}

pub fn integer_too_large() -> Error {
    Error::new(format!("an integer has more than {MAX_INTEGER_BITS} bits"))
}

/// Pays for each item as it comes, so that an endless supply ends at the limit.
fn collect<T: Copy>(items: impl IntoIterator<Item = Result<T>>, arena: &Arena) -> Result<&[T]> {
    let mut collected = Vec::new();
    for item in items {
        arena.spend_steps(1)?;
        collected.push(item?);
    }
    arena.slice(&collected)
}

/// What makes two dict keys or set members the same.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Int(i64),
    Str(&'a str),
    Bson(u8, &'a [u8]),
    Repr(String),
}

/// Each key once, in its first place and with its last value.
fn unique<'a>(pairs: impl IntoIterator<Item = Pair<'a>>, arena: &'a Arena) -> Result<Vec<Pair<'a>>> {
    let mut unique = IndexMap::<_, Pair<'a>, foldhash::fast::RandomState>::default();
    for (key, value) in pairs {
        arena.spend_steps(1)?;
        let identity = match key {
            _ if key.is_dict() || matches!(key.sequence_kind(), Some(Sequence::List | Sequence::Set)) => {
                return Err(Error::new(format!("a {} cannot be a key or in a set", key.type_name())));
            }
            Value::Str(text) => arena.spend_bytes(text.len()).map(|()| Identity::Str(text))?,
            Value::Bson(raw) => {
                arena.spend_bytes(raw.bytes.len()).map(|()| Identity::Bson(raw.kind as u8, raw.bytes))?
            }
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => Identity::Int(number as i64),
            _ if let Some(number) = key.as_int() => Identity::Int(number),
            _ => Identity::Repr(text::repr(key, arena)?),
        };
        unique.entry(identity).or_insert((key, value)).1 = value;
    }
    Ok(unique.into_values().collect())
}
