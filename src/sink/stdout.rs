//! The one writer of stdout, and the owner of the state.
//!
//! A bookmark travels behind the data that earned it, in the same queue, so a STATE cannot overtake its data.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::singer::messages;
use crate::singer::state::{Bookmark, State};

const STATE_INTERVAL: Duration = Duration::from_secs(1);

/// A larger state waits for its interval even after a BATCH, or thousands of streams would print it thousands of times.
const LARGE_STATE_BYTES: usize = 64 << 10;

const PIPE_BYTES: usize = 1 << 20;

/// The SCHEMA message of an output.
#[derive(Debug, PartialEq, Eq)]
pub struct SchemaLine {
    pub stream: String,
    pub line: Vec<u8>,
}

/// Lines and what they earn. Each output's SCHEMA is printed first, unless it is the one in force.
#[derive(Default)]
pub struct Delivery {
    pub lines: Vec<(Arc<SchemaLine>, Vec<u8>)>,
    pub bookmark: Option<(Arc<str>, Box<Bookmark>)>,
    pub due: Due,
    /// The share of the memory budget that the lines hold until they are written.
    pub memory: Option<OwnedSemaphorePermit>,
}

/// When the bookmark should be printed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Due {
    #[default]
    Soon,
    AfterBatch,
    BeforeMoreData,
}

enum Message {
    Deliver(Delivery),
    Finish,
}

#[derive(Clone)]
pub struct Stdout {
    queue: mpsc::Sender<Message>,
    stopping: Arc<AtomicBool>,
}

/// Ends the output.
pub struct StdoutEnd {
    stdout: Stdout,
    ended: oneshot::Receiver<Result<()>>,
}

/// What a run does about STATE messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum States {
    Never,
    /// Only the last one unless data is sent, since target-duckdb would keep the first.
    OnceDataFlows,
    Always,
}

impl Stdout {
    pub fn start(state: State, states: States) -> (Self, StdoutEnd) {
        let (queue, messages) = mpsc::channel(64);
        let (report, ended) = oneshot::channel();
        let stdout = Self { queue, stopping: Arc::default() };
        let writer = Writer {
            state,
            states,
            schemas: HashMap::default(),
            changed: false,
            needed_before_data: false,
            printed_at: Instant::now(),
            printed_bytes: 0,
        };
        let (runtime, stopping) = (tokio::runtime::Handle::current(), stdout.stopping.clone());
        std::thread::spawn(move || report.send(writer.run(messages, &runtime, &stopping)));
        (stdout.clone(), StdoutEnd { stdout, ended })
    }

    pub async fn deliver(&self, delivery: Delivery) -> Result<()> {
        self.queue.send(Message::Deliver(delivery)).await.map_err(|_| anyhow!("stdout is closed"))
    }

    /// Resolves when stdout has failed.
    pub async fn closed(&self) {
        self.queue.closed().await;
    }

    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }
}

impl StdoutEnd {
    /// Drops what is queued, along with the bookmarks that it would have earned.
    pub fn discard_queue(&self) {
        self.stdout.stopping.store(true, Ordering::Relaxed);
    }

    /// Writes what is queued, then the last STATE.
    pub async fn finish(&mut self) -> Result<()> {
        // If the writer is gone, its report says why.
        self.stdout.queue.send(Message::Finish).await.ok();
        (&mut self.ended).await?.context("cannot write to stdout; the target has probably stopped")
    }
}

struct Writer {
    state: State,
    states: States,
    schemas: HashMap<String, Arc<SchemaLine>>,
    changed: bool,
    needed_before_data: bool,
    printed_at: Instant,
    printed_bytes: usize,
}

impl Writer {
    fn run(
        mut self,
        mut messages: mpsc::Receiver<Message>,
        runtime: &tokio::runtime::Handle,
        stopping: &AtomicBool,
    ) -> Result<()> {
        let mut out = std::io::stdout().lock();
        // A larger pipe means fewer switches between us and the target. Stdout need not be a pipe.
        #[cfg(target_os = "linux")]
        rustix::pipe::fcntl_setpipe_size(&out, PIPE_BYTES).ok();
        loop {
            match runtime.block_on(async { tokio::time::timeout(STATE_INTERVAL / 4, messages.recv()).await }) {
                Ok(Some(Message::Deliver(_))) if stopping.load(Ordering::Relaxed) => continue,
                Ok(Some(Message::Deliver(delivery))) => self.write(delivery, &mut out)?,
                Ok(Some(Message::Finish) | None) => break,
                Err(_) => {}
            }
            if self.changed && self.states == States::Always && self.printed_at.elapsed() >= STATE_INTERVAL {
                self.print_state(&mut out)?;
            }
        }
        self.print_state(&mut out)?;
        Ok(out.flush()?)
    }

    fn write(&mut self, delivery: Delivery, out: &mut impl Write) -> Result<()> {
        for (schema, lines) in &delivery.lines {
            if !self.schemas.get(&schema.stream).is_some_and(|known| known == schema) {
                out.write_all(&schema.line)?;
                self.schemas.insert(schema.stream.clone(), schema.clone());
            }
            if lines.is_empty() {
                continue;
            }
            if self.states == States::OnceDataFlows {
                self.states = States::Always;
            }
            if self.needed_before_data {
                self.print_state(out)?;
            }
            out.write_all(lines)?;
        }
        if let Some((stream, bookmark)) = delivery.bookmark {
            self.changed |= self.state.set(&stream, bookmark);
        }
        match delivery.due {
            Due::AfterBatch if self.printed_bytes < LARGE_STATE_BYTES => self.print_state(out)?,
            Due::BeforeMoreData => self.needed_before_data = true,
            _ => {}
        }
        Ok(())
    }

    fn print_state(&mut self, out: &mut impl Write) -> Result<()> {
        if self.states != States::Never {
            let line = messages::state(&self.state)?;
            out.write_all(&line)?;
            self.printed_bytes = line.len();
        }
        (self.changed, self.needed_before_data, self.printed_at) = (false, false, Instant::now());
        Ok(())
    }
}
