//! Commands and raw cursors, each reply under the read deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bson::{Document, RawDocumentBuf, Timestamp, doc};
use bytes::Bytes;
use futures::StreamExt;
use mongodb::options::{ReadPreference, RunCursorCommandOptions, SelectionCriteria};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connect::{self, Connection};
use super::retry::{Backoff, Disconnected, restate};
use crate::config::Settings;
use crate::raw::{Elements, Malformed, Value};

const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// The right to keep one cursor open, and to hold what it has read ahead.
pub type Lane = OwnedSemaphorePermit;

#[derive(Clone)]
pub struct Server(Arc<Shared>, SelectionCriteria);

struct Shared {
    connection: Connection,
    read_timeout: Duration,
    max_retries: u32,
    lanes: Arc<Semaphore>,
    lane_count: usize,
    waiting_for_lane: AtomicUsize,
}

/// What `hello` says of the server's time and topology.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    pub wall_millis: i64,
    /// The time of the latest write, on servers that keep a log of them.
    pub operation_time: Option<Timestamp>,
    /// Whether reads can wait for a cluster time. MongoDB's sets and clusters can; DocumentDB and Cosmos DB cannot.
    pub causal: bool,
    pub sharded: bool,
}

/// How a cursor fetches its later batches.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fetch {
    pub batch_size: Option<u32>,
    /// How long a change stream's fetch waits for an event.
    pub max_wait: Option<Duration>,
}

impl Server {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let lane_count = settings.max_parallel_reads.clamp(1, Semaphore::MAX_PERMITS);
        let connection = connect::connect(settings).await?;
        let read_preference = connection.client.selection_criteria().cloned().unwrap_or(ReadPreference::Primary.into());
        Ok(Self(
            Arc::new(Shared {
                connection,
                read_timeout: Duration::from_secs(settings.read_timeout_seconds),
                max_retries: settings.max_retries,
                lanes: Arc::new(Semaphore::new(lane_count)),
                lane_count,
                waiting_for_lane: AtomicUsize::new(0),
            }),
            read_preference,
        ))
    }

    /// The same connection, reading from the primary whatever the read preference.
    pub fn on_primary(&self) -> Self {
        Self(self.0.clone(), ReadPreference::Primary.into())
    }

    pub fn reads_primary(&self) -> bool {
        self.1 == ReadPreference::Primary.into()
    }

    pub fn client(&self) -> &mongodb::Client {
        &self.0.connection.client
    }

    /// Lets the driver close the cursors that were dropped, which would otherwise count against the server's limits.
    pub async fn close(&self) {
        tokio::time::timeout(CLOSE_PATIENCE, tokio::spawn(self.client().clone().shutdown().into_future())).await.ok();
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.0.max_retries)
    }

    pub fn lane_count(&self) -> usize {
        self.0.lane_count
    }

    /// Waits for a lane. Never wait while holding one whose release depends on the waiter.
    pub async fn lane(&self) -> Result<Lane> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.0.waiting_for_lane.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.0.waiting_for_lane);
        Ok(self.0.lanes.clone().acquire_owned().await?)
    }

    /// A lane that nobody is waiting for.
    pub fn spare_lane(&self) -> Option<Lane> {
        self.0.lanes.clone().try_acquire_owned().ok()
    }

    pub fn lanes_are_wanted(&self) -> bool {
        self.0.waiting_for_lane.load(Ordering::Relaxed) > 0
    }

    /// Runs a command on a member that the read preference allows.
    pub async fn command(&self, database: &str, command: Document) -> Result<Document> {
        let reply = self.raw_command(database, RawDocumentBuf::try_from(&command)?).await?;
        Ok(Document::try_from(reply)?)
    }

    /// As [`Self::command`], for commands and replies that hold values of documents, which need not be UTF-8.
    pub async fn raw_command(&self, database: &str, command: RawDocumentBuf) -> Result<RawDocumentBuf> {
        self.command_on(self.read_preference(), database, command).await
    }

    /// Runs a command of the `admin` database on the primary, if one is up.
    pub async fn admin_command(&self, command: Document) -> Result<Document> {
        let criteria = ReadPreference::PrimaryPreferred { options: None }.into();
        Ok(Document::try_from(self.command_on(criteria, "admin", RawDocumentBuf::try_from(&command)?).await?)?)
    }

    pub async fn clock(&self) -> Result<Clock> {
        // The older name of `hello` is the one that every supported server knows.
        let hello = self.admin_command(doc! {"isMaster": 1}).await?;
        Ok(Clock {
            wall_millis: hello
                .get_datetime("localTime")
                .copied()
                .unwrap_or_else(|_| bson::DateTime::now())
                .timestamp_millis(),
            operation_time: hello.get_timestamp("operationTime").ok(),
            causal: hello.contains_key("$clusterTime"),
            sharded: hello.get_str("msg").is_ok_and(|message| message == "isdbgrid"),
        })
    }

    /// Folds every document of a cursor command into a value. A retry starts again from `init()`.
    pub async fn fold<T>(
        &self,
        database: &str,
        command: Document,
        init: impl Fn() -> T,
        step: impl Fn(&mut T, Value<'_>),
    ) -> Result<T> {
        self.fold_raw(database, RawDocumentBuf::try_from(&command)?, init, step).await
    }

    pub async fn fold_raw<T>(
        &self,
        database: &str,
        command: RawDocumentBuf,
        init: impl Fn() -> T,
        step: impl Fn(&mut T, Value<'_>),
    ) -> Result<T> {
        let _lane = self.lane().await?;
        self.retrying(database, || async {
            let mut folded = init();
            let mut cursor = self.cursor(database, command.clone(), Fetch::default());
            while let Some(batch) = cursor.next().await? {
                for element in Elements::new(&batch.documents) {
                    step(&mut folded, element?.1);
                }
            }
            Ok(folded)
        })
        .await
    }

    /// A cursor that sends its command on the first fetch. The caller holds a lane, and retries.
    pub fn cursor(&self, database: &str, command: RawDocumentBuf, fetch: Fetch) -> Cursor {
        Cursor { server: self.clone(), state: CursorState::Unopened(database.to_owned(), command, fetch) }
    }

    pub async fn retrying<T, F: Future<Output = Result<T>>>(
        &self,
        subject: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            match attempt().await {
                Ok(result) => return Ok(result),
                Err(error) => backoff.wait(error, subject).await?,
            }
        }
    }

    fn read_preference(&self) -> SelectionCriteria {
        self.1.clone()
    }

    async fn command_on(
        &self,
        on: SelectionCriteria,
        database: &str,
        command: RawDocumentBuf,
    ) -> Result<RawDocumentBuf> {
        self.retrying(database, || {
            let (database, command, on) = (self.client().database(database), command.clone(), on.clone());
            self.in_time(async move { database.run_raw_command(command).selection_criteria(on).as_raw().await })
        })
        .await
    }

    /// The driver has no deadline of its own, and its futures must not be dropped, so each runs as a task.
    async fn in_time<T: Send + 'static>(
        &self,
        call: impl Future<Output = mongodb::error::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let timeout = self.0.read_timeout;
        let mut task = tokio::spawn(call);
        match tokio::time::timeout(timeout, &mut task).await {
            Ok(finished) => finished?.map_err(restate),
            Err(_) => Err(Disconnected(format!("no reply within {timeout:?} (`read_timeout_seconds`)")).into()),
        }
    }
}

