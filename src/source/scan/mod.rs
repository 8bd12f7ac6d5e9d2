//! One scan for snapshots, incremental reads and full tables.
//!
//! A range is cut at sampled keys into parts of a few megabytes. Several are read at once, and each is handed on in its
//! turn, so documents leave in key order and one key says how far a scan has come.

pub mod class;
pub mod probe;
pub mod query;
mod reader;

use std::collections::VecDeque;
use std::ops::Bound;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

use class::Range;
use probe::Extent;
use query::{Collection, Key};
pub use reader::Part;
use reader::{READ_AHEAD_BYTES, Reader, Sizes};

/// The size that parts should have. Cuts are random, so this leaves room for nearly every part to come in one reply.
const PART_BYTES: u64 = READ_AHEAD_BYTES as u64 / 2;

/// The size of a reply from a range that is not cut: small enough that the next is fetched while this one is encoded.
const BATCH_BYTES: usize = 2 << 20;

/// Cutting at every few sampled keys evens out the parts.
const KEYS_PER_PART: usize = 8;
const MAX_SAMPLED_KEYS: u64 = 20_000;

/// The server samples at random only while asked for under a twentieth of a collection, and otherwise reads it all.
/// A sampled document also costs it about as much as this many that are read in order.
const DOCUMENTS_PER_SAMPLED_KEY: u64 = 25;

/// A guess for views and pipelines, whose first reply then is at most the server's 16 MB.
const UNKNOWN_DOCUMENT_BYTES: usize = 1024;

pub struct Scan {
    collection: Arc<Collection>,
    waiting: VecDeque<Part>,
    reading: VecDeque<Reader>,
    sizes: Sizes,
}

impl Scan {
    pub async fn sorted(collection: &Collection, key: &Key, ranges: Vec<Range>, extent: &Extent) -> Result<Self> {
        let is_whole = key.is_id()
            && matches!(&ranges[..], [only] if only.lower == Bound::Unbounded)
            && extent.ranges(None).len() == 1;
        let (mut parts, range_count) = (Vec::new(), ranges.len());
        for range in ranges {
            parts.extend(
                split(collection, key, range, extent, is_whole)
                    .await?
                    .into_iter()
                    .map(|range| Part::Sorted(key.clone(), range)),
            );
        }
        let mut scan = Self::new(collection, parts, Some(extent));
        if scan.waiting.len() > range_count {
            scan.sizes.batch_bytes = READ_AHEAD_BYTES;
        }
        Ok(scan)
    }

    pub fn new(collection: &Collection, parts: Vec<Part>, extent: Option<&Extent>) -> Self {
        Self {
            collection: Arc::new(collection.clone()),
            waiting: parts.into(),
            reading: VecDeque::new(),
            sizes: Sizes {
                batch_bytes: BATCH_BYTES,
                document_bytes: extent.map_or(UNKNOWN_DOCUMENT_BYTES, |extent| extent.document_bytes),
            },
        }
    }

    /// The next run of documents, as BSON elements.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            self.start_readers().await?;
            let Some(reader) = self.reading.front_mut() else { return Ok(None) };
            match reader.next().await? {
                Some(fetched) => {
                    self.sizes.document_bytes = fetched.documents.len() / fetched.count;
                    return Ok(Some(fetched.documents));
                }
                None => drop(self.reading.pop_front()),
            }
        }
    }

    /// Closes the cursors and drops what they read ahead. The scan goes on after the last documents that it returned.
    pub fn pause(&mut self) {
        while let Some(reader) = self.reading.pop_back() {
            self.waiting.push_front(reader.part);
        }
    }

    /// Makes further cursors read this way.
    pub fn read_from(&mut self, collection: &Collection) {
        self.collection = Arc::new(collection.clone());
    }

    /// Waits for a lane only while it has none: lanes go to parts in their order, so the next part is never left without.
    async fn start_readers(&mut self) -> Result<()> {
        while !self.waiting.is_empty() {
            let server = &self.collection.server;
            let lane = if self.reading.is_empty() { Some(server.lane().await?) } else { server.spare_lane() };
            let Some(lane) = lane else { break };
            let reader =
                self.waiting.pop_front().map(|part| Reader::start(self.collection.clone(), part, self.sizes, lane));
            self.reading.extend(reader);
        }
        Ok(())
    }
}

/// Cuts a range into half-open ones, if it holds enough to be worth a sample.
async fn split(
    collection: &Collection,
    key: &Key,
    range: Range,
    extent: &Extent,
    is_whole: bool,
) -> Result<Vec<Range>> {
    let parts = extent.count * extent.document_bytes as u64 / PART_BYTES;
    let size = (parts * KEYS_PER_PART as u64).min(extent.count / DOCUMENTS_PER_SAMPLED_KEY).min(MAX_SAMPLED_KEYS);
    // On an index that has met arrays the server applies only one end of a range.
    if parts < 2 || size == 0 || collection.server.lane_count() == 1 || !key.single_valued || !range.is_ordered() {
        return Ok(vec![range]);
    }
    let enough = size * DOCUMENTS_PER_SAMPLED_KEY / 2;
    if !is_whole && collection.count(Some(key.within(&range)), enough as i32).await? < enough {
        return Ok(vec![range]);
    }
    let step = (size / parts).clamp(1, KEYS_PER_PART as u64) as usize;
    let cuts = collection.sample_keys(key, &range, size as i32).await?.into_iter().skip(step - 1).step_by(step);
    let Range { class, mut lower, upper } = range;
    let mut ranges = Vec::new();
    for cut in cuts {
        ranges.push(Range {
            class,
            lower: std::mem::replace(&mut lower, Bound::Included(cut.clone())),
            upper: Bound::Excluded(cut),
        });
    }
    ranges.push(Range { class, lower, upper });
    Ok(ranges)
}
