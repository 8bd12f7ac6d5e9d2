//! One stream during a run: what it reads, its bookmark so far, and the sink that both go to.

use std::time::Instant;

use anyhow::{Context, Result};
use bson::Timestamp;
use bytes::Bytes;

use super::Run;
use crate::encode::identity::PlainType;
use crate::plan::{Reading, StreamPlan, resume};
use crate::raw::OwnedValue;
use crate::rows::Rows;
use crate::singer::log;
use crate::singer::state::Bookmark;
use crate::sink::StreamSink;
use crate::source::scan::Scan;
use crate::source::scan::probe::Extent;
use crate::source::scan::query::Collection;

pub struct Stream {
    pub name: String,
    pub reading: Reading,
    pub is_event_log: bool,
    pub hides_key: bool,
    pub collection: Collection,
    /// What the rows sent so far will have earned. The sink holds it back until they have.
    pub bookmark: Bookmark,
    pub sink: StreamSink,
    plain_type: Option<PlainType>,
    /// The collection's UUID when it was surveyed, if it takes several replies to read and the server tells.
    identity: Option<OwnedValue>,
    started: Instant,
}

impl Stream {
    pub fn open(run: &Run, plan: StreamPlan) -> Result<Self> {
        let query = &plan.target.query;
        Ok(Self {
            collection: Collection {
                server: run.server.clone(),
                filter: query.filter.as_ref().map(OwnedValue::of).transpose()?,
                pipeline: query
                    .pipeline
                    .as_ref()
                    .filter(|stages| !stages.is_empty())
                    .map(|stages| stages.iter().map(OwnedValue::of).collect())
                    .transpose()?,
                projection: plan.projection.map(OwnedValue::of).transpose()?,
                // The driver adds the connection string's to its own commands only.
                read_concern: run.server.client().read_concern().map(bson::serialize_to_document).transpose()?,
                database: plan.target.database,
                name: plan.target.collection,
            },
            sink: StreamSink::new(&run.sinks, &plan.name, plan.outputs)?,
            plain_type: resume::plain_type(&plan.bookmark)?,
            name: plan.name,
            reading: plan.reading,
            is_event_log: plan.is_event_log,
            hides_key: plan.hides_key,
            identity: None,
            bookmark: plan.bookmark,
            started: Instant::now(),
        })
    }

    /// Looks at the collection's ends, and settles which `_id` type is written plain.
    pub async fn survey(&mut self) -> Result<Extent> {
        let extent = self.collection.extent().await?;
        if self.plain_type.is_none() {
            let plain = self.collection.plain_type(&extent).await?;
            self.set_plain_type(plain);
        }
        Ok(extent)
    }

    /// As [`Self::survey`], for a read that no change stream would tell of a drop or a `$out`.
    pub async fn survey_unwatched(&mut self) -> Result<Extent> {
        let extent = self.survey().await?;
        self.identity = if extent.fits_one_reply() { None } else { self.collection.identity().await? };
        Ok(extent)
    }

    /// Whether another collection has taken this one's name since the survey, so that a scan has had a part of each.
    pub async fn was_replaced(&self) -> Result<bool> {
        let Some(before) = &self.identity else { return Ok(false) };
        let now = self.collection.identity().await?;
        Ok(now.with_context(|| format!("{} was dropped or renamed while it was read", self.collection.label()))?
            != *before)
    }

    fn set_plain_type(&mut self, plain: Option<PlainType>) {
        self.plain_type = plain;
        if let Some(plain) = plain {
            resume::set_plain_type(&mut self.bookmark, plain);
        }
    }

    /// Sends a whole scan. `advance` moves the bookmark past each piece.
    pub async fn send_scan(&mut self, mut scan: Scan, mut advance: impl FnMut(&Rows, &mut Bookmark)) -> Result<()> {
        while let Some(documents) = scan.next().await? {
            self.send_documents(documents, None, &mut advance).await?;
        }
        Ok(())
    }

    pub async fn send_documents(
        &mut self,
        mut documents: Bytes,
        snapshot: Option<Timestamp>,
        mut advance: impl FnMut(&Rows, &mut Bookmark),
    ) -> Result<()> {
        while !documents.is_empty() {
            let rows = Rows::take_scanned(&mut documents, self.sink.limit(), snapshot);
            advance(&rows, &mut self.bookmark);
            self.send(rows).await?;
        }
        Ok(())
    }

    /// Sends a piece that the bookmark has been moved past.
    pub async fn send(&mut self, rows: Rows) -> Result<()> {
        if self.plain_type.is_none() {
            self.set_plain_type(rows.iter().filter_map(|row| PlainType::of(row.id?)).min());
        }
        self.sink.send(rows, self.plain_type, resume::table_version(&self.bookmark)?, &self.bookmark).await
    }

    pub async fn save(&mut self) -> Result<()> {
        self.sink.bookmark(&self.bookmark).await
    }

    /// Gives a read of everything its table version. One that is resumed keeps the version of its earlier rows, and if
    /// they had none it gets none, or activating it would delete them.
    pub fn start_version(&mut self, run: &Run) {
        if !run.settings.emit_activate_version_messages || run.sinks.files.is_some() {
            self.bookmark.table_version.clear();
        } else if self.bookmark.scan_position.is_empty() {
            self.bookmark.table_version = chrono::Utc::now().timestamp_millis().to_string();
        }
    }

    /// Ends a read of everything.
    pub async fn complete_read(&mut self) -> Result<()> {
        if let Some(version) = resume::table_version(&self.bookmark)? {
            self.sink.activate_version(version).await?;
        }
        self.bookmark.table_version.clear();
        self.bookmark.scan_position.clear();
        self.save().await
    }

    /// Delivers what was read, also after a failure, and reports how the stream went.
    pub async fn close(self, run: &Run, read: Result<()>) {
        let outcome = self.sink.finish().await.and(read);
        if let Err(error) = outcome {
            run.fail(&self.name, &error);
        }
        log::sync_duration(&self.name, self.started.elapsed(), !run.failures().contains(&self.name));
    }
}

/// Moves `scan_position` past a piece that came in `_id` order.
pub fn advance_by_id(rows: &Rows, bookmark: &mut Bookmark) {
    if let Some(id) = rows.last_document().and_then(|document| document.first("_id")) {
        resume::set_scan_position(bookmark, id);
    }
}
