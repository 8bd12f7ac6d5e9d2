//! Reads one range ahead of its turn, and goes on from its last key after a fault.

use std::ops::Bound;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::class::Range;
use super::query::{Collection, Key, Read};
use crate::raw::{Elements, OwnedValue, Value};
use crate::source::retry::Backoff;
use crate::source::server::{Fetch, Lane};

/// The most documents that a reply is asked to hold.
const MAX_BATCH_DOCUMENTS: usize = 100_000;

/// The most that a reader fetches ahead of its turn.
pub const READ_AHEAD_BYTES: usize = 6 << 20;

/// How large a reply should be, and what a document is thought to take.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub batch_bytes: usize,
    pub document_bytes: usize,
}

impl Sizes {
    fn batch_size(self) -> u32 {
        (self.batch_bytes / self.document_bytes.max(1)).clamp(1, MAX_BATCH_DOCUMENTS) as u32
    }
}

/// What a reader reads.
#[derive(Clone)]
pub enum Part {
    Sorted(Key, Range),
    /// In the server's order, so a fault starts it again.
    Unsorted {
        condition: Option<OwnedValue>,
        natural: bool,
        limit: Option<i32>,
    },
}

pub struct Fetched {
    /// A run of BSON elements, each a whole document.
    pub documents: Bytes,
    pub count: usize,
    /// The key of the last one, in a sorted read.
    pub last_key: Option<OwnedValue>,
}

pub struct Reader {
    pub part: Part,
    batches: mpsc::UnboundedReceiver<(Fetched, OwnedSemaphorePermit)>,
    task: AbortOnDropHandle<Result<()>>,
    /// Held until the last batch is taken, so that lanes bound memory as well as cursors.
    _lane: Lane,
}

impl Part {
    /// Leaves out what comes before `key`. Ties are read again, since some may not have come yet.
    pub fn go_on_from(&mut self, last: OwnedValue) {
        if let Self::Sorted(key, range) = self {
            range.lower = if key.is_id() { Bound::Excluded(last) } else { Bound::Included(last) };
        }
    }

    /// Whether nothing can follow the key that it goes on from.
    fn is_spent(&self) -> bool {
        matches!(self, Self::Sorted(_, range) if range.class.has_one_value() && matches!(range.lower, Bound::Excluded(_)))
    }
}

impl Reader {
    pub fn start(collection: Arc<Collection>, part: Part, sizes: Sizes, lane: Lane) -> Self {
        let (sender, batches) = mpsc::unbounded_channel();
        let task = Task {
            backoff: collection.server.backoff(),
            collection,
            part: part.clone(),
            sizes,
            room: Arc::new(Semaphore::new(READ_AHEAD_BYTES)),
            sender,
            furthest: 0,
        };
        Self { part, batches, task: AbortOnDropHandle::new(tokio::spawn(task.run())), _lane: lane }
    }

    /// The next batch, after which `part` is what is left. After none the reader must be dropped.
    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        let Some((fetched, _room)) = self.batches.recv().await else {
            return (&mut self.task).await?.map(|()| None);
        };
        if let Some(last) = &fetched.last_key {
            self.part.go_on_from(last.clone());
        }
        Ok(Some(fetched))
    }
}

struct Task {
    collection: Arc<Collection>,
    part: Part,
    sizes: Sizes,
    room: Arc<Semaphore>,
    sender: mpsc::UnboundedSender<(Fetched, OwnedSemaphorePermit)>,
    backoff: Backoff,
    /// The most documents that any attempt at an unsorted read has had.
    furthest: usize,
}

impl Task {
    async fn run(mut self) -> Result<()> {
        while !self.part.is_spent() {
            match self.read_cursor().await {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) => {
                    self.backoff.wait(error, &self.collection.label()).await?;
                    if self.furthest > 0 {
                        tracing::warn!(
                            "{}: this read has no order to go on in, so it starts again",
                            self.collection.label()
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Reads through one cursor. False if another with a better batch size should take over.
    async fn read_cursor(&mut self) -> Result<bool> {
        let batch_size = Some(self.sizes.batch_size());
        let command = self.collection.command(match &self.part {
            Part::Sorted(key, range) => {
                Read { condition: Some(key.within(range)), order: Some((key, 1)), batch_size, ..Read::default() }
            }
            Part::Unsorted { condition, natural, limit } => {
                Read { condition: condition.clone(), natural: *natural, limit: *limit, batch_size, ..Read::default() }
            }
        })?;
        let mut cursor =
            self.collection.server.cursor(&self.collection.database, command, Fetch { batch_size, max_wait: None });
        let mut seen = 0;
        while let Some(batch) = cursor.next().await? {
            let (mut count, mut last) = (0, Value::NULL);
            for element in Elements::new(&batch.documents) {
                (count, last) = (count + 1, element?.1);
            }
            if count == 0 {
                continue;
            }
            seen += count;
            let last_key = self.advance(last, seen);
            let bytes = batch.documents.len();
            let room = self.room.clone().acquire_many_owned(bytes.min(READ_AHEAD_BYTES) as u32).await?;
            if self.sender.send((Fetched { documents: batch.documents, count, last_key }, room)).is_err()
                || batch.is_last
            {
                break;
            }
            drop(self.room.acquire_many(self.sizes.batch_bytes as u32).await?);
            // Only an `_id` tells exactly where to go on.
            let found = Sizes { document_bytes: bytes / count, ..self.sizes };
            let (asked, better) = (self.sizes.batch_size(), found.batch_size());
            if matches!(&self.part, Part::Sorted(key, range) if key.is_id() && range.is_ordered())
                && better.max(asked) >= 4 * better.min(asked)
            {
                self.sizes = found;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Notes how far the read has come, and returns the key that it has reached.
    fn advance(&mut self, last: Value<'_>, seen: usize) -> Option<OwnedValue> {
        let Part::Sorted(key, range) = &self.part else {
            if seen > self.furthest {
                self.furthest = seen;
                self.backoff.made_progress();
            }
            return None;
        };
        let last = key.of(last)?.to_owned();
        if !matches!(&range.lower, Bound::Included(lower) if *lower == last) {
            self.backoff.made_progress();
        }
        self.part.go_on_from(last.clone());
        Some(last)
    }
}
