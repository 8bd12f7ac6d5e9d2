//! Values as JSON, written straight from their BSON bytes.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hasher};

use indexmap::IndexMap;

use super::text::{Moment, write_date, write_integer};
use super::{Cause, Encoder, Written};
use crate::raw::{MAX_DEPTH, Malformed, Type, Value};

/// The escaper reserves six times its input, so long text goes to it in parts.
const ESCAPE_STEP: usize = 32 << 10;

/// Finds duplicated keys at nearly no cost, by remembering digests of the key sequences that have none.
pub(super) struct DuplicateKeys {
    hasher: foldhash::quality::RandomState,
    clean: [u64; 256],
    /// Once a duplicate is met, objects are checked before they are written, so that nested ones are not redone twice
    /// at every level.
    met: bool,
}

impl Default for DuplicateKeys {
    fn default() -> Self {
        Self { hasher: Default::default(), clean: [0; 256], met: false }
    }
}

impl Encoder {
    /// Appends a value as JSON, in the form that `value_format` chooses.
    #[inline]
    pub fn json(&mut self, value: Value<'_>, out: &mut Vec<u8>) -> Written {
        if self.form.extended { self.value::<true>(value, 0, out) } else { self.value::<false>(value, 0, out) }
    }

    /// Appends a scalar in its portable form, whatever `value_format` is: a typed column has no other.
    #[inline]
    pub fn json_scalar(&mut self, value: Value<'_>, out: &mut Vec<u8>) -> Written {
        self.value::<false>(value, 0, out)
    }

    /// Appends the [`Self::text`] of a value as a JSON string.
    #[inline]
    pub fn json_text(&mut self, value: Value<'_>, out: &mut Vec<u8>) -> Written {
        if value.kind == Type::String {
            return self.string(value.bytes, out);
        }
        let mut text = std::mem::take(&mut self.scratch);
        text.clear();
        let written = self.text(value, &mut text).and_then(|()| self.string(&text, out));
        self.scratch = text;
        written
    }

