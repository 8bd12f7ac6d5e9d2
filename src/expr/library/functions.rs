//! Hashes, casts, numbers and chance.

use md5::Md5;
use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::Signed;
use ruff_python_ast::UnaryOp;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{ANY, BOOLEAN, Builtin, Call, INTEGER, NUMBER, STRING, builtin};
use crate::expr::value::{MAX_INTEGER_BITS, Value, integer_too_large};
use crate::expr::{Error, Result, arithmetic, compare, format, text};
use crate::raw::Type;

pub const FUNCTIONS: &[Builtin] = &[
    builtin("md5(string)", STRING, hash::<Md5>),
    builtin("sha256(string)", STRING, hash::<Sha256>),
    builtin("str(object?)", STRING, |call| {
        text::str(call.arguments[0].unwrap_or(Value::Str("")), call.arena).map(Value::Str)
    }),
    builtin("repr(object)", STRING, |call| call.arena.text(&text::repr(call.value(0), call.arena)?)),
    builtin("format(value, spec?)", STRING, |call| {
        format::with_spec(call.value(0), call.optional_str(1)?.unwrap_or_default(), call.arena)
    }),
    builtin("bool(x?)", BOOLEAN, |call| Ok(Value::Bool(call.value(0).is_true()))),
    builtin("int(x, base?)", INTEGER, int),
    builtin("float(x)", NUMBER, float),
    builtin("abs(x)", ANY, abs),
    builtin("round(number, ndigits?)", ANY, round),
    builtin("isinstance(object, types)", BOOLEAN, |call| {
        let is = |name| compare::contains(call.value(1), Value::Str(name), call.arena);
        let name = call.value(0).type_name();
        Ok(Value::Bool(is(name)? || (name == "bool" && is("int")?) || (name == "datetime" && is("date")?)))
    }),
    builtin("rand()", NUMBER, |_| Ok(Value::Float(rand::random()))),
    builtin("randint(top)", INTEGER, |call| {
        Value::truncated(rand::random::<f64>() * call.value(0).float()?, call.arena)
    }),
    builtin("uuid4()", STRING, |call| call.arena.text(&Uuid::new_v4().to_string())),
    builtin("check_uuid(value, version?)", BOOLEAN, check_uuid),
];

pub const METHODS: &[Builtin] = &[
    builtin("is_integer()", BOOLEAN, |call| Ok(Value::Bool(call.value(0).float()?.fract() == 0.0))),
    // A Decimal128 already acts as Python's Decimal does, in casts, comparisons and formats.
    builtin("to_decimal()", ANY, |call| {
        let value = call.value(0);
        value.as_decimal().map(|_| value).ok_or_else(|| value.expected("Decimal128"))
    }),
];

/// The [`Value::type_name`] of a type that `isinstance` can test for.
pub fn type_named(name: &str) -> Option<&'static str> {
    let name = name.strip_prefix("datetime.").unwrap_or(name);
    let known = ["str", "int", "float", "bool", "bytes", "list", "tuple", "set", "dict", "datetime", "date"];
    known.into_iter().chain(["ObjectId", "Decimal128"]).find(|known| *known == name)
}

/// Bytes are hashed as they are, and any other scalar as its `str()`.
fn hash<'a, D: Digest>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let bytes = match call.value(0) {
        Value::Str(text) => text.as_bytes(),
        Value::Bytes(bytes) => bytes,
        Value::Bson(broken_text) if broken_text.kind == Type::String => broken_text.bytes,
        Value::None => return Err(Error::new("expected str, got None; write `md5(x) if x else None`")),
        value if value.is_dict() || value.sequence_kind().is_some() => return Err(value.expected("str")),
        value => text::str(value, call.arena)?.as_bytes(),
    };
    call.arena.spend_bytes(bytes.len())?;
    let digest = D::digest(bytes);
    let mut digits = [0; 64];
    let hex = const_hex::encode_to_str(&digest, &mut digits[..digest.len() * 2]).expect("two digits for each byte");
    call.arena.text(hex)
}

