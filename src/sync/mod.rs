//! A run: plan every selected stream, read them side by side, and end with a truthful STATE.

mod full;
mod incremental;
mod log_based;
mod planning;
mod signals;
mod stream;
mod window;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use indexmap::{IndexMap, IndexSet};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::config::Settings;
use crate::plan::{Reading, StreamPlan};
use crate::shape::maps::StreamMaps;
use crate::singer::catalog::Catalog;
use crate::singer::progress::Progress;
use crate::singer::state::{Bookmark, State};
use crate::sink::Sinks;
use crate::sink::files::{self, Files};
use crate::sink::stdout::{States, Stdout, StdoutEnd};
use crate::sink::workers::Workers;
use crate::source::Server;
use crate::source::server::Clock;
use signals::Signals;
use stream::Stream;

/// How long the last STATE may wait, after a signal, for a target that has stopped reading.
const LAST_STATE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sync,
    /// One RECORD of each stream.
    Test,
    TestSchema,
}

/// What the streams of a run share.
struct Run {
    settings: Settings,
    server: Server,
    /// The server's clock at the start, and ours at that moment.
    clock: Clock,
    started: Instant,
    sinks: Sinks,
    failed: Mutex<IndexSet<String>>,
    /// The parts of the run that still owe data. A stream that only follows changes owes none.
    unfinished: AtomicUsize,
}

impl Run {
    /// Reports a stream's failure at once; the others go on.
    fn fail(&self, stream: &str, error: &anyhow::Error) {
        if self.failures().insert(stream.to_owned()) && !self.sinks.stdout.is_closed() {
            tracing::error!("stream {stream} failed: {error:#}");
        }
    }

