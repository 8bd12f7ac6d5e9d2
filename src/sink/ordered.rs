//! Takes a stream's encoded pieces in order, widens its shapes, and delivers RECORD lines or files.
//!
//! Shapes change only here, so a run's columns do not depend on which thread was first. A piece that was encoded under
//! an older shape is encoded again. A bookmark is held back until the file that holds its rows is published.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashSet;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use super::Sinks;
use super::files::{BatchFile, Encoded};
use super::piece::{Part, Piece, Shapes};
use super::stdout::{Delivery, Due};
use super::workers::Pending;
use crate::encode::Tally;
use crate::schema::kind::MAX_COLUMNS;
use crate::shape::{Learned, Recipe};
use crate::singer::state::{Bookmark, Columns};
use crate::singer::{log, messages};

pub enum Job {
    Rows {
        piece: Piece,
        /// The shapes that `parts` are being encoded under.
        shapes: Arc<Shapes>,
        parts: Pending<Result<Vec<Part>>>,
        to_files: bool,
        memory: OwnedSemaphorePermit,
        bookmark: Box<Bookmark>,
    },
    Bookmark(Box<Bookmark>, Due, Option<oneshot::Sender<()>>),
    Activate(i64),
    EndFile,
}

pub struct OrderedWriter {
    sinks: Sinks,
    stream: Arc<str>,
    outputs: Vec<Output>,
    shapes: watch::Sender<Arc<Shapes>>,
    /// What the outputs have learned, as the state holds it.
    columns: Columns,
    held_bookmark: Option<Box<Bookmark>>,
    /// The last files, on their way to the store while the next ones fill. A signal lets them arrive.
    publishing: Option<JoinHandle<Result<()>>>,
    run: uuid::Uuid,
    file_count: u64,
    row_count: u64,
    tally: Tally,
    warned: HashSet<String>,
}

struct Output {
    recipe: Arc<Recipe>,
    /// What the next run starts from.
    learned: Learned,
    /// What the shape is made of. It lags behind in a LOG_BASED stream, which sends one SCHEMA a run.
    in_use: Learned,
    has_rows: bool,
    file: Option<BatchFile>,
}

impl OrderedWriter {
    pub fn new(
        sinks: Sinks,
        stream: &str,
        outputs: Vec<(Arc<Recipe>, Learned)>,
    ) -> Result<(Self, watch::Receiver<Arc<Shapes>>)> {
        let shapes = Shapes::new(outputs.iter().map(|(recipe, learned)| (recipe, learned)), sinks.files.clone())?;
        let (shapes, watcher) = watch::channel(Arc::new(shapes));
        let output = |(recipe, learned): (_, Learned)| Output {
            recipe,
            in_use: learned.clone(),
            learned,
            has_rows: false,
            file: None,
        };
        let mut writer = Self {
            sinks,
            stream: stream.into(),
            outputs: outputs.into_iter().map(output).collect(),
            shapes,
            columns: Columns::default(),
            held_bookmark: None,
            publishing: None,
            run: uuid::Uuid::new_v4(),
            file_count: 0,
            row_count: 0,
            tally: Tally::default(),
            warned: HashSet::default(),
        };
        writer.remember_columns()?;
        Ok((writer, watcher))
    }

    pub async fn run(mut self, mut jobs: mpsc::Receiver<Job>) -> Result<()> {
        let written = async {
            while let Some(job) = jobs.recv().await {
                self.work(job).await?;
            }
            self.end_files().await?;
            // An output without rows still gets its table.
            self.deliver(self.lines(|_| Vec::new())).await
        }
        .await;
        drop(jobs);
        let published = self.await_published().await;
        self.report();
        written.and(published)
    }

    async fn work(&mut self, job: Job) -> Result<()> {
        match job {
            Job::Rows { piece, shapes, parts, to_files, memory, bookmark } => {
                if !to_files && self.shapes.borrow().files.is_some() {
                    self.reshape(false).await?;
                }
                let parts = self.settle(&piece, shapes, parts).await?;
                self.sinks.progress.advance(piece.rows.count() as u64);
                drop(piece);
                self.write(parts, memory, bookmark).await
            }
            Job::Bookmark(bookmark, _, _) if self.has_open_file() => {
                self.held_bookmark = Some(bookmark);
                Ok(())
            }
            Job::Bookmark(bookmark, due, queued) => {
                self.deliver(Delivery { bookmark: self.earned(bookmark), due, ..Delivery::default() }).await?;
                queued.map(|queued| queued.send(()));
                Ok(())
            }
            Job::Activate(version) => {
                self.deliver(self.lines(|stream| messages::activate_version(stream, version))).await
            }
            Job::EndFile => self.end_files().await,
        }
    }

    /// The piece's parts under the shapes that hold all of it.
    async fn settle(
        &mut self,
        piece: &Piece,
        mut shapes: Arc<Shapes>,
        mut pending: Pending<Result<Vec<Part>>>,
    ) -> Result<Vec<Part>> {
        loop {
            if Arc::ptr_eq(&shapes, &self.shapes.borrow()) {
                let parts = pending.await???;
                if !self.learn(&parts)? {
                    return Ok(parts);
                }
                self.reshape(shapes.files.is_some()).await?;
            }
            shapes = self.shapes.borrow().clone();
            let (shapes, piece) = (shapes.clone(), piece.clone());
            pending = self.sinks.workers.spawn(move || Ok(shapes.encode(&piece)));
        }
    }

