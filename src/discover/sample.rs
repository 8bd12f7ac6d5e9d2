//! Reading a sample of a stream: its oldest rows, its newest, and random ones.
//!
//! Each read has a limit and follows storage order or an index, so its cost does not grow with the collection. Only
//! a query that the server cannot answer without a scan costs more.

use anyhow::Result;
use bson::{Document, doc};
use foldhash::HashSet;
use tracing::debug;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::ask::{Refused, answer};
use super::facts::{Definitions, Statistics};
use super::stages;
use super::target::{CollectionKind, Target};
use crate::config::projection::Projection;
use crate::raw::Value;
use crate::schema::infer::Inference;
use crate::source::Server;

/// Large documents make the sample smaller, down to `MIN_DOCUMENTS`.
const BYTES_PER_THOUSAND: u64 = 32 << 20;
const MIN_DOCUMENTS: u64 = 8;
/// How many rows are remembered in order to notice a repeat.
const MAX_REMEMBERED: usize = 200_000;

#[derive(Debug, Clone)]
pub struct Sample {
    pub inference: Inference,
    /// Whether it holds every row.
    pub is_whole: bool,
    /// Whether each row had an `_id` that no other had.
    pub has_unique_ids: bool,
    rows: HashSet<u64>,
    ids: HashSet<u64>,
}

impl Sample {
    fn new(levels: usize) -> Self {
        let (rows, ids) = Default::default();
        Self { inference: Inference::new(levels), is_whole: false, has_unique_ids: true, rows, ids }
    }

    /// Reads after the first may return a row again, which must count neither twice nor as a repeated `_id`.
    fn add(&mut self, row: Value<'_>, is_first_read: bool) {
        let remembers = self.rows.len() < MAX_REMEMBERED;
        let is_new = |seen: &mut HashSet<u64>, hash| if remembers { seen.insert(hash) } else { !seen.contains(&hash) };
        if !is_new(&mut self.rows, xxh3_64(row.bytes)) && !is_first_read {
            return;
        }
        let id = row.get("_id").filter(|id| !id.is_null());
        let is_unique = id.is_some_and(|id| is_new(&mut self.ids, xxh3_64_with_seed(id.bytes, id.kind as u64)));
        // A row that was updated between two reads differs from itself.
        self.has_unique_ids &= is_unique || (id.is_some() && !is_first_read);
        self.inference.add(row);
    }
}

pub struct Sampler<'a> {
    pub server: &'a Server,
    pub target: &'a Target,
    pub projection: &'a Projection,
    /// 0 reads every row.
    pub size: u64,
    pub levels: usize,
}

/// Where a read starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Start {
    Oldest,
    LastStored,
    HighestId,
    Random,
}

impl Sampler<'_> {
    pub async fn read(&self, statistics: &Statistics, definitions: &Definitions) -> Result<Result<Sample, Refused>> {
        let empty = Sample::new(self.levels);
        if self.size == 0 {
            return self.extend(&empty, Start::Oldest, None).await;
        }
        let affordable = statistics
            .average_bytes
            .and_then(|bytes| (BYTES_PER_THOUSAND * self.size.div_ceil(1000)).checked_div(bytes));
        let size = affordable.map_or(self.size, |count| count.max(MIN_DOCUMENTS).min(self.size));
        let (newest, has_random) = self.other_starts(definitions);
        let is_known_large = self.target.stages().is_empty() && statistics.rows.is_some_and(|rows| rows > size);
        if !is_known_large {
            let first = self.extend(&empty, Start::Oldest, Some(size)).await?;
            let is_known_small = self.target.is_stored() && statistics.rows.is_some_and(|rows| rows <= size);
            if newest.is_empty() || size == 1 || is_known_small || !first.as_ref().is_ok_and(|sample| !sample.is_whole)
            {
                return Ok(first);
            }
        }

        let share = size.div_ceil(if has_random { 4 } else { 2 });
        let mut sample = match self.extend(&empty, Start::Oldest, Some(share)).await? {
            Ok(sample) if !sample.is_whole => sample,
            done => return Ok(done),
        };
        let random: &[_] = if has_random { &[Start::Random] } else { &[] };
        let newest_share = share.min(size - share);
        for (choices, limit) in [(newest, newest_share), (random, size - share - newest_share)] {
            for start in choices.iter().filter(|_| limit > 0) {
                match self.extend(&sample, *start, Some(limit)).await? {
                    Ok(larger) => {
                        sample = larger;
                        break;
                    }
                    Err(refused) => debug!("stream {:?}: no {start:?} sample: {refused:?}", self.target.name),
                }
            }
        }
        Ok(Ok(sample))
    }

    /// The ways to reach the newest rows, best first, and whether random ones can be had cheaply.
    fn other_starts(&self, definitions: &Definitions) -> (&'static [Start], bool) {
        let Some((all, _)) = definitions.lineage(self.target).filter(|(all, _)| stages::are_row_wise(all)) else {
            return (&[], false);
        };
        let is_collection = self.target.kind == CollectionKind::Collection;
        let is_filtered = all.iter().any(|stage| stages::name(stage) == "$match");
        let newest: &[_] = match (is_collection, is_filtered) {
            // Storage order finds the newest whatever the `_id` is, but DocumentDB cannot follow it backwards.
            (true, false) => &[Start::LastStored, Start::HighestId],
            (false, false) => &[Start::LastStored],
            // Storage order would keep the filter from its index.
            (true, true) => &[Start::HighestId],
            (false, true) => &[],
        };
        (newest, is_collection)
    }

    async fn extend(&self, sample: &Sample, start: Start, limit: Option<u64>) -> Result<Result<Sample, Refused>> {
        let mut pipeline: Vec<Document> = match start {
            Start::HighestId => vec![doc! {"$sort": {"_id": -1}}],
            Start::Random => vec![doc! {"$sample": {"size": limit.unwrap_or_default() as i64}}],
            Start::Oldest | Start::LastStored => Vec::new(),
        };
        pipeline.extend(self.target.stages());
        pipeline.extend(limit.map(|limit| doc! {"$limit": limit as i64}));
        pipeline.extend(self.projection.stages());
        // One more than the limit lets the server close the cursor with its first reply.
        let cursor = doc! {"batchSize": limit.map_or(10_000, |limit| limit as i64 + 1)};
        let mut command = doc! {"aggregate": &self.target.collection, "pipeline": pipeline, "cursor": cursor};
        if start == Start::LastStored {
            command.insert("hint", doc! {"$natural": -1});
        }
        if !self.target.is_stored() {
            command.insert("allowDiskUse", true);
        }
        let is_first_read = start == Start::Oldest;
        let add = |sample: &mut Sample, row: Value<'_>| sample.add(row, is_first_read);
        let result = self.server.fold(&self.target.database, command, || sample.clone(), add).await;
        Ok(answer(result)?.map(|sample| {
            let is_whole = is_first_read && limit.is_none_or(|limit| sample.inference.documents() < limit);
            Sample { is_whole, ..sample }
        }))
    }
}
