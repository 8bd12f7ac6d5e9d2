//! Equality, order and membership.

use std::cmp::Ordering;
use std::mem::discriminant;

use num_bigint::BigInt;
use num_traits::FromPrimitive;
use ruff_python_ast::CmpOp;

use super::arena::Arena;
use super::library::calendar::from_iso_format;
use super::library::dates::utc;
use super::value::{Sequence, Value};
use super::{Error, Result};
use crate::raw::Type;

#[inline]
pub fn holds<'a>(left: Value<'a>, operator: CmpOp, right: Value<'a>, arena: &'a Arena) -> Result<bool> {
    let ordered = |test: fn(Ordering) -> bool| Ok(order(left, right, arena)?.is_some_and(test));
    // Values have no address here, so `is` asks for equal values of one type.
    let identical = || Ok::<_, Error>(discriminant(&left) == discriminant(&right) && equal(left, right, arena)?);
    match operator {
        CmpOp::Eq => equal(left, right, arena),
        CmpOp::NotEq => Ok(!equal(left, right, arena)?),
        CmpOp::Lt => ordered(Ordering::is_lt),
        CmpOp::LtE => ordered(Ordering::is_le),
        CmpOp::Gt => ordered(Ordering::is_gt),
        CmpOp::GtE => ordered(Ordering::is_ge),
        CmpOp::Is => identical(),
        CmpOp::IsNot => Ok(!identical()?),
        CmpOp::In => contains(right, left, arena),
        CmpOp::NotIn => Ok(!contains(right, left, arena)?),
    }
}

pub fn equal<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<bool> {
    if let Some(order) = scalar_order(left, right, arena)? {
        return Ok(order == Some(Ordering::Equal));
    }
    match (left, right) {
        (Value::None, Value::None) => Ok(true),
        (Value::Zone(left), Value::Zone(right)) => Ok(left == right),
        _ if left.is_dict() && right.is_dict() => arena.descend(|| equal_dicts(left, right, arena)),
        _ if left.sequence_kind().is_some() && left.sequence_kind() == right.sequence_kind() => {
            arena.descend(|| Ok(sequence_order(left, right, arena, |_, _| Ok(None))? == Some(Ordering::Equal)))
        }
        (Value::Bson(left), Value::Bson(right)) => arena.spend_bytes(left.bytes.len()).map(|()| left == right),
        _ => Ok(false),
    }
}

/// `None` when neither comes first and they are not equal, as with NaN.
pub fn order<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<Option<Ordering>> {
    if let Some(order) = scalar_order(left, right, arena)? {
        return Ok(order);
    }
    if left.sequence_kind().is_some() && left.sequence_kind() == right.sequence_kind() {
        return arena.descend(|| sequence_order(left, right, arena, |left, right| order(left, right, arena)));
    }
    if let (Value::DateTime(..), Value::Str(_)) | (Value::Str(_), Value::DateTime(..)) = (left, right) {
        return order(from_iso_format(left, arena)?, from_iso_format(right, arena)?, arena);
    }
    Err(Error::new(format!("{} and {} have no order", left.type_name(), right.type_name())))
}

pub fn contains<'a>(container: Value<'a>, item: Value<'a>, arena: &'a Arena) -> Result<bool> {
    match container {
        Value::Str(text) => {
            let part = item.str()?;
            arena.spend_bytes(text.len() + part.len()).map(|()| text.contains(part))
        }
        _ if container.is_dict() => Ok(container.lookup(item, arena)?.is_some()),
        _ => Ok(position(container.items(arena)?, item, arena)?.is_some()),
    }
}

pub fn position<'a>(items: &[Value<'a>], wanted: Value<'a>, arena: &'a Arena) -> Result<Option<usize>> {
    for (index, item) in items.iter().enumerate() {
        if equal(*item, wanted, arena)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// The order of two scalars, if their types can be compared.
#[inline]
fn scalar_order(left: Value<'_>, right: Value<'_>, arena: &Arena) -> Result<Option<Option<Ordering>>> {
    let bytes = |left: &[u8], right: &[u8]| arena.spend_bytes(left.len().min(right.len())).map(|()| left.cmp(right));
    Ok(Some(Some(match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(&right),
        (Value::Str(left), Value::Str(right)) => bytes(left.as_bytes(), right.as_bytes())?,
        (Value::Bytes(left), Value::Bytes(right)) => bytes(left, right)?,
        (Value::DateTime(left, left_offset), Value::DateTime(right, right_offset)) => {
            utc(left, left_offset).cmp(&utc(right, right_offset))
        }
        (Value::Date(left), Value::Date(right)) => left.cmp(&right),
        (Value::Time(left), Value::Time(right)) => left.cmp(&right),
        (Value::Delta(left), Value::Delta(right)) => left.cmp(&right),
        (Value::Bson(left), Value::Bson(right)) if left.kind == Type::ObjectId && right.kind == Type::ObjectId => {
            left.bytes.cmp(right.bytes)
        }
        _ => return Ok(number_order(left, right)),
    })))
}

fn number_order(left: Value<'_>, right: Value<'_>) -> Option<Option<Ordering>> {
    /// From here on, floats skip integers.
    const EXACT: f64 = (1_u64 << 53) as f64;
    let (near_left, near_right) = (left.approximate()?, right.approximate()?);
    if near_left != near_right || near_left.abs() < EXACT {
        return Some(near_left.partial_cmp(&near_right));
    }
    let exact = |value: Value<'_>| value.as_big().or_else(|| BigInt::from_f64(near_left));
    Some(Some(exact(left).cmp(&exact(right))))
}

fn equal_dicts<'a>(left: Value<'a>, right: Value<'a>, arena: &'a Arena) -> Result<bool> {
    let pairs = left.pairs(arena)?;
    if pairs.len() != right.pairs(arena)?.len() {
        return Ok(false);
    }
    for (key, value) in pairs {
        match right.lookup(*key, arena)? {
            Some(other) if equal(*value, other, arena)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// Sets are ordered by inclusion; lists and tuples by `decide` on their first unequal items, else by length.
fn sequence_order<'a>(
    left: Value<'a>,
    right: Value<'a>,
    arena: &'a Arena,
    decide: impl FnOnce(Value<'a>, Value<'a>) -> Result<Option<Ordering>>,
) -> Result<Option<Ordering>> {
    let is_set = left.sequence_kind() == Some(Sequence::Set);
    let (left, right) = (left.items(arena)?, right.items(arena)?);
    let by_length = left.len().cmp(&right.len());
    if is_set {
        let union = Value::sequence(Sequence::Set, &[left, right].concat(), arena)?.items(arena)?;
        return Ok((union.len() == left.len().max(right.len())).then_some(by_length));
    }
    for (left, right) in left.iter().zip(right) {
        if !equal(*left, *right, arena)? {
            return decide(*left, *right);
        }
    }
    Ok(Some(by_length))
}
