//! Named points in the protocol at which a test can have the process killed or frozen.
//!
//! `SEMEL_CRASH_AT=committed:3` kills it the third time it gets to `committed`; `SEMEL_FREEZE_AT` stops it as SIGSTOP
//! does; `SEMEL_PANIC_AT` makes the thread panic. A release build has no such points.

/// Marks a point.
#[macro_export]
macro_rules! crash_point {
    ($name:literal) => {
        if cfg!(debug_assertions) {
            $crate::worker::reach($name);
        }
    };
}

pub fn reach(point: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicI64, Ordering};

    static TRAPS: LazyLock<Vec<(String, AtomicI64, &str)>> = LazyLock::new(|| {
        let trap = |(variable, signal)| {
            let text = std::env::var(variable).ok()?;
            let (point, count) = text.split_once(':').unwrap_or((&text, "1"));
            Some((point.to_owned(), AtomicI64::new(count.parse().ok()?), signal))
        };
        let variables = [("SEMEL_CRASH_AT", "KILL"), ("SEMEL_FREEZE_AT", "STOP"), ("SEMEL_PANIC_AT", "")];
        variables.into_iter().filter_map(trap).collect()
    });
    for (_, left, signal) in TRAPS.iter().filter(|(name, ..)| name == point) {
        if left.fetch_sub(1, Ordering::SeqCst) == 1 {
            assert!(!signal.is_empty(), "a test asked for a panic at {point}");
            tracing::warn!("SIG{signal} at {point}");
            // Linux hands the signal to the thread that is named. Were it another, this one would run on until that
            // one got a core.
            let thread = std::fs::read_link("/proc/thread-self").ok();
            let thread = thread.and_then(|path| path.file_name()?.to_str()?.parse().ok());
            let command = format!("kill -{signal} {}", thread.unwrap_or(std::process::id()));
            std::process::Command::new("sh").args(["-c", &command]).status().expect("a shell to send the signal");
        }
    }
}
