//! LOG_BASED: take a position, snapshot, then stream from that position.
//!
//! The streams of a database go together, so that they can share one change stream, and so that every one of them is kept
//! within the oplog's window while any is being snapshotted.

mod drain;
mod member;
mod pace;
mod snapshot;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail};
use futures::future::join_all;

use super::Run;
use super::stream::Stream;
use crate::plan::position::Position;
use crate::source::changes::{Dialect, Watch, how_to_enable, needs_expanded_events};
use crate::source::retry::{Verdict, verdict};
use drain::{Drain, Until};
use member::Member;

/// How far a stored position may lie past the server's clock: members of a set hear of a write at different moments.
const CLOCK_TOLERANCE_SECONDS: u32 = 60;

struct Group<'a> {
    run: &'a Run,
    watch: Watch<'a>,
    members: Vec<Member>,
    /// False once the server has refused to let the user watch the whole database.
    may_share: bool,
    timer: snapshot::CatchUpTimer,
}

/// Syncs the LOG_BASED streams of one database.
pub async fn read(run: &Run, database: &str, streams: Vec<Stream>) {
    let mut members = Vec::new();
    for stream in streams {
        let name = stream.name.clone();
        match Member::new(stream) {
            Ok(member) => members.push(member),
            Err(error) => run.fail(&name, &error),
        }
    }
    let Some(first) = members.first() else { return };
    let mut watch = Watch::new(&run.server, &run.settings, run.clock, database, &first.stream.collection.name).await;
    let has_event_log = members.iter().any(|member| member.stream.is_event_log);
    watch.expanded = run.clock.causal && has_event_log && needs_expanded_events(&run.settings.operation_types);
    let mut group = Group { run, watch, members, may_share: true, timer: Default::default() };
    if let Err(error) = group.sync().await {
        group.members.iter_mut().for_each(|member| member.fail(run, &error));
    }
    join_all(group.members.into_iter().map(|member| member.stream.close(run, Ok(())))).await;
}

impl Group<'_> {
    async fn sync(&mut self) -> Result<()> {
        let run = self.run;
        if self.watch.dialect == Dialect::Cosmos {
            tracing::warn!(
                "{}: Cosmos DB reports no deletes, so a deleted document stays in the target",
                self.watch.database
            );
        }
        self.reject_foreign_positions();
        loop {
            self.take_positions().await?;
            if self.members.iter().any(Member::needs_snapshot) {
                // A missing privilege should show before hours of snapshot, not after.
                self.drain(Until::Opened).await;
            }
            while let Some(index) = self.members.iter().position(Member::needs_snapshot) {
                if let Err(error) = self.snapshot(index).await {
                    self.members[index].fail(run, &error);
                }
            }
            if self.members.iter().any(Member::needs_position) {
                continue;
            }
            if run.settings.change_stream_follow {
                run.unfinished.fetch_sub(1, Ordering::Relaxed);
                self.drain(Until::Stopped).await;
                run.unfinished.fetch_add(1, Ordering::Relaxed);
            } else {
                self.drain(Until::Passed(run.server.clock().await?.operation_time)).await;
            }
            if !self.members.iter().any(Member::needs_position) {
                return Ok(());
            }
        }
    }

    /// A stream from a time that has not come yet would pass over every change until then.
    fn reject_foreign_positions(&mut self) {
        let Some(now) = self.run.clock.operation_time.filter(|_| self.watch.dialect == Dialect::MongoDb) else {
            return;
        };
        let latest = now.time.max((self.run.clock.wall_millis / 1000) as u32).saturating_add(CLOCK_TOLERANCE_SECONDS);
        for member in &mut self.members {
            if member
                .position
                .as_ref()
                .filter(|position| position.is_sortable())
                .and_then(Position::time)
                .is_some_and(|time| time.time > latest)
            {
                member.lose_history(self.run, "its bookmark lies in the future, so it is not of this server");
            }
        }
    }

    async fn take_positions(&mut self) -> Result<()> {
        let (run, watch) = (self.run, &self.watch);
        let mut starting: Vec<_> = self.members.iter_mut().filter(|member| member.needs_position()).collect();
        if starting.is_empty() {
            return Ok(());
        }
        let opened = join_all(starting.iter().map(|member| open_from_now(watch, &member.stream.collection.name))).await;
        let now = run.server.clock().await?.operation_time;
        for (member, opened) in starting.iter_mut().zip(opened) {
            let position = opened.and_then(|reported| match (watch.dialect, now) {
                (Dialect::MongoDb, Some(now)) => Ok(Position::after(now)),
                (Dialect::DocumentDb, Some(now)) => Ok(Position::Time(now)),
                _ => reported.context(
                    "the server tells neither its time nor a change stream's position; use INCREMENTAL or FULL_TABLE",
                ),
            });
            if let Err(error) = async { member.start_at(run, position?).await }.await {
                member.fail(run, &error);
            }
        }
        Ok(())
    }

    /// Reads the changes of every member that has a position.
    async fn drain(&mut self, until: Until) {
        let (run, interrupted) = (self.run, AtomicBool::new(false));
        loop {
            let may_share = self.may_share && self.watch.dialect == Dialect::MongoDb;
            let (shared, alone): (Vec<_>, Vec<_>) = self
                .members
                .iter_mut()
                .filter(|member| member.is_watched())
                .partition(|member| may_share && member.position.as_ref().is_some_and(Position::is_sortable));
            let drain = || Drain::new(run, self.watch.clone(), until, &interrupted);
            let shared =
                async { drain().run(shared).await.inspect_err(|_| interrupted.store(true, Ordering::Relaxed)) };
            let (shared, _) = tokio::join!(shared, join_all(alone.into_iter().map(|member| drain().run(vec![member]))));
            if shared.is_ok() {
                return;
            }
            tracing::info!(
                "{}: the user may not watch the whole database, so each collection is watched on its own",
                self.watch.database
            );
            self.may_share = false;
            interrupted.store(self.members.iter().any(Member::needs_position), Ordering::Relaxed);
        }
    }
}

/// Makes sure that a collection has a change stream from now on, and returns its position if the server tells one.
async fn open_from_now(watch: &Watch<'_>, collection: &str) -> Result<Option<Position>> {
    if watch.dialect == Dialect::MongoDb {
        return Ok(None);
    }
    match watch.probe(collection).await {
        Err(error) if verdict(&error) == Verdict::ChangeStreamsOff => {
            if !watch.settings.allow_modify_change_streams {
                bail!(
                    "change streams are not enabled for {}.{collection}; {}",
                    watch.database,
                    how_to_enable(watch.database, collection)
                );
            }
            watch
                .enable(collection)
                .await
                .context("cannot run `modifyChangeStreams`, which takes the role `dbAdmin`")?;
            watch.probe(collection).await
        }
        other => other.map_err(|error| watch.explain(error)),
    }
}
