//! What a source hands on: documents and changes, still as the raw bytes of the server's replies.

use bson::Timestamp;
use bytes::Bytes;

use crate::raw::{Elements, Value};

#[derive(Debug, Clone)]
pub enum Rows {
    Scanned {
        /// A run of BSON elements, each a document.
        documents: Bytes,
        count: usize,
        /// Where the last of them starts.
        last: usize,
        /// The position that a LOG_BASED snapshot was taken at.
        snapshot: Option<Timestamp>,
    },
    Changed(Vec<Change>),
}

/// One event of a change stream. Its documents are BSON.
#[derive(Debug, Clone)]
pub struct Change {
    pub token: String,
    pub operation: String,
    pub time: Option<Timestamp>,
    /// `_id` and the shard key; none for an event that concerns no document.
    pub key: Option<Bytes>,
    pub document: Option<Bytes>,
    pub before: Option<Bytes>,
}

impl Change {
    pub fn id(&self) -> Option<Value<'_>> {
        Value::document(self.key.as_ref()?).first("_id")
    }

    pub fn size(&self) -> usize {
        self.document.iter().chain(&self.before).map(Bytes::len).sum()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    pub id: Option<Value<'a>>,
    pub document: Option<Value<'a>>,
    pub time: Option<Timestamp>,
    /// None for a scanned document.
    pub change: Option<&'a Change>,
}

impl Row<'_> {
    pub fn is_delete(&self) -> bool {
        self.change.is_some_and(|change| change.operation == "delete")
    }
}

/// The most that is encoded as one piece. A piece has at least one row, however large.
#[derive(Debug, Clone, Copy)]
pub struct PieceLimit {
    pub rows: usize,
    pub bytes: usize,
}

impl PieceLimit {
    /// How many of these rows fit, the bytes before the last of those, and the bytes of all.
    fn fit(self, sizes: impl Iterator<Item = usize>) -> (usize, usize, usize) {
        let (mut rows, mut last, mut bytes) = (0, 0, 0);
        for size in sizes {
            if rows > 0 && (rows == self.rows || bytes + size > self.bytes) {
                break;
            }
            (rows, last, bytes) = (rows + 1, bytes, bytes + size);
        }
        (rows, last, bytes)
    }
}

impl Rows {
    /// Splits the first piece off a run of documents.
    pub fn take_scanned(documents: &mut Bytes, limit: PieceLimit, snapshot: Option<Timestamp>) -> Self {
        let mut elements = Elements::new(documents);
        let sizes = std::iter::from_fn(|| {
            let before = elements.rest().len();
            elements.next().map(|_| before - elements.rest().len())
        });
        let (count, last, bytes) = limit.fit(sizes);
        Self::Scanned { documents: documents.split_to(bytes), count, last, snapshot }
    }

    /// Splits the first piece off a list of changes.
    pub fn take_changed(changes: &mut std::vec::IntoIter<Change>, limit: PieceLimit) -> Self {
        let (count, ..) = limit.fit(changes.as_slice().iter().map(Change::size));
        Self::Changed(changes.take(count).collect())
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Scanned { count, .. } => *count,
            Self::Changed(changes) => changes.len(),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Scanned { documents, .. } => documents.len(),
            Self::Changed(changes) => changes.iter().map(Change::size).sum(),
        }
    }

    /// The documents of a scan, which the source has checked to be whole.
    pub fn documents(&self) -> impl Iterator<Item = Value<'_>> {
        let documents: &[u8] = if let Self::Scanned { documents, .. } = self { documents } else { &[] };
        Elements::new(documents).map_while(Result::ok).map(|(_, document)| document)
    }

    pub fn last_document(&self) -> Option<Value<'_>> {
        let Self::Scanned { documents, last, .. } = self else { return None };
        Some(Elements::new(documents.get(*last..)?).next()?.ok()?.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        let (time, changes): (_, &[Change]) = match self {
            Self::Scanned { snapshot, .. } => (*snapshot, &[]),
            Self::Changed(changes) => (None, changes),
        };
        let scanned = self.documents().map(move |document| Row {
            id: document.first("_id"),
            document: Some(document),
            time,
            change: None,
        });
        scanned.chain(changes.iter().map(|change| Row {
            id: change.id(),
            document: change.document.as_deref().map(Value::document),
            time: change.time,
            change: Some(change),
        }))
    }
}
