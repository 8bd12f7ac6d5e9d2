//! Lists, tuples, sets and dicts: their constructors, methods, indexes and slices.

use std::cmp::Ordering;

use ruff_python_ast::Operator;

use super::{ANY, ARRAY, BOOLEAN, Builtin, Call, INTEGER, OBJECT, builtin, calendar};
use crate::expr::arena::Arena;
use crate::expr::value::{Pair, Sequence, Value};
use crate::expr::{Error, Result, arithmetic, compare};

pub const FUNCTIONS: &[Builtin] = &[
    builtin("list(iterable?)", ARRAY, |call| Value::sequence(Sequence::List, call.items(0)?, call.arena)),
    builtin("tuple(iterable?)", ARRAY, |call| Value::sequence(Sequence::Tuple, call.items(0)?, call.arena)),
    builtin("set(iterable?)", ARRAY, |call| Value::sequence(Sequence::Set, call.items(0)?, call.arena)),
    builtin("dict(iterable?, **entries)", OBJECT, dict),
    builtin("len(object)", INTEGER, |call| {
        let length = match call.value(0) {
            Value::Str(_) => call.str(0)?.chars().count(),
            Value::Bytes(bytes) => bytes.len(),
            _ => call.items(0)?.len(),
        };
        Ok(Value::Int(length as i64))
    }),
    builtin("min(*values, default?)", ANY, |call| extreme(call, Ordering::Less)),
    builtin("max(*values, default?)", ANY, |call| extreme(call, Ordering::Greater)),
    builtin("sum(iterable, start?)", ANY, |call| {
        let start = call.arguments[1].unwrap_or(Value::Int(0));
        call.items(0)?.iter().try_fold(start, |sum, item| arithmetic::binary(sum, Operator::Add, *item, call.arena))
    }),
    builtin("any(iterable)", BOOLEAN, |call| Ok(Value::Bool(call.items(0)?.iter().any(|item| item.is_true())))),
    builtin("all(iterable)", BOOLEAN, |call| Ok(Value::Bool(call.items(0)?.iter().all(|item| item.is_true())))),
    builtin("next(iterator, default?)", ANY, |call| {
        call.items(0)?.first().copied().or(call.arguments[1]).ok_or_else(no_items)
    }),
    builtin("sorted(iterable, reverse?)", ARRAY, |call| {
        let first = if call.value(1).is_true() { Ordering::Greater } else { Ordering::Less };
        Value::sequence(Sequence::List, &sorted(call.items(0)?, first, call.arena)?, call.arena)
    }),
    builtin("reversed(sequence)", ARRAY, |call| Value::list(call.items(0)?.iter().rev().copied().map(Ok), call.arena)),
    builtin("enumerate(iterable, start?)", ARRAY, |call| {
        tuples(steps(call.int_or(1, 0)?, i64::MAX, 1).map(Value::Int).zip(call.items(0)?.iter().copied()), call.arena)
    }),
    builtin("zip(first, second)", ARRAY, |call| {
        tuples(call.items(0)?.iter().copied().zip(call.items(1)?.iter().copied()), call.arena)
    }),
    builtin("range(start, stop?, step?)", ARRAY, |call| {
        let (start, stop) = match call.given(1) {
            Some(stop) => (call.value(0).int()?, stop.int()?),
            None => (0, call.value(0).int()?),
        };
        Value::list(steps(start, stop, step(call.value(2))?).map(|number| Ok(Value::Int(number))), call.arena)
    }),
];

pub const METHODS: &[Builtin] = &[
    builtin("get(key, default?)", ANY, |call| {
        Ok(call.value(0).lookup(call.value(1), call.arena)?.unwrap_or(call.value(2)))
    }),
    builtin("keys()", ARRAY, |call| Value::list(pairs(call)?.map(|pair| Ok(pair.0)), call.arena)),
    builtin("values()", ARRAY, |call| Value::list(pairs(call)?.map(|pair| Ok(pair.1)), call.arena)),
    builtin("items()", ARRAY, |call| entries(call.value(0), call.arena)),
    builtin("copy()", ANY, |call| call.items(0).map(|_| call.value(0))),
];

fn no_items() -> Error {
    Error::new("there are no items, and no default")
}

fn pairs<'a>(call: &Call<'a, '_>) -> Result<impl Iterator<Item = Pair<'a>> + use<'a>> {
    Ok(call.value(0).pairs(call.arena)?.iter().copied())
}

/// A dict's keys and values, as a list of tuples.
pub fn entries<'a>(dict: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    tuples(dict.pairs(arena)?.iter().copied(), arena)
}

fn tuples<'a>(pairs: impl Iterator<Item = Pair<'a>>, arena: &'a Arena) -> Result<Value<'a>> {
    Value::list(pairs.map(|(first, second)| Value::sequence(Sequence::Tuple, &[first, second], arena)), arena)
}

