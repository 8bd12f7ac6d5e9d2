//! The methods of text and bytes.

use super::{ANY, ARRAY, BOOLEAN, Builtin, Call, INTEGER, STRING, builtin, dates};
use crate::expr::format::Spec;
use crate::expr::value::{Sequence, Value};
use crate::expr::{Error, Result, compare};

pub const METHODS: &[Builtin] = &[
    builtin("lower()", STRING, |call| call.arena.text(&call.str(0)?.to_lowercase())),
    builtin("upper()", STRING, |call| call.arena.text(&call.str(0)?.to_uppercase())),
    builtin("casefold()", STRING, |call| {
        call.arena.text(&call.str(0)?.to_uppercase().to_lowercase().replace('ς', "σ"))
    }),
    builtin("capitalize()", STRING, |call| recase(call, |before| before.is_none())),
    builtin("title()", STRING, |call| recase(call, |before| !before.is_some_and(is_cased))),
    builtin("swapcase()", STRING, |call| {
        let swapped = |letter: char| {
            if letter.is_lowercase() { letter.to_uppercase().to_string() } else { letter.to_lowercase().to_string() }
        };
        call.arena.text(&call.str(0)?.chars().map(swapped).collect::<String>())
    }),
    builtin("strip(chars?)", STRING, |call| Ok(Value::Str(call.str(0)?.trim_matches(stripped(call)?)))),
    builtin("lstrip(chars?)", STRING, |call| Ok(Value::Str(call.str(0)?.trim_start_matches(stripped(call)?)))),
    builtin("rstrip(chars?)", STRING, |call| Ok(Value::Str(call.str(0)?.trim_end_matches(stripped(call)?)))),
    builtin("removeprefix(prefix)", STRING, |call| {
        Ok(call.str(0)?.strip_prefix(call.str(1)?).map_or(call.value(0), Value::Str))
    }),
    builtin("removesuffix(suffix)", STRING, |call| {
        Ok(call.str(0)?.strip_suffix(call.str(1)?).map_or(call.value(0), Value::Str))
    }),
    builtin("startswith(prefix)", BOOLEAN, |call| has_affix(call, |text, affix| text.starts_with(affix))),
    builtin("endswith(suffix)", BOOLEAN, |call| has_affix(call, |text, affix| text.ends_with(affix))),
    builtin("split(sep?, maxsplit?)", ARRAY, |call| Value::sequence(Sequence::List, &split(call, false)?, call.arena)),
    builtin("rsplit(sep?, maxsplit?)", ARRAY, |call| {
        Value::list(split(call, true)?.into_iter().rev().map(Ok), call.arena)
    }),
    builtin("splitlines()", ARRAY, |call| {
        let lines = call.str(0)?.lines().flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
        Value::list(lines.map(|line| Ok(Value::Str(line))), call.arena)
    }),
    builtin("partition(sep)", ARRAY, |call| {
        let (text, separator) = (call.str(0)?, call.str(1)?);
        triple(call, text.split_once(separator).map_or([text, "", ""], |(head, tail)| [head, separator, tail]))
    }),
    builtin("rpartition(sep)", ARRAY, |call| {
        let (text, separator) = (call.str(0)?, call.str(1)?);
        triple(call, text.rsplit_once(separator).map_or(["", "", text], |(head, tail)| [head, separator, tail]))
    }),
    builtin("join(iterable)", STRING, join),
    builtin(
        "replace(old?, new?, count?, year?, month?, day?, hour?, minute?, second?, microsecond?, tzinfo?)",
        ANY,
        replace,
    ),
    builtin("find(sub)", INTEGER, |call| Ok(Value::Int(find(call, |text, part| text.find(part))?.unwrap_or(-1)))),
    builtin("rfind(sub)", INTEGER, |call| Ok(Value::Int(find(call, |text, part| text.rfind(part))?.unwrap_or(-1)))),
    builtin("index(sub)", INTEGER, index),
    builtin("count(sub)", INTEGER, count),
    builtin("ljust(width, fillchar?)", STRING, |call| justify(call, '<')),
    builtin("rjust(width, fillchar?)", STRING, |call| justify(call, '>')),
    builtin("zfill(width)", STRING, |call| {
        let text = call.str(0)?;
        let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
        call.arena.text(&Spec::padding('0', '=', width(call)?).pad(sign, digits, '=', call.arena)?)
    }),
    builtin("isdigit()", BOOLEAN, |call| is_made_of(call, |letter| letter.is_ascii_digit())),
    builtin("isdecimal()", BOOLEAN, |call| is_made_of(call, |letter| letter.is_ascii_digit())),
    builtin("isnumeric()", BOOLEAN, |call| is_made_of(call, char::is_numeric)),
    builtin("isalpha()", BOOLEAN, |call| is_made_of(call, char::is_alphabetic)),
    builtin("isalnum()", BOOLEAN, |call| is_made_of(call, char::is_alphanumeric)),
    builtin("isspace()", BOOLEAN, |call| is_made_of(call, char::is_whitespace)),
    builtin("isascii()", BOOLEAN, |call| Ok(Value::Bool(call.str(0)?.is_ascii()))),
    builtin("islower()", BOOLEAN, |call| has_only_case(call, char::is_lowercase)),
    builtin("isupper()", BOOLEAN, |call| has_only_case(call, char::is_uppercase)),
    builtin("encode(encoding?)", ANY, |call| {
        require_utf8(call).and(call.str(0)).map(|text| Value::Bytes(text.as_bytes()))
    }),
    builtin("decode(encoding?)", STRING, |call| {
        require_utf8(call)?;
        str::from_utf8(bytes(call)?).map(Value::Str).map_err(|_| Error::new("the bytes are not UTF-8"))
    }),
    builtin("hex()", STRING, |call| call.arena.text(&const_hex::encode(bytes(call)?))),
];

