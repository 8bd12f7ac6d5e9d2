//! Python's unary and binary operators.

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::{Signed, ToPrimitive, Zero};
use ruff_python_ast::{Operator, UnaryOp};

use super::arena::Arena;
use super::library::dates;
use super::value::{MAX_INTEGER_BITS, Sequence, Value, integer_too_large};
use super::{Error, Result, compare, format};

pub fn unary<'a>(operator: UnaryOp, value: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    match (operator, value) {
        (UnaryOp::Not, _) => Ok(Value::Bool(!value.is_true())),
        (UnaryOp::USub, Value::Float(number)) => Ok(Value::Float(-number)),
        (UnaryOp::USub, Value::Delta(delta)) => Ok(Value::Delta(-delta)),
        (UnaryOp::UAdd, Value::Float(_) | Value::Delta(_)) => Ok(value),
        (UnaryOp::USub, Value::Int(_) | Value::Big(_) | Value::Bool(_)) => {
            binary(Value::Int(0), Operator::Sub, value, arena)
        }
        (UnaryOp::UAdd, Value::Int(_) | Value::Big(_) | Value::Bool(_)) => {
            binary(Value::Int(0), Operator::Add, value, arena)
        }
        (UnaryOp::Invert, Value::Int(_) | Value::Big(_) | Value::Bool(_)) => {
            binary(Value::Int(-1), Operator::Sub, value, arena)
        }
        _ => Err(Error::new(format!("{} does not apply to {}", operator.as_str(), value.type_name()))),
    }
}

pub fn binary<'a>(left: Value<'a>, operator: Operator, right: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    let result = match (left, operator, right) {
        (Value::Str(left), Operator::Add, Value::Str(right)) => Some(arena.text(&[left, right].concat())?),
        (Value::Int(left), _, Value::Int(right)) if let Some(number) = small_integers(left, operator, right) => {
            Some(Value::Int(number))
        }
        (Value::Str(template), Operator::Mod, _) => Some(format::percent(template, right, arena)?),
        (Value::Bool(left), Operator::BitAnd, Value::Bool(right)) => Some(Value::Bool(left & right)),
        (Value::Bool(left), Operator::BitOr, Value::Bool(right)) => Some(Value::Bool(left | right)),
        (Value::Bool(left), Operator::BitXor, Value::Bool(right)) => Some(Value::Bool(left ^ right)),
        (Value::DateTime(..) | Value::Date(_) | Value::Delta(_), ..) | (.., Value::Delta(_)) => {
            dates::arithmetic(left, operator, right)?
        }
        _ if let (Some(left), Some(right)) = (left.as_float(), right.as_float())
            && operator == Operator::Div =>
        {
            floats(left, operator, right)?.map(Value::Float)
        }
        _ if let (Some(left), Some(right)) = (left.as_big(), right.as_big())
            && !(operator == Operator::Pow && right.is_negative()) =>
        {
            integers(left, operator, right)?.map(|number| Value::from_big(&number, arena)).transpose()?
        }
        _ if let (Some(left), Some(right)) = (left.as_float(), right.as_float()) => {
            floats(left, operator, right)?.map(Value::Float)
        }
        _ => containers(left, operator, right, arena)?,
    };
    result.ok_or_else(|| {
        let types = [left.type_name(), right.type_name()];
        let remedy = if types.contains(&"Decimal128") { "; convert with float() or str()" } else { "" };
        Error::new(format!("{} does not apply to {} and {}{remedy}", operator.as_str(), types[0], types[1]))
    })
}

pub fn division_by_zero() -> Error {
    Error::new("division by zero")
}

/// The common cases, while they stay within 64 bits.
fn small_integers(left: i64, operator: Operator, right: i64) -> Option<i64> {
    match operator {
        Operator::Add => left.checked_add(right),
        Operator::Sub => left.checked_sub(right),
        Operator::Mult => left.checked_mul(right),
        Operator::FloorDiv if right > 0 => Some(left.div_euclid(right)),
        Operator::Mod if right > 0 => Some(left.rem_euclid(right)),
        _ => None,
    }
}

