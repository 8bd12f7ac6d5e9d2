//! Tells from the sizes of its batches whether a stream keeps up, for servers whose events tell no time.
//!
//! A backlog comes in batches as large as the server makes them. Anything much smaller was written a moment ago.

use std::time::{Duration, Instant};

const TRICKLE_EVENTS: usize = 2;
const TRICKLE_BYTES: usize = 1 << 20;

pub struct Pace {
    last_event: Instant,
    most_events: usize,
    /// The time spent on batches that showed no backlog.
    kept_up_for: Duration,
    keeps_up: bool,
}

impl Default for Pace {
    fn default() -> Self {
        Self { last_event: Instant::now(), most_events: 0, kept_up_for: Duration::ZERO, keeps_up: false }
    }
}

impl Pace {
    pub fn note_batch(&mut self, events: usize, bytes: usize, took: Duration) {
        if bytes > 0 {
            self.last_event = Instant::now();
        }
        self.most_events = self.most_events.max(events);
        self.keeps_up = events <= TRICKLE_EVENTS.max(self.most_events / 2) && bytes < TRICKLE_BYTES;
        if self.keeps_up {
            self.kept_up_for += took;
        }
    }

    pub fn quiet_for(&self) -> Duration {
        self.last_event.elapsed()
    }

    /// Whether the last batch showed no backlog, and such batches have taken this long in all.
    pub fn has_kept_up_for(&self, time: Duration) -> bool {
        self.keeps_up && self.kept_up_for >= time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_small_batches_count_as_keeping_up() {
        let mut pace = Pace::default();
        for (events, bytes) in [(1000, 100_000), (0, 0), (900, 90_000), (2, 4 << 20), (1000, 100_000)] {
            pace.note_batch(events, bytes, SECOND);
        }
        assert!(!pace.has_kept_up_for(Duration::ZERO));
        pace.note_batch(40, 4000, SECOND);
        assert!(pace.has_kept_up_for(2 * SECOND) && !pace.has_kept_up_for(3 * SECOND));
    }
}
