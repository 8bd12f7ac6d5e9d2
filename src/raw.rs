//! Borrowed BSON: reading values in place and appending them to a buffer.
//!
//! The `bson` crate's iterators stop at a key that is not UTF-8, which servers do store, and validate text that the
//! encoders check anyway. Here keys and strings stay bytes.

use std::fmt;

/// The deepest nesting that is followed. MongoDB itself stores at most 180 levels.
pub const MAX_DEPTH: usize = 200;

/// The bytes of `{}`.
pub const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

pub use bson::spec::ElementType as Type;

/// Bytes that are not BSON, or that nest deeper than [`MAX_DEPTH`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed;

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the BSON is malformed, or nested more than {MAX_DEPTH} levels deep")
    }
}

impl std::error::Error for Malformed {}

/// One BSON value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: Type,
    /// Strings, symbols and code: the text alone. Binary: the subtype, then the data. Otherwise as BSON stores it.
    pub bytes: &'a [u8],
}

impl std::hash::Hash for Value<'_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value { kind: Type::Null, bytes: &[] };

    pub fn string(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { kind: Type::String, bytes: text.as_ref() }
    }

    pub fn document(bytes: &'a [u8]) -> Self {
        Self { kind: Type::EmbeddedDocument, bytes }
    }

    pub fn is_null(self) -> bool {
        matches!(self.kind, Type::Null | Type::Undefined)
    }

    pub fn is_document(self) -> bool {
        self.kind == Type::EmbeddedDocument
    }

    pub fn is_container(self) -> bool {
        matches!(self.kind, Type::EmbeddedDocument | Type::Array)
    }

    /// The bytes of a fixed-size value; zeros if it has another size.
    #[inline]
    pub fn fixed<const N: usize>(self) -> [u8; N] {
        self.bytes.try_into().unwrap_or([0; N])
    }

    /// An int, a long, a date's milliseconds or a timestamp's bits.
    #[inline]
    pub fn integer(self) -> i64 {
        match self.kind {
            Type::Int32 => i32::from_le_bytes(self.fixed()).into(),
            _ => i64::from_le_bytes(self.fixed()),
        }
    }

    #[inline]
    pub fn double(self) -> f64 {
        f64::from_le_bytes(self.fixed())
    }

    pub fn boolean(self) -> bool {
        self.bytes != [0]
    }

    pub fn timestamp(self) -> bson::Timestamp {
        let bits = u64::from_le_bytes(self.fixed());
        bson::Timestamp { time: (bits >> 32) as u32, increment: bits as u32 }
    }

    /// The subtype and data of a binary value.
    pub fn binary(self) -> (u8, &'a [u8]) {
        match self.bytes {
            // The old subtype repeats its length in the data.
            [2, _, _, _, _, data @ ..] => (2, data),
            [subtype, data @ ..] => (*subtype, data),
            [] => (0, &[]),
        }
    }

    /// The pattern and flags of a regular expression.
    pub fn regex(self) -> (&'a [u8], &'a [u8]) {
        let mut parts = self.bytes.split(|byte| *byte == 0);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }

    /// The fields of a document or the items of an array; nothing for other types.
    #[inline]
    pub fn elements(self) -> Elements<'a> {
        match self.bytes {
            [_, _, _, _, body @ .., 0] if self.is_container() => Elements::new(body),
            _ => Elements::new(&[]),
        }
    }

    /// A document's field. Of a duplicated key the last wins.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.named(key.as_ref()).last()
    }

    /// The first field of that name, which is the one that the server indexes. It stops early, unlike [`Self::get`].
    #[inline]
    pub fn first(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.named(key.as_ref()).next()
    }

    #[inline]
    fn named(self, key: &[u8]) -> impl Iterator<Item = Value<'a>> {
        self.elements().map_while(Result::ok).filter(move |(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn to_owned(self) -> OwnedValue {
        OwnedValue { kind: self.kind, bytes: self.bytes.to_vec() }
    }
}

/// A [`Value`] that owns its bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwnedValue {
    pub kind: Type,
    pub bytes: Vec<u8>,
}

impl OwnedValue {
    pub fn new(kind: Type, bytes: impl Into<Vec<u8>>) -> Self {
        Self { kind, bytes: bytes.into() }
    }

    /// A value that the `bson` crate holds, such as a query from the settings.
    pub fn of(value: impl Into<bson::Bson>) -> anyhow::Result<Self> {
        let wrapped = bson::doc! {"": value.into()}.to_vec()?;
        Ok(Value::document(&wrapped).first("").ok_or(Malformed)?.to_owned())
    }

    pub fn as_value(&self) -> Value<'_> {
        Value { kind: self.kind, bytes: &self.bytes }
    }
}

/// Iterates over a run of BSON elements, and ends after the first error.
#[derive(Debug, Clone)]
pub struct Elements<'a> {
    rest: &'a [u8],
}

impl<'a> Elements<'a> {
    #[inline]
    pub fn new(elements: &'a [u8]) -> Self {
        Self { rest: elements }
    }