fn dict<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let mut entries = Vec::new();
    if call.value(0).is_dict() {
        entries.extend(pairs(call)?);
    } else {
        for item in call.items(0)? {
            let [key, value] = item.items(call.arena)? else { return Err(Error::new("an item is not a pair")) };
            entries.push((*key, *value));
        }
    }
    if let Some(keywords) = call.given(1) {
        entries.extend(keywords.pairs(call.arena)?);
    }
    Value::dict(entries, call.arena)
}

fn extreme<'a>(call: &Call<'a, '_>, better: Ordering) -> Result<Value<'a>> {
    let candidates = match call.items(0)? {
        [only] => only.items(call.arena)?,
        several => several,
    };
    let Some((first, others)) = candidates.split_first() else { return call.arguments[1].ok_or_else(no_items) };
    others.iter().try_fold(*first, |best, other| {
        Ok(if compare::order(*other, best, call.arena)? == Some(better) { *other } else { best })
    })
}

/// A stable merge sort. The standard one cannot stop at an error, and may panic on a partial order such as NaN's.
pub fn sorted<'a>(items: &[Value<'a>], first: Ordering, arena: &'a Arena) -> Result<Vec<Value<'a>>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    arena.spend_steps(items.len())?;
    let (left, right) = items.split_at(items.len() / 2);
    let mut right = sorted(right, first, arena)?.into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len());
    for item in sorted(left, first, arena)? {
        while let Some(other) = right.peek()
            && compare::order(*other, item, arena)? == Some(first)
        {
            merged.extend(right.next());
        }
        merged.push(item);
    }
    merged.extend(right);
    Ok(merged)
}

fn step(value: Value<'_>) -> Result<i64> {
    match value {
        Value::None => Ok(1),
        _ if value.int()? == 0 => Err(Error::new("a step is zero")),
        _ => value.int(),
    }
}

fn steps(start: i64, stop: i64, step: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(start), move |at| at.checked_add(step))
        .take_while(move |at| if step > 0 { *at < stop } else { *at > stop })
}

fn is_indexed(value: Value<'_>) -> bool {
    matches!(value, Value::Str(_) | Value::Bytes(_))
        || matches!(value.sequence_kind(), Some(Sequence::List | Sequence::Tuple))
}

/// `value[position]`, for all but dicts.
pub fn item_at<'a>(value: Value<'a>, position: Value<'a>, arena: &'a Arena) -> Result<Value<'a>> {
    let Some(position) = position.as_int().filter(|_| is_indexed(value)) else {
        return Err(Error::new(format!("{} cannot be indexed by {}", value.type_name(), position.type_name())));
    };
    fn nth<T>(mut items: impl DoubleEndedIterator<Item = T>, position: i64) -> Option<T> {
        if position < 0 { items.nth_back(!position as usize) } else { items.nth(position as usize) }
    }
    let item = match value {
        Value::Str(text) => {
            arena.spend_bytes(text.len())?;
            nth(text.split_inclusive(|_| true), position).map(Value::Str)
        }
        Value::Items(_, items) => nth(items.iter().copied(), position),
        _ => nth(value.items(arena)?.iter().copied(), position),
    };
    item.ok_or_else(|| Error::new("an index is out of range"))
}

/// `value[start:stop:step]`.
pub fn slice<'a>(value: Value<'a>, bounds: [Value<'a>; 3], arena: &'a Arena) -> Result<Value<'a>> {
    match (value, value.sequence_kind()) {
        (Value::Str(text), _) => {
            arena.spend_bytes(text.len() * size_of::<char>())?;
            let letters: Vec<char> = text.chars().collect();
            arena.text(&pick::<_, String>(&letters, bounds)?)
        }
        // The Python tap's `cluster_time` is text, so maps cut it as in `cluster_time[:10]`.
        (Value::DateTime(..), _) => slice(arena.text(&calendar::iso_format(value, "T", "auto")?)?, bounds, arena),
        (Value::Bytes(bytes), _) => Ok(Value::Bytes(arena.slice(&pick::<_, Vec<_>>(bytes, bounds)?)?)),
        (_, Some(kind)) if is_indexed(value) => {
            Value::sequence(kind, &pick::<_, Vec<_>>(value.items(arena)?, bounds)?, arena)
        }
        _ => Err(Error::new(format!("{} cannot be sliced", value.type_name()))),
    }
}

fn pick<T: Copy, C: FromIterator<T>>(items: &[T], [start, stop, stride]: [Value<'_>; 3]) -> Result<C> {
    let (length, stride) = (items.len() as i64, step(stride)?);
    let (lowest, highest) = if stride > 0 { (0, length) } else { (-1, length - 1) };
    let (first, last) = if stride > 0 { (lowest, highest) } else { (highest, lowest) };
    let bound = |given: Value<'_>, default| match given {
        Value::None => Ok(default),
        _ => given.int().map(|at| if at < 0 { at + length } else { at }.clamp(lowest, highest)),
    };
    Ok(steps(bound(start, first)?, bound(stop, last)?, stride).map(|at| items[at as usize]).collect())
}