    #[inline(always)]
    pub(super) fn value<const EXTENDED: bool>(&mut self, value: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Written {
        match value.kind {
            Type::String => return self.string(value.bytes, out),
            Type::EmbeddedDocument => return self.object::<EXTENDED>(value, depth, out),
            Type::Array => return self.array::<EXTENDED>(value, depth, out),
            Type::Boolean if value.boolean() => out.extend_from_slice(b"true"),
            Type::Boolean => out.extend_from_slice(b"false"),
            Type::Null => out.extend_from_slice(b"null"),
            _ if EXTENDED => return self.extended(value, depth, out),
            Type::Int32 | Type::Int64 => write_integer(value.integer(), out),
            Type::Double if value.double().is_finite() => {
                out.extend_from_slice(zmij::Buffer::new().format_finite(value.double()).as_bytes());
            }
            _ => return self.other_scalar(value, depth, out),
        }
        Ok(())
    }

    fn other_scalar(&mut self, value: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Written {
        match value.kind {
            Type::ObjectId | Type::Decimal128 | Type::Binary => {
                out.push(b'"');
                self.text(value, out)?;
                out.push(b'"');
            }
            Type::DateTime | Type::Timestamp => match self.moment(value)? {
                Moment::Millis(millis) => write_integer(millis, out),
                Moment::Date(millis) => {
                    out.push(b'"');
                    write_date(millis, self.form.naive, out);
                    out.push(b'"');
                }
            },
            Type::Symbol | Type::JavaScriptCode | Type::RegularExpression => self.json_text(value, out)?,
            _ if self.is_null(value) => out.extend_from_slice(b"null"),
            _ => self.extended(value, depth, out)?,
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn string(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Written {
        if bytes.len() > 64 || !is_plain(bytes) {
            return self.escaped_string(bytes, out);
        }
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
        Ok(())
    }

    fn escaped_string(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Written {
        let text = self.checked(bytes)?;
        let (first, mut rest) = text.split_at(text.floor_char_boundary(ESCAPE_STEP));
        json_escape_simd::escape_into(first, out);
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(ESCAPE_STEP));
            // The part's opening quote lands on the last byte of the text so far, which is then put back.
            let joint = out.len() - 2;
            let last_byte = out[joint];
            out.truncate(joint);
            json_escape_simd::escape_into(part, out);
            out[joint] = last_byte;
            rest = after;
        }
        Ok(())
    }

    fn array<const EXTENDED: bool>(&mut self, array: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Written {
        let depth = deeper(depth)?;
        out.push(b'[');
        for element in array.elements() {
            let (index, item) = element?;
            self.value::<EXTENDED>(item, depth, out).map_err(|error| error.within(index))?;
            out.push(b',');
        }
        close(b']', out);
        Ok(())
    }

    fn object<const EXTENDED: bool>(&mut self, object: Value<'_>, depth: usize, out: &mut Vec<u8>) -> Written {
        let depth = deeper(depth)?;
        if !self.duplicates.met {
            let (start, tally) = (out.len(), self.tally);
            let mut keys = self.duplicates.hasher.build_hasher();
            out.push(b'{');
            for element in object.elements() {
                let (key, value) = element?;
                keys.write(key);
                self.field::<EXTENDED>(key, value, depth, out)?;
            }
            close(b'}', out);
            let digest = keys.finish();
            let slot = usize::from(digest as u8);
            if self.duplicates.clean[slot] == digest {
                return Ok(());
            }
            if last_of_each_key(object)?.len() == object.elements().count() {
                self.duplicates.clean[slot] = digest;
                return Ok(());
            }
            out.truncate(start);
            (self.duplicates.met, self.tally) = (true, tally);
        }
        self.object_without_duplicates::<EXTENDED>(object, depth, out)
    }

    #[cold]
    fn object_without_duplicates<const EXTENDED: bool>(
        &mut self,
        object: Value<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Written {
        out.push(b'{');
        for (key, value) in last_of_each_key(object)?.into_values() {
            self.field::<EXTENDED>(key, value, depth, out)?;
        }
        close(b'}', out);
        Ok(())
    }

    #[inline(always)]
    fn field<const EXTENDED: bool>(
        &mut self,
        key: &[u8],
        value: Value<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Written {
        self.string(key, out).map_err(|error| error.within(key))?;
        out.push(b':');
        self.value::<EXTENDED>(value, depth, out).map_err(|error| error.within(key))?;
        out.push(b',');
        Ok(())
    }
}

pub type Fields<'a> = IndexMap<Cow<'a, str>, (&'a [u8], Value<'a>), foldhash::fast::RandomState>;

/// A document's fields by name, where the last of a duplicated key wins. Keys that sanitize alike are one key.
pub fn last_of_each_key(object: Value<'_>) -> Result<Fields<'_>, Malformed> {
    object.elements().map(|element| element.map(|field| (String::from_utf8_lossy(field.0), field))).collect()
}

#[inline]
pub(super) fn deeper(depth: usize) -> Written<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Cause::Malformed.into()) }
}

/// Ends an object or array whose members each end in a comma.
#[inline]
pub(super) fn close(bracket: u8, out: &mut Vec<u8>) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}

/// Whether text is ASCII that needs no escape, tested a word at a time.
#[inline(always)]
fn is_plain(bytes: &[u8]) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let flags = |word: u64| {
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit));
        word | below(word, b' ')
            | below(word ^ (ONES * u64::from(b'"')), 1)
            | below(word ^ (ONES * u64::from(b'\\')), 1)
    };
    let found = if let Some(last) = bytes.last_chunk() {
        let words = bytes.as_chunks().0.iter().chain([last]);
        words.fold(0, |found, word| found | flags(u64::from_ne_bytes(*word)))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        flags(u64::from(u32::from_ne_bytes(*first)) << 32 | u64::from(u32::from_ne_bytes(*last)))
    } else if let [first, ..] = *bytes {
        let (middle, last) = (bytes[bytes.len() / 2], bytes[bytes.len() - 1]);
        flags(u64::from_ne_bytes([first, middle, last, last, last, last, last, last]))
    } else {
        0
    };
    found & (ONES << 7) == 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encode::Form;

    #[test]
    fn any_byte_at_any_place_is_judged_right() {
        for length in 1..20 {
            for place in 0..length {
                for byte in 0..=255 {
                    let mut text = vec![b'a'; length];
                    text[place] = byte;
                    assert_eq!(is_plain(&text), (b' '..0x80).contains(&byte) && !b"\"\\".contains(&byte));
                }
            }
        }
    }

    #[test]
    fn long_text_is_escaped_across_its_parts() {
        for unit in ["a", "\"", "é\n\\", "\u{1}😀"] {
            let text = unit.repeat(3 * ESCAPE_STEP + 1);
            let mut out = Vec::new();
            Encoder::new(Form::CANONICAL).json(Value::string(&text), &mut out).unwrap();
            assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
        }
    }
}
