//! Spaces out a worker's retries, and keeps a fault that repeats from filling the log.

use super::fault::Fault;
use super::ports::Clock;
use crate::model::redact;

/// The least milliseconds between two warnings: of one fault, and of different faults.
const SAME_FAULT_INTERVAL: i64 = 30_000;
const OTHER_FAULT_INTERVAL: i64 = 1_000;

pub struct Backoff<'p> {
    name: String,
    clock: &'p dyn Clock,
    faults_since_commit: u32,
    /// The tick and the text of the last warning.
    warned: Option<(i64, String)>,
}

impl<'p> Backoff<'p> {
    pub fn new(name: String, clock: &'p dyn Clock) -> Self {
        Self { name, clock, faults_since_commit: 0, warned: None }
    }

    /// Warns of a fault, and sleeps for longer with each fault in a row.
    pub fn wait(&mut self, fault: &Fault) {
        let (warning, longest) = match fault {
            Fault::Retry(why) => (format!("is waiting: {why}"), 200),
            Fault::Abort(why) | Fault::Refused(why) => (format!("goes back to its last commit: {why}"), 1_000),
            Fault::Held | Fault::Halting | Fault::Fatal(_) => return,
        };
        let ticks = self.clock.ticks();
        let interval = |last: &String| if *last == warning { SAME_FAULT_INTERVAL } else { OTHER_FAULT_INTERVAL };
        if self.warned.as_ref().is_none_or(|(at, last)| ticks >= at + interval(last)) {
            // A database's error may quote a row.
            tracing::warn!("{} {}", self.name, redact::values(&warning));
            self.warned = Some((ticks, warning));
        }
        self.clock.sleep((10 << self.faults_since_commit.min(7)).min(longest));
        self.faults_since_commit += 1;
    }

    pub fn note_commit(&mut self) {
        self.faults_since_commit = 0;
        self.note_recovery("is committing again");
    }

    /// Says that the worker goes on, if a warning has said that it did not.
    pub fn note_recovery(&mut self, news: &str) {
        if self.warned.take().is_some() {
            tracing::info!("{} {news}", self.name);
        }
    }
}
