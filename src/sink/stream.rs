//! The way in for one stream's rows. Pieces are encoded side by side and queued in order.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Sinks;
use super::files::{Files, MAX_FILE_BYTES};
use super::ordered::{Job, OrderedWriter};
use super::piece::{Piece, Shapes};
use super::stdout::Due;
use crate::config::BatchFormat;
use crate::encode::identity::PlainType;
use crate::rows::{PieceLimit, Rows};
use crate::shape::{Learned, Recipe, Stamp};
use crate::singer::state::Bookmark;

pub struct StreamSink {
    sinks: Sinks,
    jobs: mpsc::Sender<Job>,
    /// None once it has ended.
    writer: Option<AbortOnDropHandle<Result<()>>>,
    shapes: watch::Receiver<Arc<Shapes>>,
    /// None for RECORD messages.
    files: Option<Arc<Files>>,
    rows_sent: u64,
    file_rows: usize,
    file_bytes: usize,
}

impl StreamSink {
    pub fn new(sinks: &Sinks, stream: &str, outputs: Vec<(Arc<Recipe>, Learned)>) -> Result<Self> {
        let (writer, shapes) = OrderedWriter::new(sinks.clone(), stream, outputs)?;
        let (jobs, queue) = mpsc::channel(64);
        Ok(Self {
            writer: Some(AbortOnDropHandle::new(sinks.writers.spawn(writer.run(queue)))),
            files: sinks.files.clone(),
            sinks: sinks.clone(),
            jobs,
            shapes,
            rows_sent: 0,
            file_rows: 0,
            file_bytes: 0,
        })
    }

    /// The most that the next piece may hold.
    pub fn limit(&self) -> PieceLimit {
        let limit = self.shapes.borrow().limit();
        let room = self.files.as_ref().map_or(usize::MAX, |files| files.rows_per_file - self.file_rows);
        PieceLimit { rows: limit.rows.min(room), ..limit }
    }

    /// Queues a piece, and the bookmark that it earns once delivered.
    pub async fn send(
        &mut self,
        rows: Rows,
        plain_type: Option<PlainType>,
        version: Option<i64>,
        bookmark: &Bookmark,
    ) -> Result<()> {
        // Changes stay RECORDs with Arrow, and targets reorder a BATCH that follows a RECORD, so the rest stays too.
        if matches!(rows, Rows::Changed(_)) {
            self.files.take_if(|files| files.encoding.format == BatchFormat::Arrow);
        }
        let (count, size, shapes) = (rows.count(), rows.size(), self.shapes.borrow().clone());
        let memory = self.sinks.workers.reserve(size + shapes.encoded_size(&rows)).await?;
        let now_millis = chrono::Utc::now().timestamp_millis();
        let stamp = Stamp { plain_type, first_row: self.rows_sent, run_millis: self.sinks.run_millis, now_millis };
        let piece = Piece { rows: Arc::new(rows), stamp, version };
        let parts = self.sinks.workers.spawn({
            let (shapes, piece) = (shapes.clone(), piece.clone());
            move || Ok(shapes.encode(&piece))
        });
        let (to_files, bookmark) = (self.files.is_some(), Box::new(bookmark.clone()));
        self.queue(Job::Rows { piece, shapes, parts, to_files, memory, bookmark }).await?;
        self.rows_sent += count as u64;
        if let Some(files) = &self.files {
            (self.file_rows, self.file_bytes) = (self.file_rows + count, self.file_bytes + size);
            if self.file_rows >= files.rows_per_file || self.file_bytes >= MAX_FILE_BYTES {
                self.end_file().await?;
            }
        }
        Ok(())
    }

    /// Queues a bookmark that the pieces so far have earned.
    pub async fn bookmark(&mut self, bookmark: &Bookmark) -> Result<()> {
        self.queue(Job::Bookmark(Box::new(bookmark.clone()), Due::Soon, None)).await
    }

    /// As [`Self::bookmark`], and no data of any stream is printed after this returns until that bookmark has been.
    pub async fn bookmark_first(&mut self, bookmark: &Bookmark) -> Result<()> {
        self.end_file().await?;
        let (queued, wait) = tokio::sync::oneshot::channel();
        self.queue(Job::Bookmark(Box::new(bookmark.clone()), Due::BeforeMoreData, Some(queued))).await?;
        if wait.await.is_err() { self.failure().await } else { Ok(()) }
    }

    pub async fn activate_version(&mut self, version: i64) -> Result<()> {
        self.queue(Job::Activate(version)).await
    }

    /// The BSON that has gone into the open file.
    pub fn unpublished_bytes(&self) -> usize {
        self.file_bytes
    }

    pub async fn end_file(&mut self) -> Result<()> {
        if std::mem::take(&mut self.file_rows) == 0 {
            return Ok(());
        }
        self.file_bytes = 0;
        self.queue(Job::EndFile).await
    }

    /// Delivers everything that is queued.
    pub async fn finish(self) -> Result<()> {
        drop(self.jobs);
        match self.writer {
            Some(writer) => writer.await?,
            None => Ok(()),
        }
    }

    async fn queue(&mut self, job: Job) -> Result<()> {
        if self.jobs.send(job).await.is_err() { self.failure().await } else { Ok(()) }
    }

    /// Why the writer has stopped.
    async fn failure(&mut self) -> Result<()> {
        if let Some(writer) = self.writer.take() {
            writer.await??;
        }
        Err(anyhow!("the stream's output has failed"))
    }
}
