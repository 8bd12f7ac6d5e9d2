//! The snapshot of a LOG_BASED stream, with catch-ups so that it may outlast the oplog.
//!
//! No scanned row may follow a newer change to it. So what was read ahead is dropped before a catch-up, and the cursors
//! after it wait for a time that lies past all its changes.

use std::time::{Duration, Instant};

use anyhow::Result;
use bson::Timestamp;

use super::Group;
use super::drain::Until;
use crate::plan::position::Position;
use crate::plan::resume;
use crate::source::changes::oldest_oplog_seconds;
use crate::source::scan::Scan;
use crate::source::scan::query::Key;
use crate::sync::stream::advance_by_id;

/// How often a snapshot asks whether a catch-up is due.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// A catch-up is due after this share of the oplog's window, and at the latest after the longest interval.
const SHARE_OF_WINDOW: u32 = 10;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
const INTERVAL_OF_UNKNOWN_WINDOW: Duration = Duration::from_secs(5);

pub(super) struct CatchUpTimer {
    caught_up: Instant,
    checked: Instant,
    may_read_oplog: bool,
}

impl Default for CatchUpTimer {
    fn default() -> Self {
        Self { caught_up: Instant::now(), checked: Instant::now(), may_read_oplog: true }
    }
}

impl Group<'_> {
    /// Returns early if the member fails or loses its history meanwhile.
    pub(super) async fn snapshot(&mut self, index: usize) -> Result<()> {
        let mut time = self.read_from_now(index).await?;
        let stream = &mut self.members[index].stream;
        let (position, extent) = (resume::scan_position(&stream.bookmark)?, stream.survey().await?);
        if position.is_none() {
            self.run.sinks.progress.expect(extent.count);
        }
        let mut scan = Scan::sorted(&stream.collection, &Key::id(), extent.ranges(position.as_ref()), &extent).await?;
        while let Some(documents) = scan.next().await? {
            self.members[index].stream.send_documents(documents, Some(time), advance_by_id).await?;
            if self.is_catch_up_due().await {
                scan.pause();
                self.drain(Until::CaughtUp(self.run.server.clock().await?.operation_time)).await;
                self.timer.caught_up = Instant::now();
                if !self.members[index].is_watched() {
                    return Ok(());
                }
                time = self.read_from_now(index).await?;
                scan.read_from(&self.members[index].stream.collection);
            }
        }
        let stream = &mut self.members[index].stream;
        stream.bookmark.snapshot.clear();
        stream.sink.end_file().await?;
        stream.complete_read().await
    }

    /// Makes the member's reads see every write so far, and returns the `cluster_time` of their rows.
    async fn read_from_now(&mut self, index: usize) -> Result<Timestamp> {
        let (clock, member) = (self.run.server.clock().await?, &mut self.members[index]);
        let collection = &mut member.stream.collection;
        match clock.operation_time.filter(|_| clock.causal) {
            // A majority read alone may be older than the stream's position, even on the primary.
            Some(now) => collection.read_majority_after(now),
            None => collection.server = self.run.server.on_primary(),
        }
        // One tick earlier, so that a row sorts before every event that follows it.
        let time = member.position.as_ref().and_then(Position::time);
        let earlier = time.map(|time| Timestamp { increment: time.increment.saturating_sub(1), ..time });
        Ok(earlier.unwrap_or(Timestamp { time: (clock.wall_millis / 1000) as u32, increment: 0 }))
    }

    async fn is_catch_up_due(&mut self) -> bool {
        let timer = &mut self.timer;
        if timer.checked.elapsed() < CHECK_INTERVAL || timer.caught_up.elapsed() < CHECK_INTERVAL {
            return false;
        }
        timer.checked = Instant::now();
        let oldest = if timer.may_read_oplog { oldest_oplog_seconds(&self.run.server).await } else { None };
        timer.may_read_oplog = oldest.is_some();
        let now = (self.run.clock.wall_millis / 1000) as u64 + self.run.started.elapsed().as_secs();
        let interval = oldest.map_or(INTERVAL_OF_UNKNOWN_WINDOW, |oldest| {
            Duration::from_secs(now.saturating_sub(oldest.into())) / SHARE_OF_WINDOW
        });
        timer.caught_up.elapsed() >= interval.min(LONGEST_INTERVAL)
    }
}
