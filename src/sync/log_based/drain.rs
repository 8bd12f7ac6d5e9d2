//! Reads one change stream for its members, through faults, until it has come far enough.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bson::Timestamp;
use foldhash::HashMap;
use futures::{StreamExt, stream};

use super::member::{Member, Share};
use super::pace::Pace;
use crate::config::OnLostHistory;
use crate::plan::position::{Position, successor, token_text};
use crate::source::changes::events::{Event, EventReader, stripped};
use crate::source::changes::{Dialect, Watch, how_to_enable};
use crate::source::error_code;
use crate::source::retry::{Backoff, Disconnected, UNAUTHORIZED, Verdict, verdict};
use crate::source::server::{Batch, Cursor, Lane};
use crate::sync::Run;

/// How long a fetch waits for events: briefly where the next position may end the run.
const SHORT_WAIT: Duration = Duration::from_millis(20);
const LONG_WAIT: Duration = Duration::from_millis(250);

/// The longest that a snapshot waits on a stream that sends nothing, as one with an idle shard does.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(2);

/// How long a stream keeps its lane while others wait for one, and how long a file of changes stays open when following.
const TURN: Duration = Duration::from_millis(500);

/// The changes that the open files of all members may hold together.
const UNPUBLISHED_BYTES: usize = 64 << 20;

const EVENT_TOO_LARGE: i32 = 10334;
const UNKNOWN_OPTION: i32 = 40415;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// The server has shown that it will serve the stream.
    Opened,
    /// It is near this time; a snapshot is waiting.
    CaughtUp(Option<Timestamp>),
    /// Every change up to this time has come.
    Passed(Option<Timestamp>),
    /// Only a signal, or a member that needs a new snapshot, ends it.
    Stopped,
}

/// Why reading stopped short.
pub struct DatabaseWatchRefused;

pub struct Drain<'a> {
    run: &'a Run,
    watch: Watch<'a>,
    until: Until,
    /// Set when a member of any drain of this database needs a new snapshot.
    interrupted: &'a AtomicBool,
    backoff: Backoff,
    pace: Pace,
    files_ended: Instant,
}

/// What became of one batch.
struct Outcome {
    reached: Option<Position>,
    is_empty: bool,
    invalidated: bool,
    /// Whether an event lies past the time that ends the drain.
    passed_target: bool,
}

impl<'a> Drain<'a> {
    pub fn new(run: &'a Run, watch: Watch<'a>, until: Until, interrupted: &'a AtomicBool) -> Self {
        Self {
            run,
            watch,
            until,
            interrupted,
            backoff: run.server.backoff(),
            pace: Pace::default(),
            files_ended: Instant::now(),
        }
    }

    pub async fn run(mut self, mut members: Vec<&mut Member>) -> Result<(), DatabaseWatchRefused> {
        loop {
            if members.iter().any(|member| member.needs_position()) {
                self.interrupted.store(true, Ordering::Relaxed);
            }
            members.retain(|member| member.is_watched());
            if members.is_empty() || self.is_interrupted() {
                return Ok(());
            }
            let error = match self.read_cursor(&mut members).await {
                Ok(true) => return Ok(()),
                Ok(false) => continue,
                Err(error) => error,
            };
            if error_code(&error) == Some(UNAUTHORIZED) && collections(&members).len() > 1 {
                return Err(DatabaseWatchRefused);
            }
            if let Err(error) = self.recover(error, &mut members).await {
                members.iter_mut().for_each(|member| member.fail(self.run, &error));
            }
        }
    }

    fn is_interrupted(&self) -> bool {
        self.until == Until::Stopped && self.interrupted.load(Ordering::Relaxed)
    }

    /// Makes ready for another try, or says what the user has to do.
    async fn recover(&mut self, error: anyhow::Error, members: &mut [&mut Member]) -> Result<()> {
        let (run, label) = (self.run, members[0].stream.collection.label());
        match (verdict(&error), error_code(&error)) {
            (Verdict::LostHistory, _) => {
                let earliest = earliest(members).time();
                for member in
                    members.iter_mut().filter(|member| member.position.as_ref().and_then(Position::time) == earliest)
                {
                    member.lose_history(run, "the server's log no longer reaches back to its bookmark");
                }
            }
            (Verdict::ChangeStreamsOff, _) => {
                let collection = &members[0].stream.collection;
                // Enabling it for a stream that then fails would let the next run resume over the gap.
                ensure!(
                    run.settings.allow_modify_change_streams
                        && run.settings.on_lost_history == OnLostHistory::Resnapshot,
                    "its change history is lost: change streams are not enabled for {label}; {}, then load it again with \
                     `--full-refresh` or with `on_lost_history` set to `resnapshot`",
                    how_to_enable(&collection.database, &collection.name)
                );
                members[0].lose_history(run, "change streams were not enabled for its collection");
            }
            (_, Some(EVENT_TOO_LARGE)) if !self.watch.split && self.watch.dialect == Dialect::MongoDb => {
                self.watch.split = true
            }
            (_, Some(UNKNOWN_OPTION)) if self.watch.expanded => self.watch.expanded = false,
            (Verdict::Retry(_), _) => self.backoff.wait(error, &label).await?,
            _ => return Err(self.watch.explain(error)),
        }
        Ok(())
    }

