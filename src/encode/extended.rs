//! Canonical Extended JSON for the types that JSON lacks.

use super::decimal::Decimal;
use super::json::deeper;
use super::text::{write_base64, write_integer, write_object_id};
use super::{Encoder, Written};
use crate::raw::{Malformed, Type, Value};

impl Encoder {
    pub(super) fn extended(&mut self, value: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Written {
        let mut open = |start: &str| out.extend_from_slice(start.as_bytes());
        let end = match value.kind {
            Type::Int32 | Type::Int64 => {
                open(if value.kind == Type::Int32 { r#"{"$numberInt":""# } else { r#"{"$numberLong":""# });
                write_integer(value.integer(), out);
                r#""}"#
            }
            Type::Double => {
                open(r#"{"$numberDouble":""#);
                match value.double() {
                    f64::INFINITY => open("Infinity"),
                    f64::NEG_INFINITY => open("-Infinity"),
                    number => open(zmij::Buffer::new().format(number)),
                }
                r#""}"#
            }
            Type::Decimal128 => {
                open(r#"{"$numberDecimal":""#);
                Decimal::from_bytes(value.fixed()).write(out);
                r#""}"#
            }
            Type::ObjectId => {
                open(r#"{"$oid":""#);
                write_object_id(value.fixed(), out);
                r#""}"#
            }
            Type::DateTime => {
                open(r#"{"$date":{"$numberLong":""#);
                write_integer(value.integer(), out);
                r#""}}"#
            }
            Type::Timestamp => {
                open(r#"{"$timestamp":{"t":"#);
                write_integer(value.timestamp().time.into(), out);
                out.extend_from_slice(br#","i":"#);
                write_integer(value.timestamp().increment.into(), out);
                "}}"
            }
            Type::Binary => {
                let (subtype, data) = value.binary();
                open(r#"{"$binary":{"base64":""#);
                write_base64(data, out);
                out.extend_from_slice(br#"","subType":""#);
                out.extend_from_slice(const_hex::Buffer::<1>::new().format(&[subtype]).as_bytes());
                r#""}}"#
            }
            Type::RegularExpression => {
                open(r#"{"$regularExpression":{"pattern":"#);
                self.string(value.regex().0, out)?;
                out.extend_from_slice(br#","options":"#);
                self.string(value.regex().1, out)?;
                "}}"
            }
            Type::Symbol | Type::JavaScriptCode => {
                open(if value.kind == Type::Symbol { r#"{"$symbol":"# } else { r#"{"$code":"# });
                self.string(value.bytes, out)?;
                "}"
            }
            Type::JavaScriptCodeWithScope => {
                let (code, scope) = value.bytes.get(4..).and_then(split_string).ok_or(Malformed)?;
                open(r#"{"$code":"#);
                self.string(code, out)?;
                out.extend_from_slice(br#","$scope":"#);
                self.value::<true>(Value::document(scope), deeper(depth)?, out)?;
                "}"
            }
            Type::DbPointer => {
                let (namespace, id) = split_string(value.bytes).ok_or(Malformed)?;
                open(r#"{"$dbPointer":{"$ref":"#);
                self.string(namespace, out)?;
                out.extend_from_slice(br#","$id":"#);
                self.extended(Value { kind: Type::ObjectId, bytes: id }, depth, out)?;
                "}}"
            }
            Type::MinKey => r#"{"$minKey":1}"#,
            Type::MaxKey => r#"{"$maxKey":1}"#,
            Type::Undefined => r#"{"$undefined":true}"#,
            Type::String | Type::EmbeddedDocument | Type::Array | Type::Boolean | Type::Null => {
                return self.value::<true>(value, depth, out);
            }
        };
        out.extend_from_slice(end.as_bytes());
        Ok(())
    }
}

/// The text of the BSON string that `bytes` start with, and what follows it.
fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (text, after) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((text.split_last()?.1, after))
}
