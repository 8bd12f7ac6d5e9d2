//! Fetches the documents of many updates with one query, which costs the server far less than its own lookup of each.
//!
//! As with that lookup, a document is the latest that a majority has, and never older than its event.
//!
//! It can also check deletes. A document that moves to another shard is deleted and inserted at one time, and the server
//! may report the delete last.

use std::vec::IntoIter;

use anyhow::Result;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::raw::{self, Elements, Value};
use crate::rows::Change;
use crate::source::scan::query::{Collection, Read, field};
use crate::source::server::Fetch;

const MAX_GROUP: usize = 4096;

/// The most that the `_id`s of one query, or its documents, may take. A larger group is fetched again in parts.
const GROUP_BYTES: usize = 8 << 20;

pub struct Lookup {
    /// How many documents to ask for at once.
    group: usize,
}

impl Default for Lookup {
    fn default() -> Self {
        Self { group: MAX_GROUP }
    }
}

fn lacks_document(change: &Change) -> bool {
    change.document.is_none() && change.operation == "update"
}

impl Lookup {
    /// Takes the next changes, each update with its document. One whose document is gone is left out, and so is a
    /// checked delete whose document is there: the insert that put it there has its own event.
    pub async fn complete(
        &mut self,
        collection: &Collection,
        changes: &mut IntoIter<Change>,
        checks_deletes: bool,
    ) -> Result<Vec<Change>> {
        let is_checked = |change: &Change| checks_deletes && change.operation == "delete";
        let (count, found) = loop {
            let (mut ids, mut count, mut bytes) = (HashSet::default(), 0, 0);
            for change in changes.as_slice() {
                if let Some(id) = change.id().filter(|_| lacks_document(change) || is_checked(change)) {
                    if ids.len() >= self.group || bytes >= GROUP_BYTES {
                        break;
                    }
                    bytes += id.bytes.len();
                    ids.insert(id);
                }
                count += 1;
            }
            let mut collection = collection.clone();
            if let Some(time) = changes.as_slice()[..count].last().and_then(|change| change.time) {
                collection.read_majority_after(time);
            }
            match fetch(&collection, &ids).await? {
                Some(found) => break (count, found),
                None => self.group = (ids.len() / 8).max(1),
            }
        };
        if found.iter().map(Bytes::len).sum::<usize>() < GROUP_BYTES / 4 && count < changes.len() {
            self.group = (self.group * 2).min(MAX_GROUP);
        }
        let by_id: HashMap<Value<'_>, &Bytes> =
            found.iter().filter_map(|document| Some((Value::document(document).first("_id")?, document))).collect();
        let completed = changes.take(count).filter_map(|mut change| {
            if lacks_document(&change) {
                change.document = Some((*by_id.get(&change.id()?)?).clone());
            } else if is_checked(&change) && by_id.contains_key(&change.id()?) {
                return None;
            }
            Some(change)
        });
        Ok(completed.collect())
    }
}

/// None if the documents are too large to hold at once.
async fn fetch(collection: &Collection, ids: &HashSet<Value<'_>>) -> Result<Option<Vec<Bytes>>> {
    let mut found = Vec::new();
    if ids.is_empty() {
        return Ok(Some(found));
    }
    let condition = field("_id", &field("$in", &raw::array(ids.iter().copied())));
    let batch_size = Some(ids.len() as u32 + 1);
    let command = collection.command(Read { condition: Some(condition), batch_size, ..Read::default() })?;
    let mut cursor = collection.server.cursor(&collection.database, command, Fetch { batch_size, max_wait: None });
    let mut bytes = 0;
    while let Some(batch) = cursor.next().await? {
        bytes += batch.documents.len();
        if !batch.is_last && bytes > GROUP_BYTES && ids.len() > 1 {
            return Ok(None);
        }
        for element in Elements::new(&batch.documents) {
            found.push(batch.documents.slice_ref(element?.1.bytes));
        }
    }
    Ok(Some(found))
}