    /// Reads through one cursor. False if another has to take over.
    async fn read_cursor(&mut self, members: &mut [&mut Member]) -> Result<bool> {
        let is_mongodb = self.watch.dialect == Dialect::MongoDb;
        let mut lane = Some(self.run.server.lane().await?);
        let start = earliest(members);
        let max_wait = match self.until {
            Until::Stopped if is_mongodb || !self.run.server.lanes_are_wanted() => LONG_WAIT,
            _ => SHORT_WAIT,
        };
        let mut cursor = self.watch.open(&collections(members), Some(&start), max_wait)?;
        let read = self.read_batches(&mut cursor, &start, max_wait, &mut lane, members).await;
        if !is_mongodb {
            cursor.close().await;
        }
        read
    }

    async fn read_batches(
        &mut self,
        cursor: &mut Cursor,
        start: &Position,
        max_wait: Duration,
        lane: &mut Option<Lane>,
        members: &mut [&mut Member],
    ) -> Result<bool> {
        let is_mongodb = self.watch.dialect == Dialect::MongoDb;
        let mut reader = EventReader::new(self.watch.dialect);
        let (opened, mut fetches) = (Instant::now(), 0);
        let (mut asked, mut fetched) = (opened, cursor.next().await);
        if self.until == Until::Opened {
            return fetched.map(|_| true);
        }
        loop {
            let batch = fetched?.ok_or_else(|| Disconnected("the server closed the change stream".to_owned()))?;
            let events = reader.read(&batch.documents, self.watch.split)?;
            self.pace.note_batch(events.len(), batch.documents.len(), asked.elapsed());
            asked = Instant::now();
            let outcome = self.assess(&batch, &events, reader.is_inside_event())?;
            let has_moved = outcome.reached.as_ref().is_some_and(|reached| reached != start);
            let is_done = !reader.is_inside_event() && self.is_done(&outcome, has_moved, fetches);
            // Where cursors are few, streams take turns with them.
            let gives_way = !is_mongodb
                && fetches > 0
                && (outcome.is_empty || opened.elapsed() > TURN)
                && self.run.server.lanes_are_wanted();
            let goes_on = !is_done && !gives_way && !outcome.invalidated;
            let fetch = async {
                // A server that does not wait for events must not be asked in a tight loop.
                let pause = tokio::time::sleep(if outcome.is_empty && fetches > 0 { max_wait } else { Duration::ZERO });
                let fetched = if goes_on { cursor.next().await } else { return Ok(None) };
                if !is_mongodb
                    && fetched
                        .as_ref()
                        .is_ok_and(|batch| batch.as_ref().is_some_and(|batch| batch.documents.is_empty()))
                {
                    pause.await;
                }
                fetched
            };
            let delivered;
            (fetched, delivered) = tokio::join!(fetch, self.deliver(events, outcome.reached.as_ref(), members));
            delivered?;
            fetches += 1;
            if has_moved || fetches > 1 {
                self.backoff.made_progress();
            }
            if !goes_on || self.is_interrupted() || members.iter().any(|member| !member.is_watched()) {
                return Ok(is_done && !members.iter().any(|member| member.needs_position()));
            }
            // A MongoDB stream that only waits holds nothing, and must not keep other streams from reading.
            if is_mongodb && self.until == Until::Stopped {
                lane.take();
            }
        }
    }

    fn assess(&self, batch: &Batch, events: &[Event], is_inside_event: bool) -> Result<Outcome> {
        let last = events.last().map(|event| &event.change);
        let invalidated_at = last.filter(|change| change.operation == "invalidate").and_then(|change| change.time);
        let reached = match (invalidated_at, batch.post_batch_token().filter(|_| !is_inside_event)) {
            (Some(time), _) if self.watch.dialect == Dialect::MongoDb => Some(Position::after(time)),
            (Some(time), _) => Some(Position::Time(successor(time))),
            (None, Some(token)) => Some(Position::Token(token_text(token)?)),
            (None, None) => last.map(|change| Position::Token(change.token.clone())),
        };
        let passed_target = matches!(self.until, Until::Passed(Some(target)) | Until::CaughtUp(Some(target)) if last.and_then(|change| change.time) > Some(target));
        Ok(Outcome {
            reached,
            is_empty: batch.documents.is_empty(),
            invalidated: invalidated_at.is_some(),
            passed_target,
        })
    }

