//! One LOG_BASED stream: its position, and what a change or the loss of its history means for it.

use anyhow::{Result, anyhow, ensure};

use crate::config::{ChangeStreamImages, OnLostHistory};
use crate::plan::position::Position;
use crate::plan::resume::SNAPSHOT_PENDING;
use crate::rows::{Change, Rows};
use crate::source::changes::events::{Event, stripped};
use crate::source::changes::lookup::Lookup;
use crate::source::changes::{Dialect, Watch};
use crate::sync::Run;
use crate::sync::stream::Stream;

pub struct Member {
    pub stream: Stream,
    /// None until it is taken, and after its history is lost.
    pub position: Option<Position>,
    pub failed: bool,
    /// Losses of history since it last had a complete snapshot and a working stream.
    losses: u32,
    lookup: Lookup,
}

/// What one batch holds for a member.
#[derive(Default)]
pub struct Share {
    pub changes: Vec<Change>,
    /// Why the collection is no longer the one that was synced. Changes after that are not collected.
    pub ended: Option<String>,
    pub failure: Option<anyhow::Error>,
}

impl Member {
    pub fn new(stream: Stream) -> Result<Self> {
        Ok(Self {
            position: Position::read(&stream.bookmark)?,
            stream,
            failed: false,
            losses: 0,
            lookup: Lookup::default(),
        })
    }

    pub fn is_watched(&self) -> bool {
        !self.failed && self.position.is_some()
    }

    pub fn needs_position(&self) -> bool {
        !self.failed && self.position.is_none()
    }

    pub fn needs_snapshot(&self) -> bool {
        self.is_watched() && self.stream.bookmark.snapshot == SNAPSHOT_PENDING
    }

    pub fn fail(&mut self, run: &Run, error: &anyhow::Error) {
        if !std::mem::replace(&mut self.failed, true) {
            run.fail(&self.stream.name, error);
        }
    }

    /// Takes its first position, which is printed before any row: a row without one could outlive its delete.
    pub async fn start_at(&mut self, run: &Run, position: Position) -> Result<()> {
        let (bookmark, is_resnapshot) = (&mut self.stream.bookmark, self.losses > 0);
        position.write(bookmark);
        self.position = Some(position);
        bookmark.scan_position.clear();
        bookmark.table_version.clear();
        bookmark.snapshot =
            if run.settings.initial_snapshot || is_resnapshot { SNAPSHOT_PENDING } else { "" }.to_owned();
        if is_resnapshot && !self.stream.is_event_log {
            self.stream.start_version(run);
        }
        self.stream.sink.bookmark_first(&self.stream.bookmark).await
    }

    /// The stored bookmark stays as it is, so that a run that stops here finds the same loss again.
    pub fn lose_history(&mut self, run: &Run, cause: &str) {
        if run.settings.on_lost_history == OnLostHistory::Fail {
            let remedy = "load it again with `--full-refresh`, or set `on_lost_history` to `resnapshot`";
            return self.fail(run, &anyhow!("its change history is lost: {cause}; {remedy}"));
        }
        self.losses += 1;
        if self.losses > run.settings.max_retries + 1 {
            return self.fail(
                run,
                &anyhow!("its change history is lost again during every snapshot: {cause}; keep a longer oplog"),
            );
        }
        tracing::warn!("{}: its change history is lost: {cause}; taking a new snapshot", self.stream.name);
        self.position = None;
    }

