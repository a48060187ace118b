//! Runs a check for many seeds, and names the seed of any that fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

const MOST_FAILURES: u64 = 8;

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Whether one seed is being replayed, so that its story is worth printing.
pub fn is_replay() -> bool {
    setting("SIM_RUNS") == Some(1)
}

pub fn fails(seed: u64, check: impl Fn(u64)) -> bool {
    catch_unwind(AssertUnwindSafe(|| check(seed))).is_err()
}

/// Checks `SIM_RUNS` seeds, or else `quick`, from `SIM_SEED` on, on every core.
pub fn for_each(quick: u64, check: impl Fn(u64) + Sync) {
    let first = setting("SIM_SEED").unwrap_or(0);
    let (next, end, failed) = (AtomicU64::new(first), first + setting("SIM_RUNS").unwrap_or(quick), AtomicU64::new(0));
    let test = thread::current().name().unwrap_or_default().to_owned();
    let work = || {
        let log = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false).with_test_writer();
        let _log = is_replay().then(|| tracing::subscriber::set_default(log.finish()));
        while let seed = next.fetch_add(1, Relaxed)
            && seed < end
            && failed.load(Relaxed) < MOST_FAILURES
        {
            if fails(seed, &check) {
                failed.fetch_add(1, Relaxed);
                eprintln!("replay it with: SIM_SEED={seed} SIM_RUNS=1 cargo test --test sim {test}");
            } else if (seed - first + 1).is_multiple_of(10_000) {
                eprintln!("{test}: {} of {} seeds", seed - first + 1, end - first);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert!(failed.into_inner() == 0, "some seeds failed");
}