fn is_cased(letter: char) -> bool {
    letter.is_lowercase() || letter.is_uppercase()
}

/// `starts_word` decides each letter's case, given the letter before it.
fn recase<'a>(call: &Call<'a, '_>, starts_word: fn(Option<char>) -> bool) -> Result<Value<'a>> {
    let mut out = String::new();
    let mut before = None;
    for letter in call.str(0)?.chars() {
        if starts_word(before.replace(letter)) {
            // Of a letter that becomes two, such as `ß`, only the first is a capital.
            let mut upper = letter.to_uppercase();
            out.extend(upper.next().into_iter().chain(upper.flat_map(char::to_lowercase)));
        } else {
            out.extend(letter.to_lowercase());
        }
    }
    call.arena.text(&out)
}

fn stripped<'a>(call: &Call<'a, '_>) -> Result<impl Fn(char) -> bool + use<'a>> {
    let mut letters: Option<Vec<char>> = call.optional_str(1)?.map(|letters| letters.chars().collect());
    letters.iter_mut().for_each(|letters| letters.sort_unstable());
    Ok(move |letter: char| letters.as_ref().map_or(letter.is_whitespace(), |all| all.binary_search(&letter).is_ok()))
}

fn has_affix<'a>(call: &Call<'a, '_>, test: fn(&str, &str) -> bool) -> Result<Value<'a>> {
    let text = call.value(0).str()?;
    let only = [call.value(1)];
    let affixes = if only[0].sequence_kind().is_some() { call.items(1)? } else { &only };
    for affix in affixes {
        let affix = affix.str()?;
        call.arena.spend_bytes(affix.len())?;
        if test(text, affix) {
            return Ok(Value::Bool(true));
        }
    }
    Ok(Value::Bool(false))
}

/// The parts, in the order in which they are cut off.
fn split<'a>(call: &Call<'a, '_>, from_end: bool) -> Result<Vec<Value<'a>>> {
    let mut rest = call.str(0)?;
    let separator = call.optional_str(1)?;
    let most_cuts = usize::try_from(call.int_or(2, -1)?).unwrap_or(usize::MAX);
    let mut parts = Vec::new();
    loop {
        call.arena.spend_steps(1)?;
        if separator.is_none() {
            rest = if from_end { rest.trim_end() } else { rest.trim_start() };
        }
        let cut = match (separator, from_end) {
            (Some(""), _) => return Err(Error::new("the separator is empty")),
            _ if parts.len() == most_cuts => None,
            (Some(separator), false) => rest.split_once(separator),
            (Some(separator), true) => rest.rsplit_once(separator),
            (None, false) => rest.split_once(char::is_whitespace),
            (None, true) => rest.rsplit_once(char::is_whitespace),
        };
        let Some((head, tail)) = cut else {
            parts.extend((separator.is_some() || !rest.is_empty()).then_some(Value::Str(rest)));
            return Ok(parts);
        };
        parts.push(Value::Str(if from_end { tail } else { head }));
        rest = if from_end { head } else { tail };
    }
}