fn integers(left: BigInt, operator: Operator, right: BigInt) -> Result<Option<BigInt>> {
    let count = || right.to_u32().filter(|count| u64::from(*count) <= MAX_INTEGER_BITS).ok_or_else(integer_too_large);
    Ok(Some(match operator {
        Operator::FloorDiv | Operator::Mod if right.is_zero() => return Err(division_by_zero()),
        Operator::LShift | Operator::RShift if right.is_negative() => return Err(Error::new("a shift is negative")),
        Operator::Pow if left.bits().saturating_sub(1) * u64::from(count()?) > MAX_INTEGER_BITS => {
            return Err(integer_too_large());
        }
        Operator::Add => left + right,
        Operator::Sub => left - right,
        Operator::Mult => left * right,
        Operator::FloorDiv => Integer::div_floor(&left, &right),
        Operator::Mod => left.mod_floor(&right),
        Operator::Pow => left.pow(count()?),
        Operator::LShift => left << count()?,
        Operator::RShift => left >> count()?,
        Operator::BitAnd => left & right,
        Operator::BitOr => left | right,
        Operator::BitXor => left ^ right,
        Operator::Div | Operator::MatMult => return Ok(None),
    }))
}

fn floats(left: f64, operator: Operator, right: f64) -> Result<Option<f64>> {
    // A remainder takes the divisor's sign.
    let remainder = || match left % right {
        0.0 => 0.0_f64.copysign(right),
        rest if (rest < 0.0) != (right < 0.0) => rest + right,
        rest => rest,
    };
    Ok(Some(match operator {
        Operator::Div | Operator::FloorDiv | Operator::Mod if right == 0.0 => return Err(division_by_zero()),
        Operator::Add => left + right,
        Operator::Sub => left - right,
        Operator::Mult => left * right,
        Operator::Div => left / right,
        Operator::Mod => remainder(),
        Operator::FloorDiv => ((left - remainder()) / right).round().copysign(left / right),
        Operator::Pow => match left.powf(right) {
            power if power.is_finite() || !left.is_finite() || !right.is_finite() => power,
            _ => return Err(Error::new("a power is not a finite real number")),
        },
        _ => return Ok(None),
    }))
}

fn containers<'a>(
    left: Value<'a>,
    operator: Operator,
    right: Value<'a>,
    arena: &'a Arena,
) -> Result<Option<Value<'a>>> {
    let shared_kind = left.sequence_kind().filter(|kind| right.sequence_kind() == Some(*kind));
    Ok(Some(match (left, operator, right, shared_kind) {
        (Value::Bytes(left), Operator::Add, Value::Bytes(right), _) => {
            Value::Bytes(arena.slice(&[left, right].concat())?)
        }
        (_, Operator::Mult, ..) if let Some(times) = right.as_int() => return repeat(left, times, arena),
        (_, Operator::Mult, ..) if let Some(times) = left.as_int() => return repeat(right, times, arena),
        (_, Operator::BitOr, ..) if left.is_dict() && right.is_dict() => {
            Value::dict([left.pairs(arena)?, right.pairs(arena)?].concat(), arena)?
        }
        (_, Operator::Add, _, Some(kind @ (Sequence::List | Sequence::Tuple)))
        | (_, Operator::BitOr, _, Some(kind @ Sequence::Set)) => {
            Value::sequence(kind, &[left.items(arena)?, right.items(arena)?].concat(), arena)?
        }
        (_, Operator::BitAnd | Operator::Sub | Operator::BitXor, _, Some(Sequence::Set)) => {
            let mut kept = Vec::new();
            let sides = if operator == Operator::BitXor { 2 } else { 1 };
            for (one, other) in [(left, right), (right, left)].into_iter().take(sides) {
                for item in one.items(arena)? {
                    if compare::contains(other, *item, arena)? == (operator == Operator::BitAnd) {
                        kept.push(*item);
                    }
                }
            }
            Value::sequence(Sequence::Set, &kept, arena)?
        }
        _ => return Ok(None),
    }))
}

fn repeat<'a>(value: Value<'a>, times: i64, arena: &'a Arena) -> Result<Option<Value<'a>>> {
    let times = usize::try_from(times).unwrap_or(0);
    Ok(Some(match (value, value.sequence_kind()) {
        (Value::Str(text), _) => {
            arena.spend_bytes(text.len().saturating_mul(times))?;
            arena.text(&text.repeat(times))?
        }
        (_, Some(kind @ (Sequence::List | Sequence::Tuple))) => {
            let items = value.items(arena)?;
            arena.spend_steps(items.len().saturating_mul(times))?;
            Value::sequence(kind, &items.repeat(times), arena)?
        }
        _ => return Ok(None),
    }))
}