    /// Adds an event of its collection to its share of a batch.
    pub fn take(&self, watch: &Watch<'_>, event: &Event, share: &mut Share) {
        let (change, Some(position)) = (&event.change, &self.position) else { return };
        let is_old = match position {
            Position::Token(_) => watch.dialect == Dialect::MongoDb && position.covers(&change.token),
            // The snapshot came after whatever ended the collection at this very time.
            Position::Time(time) => !event.concerns_a_document() && change.time <= Some(*time),
        };
        if is_old || share.failure.is_some() || (share.ended.is_some() && event.concerns_a_document()) {
            return;
        }
        let is_wanted = watch.settings.operation_types.contains(&change.operation) || watch.dialect == Dialect::Cosmos;
        if event.concerns_a_document() {
            match is_wanted.then(|| self.row(watch, event)).transpose() {
                Ok(row) => share.changes.extend(row.flatten()),
                Err(error) => share.failure = Some(error),
            }
            return;
        }
        let is_renamed_onto = event.renamed_to.as_ref().is_some_and(|(_, to)| *to == self.stream.collection.name);
        let cause = match change.operation.as_str() {
            "drop" => Some("the collection was dropped"),
            "rename" if is_renamed_onto => Some("another collection was renamed onto it, as `$out` does"),
            "rename" => Some("the collection was renamed"),
            _ => None,
        };
        share.ended = share.ended.take().or(cause.map(str::to_owned));
        if is_wanted && self.stream.is_event_log {
            share.changes.push(change.clone());
        }
    }

    /// The row of a change to a document; none for an update whose document is gone.
    fn row(&self, watch: &Watch<'_>, event: &Event) -> Result<Option<Change>> {
        let (mut change, images) = (event.change.clone(), watch.settings.change_stream_images);
        ensure!(change.id().is_some(), stripped("documentKey"));
        let no_image = || {
            anyhow!(
                "a change has no stored image of its document; turn on `changeStreamPreAndPostImages` for {} and load it again \
                 with `--full-refresh`, or set `change_stream_images` to `lookup`",
                self.stream.collection.label()
            )
        };
        if images == ChangeStreamImages::PreAndPost && change.before.is_none() && change.operation != "insert" {
            return Err(no_image());
        }
        match change.operation.as_str() {
            "delete" => change.document.clone_from(&change.key),
            _ if change.document.is_some() => {}
            "update" if watch.looks_up_in_batches() => {}
            "update" if event.has_document_field && images == ChangeStreamImages::Lookup => return Ok(None),
            "update" if event.has_document_field => return Err(no_image()),
            _ => anyhow::bail!(stripped("fullDocument")),
        }
        Ok(Some(change))
    }

    /// Sends its share, then moves to `reached` unless its collection has ended. An error is the server's, and leaves
    /// the position at the last change that was sent.
    pub async fn deliver(
        &mut self,
        run: &Run,
        share: Share,
        reached: Option<&Position>,
        dialect: Dialect,
    ) -> Result<()> {
        let mut waiting = share.changes.into_iter();
        let checks_deletes = dialect == Dialect::MongoDb && run.clock.sharded && !self.stream.is_event_log;
        while waiting.len() > 0 && !self.failed {
            let mut changes =
                self.lookup.complete(&self.stream.collection, &mut waiting, checks_deletes).await?.into_iter();
            while changes.len() > 0 && !self.failed {
                let rows = Rows::take_changed(&mut changes, self.stream.sink.limit());
                // Past the event that ended a collection, the next run would not learn of it.
                let last = rows
                    .iter()
                    .filter_map(|row| row.change)
                    .filter(|change| share.ended.is_none() || change.key.is_some())
                    .last();
                if let Some(last) = last {
                    self.move_to(Position::Token(last.token.clone()));
                }
                if let Err(error) = self.stream.send(rows).await {
                    self.fail(run, &error);
                }
            }
        }
        let is_ahead = |reached: &&Position| match (&self.position, reached) {
            (Some(own), Position::Token(token)) if dialect == Dialect::MongoDb && own.is_sortable() => {
                !own.covers(token)
            }
            (own, _) => own.as_ref() != Some(reached),
        };
        match (share.failure, share.ended, reached.filter(is_ahead)) {
            _ if self.failed => {}
            (Some(error), ..) => self.fail(run, &error),
            (_, Some(cause), _) => self.lose_history(run, &cause),
            (_, _, Some(reached)) => {
                self.move_to(reached.clone());
                if let Err(error) = self.stream.save().await {
                    self.fail(run, &error);
                }
                if !self.needs_snapshot() {
                    self.losses = 0;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn move_to(&mut self, position: Position) {
        position.write(&mut self.stream.bookmark);
        self.position = Some(position);
    }
}
