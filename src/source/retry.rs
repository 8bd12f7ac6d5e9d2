//! The one place that decides what an error means, and how long to wait before trying again.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mongodb::error::{Error as DriverError, ErrorKind};

pub const UNAUTHORIZED: i32 = 13;
const THROTTLED: i32 = 16500;

/// Codes of faults that pass: the network, elections, shutdowns, lost cursors, stale routing, time limits, load.
const PASSING: [i32; 34] = [
    6, 7, 24, 43, 50, 63, 70, 71, 89, 90, 91, 94, 112, 133, 134, 150, 175, 189, 202, 234, 237, 249, 262, 279, 317, 462,
    9001, 10107, 11600, 11601, 11602, 13388, 13435, 13436,
];

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// An error that the server answered with.
#[derive(Debug)]
pub struct Refusal {
    pub code: i32,
    name: String,
    pub message: String,
    labelled_passing: bool,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server answered with error {}", format!("{} {}", self.code, self.name).trim_end())?;
        let message = self.message.to_lowercase();
        if self.code == UNAUTHORIZED && message.contains("requires authentication") {
            f.write_str(": it demands a login; set `username` and `password`")
        } else if self.code == UNAUTHORIZED {
            // The rest repeats the command, with its bounds and filters.
            let cause = self.message.split(" to execute command").next().unwrap_or_default();
            write!(f, " ({cause}); grant the user the `read` role on that database")
        } else if message.contains("executor error") || message.contains("planexecutor") {
            f.write_str(" while running the query; its text may quote a document, so see the server's log")
        } else {
            write!(f, ": {}", self.message)
        }
    }
}

impl std::error::Error for Refusal {}

/// A fault between us and the server.
#[derive(Debug)]
pub struct Disconnected(pub String);

impl fmt::Display for Disconnected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Disconnected {}

/// Restates a driver error, whose own text holds the whole reply of the server.
pub fn restate(error: DriverError) -> anyhow::Error {
    let labels = ["ResumableChangeStreamError", "RetryableError", "SystemOverloadedError"];
    match error.kind.as_ref() {
        ErrorKind::Command(command) => anyhow::Error::new(Refusal {
            code: command.code,
            name: command.code_name.clone(),
            message: command.message.clone(),
            labelled_passing: labels.iter().any(|label| error.contains_label(label)),
        }),
        ErrorKind::Io(cause) => Disconnected(format!("the connection to the server broke: {cause}")).into(),
        ErrorKind::ConnectionPoolCleared { .. } | ErrorKind::DnsResolve { .. } | ErrorKind::ProxyConnect { .. } => {
            Disconnected("the connection to the server broke".to_owned()).into()
        }
        ErrorKind::ServerSelection { .. } => Disconnected("no suitable server can be reached".to_owned()).into(),
        other => anyhow!("{other}"),
    }
}

pub fn error_code(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Try again from the last position, after at least this long.
    Retry(Duration),
    /// The change stream's position is gone: resnapshot or fail, as configured.
    LostHistory,
    /// DocumentDB keeps no change stream for this collection.
    ChangeStreamsOff,
    Fail,
}

pub fn verdict(error: &anyhow::Error) -> Verdict {
    if error.is::<Disconnected>() {
        return Verdict::Retry(Duration::ZERO);
    }
    let Some(refusal) = error.downcast_ref::<Refusal>() else { return Verdict::Fail };
    match refusal.code {
        136 if refusal.message.contains("modifyChangeStreams") => Verdict::ChangeStreamsOff,
        136 | 286 => Verdict::LostHistory,
        // DocumentDB caps the cursors of an instance, and other clients hold some.
        2 if refusal.message.to_lowercase().contains("too many cursors") => Verdict::Retry(Duration::ZERO),
        THROTTLED => Verdict::Retry(requested_wait(&refusal.message).unwrap_or_default()),
        code if refusal.labelled_passing || PASSING.contains(&code) => Verdict::Retry(Duration::ZERO),
        _ => Verdict::Fail,
    }
}

fn requested_wait(message: &str) -> Option<Duration> {
    let digits = message.split_once("RetryAfterMs=")?.1.split(|c: char| !c.is_ascii_digit()).next()?;
    Some(Duration::from_millis(digits.parse().ok()?).min(LONGEST_WAIT))
}

/// Counts failures in a row.
#[derive(Debug, Clone)]
pub struct Backoff {
    max_retries: u32,
    failures: u32,
}

impl Backoff {
    pub fn new(max_retries: u32) -> Self {
        Self { max_retries, failures: 0 }
    }

    pub fn made_progress(&mut self) {
        self.failures = 0;
    }

    /// Waits if the error is one that passes, and otherwise returns it.
    pub async fn wait(&mut self, error: anyhow::Error, subject: &str) -> Result<()> {
        let Verdict::Retry(at_least) = verdict(&error) else { return Err(error) };
        if self.failures >= self.max_retries {
            // Not the error itself, which a caller further up would retry again.
            return Err(anyhow!("gave up after {} retries without progress (`max_retries`): {error:#}", self.failures));
        }
        let longest = FIRST_WAIT.saturating_mul(1 << self.failures.min(16)).min(LONGEST_WAIT);
        let wait = longest.mul_f64(rand::random_range(0.75..=1.0)).max(at_least);
        self.failures += 1;
        tracing::warn!("{subject}: {error:#}; retry {} of {} in {wait:.1?}", self.failures, self.max_retries);
        tokio::time::sleep(wait).await;
        Ok(())
    }
}
