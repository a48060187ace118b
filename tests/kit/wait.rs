//! Waiting for something to happen, in place of sleeping for a guessed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// A deadline that only a hang reaches, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asks until `happened` is true, and panics, naming `what`, once `deadline` has passed.
#[track_caller]
pub fn wait_until(what: &str, deadline: Duration, mut happened: impl FnMut() -> bool) {
    wait_for(what, deadline, || happened().then_some(()));
}

/// Asks until `found` gives a value, and panics, naming `what`, once `deadline` has passed.
#[track_caller]
pub fn wait_for<T>(what: &str, deadline: Duration, found: impl FnMut() -> Option<T>) -> T {
    match poll(deadline, found) {
        Some(value) => value,
        None => panic!("waited {deadline:?} for {what}"),
    }
}

pub(super) fn poll<T>(deadline: Duration, mut found: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return Some(value);
        }
        if start.elapsed() > deadline {
            return None;
        }
        // Prompt at first, and cheap for a long wait.
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)));
    }
}