    fn failures(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.failed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints the last STATE. Returns the code of a signal that cut the run short.
    async fn end_output(&self, mut end: StdoutEnd, signals: &mut Signals, signal: Option<u8>) -> Result<Option<u8>> {
        let is_following = self.settings.change_stream_follow && self.unfinished.load(Ordering::Relaxed) == 0;
        self.sinks.progress.finish();
        self.sinks.writers.close();
        let code = match signal {
            Some(code) => code,
            None => tokio::select! {
                ended = end.finish() => return ended.map(|()| None),
                code = signals.next() => code,
            },
        };
        // A file that is whole is still announced; records only make the target wait.
        if self.sinks.files.is_none() {
            end.discard_queue();
        }
        let finish = async {
            self.sinks.writers.wait().await;
            end.finish().await
        };
        tokio::select! {
            ended = finish => ended.map(|()| (!is_following).then_some(code)),
            () = tokio::time::sleep(LAST_STATE_PATIENCE) => Ok(Some(code)),
            _ = signals.next() => Ok(Some(code)),
        }
    }
}

/// The checks that need no server.
pub fn validate(settings: &Settings) -> Result<()> {
    StreamMaps::compile(settings)?;
    files::encoding(settings).map(drop)
}

/// Returns the exit code.
pub async fn run(
    settings: Settings,
    catalog: Option<Catalog>,
    state: Option<serde_json::Value>,
    mode: Mode,
) -> Result<u8> {
    let mut signals = Signals::new()?;
    let state = State::parse(state)?;
    let follows = settings.change_stream_follow && mode == Mode::Sync;
    let prepared = async {
        let files = if mode == Mode::Sync { Files::open(&settings).await? } else { None };
        let server = Server::connect(&settings).await?;
        let (clock, planned) = tokio::try_join!(server.clock(), planning::plan(&server, &settings, catalog, &state))?;
        anyhow::Ok((files, server, clock, planned))
    };
    let started = Instant::now();
    let (files, server, clock, planned) = tokio::select! {
        prepared = prepared => prepared?,
        code = signals.next() => return Ok(code),
    };
    let states = match mode {
        Mode::TestSchema => States::Never,
        _ if follows => States::Always,
        _ => States::OnceDataFlows,
    };
    let (stdout, stdout_end) = Stdout::start(state, states);
    let sinks = Sinks {
        stdout,
        workers: Workers::new(settings.encode_threads, files.is_some()),
        files: files.map(Arc::new),
        writers: TaskTracker::new(),
        progress: Progress::start(),
        run_millis: chrono::Utc::now().timestamp_millis(),
    };
    let run = Arc::new(Run { settings, server, clock, started, sinks, failed: Mutex::default(), unfinished: 1.into() });

    let signal = tokio::select! {
        read = read_all(run.clone(), planned, mode) => read.map(|()| None)?,
        () = run.sinks.stdout.closed() => None,
        code = signals.next() => Some(code),
    };
    let (ended, ()) = tokio::join!(run.end_output(stdout_end, &mut signals, signal), run.server.close());
    if let Some(code) = ended? {
        tracing::warn!("stopped by a signal; the next run goes on from the last STATE");
        return Ok(code);
    }
    let failed = Vec::from_iter(run.failures().iter().cloned());
    ensure!(failed.is_empty(), "{} of the streams failed: {}", failed.len(), failed.join(", "));
    Ok(0)
}

async fn read_all(run: Arc<Run>, planned: Vec<(String, Result<StreamPlan>)>, mode: Mode) -> Result<()> {
    let (mut scanned, mut watched) = (Vec::new(), IndexMap::<String, Vec<Stream>>::new());
    for (name, plan) in planned {
        match plan {
            Ok(plan) if plan.reading == Reading::LogBased && mode == Mode::Sync => match Stream::open(&run, plan) {
                Ok(stream) => watched.entry(stream.collection.database.clone()).or_default().push(stream),
                Err(error) => run.fail(&name, &error),
            },
            Ok(plan) => scanned.push(plan),
            Err(error) => run.fail(&name, &error),
        }
    }
    run.unfinished.fetch_add(watched.len(), Ordering::Relaxed);
    let scans = async {
        let tasks = futures::stream::iter(scanned)
            .map(|plan| AbortOnDropHandle::new(tokio::spawn(scan(run.clone(), plan, mode))));
        let scanned = tasks.buffer_unordered(run.server.lane_count()).try_collect::<()>().await;
        run.unfinished.fetch_sub(1, Ordering::Relaxed);
        scanned
    };
    let watch = async |(database, streams): (String, Vec<Stream>)| {
        log_based::read(&run, &database, streams).await;
        run.unfinished.fetch_sub(1, Ordering::Relaxed);
    };
    Ok(tokio::join!(scans, join_all(watched.into_iter().map(watch))).0?)
}

async fn scan(run: Arc<Run>, plan: StreamPlan, mode: Mode) {
    let name = plan.name.clone();
    let mut stream = match Stream::open(&run, plan) {
        Ok(stream) => stream,
        Err(error) => return run.fail(&name, &error),
    };
    let read = match mode {
        Mode::TestSchema => Ok(()),
        Mode::Test => full::read_one(&mut stream).await,
        Mode::Sync => read_whole(&run, &mut stream).await,
    };
    stream.close(&run, read).await;
}

/// Reads by the stream's method, and again if the collection was replaced meanwhile.
async fn read_whole(run: &Run, stream: &mut Stream) -> Result<()> {
    let start = Bookmark { scan_position: String::new(), ..stream.bookmark.clone() };
    for _ in 0..=run.settings.max_retries {
        match stream.reading.clone() {
            Reading::Incremental(key) => incremental::read(run, stream, key.as_deref()).await?,
            _ => full::read(run, stream).await?,
        }
        let replaced = stream.was_replaced().await;
        if matches!(replaced, Ok(false)) {
            return stream.complete_read().await;
        }
        stream.bookmark = Bookmark { plain_id_type: stream.bookmark.plain_id_type.clone(), ..start.clone() };
        stream.save().await?;
        replaced?;
        tracing::warn!("{}: its collection was replaced while it was read, so it is read again", stream.name);
    }
    bail!("its collection was replaced during every read of it")
}
