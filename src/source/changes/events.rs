//! Reads the events of a change stream's batch, without copying their documents.

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{DOCUMENT_OPERATIONS, Dialect};
use crate::plan::position::token_text;
use crate::raw::{self, Elements, Type, Value};
use crate::rows::Change;

pub struct Event {
    pub change: Change,
    /// The collection that it happened to.
    pub collection: Option<Bytes>,
    /// The database and collection that a rename leads to.
    pub renamed_to: Option<(Bytes, Bytes)>,
    /// Whether `fullDocument` is there, if only as null.
    pub has_document_field: bool,
}

impl Event {
    pub fn concerns_a_document(&self) -> bool {
        DOCUMENT_OPERATIONS.contains(&self.change.operation.as_str())
    }
}

/// What to say when an event lacks a field.
pub fn stripped(field: &str) -> String {
    format!(
        "a change event has no `{field}`; let `change_stream_pipeline` keep `_id`, `operationType`, `clusterTime`, `ns`, `to`, `documentKey` and `fullDocument`"
    )
}

pub struct EventReader {
    dialect: Dialect,
    /// The fields so far of an event that comes in parts, which may span batches.
    unfinished: Vec<u8>,
}

impl EventReader {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, unfinished: Vec::new() }
    }

    /// Whether the stream stands inside an event, which no position may then pass.
    pub fn is_inside_event(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn read(&mut self, documents: &Bytes, may_be_split: bool) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for element in Elements::new(documents) {
            let (_, event) = element?;
            let Some(part) = may_be_split.then(|| event.first("splitEvent")).flatten() else {
                events.push(self.parse(documents, event)?);
                continue;
            };
            self.unfinished.extend_from_slice(event.elements().rest());
            if part.first("fragment") == part.first("of") {
                let mut whole = Vec::new();
                raw::write_document(&mut whole, |out| out.append(&mut std::mem::take(&mut self.unfinished)));
                let whole = Bytes::from(whole);
                events.push(self.parse(&whole, Value::document(&whole))?);
            }
        }
        Ok(events)
    }

    /// Later fields win, so a joined event has the token of its last part.
    fn parse(&self, owner: &Bytes, event: Value<'_>) -> Result<Event> {
        let [mut token, mut operation, mut time, mut namespace, mut to, mut key, mut document, mut before] = [None; 8];
        for element in event.elements() {
            let (name, value) = element?;
            *match name {
                b"_id" => &mut token,
                b"operationType" => &mut operation,
                b"clusterTime" => &mut time,
                b"ns" => &mut namespace,
                b"to" => &mut to,
                b"documentKey" => &mut key,
                b"fullDocument" => &mut document,
                b"fullDocumentBeforeChange" => &mut before,
                _ => continue,
            } = Some(value);
        }
        let share = |value: Value<'_>| owner.slice_ref(value.bytes);
        let share_document = |value: Option<Value<'_>>| value.filter(|value| value.is_document()).map(share);
        let time = time.filter(|time| time.kind == Type::Timestamp).map(Value::timestamp);
        let operation = match (operation, self.dialect) {
            (Some(operation), _) => String::from_utf8_lossy(operation.bytes).into_owned(),
            // It tells only what the document has become.
            (None, Dialect::Cosmos) => "replace".to_owned(),
            (None, _) => anyhow::bail!(stripped("operationType")),
        };
        anyhow::ensure!(time.is_some() || self.dialect == Dialect::Cosmos, stripped("clusterTime"));
        Ok(Event {
            collection: namespace.and_then(|namespace| namespace.first("coll")).map(share),
            renamed_to: to.and_then(|to| Some((share(to.first("db")?), share(to.first("coll")?)))),
            has_document_field: document.is_some(),
            change: Change {
                token: token_text(token.with_context(|| stripped("_id"))?)?,
                operation,
                time,
                key: share_document(key),
                document: share_document(document),
                before: share_document(before),
            },
        })
    }
}