    /// Tells whether a shape has to change.
    fn learn(&mut self, parts: &[Part]) -> Result<bool> {
        let (mut learned_more, mut reshape) = (false, false);
        for (output, part) in self.outputs.iter_mut().zip(parts).filter(|(_, part)| part.sightings.could_grow()) {
            let before = output.learned.clone();
            output.learned.learn(&part.sightings, &output.recipe);
            if output.learned == before {
                continue;
            }
            let mut wanted = output.learned.clone();
            if output.recipe.facts.log_based && (output.has_rows || !output.in_use.columns.is_empty()) {
                wanted.columns.clone_from(&output.in_use.columns);
            }
            reshape |= wanted != output.in_use;
            (output.in_use, learned_more) = (wanted, true);
        }
        if learned_more {
            self.remember_columns()?;
        }
        Ok(reshape)
    }

    fn remember_columns(&mut self) -> Result<()> {
        let learned = self.outputs.iter().map(|output| &output.learned).filter(|learned| !learned.is_empty());
        self.columns = learned.map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?.into();
        Ok(())
    }

    async fn reshape(&mut self, to_files: bool) -> Result<()> {
        self.end_files().await?;
        let outputs = self.outputs.iter().map(|output| (&output.recipe, &output.in_use));
        self.shapes.send_replace(Arc::new(Shapes::new(outputs, self.sinks.files.clone().filter(|_| to_files))?));
        Ok(())
    }

    async fn write(&mut self, parts: Vec<Part>, memory: OwnedSemaphorePermit, bookmark: Box<Bookmark>) -> Result<()> {
        let shapes = self.shapes.borrow().clone();
        let mut delivery = Delivery { memory: Some(memory), ..Delivery::default() };
        for (index, (part, (_, schema))) in parts.into_iter().zip(&shapes.outputs).enumerate() {
            self.warn("the flat layout drops these undeclared fields", part.sightings.undeclared);
            self.warn(
                "the catalog lacks these fields and deselects others beside them, so they are withheld",
                part.sightings.withheld,
            );
            self.tally += part.tally;
            self.row_count += part.rows;
            let output = &mut self.outputs[index];
            output.has_rows |= part.rows > 0;
            match (&shapes.files, part.encoded) {
                _ if part.rows == 0 => {}
                (None, Encoded::Bytes(lines)) => delivery.lines.push((schema.clone(), lines)),
                (Some(files), encoded) => {
                    let file = output.file.take().map_or_else(|| files.create(&encoded, &self.sinks.workers), Ok)?;
                    output.file = Some(files.append(file, encoded).await?);
                }
                (None, Encoded::Columns(_)) => anyhow::bail!("columns were encoded for RECORD messages"),
            }
        }
        if self.has_open_file() {
            self.held_bookmark = Some(bookmark);
            return Ok(());
        }
        self.deliver(Delivery { bookmark: self.earned(bookmark), ..delivery }).await
    }

    fn has_open_file(&self) -> bool {
        self.outputs.iter().any(|output| output.file.is_some())
    }

    async fn end_files(&mut self) -> Result<()> {
        let shapes = self.shapes.borrow().clone();
        let Some(files) = shapes.files.clone().filter(|_| self.has_open_file()) else { return Ok(()) };
        self.await_published().await?;
        let mut ended = Vec::new();
        for (output, (_, schema)) in self.outputs.iter_mut().zip(&shapes.outputs) {
            if let Some(file) = output.file.take() {
                self.file_count += 1;
                ended.push((file, files.name(&schema.stream, self.run, self.file_count), schema.clone()));
            }
        }
        let bookmark = self.held_bookmark.take().and_then(|bookmark| self.earned(bookmark));
        let stdout = self.sinks.stdout.clone();
        self.publishing = Some(self.sinks.writers.spawn(async move {
            let mut lines = Vec::new();
            for (file, name, schema) in ended {
                let url = files.publish(file, &name).await?;
                let batch = messages::batch(&schema.stream, serde_json::to_value(files.encoding)?, &url);
                lines.push((schema, batch));
            }
            stdout.deliver(Delivery { lines, bookmark, due: Due::AfterBatch, memory: None }).await
        }));
        Ok(())
    }

    async fn await_published(&mut self) -> Result<()> {
        match self.publishing.take() {
            Some(publishing) => publishing.await?,
            None => Ok(()),
        }
    }

    async fn deliver(&mut self, delivery: Delivery) -> Result<()> {
        self.await_published().await?;
        self.sinks.stdout.deliver(delivery).await
    }

    /// A delivery of one message for each output.
    fn lines(&self, message: impl Fn(&str) -> Vec<u8>) -> Delivery {
        let lines =
            self.shapes.borrow().outputs.iter().map(|(_, schema)| (schema.clone(), message(&schema.stream))).collect();
        Delivery { lines, ..Delivery::default() }
    }

    fn earned(&self, mut bookmark: Box<Bookmark>) -> Option<(Arc<str>, Box<Bookmark>)> {
        bookmark.columns = self.columns.clone();
        Some((self.stream.clone(), bookmark))
    }

    /// Names each field once.
    fn warn(&mut self, what: &str, mut fields: Vec<String>) {
        fields.retain(|field| self.warned.len() < MAX_COLUMNS && self.warned.insert(field.clone()));
        if !fields.is_empty() {
            tracing::warn!("{}: {what}: {}", self.stream, fields.join(", "));
        }
    }

    fn report(&self) {
        log::counter("record_count", &self.stream, self.row_count);
        if self.sinks.files.is_some() {
            log::counter("batch_count", &self.stream, self.file_count);
        }
        let Tally { non_finite, sanitized } = self.tally;
        if non_finite > 0 {
            tracing::warn!(
                "{}: {non_finite} NaN or Infinity values were written as null; `value_format: extended` keeps them",
                self.stream
            );
        }
        if sanitized > 0 {
            tracing::warn!("{}: `sanitize_text` put U+FFFD for invalid UTF-8 or NUL in {sanitized} texts", self.stream);
        }
    }
}
