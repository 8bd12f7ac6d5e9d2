//! How far a sync has come: a bar on a terminal, else a log line now and then.

use std::{
    io::{IsTerminal, stderr, stdout},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

const BAR_INTERVAL: Duration = Duration::from_millis(200);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// The terminal's one bar, which log lines must go above.
static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Counts rows from any thread. A thread of its own does the reporting, so counting is one atomic addition.
pub struct Progress {
    started: Instant,
    expected: AtomicU64,
    done: AtomicU64,
    finished: AtomicBool,
}

impl Progress {
    /// Starts the clock and the reports.
    pub fn start() -> Arc<Self> {
        let progress =
            Arc::new(Self { started: Instant::now(), expected: 0.into(), done: 0.into(), finished: false.into() });
        // Records that scroll through the same terminal would tear the bar.
        let bar = (stderr().is_terminal() && !stdout().is_terminal()).then(|| BAR.get_or_init(new_bar));
        let watched = Arc::downgrade(&progress);
        thread::spawn(move || report_until_finished(&watched, bar));
        progress
    }

    /// Adds to the estimate of all rows.
    pub fn expect(&self, more_rows: u64) {
        self.expected.fetch_add(more_rows, Relaxed);
    }

    /// Counts rows that were delivered.
    pub fn advance(&self, rows: u64) {
        self.done.fetch_add(rows, Relaxed);
    }

    /// Ends the reports, with a line of totals.
    pub fn finish(&self) {
        if self.finished.swap(true, Relaxed) {
            return;
        }
        if let Some(bar) = BAR.get() {
            bar.finish_and_clear();
        }
        let (done, elapsed) = (self.done.load(Relaxed), self.started.elapsed());
        tracing::info!("Sent {} in {:.1} s.", describe(done, 0, elapsed), elapsed.as_secs_f64());
    }
}

/// Runs `write` with the bar out of its way.
pub(super) fn above_bar(write: impl FnOnce()) {
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {wide_msg}").expect("the template is constant");
    ProgressBar::no_length().with_style(style)
}

fn report_until_finished(progress: &Weak<Progress>, bar: Option<&ProgressBar>) {
    let mut reported = None;
    loop {
        thread::sleep(if bar.is_some() { BAR_INTERVAL } else { LINE_INTERVAL });
        let Some(progress) = progress.upgrade().filter(|progress| !progress.finished.load(Relaxed)) else { return };
        let (done, expected) = (progress.done.load(Relaxed), progress.expected.load(Relaxed));
        let text = describe(done, expected, progress.started.elapsed());
        if let Some(bar) = bar {
            bar.set_length(expected.max(done).max(1));
            bar.set_position(done);
            bar.set_message(text);
        // A tap that follows a quiet change stream would otherwise repeat itself all day.
        } else if reported.replace(done) != Some(done) {
            tracing::info!("Progress: {text}.");
        }
    }
}

/// The total is an estimate, so it is shown only while it is ahead.
fn describe(done: u64, expected: u64, elapsed: Duration) -> String {
    let rate = done as f64 / elapsed.as_secs_f64().max(1e-3);
    let speed = format!("{} rows/s", HumanCount(rate as u64));
    match Duration::try_from_secs_f64(expected.saturating_sub(done) as f64 / rate) {
        Ok(left) if expected > done => {
            format!(
                "{} of about {} rows ({speed}), {} left",
                HumanCount(done),
                HumanCount(expected),
                HumanDuration(left)
            )
        }
        _ => format!("{} {} ({speed})", HumanCount(done), if done == 1 { "row" } else { "rows" }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_is_shown_only_when_it_can_be_known() {
        let elapsed = Duration::from_secs(10);
        assert_eq!(describe(20_000, 80_000, elapsed), "20,000 of about 80,000 rows (2,000 rows/s), 30 seconds left");
        assert_eq!(describe(20_000, 19_000, elapsed), "20,000 rows (2,000 rows/s)");
        assert_eq!(describe(0, 80_000, elapsed), "0 rows (0 rows/s)");
    }
}