fn int<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    match (call.value(0), call.given(1)) {
        (Value::Str(_), _) | (_, Some(_)) => parse_int(call.str(0)?, call.int_or(1, 10)?, call),
        (value @ (Value::Int(_) | Value::Big(_)), _) => Ok(value),
        (value, _) if let Some(digits) = value.as_decimal().filter(|digits| !digits.contains('E')) => {
            parse_int(digits.split('.').next().unwrap_or_default(), 10, call)
        }
        (value, _) => {
            Value::truncated(value.approximate().ok_or_else(|| value.expected("a number or str"))?, call.arena)
        }
    }
}

fn parse_int<'a>(text: &str, base: i64, call: &Call<'a, '_>) -> Result<Value<'a>> {
    let text = text.trim().to_ascii_lowercase();
    if text.len() as u64 > MAX_INTEGER_BITS {
        return Err(integer_too_large());
    }
    let prefix = match base {
        2 => "0b",
        8 => "0o",
        16 => "0x",
        3..=36 => "",
        _ => return Err(Error::new("the base must be from 2 to 36")),
    };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let digits = without_separators(unsigned.strip_prefix(prefix).unwrap_or(unsigned));
    let number = digits
        .filter(|digits| !digits.starts_with(['+', '-']))
        .and_then(|digits| BigInt::parse_bytes(digits.as_bytes(), base as u32))
        .ok_or_else(|| Error::new("the text is not an integer"))?;
    Value::from_big(&if text.starts_with('-') { -number } else { number }, call.arena)
}

/// Python allows single underscores between digits.
fn without_separators(number: &str) -> Option<String> {
    number.split('_').all(|part| !part.is_empty()).then(|| number.replace('_', ""))
}

fn float<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let number = match call.value(0) {
        Value::Str(_) => without_separators(call.str(0)?.trim())
            .and_then(|digits| digits.parse().ok())
            .ok_or_else(|| Error::new("the text is not a number")),
        value => value.approximate().ok_or_else(|| value.expected("a number or str")),
    };
    number.map(Value::Float)
}

fn abs<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    match call.value(0) {
        Value::Float(number) => Ok(Value::Float(number.abs())),
        Value::Delta(delta) => Ok(Value::Delta(delta.abs())),
        value => {
            let is_negative = value.float()? < 0.0;
            arithmetic::unary(if is_negative { UnaryOp::USub } else { UnaryOp::UAdd }, value, call.arena)
        }
    }
}

/// Halves go to the even neighbour.
fn round<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    // Floats have no digit further from the point than this.
    let places = call.given(1).map(Value::int).transpose()?.map(|places| places.clamp(-308, 330) as i32);
    let value = call.value(0);
    if let Some(number) = value.as_big() {
        let unit = BigInt::from(10).pow(places.unwrap_or(0).min(0).unsigned_abs());
        let (quotient, remainder) = number.div_mod_floor(&unit);
        let excess: BigInt = remainder * 2 - &unit;
        let goes_up = excess.is_positive() || (!excess.is_negative() && quotient.is_odd());
        return Value::from_big(&((quotient + u8::from(goes_up)) * unit), call.arena);
    }
    let number = value.approximate().ok_or_else(|| value.expected("a number"))?;
    match places {
        None => Value::truncated(number.round_ties_even(), call.arena),
        // Printing rounds the exact binary value, as Python does; scaling first would not.
        Some(places @ 0..) => Ok(Value::Float(format!("{number:.*}", places as usize).parse().unwrap_or(number))),
        Some(places) => {
            let unit = 10_f64.powi(-places);
            Ok(Value::Float((number / unit).round_ties_even() * unit))
        }
    }
}

fn check_uuid<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let uuid = match call.value(0) {
        Value::Str(text) => Uuid::try_parse(text).ok(),
        Value::Bson(value) if value.kind == Type::Binary && value.binary().0 == 4 => {
            Uuid::from_slice(value.binary().1).ok()
        }
        _ => None,
    };
    let version = call.given(1).map(Value::int).transpose()?;
    Ok(Value::Bool(uuid.is_some_and(|uuid| {
        version.is_none_or(|version| {
            uuid.get_variant() == uuid::Variant::RFC4122 && uuid.get_version_num() as i64 == version
        })
    })))
}