pub struct Cursor {
    server: Server,
    state: CursorState,
}

enum CursorState {
    Unopened(String, RawDocumentBuf, Fetch),
    Open(Box<RawBatchCursor>, Handle),
    Exhausted,
    /// A fetch failed or was abandoned. Another one could skip a batch that was lost on its way.
    Broken,
}

/// What the server calls a cursor.
struct Handle {
    namespace: String,
    id: i64,
}

impl Cursor {
    /// The next batch, which may be empty; none once the server has closed the cursor.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        let fetch = async |mut cursor: Box<RawBatchCursor>| Ok((cursor.next().await.transpose()?, cursor));
        let (reply, cursor) = match std::mem::replace(&mut self.state, CursorState::Broken) {
            CursorState::Unopened(database, command, Fetch { batch_size, max_wait }) => {
                let mut options = RunCursorCommandOptions::default();
                options.selection_criteria = Some(self.server.read_preference());
                options.batch_size = batch_size;
                options.max_time = max_wait;
                let database = self.server.client().database(&database);
                let open = async move {
                    fetch(Box::new(database.run_raw_cursor_command(command).with_options(options).batch().await?)).await
                };
                self.server.in_time(open).await?
            }
            CursorState::Open(cursor, _) => self.server.in_time(async move { fetch(cursor).await }).await?,
            CursorState::Exhausted => {
                self.state = CursorState::Exhausted;
                return Ok(None);
            }
            CursorState::Broken => return Err(lost_cursor()),
        };
        // Only a cursor id of 0 ends the results; the driver also just stops when its connection is gone.
        let batch = Batch::new(reply.ok_or_else(lost_cursor)?)?;
        self.state = if batch.is_last { CursorState::Exhausted } else { CursorState::Open(cursor, batch.handle()?) };
        Ok(Some(batch))
    }

    /// Waits until the server has closed it. A dropped cursor closes a moment later, when its lane may have another.
    pub async fn close(self) {
        if let CursorState::Open(_cursor, Handle { namespace, id }) = &self.state
            && let Some((database, collection)) = namespace.split_once('.')
        {
            let (database, on) = (self.server.client().database(database), self.server.read_preference());
            let kill = doc! {"killCursors": collection, "cursors": [id]};
            self.server.in_time(async move { database.run_command(kill).selection_criteria(on).await }).await.ok();
        }
    }
}

fn lost_cursor() -> anyhow::Error {
    Disconnected("the cursor was lost".to_owned()).into()
}

/// One reply of a cursor, uncopied.
pub struct Batch {
    reply: Bytes,
    /// The documents, as a run of BSON elements.
    pub documents: Bytes,
    pub is_last: bool,
}

impl Batch {
    fn new(batch: RawBatch) -> Result<Self> {
        struct Reply(RawBatch);
        impl AsRef<[u8]> for Reply {
            fn as_ref(&self) -> &[u8] {
                self.0.as_raw_document().as_bytes()
            }
        }
        let reply = Bytes::from_owner(Reply(batch));
        let cursor = Value::document(&reply).first("cursor").context("the server's reply has no cursor")?;
        let documents = cursor.first("nextBatch").or_else(|| cursor.first("firstBatch")).ok_or(Malformed)?;
        let is_last = cursor.first("id").ok_or(Malformed)?.integer() == 0;
        Ok(Self { documents: reply.slice_ref(documents.elements().rest()), is_last, reply })
    }

    fn handle(&self) -> Result<Handle, Malformed> {
        let field = |name| self.cursor_field(name).ok_or(Malformed);
        Ok(Handle { namespace: String::from_utf8_lossy(field("ns")?.bytes).into_owned(), id: field("id")?.integer() })
    }

    fn cursor_field(&self, name: &str) -> Option<Value<'_>> {
        Value::document(&self.reply).first("cursor")?.first(name)
    }

    /// Where a change stream stands after this batch, on servers that tell.
    pub fn post_batch_token(&self) -> Option<Value<'_>> {
        self.cursor_field("postBatchResumeToken")
    }
}