    /// The elements not yet read.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    fn read(&mut self, tag: u8, after_tag: &'a [u8]) -> Option<(&'a [u8], Value<'a>)> {
        let (key, after_key) = after_tag.split_at_checked(key_length(after_tag)?)?;
        let data = after_key.get(1..)?;
        let kind = Type::from(tag)?;
        let declared = || Some(u32::from_le_bytes(*data.first_chunk()?) as usize);
        let whole = |size: usize| (0..size, size);
        let (content, size) = match kind {
            Type::String | Type::Symbol | Type::JavaScriptCode => (4..declared()? + 3, declared()? + 4),
            Type::Int32 => whole(4),
            Type::Double | Type::Int64 | Type::DateTime | Type::Timestamp => whole(8),
            Type::EmbeddedDocument | Type::Array | Type::JavaScriptCodeWithScope => {
                let size = declared()?;
                (size >= 5 && data.get(size - 1) == Some(&0)).then(|| whole(size))?
            }
            Type::ObjectId => whole(12),
            Type::Boolean => whole(1),
            Type::Null | Type::Undefined | Type::MinKey | Type::MaxKey => whole(0),
            Type::Decimal128 => whole(16),
            Type::Binary => (4..declared()? + 5, declared()? + 5),
            Type::DbPointer => whole(declared()? + 16),
            Type::RegularExpression => whole(memchr::memchr_iter(0, data).nth(1)? + 1),
        };
        let bytes = data.get(content)?;
        self.rest = data.get(size..)?;
        Some((key, Value { kind, bytes }))
    }
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<(&'a [u8], Value<'a>), Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (&tag, after_tag) = self.rest.split_first()?;
        Some(self.read(tag, after_tag).ok_or_else(|| {
            self.rest = &[];
            Malformed
        }))
    }
}

/// Keys are short, so testing a word at a time beats the call to `memchr`.
#[inline(always)]
fn key_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros != 0 {
            return Some(index * 8 + zeros.trailing_zeros() as usize / 8);
        }
    }
    Some(words.len() * 8 + tail.iter().position(|byte| *byte == 0)?)
}

/// Appends an element to a document under construction. The key must hold no NUL.
#[inline]
pub fn append(out: &mut Vec<u8>, key: impl AsRef<[u8]>, value: Value<'_>) {
    append_key(out, key.as_ref(), value.kind);
    let length = value.bytes.len() as u32;
    match value.kind {
        Type::String | Type::Symbol | Type::JavaScriptCode => {
            out.extend_from_slice(&(length + 1).to_le_bytes());
            out.extend_from_slice(value.bytes);
            out.push(0);
        }
        Type::Binary => {
            out.extend_from_slice(&length.saturating_sub(1).to_le_bytes());
            out.extend_from_slice(value.bytes);
        }
        _ => out.extend_from_slice(value.bytes),
    }
}

/// Appends an element's type and key; its value must follow.
#[inline]
pub fn append_key(out: &mut Vec<u8>, key: &[u8], kind: Type) {
    out.push(kind as u8);
    out.extend_from_slice(key);
    out.push(0);
}

/// Appends a document or array whose elements `fill` appends.
#[inline]
pub fn write_document<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let result = fill(out);
    out.push(0);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    result
}

/// A document of these fields.
pub fn document<'a, K: AsRef<[u8]>>(fields: impl IntoIterator<Item = (K, Value<'a>)>) -> OwnedValue {
    let mut bytes = Vec::new();
    write_document(&mut bytes, |out| fields.into_iter().for_each(|(key, value)| append(out, key, value)));
    OwnedValue::new(Type::EmbeddedDocument, bytes)
}

/// An array of these items.
pub fn array<'a>(items: impl IntoIterator<Item = Value<'a>>) -> OwnedValue {
    let numbered = items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item));
    OwnedValue { kind: Type::Array, ..document(numbered) }
}

/// Each type under the name that the server's `$type` gives it.
const TYPE_NAMES: [(Type, &str); 21] = [
    (Type::Double, "double"),
    (Type::String, "string"),
    (Type::EmbeddedDocument, "object"),
    (Type::Array, "array"),
    (Type::Binary, "binData"),
    (Type::Undefined, "undefined"),
    (Type::ObjectId, "objectId"),
    (Type::Boolean, "bool"),
    (Type::DateTime, "date"),
    (Type::Null, "null"),
    (Type::RegularExpression, "regex"),
    (Type::DbPointer, "dbPointer"),
    (Type::JavaScriptCode, "javascript"),
    (Type::Symbol, "symbol"),
    (Type::JavaScriptCodeWithScope, "javascriptWithScope"),
    (Type::Int32, "int"),
    (Type::Timestamp, "timestamp"),
    (Type::Int64, "long"),
    (Type::Decimal128, "decimal"),
    (Type::MinKey, "minKey"),
    (Type::MaxKey, "maxKey"),
];

pub fn type_name(kind: Type) -> &'static str {
    TYPE_NAMES.iter().find(|(known, _)| *known == kind).map_or("unknown", |(_, name)| name)
}

pub fn type_named(name: &str) -> Option<Type> {
    TYPE_NAMES.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind)
}
