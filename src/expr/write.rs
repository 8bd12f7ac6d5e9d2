//! Turns an expression's result into BSON.

use super::arena::Arena;
use super::library::json;
use super::value::Value;
use super::{Error, Result, library::dates, text};
use crate::raw::{self, Type};

/// Appends the value in the form of [`raw::Value::bytes`].
pub fn write<'a>(value: Value<'a>, arena: &'a Arena, out: &mut Vec<u8>) -> Result<Type> {
    let mut put = |kind, bytes: &[u8]| {
        arena.spend_bytes(bytes.len())?;
        out.extend_from_slice(bytes);
        Ok(kind)
    };
    match value {
        Value::None => Ok(Type::Null),
        Value::Bool(flag) => put(Type::Boolean, &[flag.into()]),
        Value::Int(number) => put(Type::Int64, &number.to_le_bytes()),
        Value::Big(_) => Err(Error::new("the result is an integer of more than 64 bits: wrap it in str()")),
        Value::Float(number) => put(Type::Double, &number.to_le_bytes()),
        Value::Str(text) => put(Type::String, text.as_bytes()),
        Value::Bytes(bytes) => put(Type::Binary, &[0]).and_then(|kind| put(kind, bytes)),
        Value::DateTime(at, offset) => {
            put(Type::DateTime, &dates::utc(at, offset).and_utc().timestamp_millis().to_le_bytes())
        }
        Value::Date(_) | Value::Time(_) | Value::Delta(_) | Value::Zone(_) => {
            put(Type::String, text::str(value, arena)?.as_bytes())
        }
        Value::Bson(value) => put(value.kind, value.bytes),
        Value::Items(_, items) => raw::write_document(out, |out| {
            for (index, item) in items.iter().enumerate() {
                element(itoa::Buffer::new().format(index).as_bytes(), *item, arena, out)?;
            }
            Ok(Type::Array)
        }),
        Value::Dict(pairs) => raw::write_document(out, |out| {
            for (key, item) in pairs {
                match *key {
                    Value::Bson(key) if key.kind == Type::String => element(key.bytes, *item, arena, out)?,
                    key => element(json::key(key, arena)?.as_bytes(), *item, arena, out)?,
                }
            }
            Ok(Type::EmbeddedDocument)
        }),
    }
}

fn element<'a>(key: &[u8], value: Value<'a>, arena: &'a Arena, out: &mut Vec<u8>) -> Result<()> {
    arena.spend_bytes(key.len())?;
    if key.contains(&0) {
        return Err(Error::new("a key of the result holds a NUL"));
    }
    let mut bytes = Vec::new();
    let kind = arena.descend(|| write(value, arena, &mut bytes))?;
    raw::append(out, key, raw::Value { kind, bytes: &bytes });
    Ok(())
}
