//! A run: plan every selected stream, read them side by side, and end with a truthful STATE.

mod full;
mod incremental;
mod log_based;
mod planning;
mod stream;
mod window;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use indexmap::{IndexMap, IndexSet};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::task::AbortOnDropHandle;

use crate::config::Settings;
use crate::plan::{Reading, StreamPlan};
use crate::shape::maps::StreamMaps;
use crate::singer::catalog::Catalog;
use crate::singer::progress::Progress;
use crate::singer::state::State;
use crate::sink::Sinks;
use crate::sink::files::{self, Files};
use crate::sink::stdout::{States, Stdout};
use crate::sink::workers::Workers;
use crate::source::Server;
use crate::source::server::Clock;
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
    failed: Arc<Mutex<IndexSet<String>>>,
    /// The parts of the run that still owe data. A stream that only follows changes owes none.
    unfinished: Arc<AtomicUsize>,
}

impl Run {
    /// Reports a stream's failure at once; the others go on.
    fn fail(&self, stream: &str, error: &anyhow::Error) {
        if self.failed.lock().unwrap_or_else(PoisonError::into_inner).insert(stream.to_owned())
            && !self.sinks.stdout.is_closed()
        {
            tracing::error!("stream {stream} failed: {error:#}");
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
    let (stdout, mut stdout_end) = Stdout::start(state, states);
    let (progress, workers) = (Progress::start(), Workers::new(settings.encode_threads));
    let run_millis = chrono::Utc::now().timestamp_millis();
    let sinks =
        Sinks { stdout: stdout.clone(), files: files.map(Arc::new), workers, progress: progress.clone(), run_millis };
    let (failed, unfinished) = (Arc::default(), Arc::new(AtomicUsize::new(1)));
    let run = Arc::new(Run {
        settings,
        server,
        clock,
        started,
        sinks,
        failed: Arc::clone(&failed),
        unfinished: unfinished.clone(),
    });

    let mut signalled = tokio::select! {
        read = read_all(run, planned, mode) => read.map(|()| None)?,
        () = stdout.closed() => None,
        code = signals.next() => Some(code),
    };
    let is_following = follows && unfinished.load(Ordering::Relaxed) == 0;
    progress.finish();
    if signalled.is_none() {
        tokio::select! {
            ended = stdout_end.finish() => ended?,
            code = signals.next() => signalled = Some(code),
        }
    }
    if let Some(code) = signalled {
        stdout_end.discard_queue();
        tokio::select! {
            ended = stdout_end.finish() => ended?,
            () = tokio::time::sleep(LAST_STATE_PATIENCE) => return Ok(code),
            _ = signals.next() => return Ok(code),
        }
        if !is_following {
            tracing::warn!("stopped by a signal; the next run goes on from the last STATE");
            return Ok(code);
        }
    }
    let failed = failed.lock().unwrap_or_else(PoisonError::into_inner);
    if !failed.is_empty() {
        bail!(
            "{} of the streams failed: {}",
            failed.len(),
            Vec::from_iter(failed.iter().map(String::as_str)).join(", ")
        );
    }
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
    let read = match (mode, stream.reading.clone()) {
        (Mode::TestSchema, _) => Ok(()),
        (Mode::Test, _) => full::read_one(&mut stream).await,
        (Mode::Sync, Reading::Incremental(key)) => incremental::read(&run, &mut stream, key.as_deref()).await,
        (Mode::Sync, _) => full::read(&run, &mut stream).await,
    };
    stream.close(&run, read).await;
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    fn new() -> Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    /// The exit code that a shell gives for the next signal.
    async fn next(&mut self) -> u8 {
        tokio::select! {
            _ = self.interrupt.recv() => 130,
            _ = self.terminate.recv() => 143,
        }
    }
}