    fn is_done(&self, outcome: &Outcome, has_moved: bool, fetches: u32) -> bool {
        let (Until::Passed(target) | Until::CaughtUp(target)) = self.until else { return false };
        let (is_mongodb, quiet_for) = (self.watch.dialect == Dialect::MongoDb, self.pace.quiet_for());
        let has_passed = match outcome.reached.as_ref().and_then(Position::time).zip(target) {
            // One shard may be done with a time at which another still has events.
            Some((time, target)) if time == target => {
                let is_past_events = is_mongodb || outcome.reached.as_ref().is_some_and(Position::is_moment);
                outcome.is_empty && !self.run.clock.sharded && is_past_events
            }
            Some((time, target)) => time > target,
            None => false,
        };
        let is_quiet = outcome.is_empty && fetches > 0;
        // Without times to go by, a collection that is never quiet would keep the run going for ever.
        let tells_no_time = !is_mongodb && (target.is_none() || self.watch.dialect == Dialect::Cosmos);
        let has_kept_up_for = |time| tells_no_time && fetches > 0 && self.pace.has_kept_up_for(time);
        let idle = Duration::from_secs(self.run.settings.change_stream_idle_seconds);
        has_passed
            || outcome.passed_target
            || match self.until {
                Until::CaughtUp(_) => {
                    is_quiet && (has_moved || !is_mongodb || quiet_for > CATCH_UP_PATIENCE)
                        || has_kept_up_for(Duration::ZERO)
                }
                _ => is_quiet && !is_mongodb && quiet_for >= idle || has_kept_up_for(idle),
            }
    }

    /// Hands each member its events, and moves them all to the position that the batch has reached.
    async fn deliver(
        &mut self,
        events: Vec<Event>,
        reached: Option<&Position>,
        members: &mut [&mut Member],
    ) -> Result<()> {
        let mut shares: Vec<Share> = members.iter().map(|_| Share::default()).collect();
        let mut by_collection: HashMap<&[u8], Vec<usize>> = HashMap::default();
        for (index, member) in members.iter().enumerate() {
            by_collection.entry(member.stream.collection.name.as_bytes()).or_default().push(index);
        }
        let everyone: Vec<usize> = (0..members.len()).collect();
        for event in &events {
            let watching = |name: Option<&bytes::Bytes>| {
                name.and_then(|name| by_collection.get(&name[..])).map_or(&[][..], Vec::as_slice)
            };
            let onto =
                event.renamed_to.as_ref().filter(|(database, _)| database == self.watch.database).map(|(_, name)| name);
            let concerned = match (event.change.operation.as_str(), &event.collection) {
                _ if by_collection.len() == 1 => [&everyone[..], &[]],
                ("dropDatabase" | "invalidate", _) => [&everyone[..], &[]],
                (_, None) => return Err(anyhow!(stripped("ns"))),
                ("rename", _) if event.renamed_to.is_none() => return Err(anyhow!(stripped("to"))),
                (_, collection) => [watching(collection.as_ref()), watching(onto)],
            };
            for &index in concerned.into_iter().flatten() {
                members[index].take(&self.watch, event, &mut shares[index]);
            }
        }
        drop(events);
        let (run, dialect) = (self.run, self.watch.dialect);
        let deliveries: Vec<_> = members
            .iter_mut()
            .zip(shares)
            .map(|(member, share)| member.deliver(run, share, reached, dialect))
            .collect();
        // All run to their end, as one that was dropped could have moved its position past rows that it had not sent.
        let delivered: Vec<Result<()>> =
            stream::iter(deliveries).buffer_unordered(run.server.lane_count()).collect().await;
        self.end_files(members).await;
        delivered.into_iter().collect()
    }

    async fn end_files(&mut self, members: &mut [&mut Member]) {
        let unpublished: usize = members.iter().map(|member| member.stream.sink.unpublished_bytes()).sum();
        if unpublished > UNPUBLISHED_BYTES || (self.until == Until::Stopped && self.files_ended.elapsed() > TURN) {
            self.files_ended = Instant::now();
            for member in members {
                if let Err(error) = member.stream.sink.end_file().await {
                    member.fail(self.run, &error);
                }
            }
        }
    }
}

fn collections<'m>(members: &'m [&mut Member]) -> Vec<&'m str> {
    let mut names: Vec<&str> = members.iter().map(|member| member.stream.collection.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The position that is furthest behind. Members share a stream only if their positions tell a time.
fn earliest(members: &[&mut Member]) -> Position {
    let positions = members.iter().filter_map(|member| member.position.as_ref());
    positions
        .min_by_key(|position| position.time())
        .cloned()
        .unwrap_or(Position::Time(Timestamp { time: 0, increment: 0 }))
}
