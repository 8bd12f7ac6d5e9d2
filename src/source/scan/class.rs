//! The classes of BSON types. A comparison in a query matches only values of its operand's class, so a scan that must
//! lose nothing reads one class after another.

use std::ops::Bound;

use crate::encode::decimal::Decimal;
use crate::raw::{self, OwnedValue, Type, Value};

/// In the server's sort order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    MinKey,
    Undefined,
    Null,
    /// It sorts before all numbers, and no range of them matches it.
    NotANumber,
    Number,
    String,
    Object,
    Array,
    Binary,
    ObjectId,
    Boolean,
    Date,
    Timestamp,
    Regex,
    DbPointer,
    Code,
    CodeWithScope,
    MaxKey,
}

/// How a query names all values of a class.
pub enum Members {
    AtLeast(OwnedValue),
    EqualTo(OwnedValue),
    /// By `$type`. Such a class is read as a whole.
    OfType(i32),
}

impl Class {
    /// The classes that an `_id` can have.
    pub const OF_IDS: [Self; 16] = [
        Self::MinKey,
        Self::Null,
        Self::NotANumber,
        Self::Number,
        Self::String,
        Self::Object,
        Self::Binary,
        Self::ObjectId,
        Self::Boolean,
        Self::Date,
        Self::Timestamp,
        Self::Regex,
        Self::DbPointer,
        Self::Code,
        Self::CodeWithScope,
        Self::MaxKey,
    ];

    #[inline]
    pub fn of(value: Value<'_>) -> Self {
        match value.kind {
            Type::Double if value.double().is_nan() => Self::NotANumber,
            Type::Decimal128 if Decimal::from_bytes(value.fixed()) == Decimal::NotANumber => Self::NotANumber,
            Type::Double | Type::Int32 | Type::Int64 | Type::Decimal128 => Self::Number,
            Type::String | Type::Symbol => Self::String,
            Type::MinKey => Self::MinKey,
            Type::Undefined => Self::Undefined,
            Type::Null => Self::Null,
            Type::EmbeddedDocument => Self::Object,
            Type::Array => Self::Array,
            Type::Binary => Self::Binary,
            Type::ObjectId => Self::ObjectId,
            Type::Boolean => Self::Boolean,
            Type::DateTime => Self::Date,
            Type::Timestamp => Self::Timestamp,
            Type::RegularExpression => Self::Regex,
            Type::DbPointer => Self::DbPointer,
            Type::JavaScriptCode => Self::Code,
            Type::JavaScriptCodeWithScope => Self::CodeWithScope,
            Type::MaxKey => Self::MaxKey,
        }
    }

    pub fn members(self) -> Members {
        let at_least = |kind: Type, bytes: &[u8]| Members::AtLeast(OwnedValue::new(kind, bytes));
        let of_type = |kind: Type| Members::OfType((kind as i8).into());
        match self {
            Self::Number => at_least(Type::Double, &f64::NEG_INFINITY.to_le_bytes()),
            Self::String => at_least(Type::String, b""),
            Self::Object => at_least(Type::EmbeddedDocument, raw::EMPTY_DOCUMENT),
            Self::Binary => at_least(Type::Binary, &[0]),
            Self::ObjectId => at_least(Type::ObjectId, &[0; 12]),
            Self::Boolean => at_least(Type::Boolean, &[0]),
            Self::Date => at_least(Type::DateTime, &i64::MIN.to_le_bytes()),
            Self::Timestamp => at_least(Type::Timestamp, &[0; 8]),
            Self::NotANumber => Members::EqualTo(OwnedValue::new(Type::Double, f64::NAN.to_le_bytes())),
            Self::Null => Members::EqualTo(Value::NULL.to_owned()),
            Self::MinKey => of_type(Type::MinKey),
            Self::Undefined => of_type(Type::Undefined),
            Self::Array => of_type(Type::Array),
            Self::Regex => of_type(Type::RegularExpression),
            Self::DbPointer => of_type(Type::DbPointer),
            Self::Code => of_type(Type::JavaScriptCode),
            Self::CodeWithScope => of_type(Type::JavaScriptCodeWithScope),
            Self::MaxKey => of_type(Type::MaxKey),
        }
    }

    pub fn has_one_value(self) -> bool {
        matches!(self, Self::MinKey | Self::Null | Self::NotANumber | Self::MaxKey)
    }
}

/// Keys of one class. Only the server ever compares a key with its ends.
#[derive(Debug, Clone)]
pub struct Range {
    pub class: Class,
    pub lower: Bound<OwnedValue>,
    pub upper: Bound<OwnedValue>,
}

impl Range {
    pub fn all(class: Class) -> Self {
        Self { class, lower: Bound::Unbounded, upper: Bound::Unbounded }
    }

    /// Whether its ends count. A class that cannot be compared is always read whole.
    pub fn is_ordered(&self) -> bool {
        matches!(self.class.members(), Members::AtLeast(_))
    }

    /// The operators that match it.
    pub fn condition(&self) -> OwnedValue {
        let floor = match self.class.members() {
            Members::AtLeast(floor) => floor,
            Members::EqualTo(value) => return raw::document([("$eq", value.as_value())]),
            Members::OfType(code) => {
                return raw::document([("$type", Value { kind: Type::Int32, bytes: &code.to_le_bytes() })]);
            }
        };
        let lower = match &self.lower {
            Bound::Unbounded => ("$gte", &floor),
            Bound::Included(key) => ("$gte", key),
            Bound::Excluded(key) => ("$gt", key),
        };
        let upper = match &self.upper {
            Bound::Unbounded => None,
            Bound::Included(key) => Some(("$lte", key)),
            Bound::Excluded(key) => Some(("$lt", key)),
        };
        raw::document([lower].into_iter().chain(upper).map(|(operator, key)| (operator, key.as_value())))
    }
}
