//! The look-back window of an incremental scan, and the digests that tell whether it has changed.
//!
//! Keys that tell time can arrive late, and any key can be tied. So a bookmark comes with a digest of the keys and `_id`s
//! that were delivered from the window's start up to it, and another of those past it, which lay in the future. The next
//! run reads only those keys, and sends a stretch again only if its digest differs.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::encode::identity::normalized;
use crate::plan::key;
use crate::raw::{OwnedValue, Type, Value};
use crate::rows::Rows;
use crate::singer::state::Bookmark;
use crate::source::scan::class::Class;
use crate::source::scan::query::Key;

/// A sum, so that the order of the documents does not matter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    #[inline]
    pub fn add(&mut self, key: Value<'_>, document: Value<'_>) {
        let id = document.first("_id").unwrap_or(Value::NULL);
        self.0 = self.0.wrapping_add(xxh3_64_with_seed(id.bytes, xxh3_64(key.bytes) ^ id.kind as u64));
    }

    /// Its text also vouches for the bookmark that it was written with.
    fn text(self, bookmark: &str) -> String {
        format!("{:016x}{:08x}", self.0, xxh3_64(bookmark.as_bytes()) as u32)
    }

    /// None if there is none, or if the bookmark has since been set by hand or by another tap.
    pub fn read(text: &str, bookmark: &Bookmark) -> Option<Self> {
        let digest = Self(u64::from_str_radix(text.get(..16)?, 16).ok()?);
        (digest.text(&bookmark.replication_key_value) == text).then_some(digest)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Zone {
    Before,
    Within,
    Future,
}

/// The window that a run will end with, filled as its documents are sent.
#[derive(Clone)]
pub struct Window {
    key: Key,
    start: OwnedValue,
    /// The bookmark to be.
    end: OwnedValue,
    /// For keys that tell time.
    ranks: Option<(i128, i128)>,
    pub within: Digest,
    pub future: Digest,
}

impl Window {
    /// For a key that tells no time, the window is the ties at its end.
    pub fn ending_at(key: &Key, end: OwnedValue, lookback_seconds: u64, start_date: Option<i64>) -> Self {
        let start = key::millis(end.as_value()).and_then(|millis| {
            let start = millis.saturating_sub((lookback_seconds as i64).saturating_mul(1000));
            key::least_at(end.kind, start.max(start_date.filter(|date| *date <= millis).unwrap_or(i64::MIN)))
        });
        let start = start.unwrap_or_else(|| end.clone());
        let ranks = key::rank(start.as_value()).zip(key::rank(end.as_value()));
        Self { key: key.clone(), start, end, ranks, within: Digest::default(), future: Digest::default() }
    }

    /// Its start, unless that lies past `last`.
    pub fn start_or(&self, last: &OwnedValue) -> OwnedValue {
        earlier(Some(self.start.clone()), last)
    }

    /// A wrong guess of equality here, as under a collation, only makes the next run send those ties again.
    #[inline]
    fn zone(&self, key: Value<'_>) -> Zone {
        let end = self.end.as_value();
        match (self.ranks, key::rank(key)) {
            (Some((start, last)), Some(rank)) if key.kind == end.kind && rank >= start => {
                if rank > last {
                    Zone::Future
                } else {
                    Zone::Within
                }
            }
            (Some(_), _) => Zone::Before,
            _ if key == end => Zone::Within,
            _ if is_infinite(key) => Zone::Future,
            _ if key.kind != end.kind
                && Class::of(key) == Class::Number
                && normalized(key, 0) == normalized(end, 0) =>
            {
                Zone::Within
            }
            _ => Zone::Before,
        }
    }

    /// Counts a document as delivered.
    #[inline]
    pub fn add(&mut self, document: Value<'_>) {
        let Some(key) = self.key.of(document) else { return };
        match self.zone(key) {
            Zone::Before => {}
            Zone::Within => self.within.add(key, document),
            Zone::Future => self.future.add(key, document),
        }
    }

    pub fn add_all(&mut self, rows: &Rows) {
        rows.documents().for_each(|document| self.add(document));
    }

    /// Counts a piece that came in key order, and moves the bookmark to its last key.
    pub fn advance(&mut self, rows: &Rows, bookmark: &mut Bookmark) {
        let Some((document, last)) = rows.last_document().and_then(|document| Some((document, self.key.of(document)?)))
        else {
            return self.add_all(rows);
        };
        let zone = self.zone(last);
        if zone == Zone::Before {
            // A window of this one document: any tie that has not been sent yet will show as a difference.
            let mut digest = Digest::default();
            digest.add(last, document);
            return write(bookmark, last, last, digest, Digest::default());
        }
        self.add_all(rows);
        let reached = if zone == Zone::Future { self.end.as_value() } else { last };
        write(bookmark, self.start.as_value(), reached, self.within, self.future);
    }

    /// Sets the bookmark of a complete scan.
    pub fn finish(&self, bookmark: &mut Bookmark) {
        write(bookmark, self.start.as_value(), self.end.as_value(), self.within, self.future);
    }
}

fn write(bookmark: &mut Bookmark, start: Value<'_>, end: Value<'_>, within: Digest, future: Digest) {
    let (key_type, text) = key::text(end);
    bookmark.key_type = key_type.to_owned();
    bookmark.window_start = if key::rank(start).is_some() { key::text(start).1 } else { String::new() };
    (bookmark.window_digest, bookmark.future_digest) = (within.text(&text), future.text(&text));
    bookmark.replication_key_value = text;
}

/// Where the window of a stored bookmark starts.
pub fn stored_start(bookmark: &Bookmark, last: &OwnedValue) -> OwnedValue {
    earlier(key::parse(&bookmark.key_type, &bookmark.window_start).ok(), last)
}

fn earlier(start: Option<OwnedValue>, last: &OwnedValue) -> OwnedValue {
    start.filter(|start| key::rank(start.as_value()) < key::rank(last.as_value())).unwrap_or_else(|| last.clone())
}

fn is_infinite(key: Value<'_>) -> bool {
    matches!(key.kind, Type::Double | Type::Decimal128) && {
        let number = normalized(key, 0);
        number.kind == Type::Double && number.as_value().double() == f64::INFINITY
    }
}

/// The greatest key that may be a bookmark: none from the future, and no infinity, which nothing could follow.
pub fn ceiling(greatest: &OwnedValue, now_millis: i64) -> Option<std::ops::Bound<OwnedValue>> {
    if is_infinite(greatest.as_value()) {
        return Some(std::ops::Bound::Excluded(greatest.clone()));
    }
    let is_future = key::millis(greatest.as_value()).is_some_and(|millis| millis > now_millis);
    key::greatest_at(greatest.kind, now_millis).filter(|_| is_future).map(std::ops::Bound::Included)
}