fn triple<'a>(call: &Call<'a, '_>, parts: [&'a str; 3]) -> Result<Value<'a>> {
    Value::sequence(Sequence::Tuple, &parts.map(Value::Str), call.arena)
}

fn join<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let separator = call.str(0)?;
    let mut parts = Vec::new();
    for item in call.items(1)? {
        let part = item.str()?;
        call.arena.spend_bytes(part.len() + separator.len())?;
        parts.push(part);
    }
    call.arena.text(&parts.join(separator))
}

fn replace<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let (text_arguments, date_arguments) = call.arguments[1..].split_at(3);
    if text_arguments.iter().all(Option::is_none) {
        return dates::replace(call.value(0), date_arguments);
    }
    let (text, old, new) = (call.str(0)?, call.str(1)?, call.str(2)?);
    let most = usize::try_from(call.int_or(3, -1)?).unwrap_or(usize::MAX);
    call.arena.spend_bytes(text.matches(old).take(most).count().saturating_mul(new.len()))?;
    call.arena.text(&text.replacen(old, new, most))
}

/// Python counts characters, not bytes.
fn find(call: &Call<'_, '_>, search: fn(&str, &str) -> Option<usize>) -> Result<Option<i64>> {
    let text = call.str(0)?;
    Ok(search(text, call.str(1)?).map(|offset| text[..offset].chars().count() as i64))
}

fn index<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    let found = match call.value(0) {
        Value::Str(_) => find(call, |text, part| text.find(part))?,
        _ => compare::position(call.items(0)?, call.value(1), call.arena)?.map(|index| index as i64),
    };
    found.map(Value::Int).ok_or_else(|| Error::new("it is not there"))
}

fn count<'a>(call: &mut Call<'a, '_>) -> Result<Value<'a>> {
    if let Value::Str(_) = call.value(0) {
        return Ok(Value::Int(call.str(0)?.matches(call.str(1)?).count() as i64));
    }
    let matches = call.items(0)?.iter().map(|item| compare::equal(*item, call.value(1), call.arena).map(i64::from));
    matches.sum::<Result<_>>().map(Value::Int)
}

fn width(call: &Call<'_, '_>) -> Result<usize> {
    Ok(usize::try_from(call.value(1).int()?).unwrap_or(0))
}

fn justify<'a>(call: &Call<'a, '_>, align: char) -> Result<Value<'a>> {
    let fill =
        call.optional_str(2)?.unwrap_or(" ").parse().map_err(|_| Error::new("the filling must be one character"))?;
    call.arena.text(&Spec::padding(fill, align, width(call)?).pad("", call.str(0)?, align, call.arena)?)
}

fn is_made_of<'a>(call: &Call<'a, '_>, test: fn(char) -> bool) -> Result<Value<'a>> {
    let text = call.str(0)?;
    Ok(Value::Bool(!text.is_empty() && text.chars().all(test)))
}

fn has_only_case<'a>(call: &Call<'a, '_>, test: fn(char) -> bool) -> Result<Value<'a>> {
    let mut cased = call.str(0)?.chars().filter(|letter| is_cased(*letter)).peekable();
    Ok(Value::Bool(cased.peek().is_some() && cased.all(test)))
}

fn require_utf8(call: &Call<'_, '_>) -> Result<()> {
    let is_utf8 = |name: &str| ["utf-8", "utf8"].iter().any(|known| known.eq_ignore_ascii_case(name));
    if call.optional_str(1)?.is_none_or(is_utf8) { Ok(()) } else { Err(Error::new("the only encoding is UTF-8")) }
}

fn bytes<'a>(call: &Call<'a, '_>) -> Result<&'a [u8]> {
    match call.value(0) {
        Value::Bytes(bytes) => call.arena.spend_bytes(bytes.len()).map(|()| bytes),
        other => Err(other.expected("bytes")),
    }
}
