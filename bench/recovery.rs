//! How soon `dedup` gives output again after `kill -9`, with 100,000 live ids or more and the default time-outs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::engine::{Engine, Run};
use crate::input::{Input, load};
use crate::job::{Job, Task};
use crate::latency::catch_up;
use crate::output::{Output, Progress};
use crate::report::{Figures, Metric, Report, Row};
use crate::{Bench, Suite};

const KEYS: u64 = 100_000;
/// How many clicks are sent to open a transaction, and how often that may be tried.
const BURST: u64 = 10_000;
const TRIES: u64 = 30;
/// Longer than any transaction of a process that is running.
const SETTLING: Duration = Duration::from_millis(400);

pub fn after_a_kill(bench: &Bench, report: &mut Report) {
    for (case, restarts) in [("the process is started again", true), ("another process takes over", false)] {
        report.measure(Row::new(Suite::Recovery, case.into(), Engine::Semel, 100), || measure(bench, restarts));
    }
}

/// The clock runs from the kill until every click that was sent by then is visible.
fn measure(bench: &Bench, restarts: bool) -> Result<Figures, String> {
    let (kafka, input) = (&bench.kafka, Input { repeats: false, ..Input::standard(KEYS + (TRIES + 1) * BURST) });
    let run = Run::on_empty_topic(bench, Engine::Semel, Task::new(Job::Dedup, input));
    let (mut output, producer) = (Output::new(&run), kafka.producer(&[("linger.ms", "0")]));
    output.open();
    load(kafka, &run.topics.clicks, (0..KEYS).map(|position| input.record(position)));
    let mut first = run.start(&[]);
    catch_up(&mut output, &mut first, KEYS)?;
    let other = (!restarts).then(|| run.start(&["--state-dir", &run.pipeline.dir().join("other").to_string_lossy()]));
    sleep(Duration::from_secs(if restarts { 0 } else { 3 }));

    // An open transaction is the hard case, since it hides whatever follows it.
    let mut sent = KEYS;
    loop {
        if sent == KEYS + TRIES * BURST {
            return Err("no transaction was ever caught open".into());
        }
        producer.send(&run.topics.clicks, (sent..sent + BURST).map(|position| input.record(position)));
        sent += BURST;
        sleep(Duration::from_millis(fastrand::u64(..40)));
        first.0.signal(libc::SIGSTOP);
        if is_blocked(&run) {
            break;
        }
        first.0.signal(libc::SIGCONT);
    }
    drop(first);
    // The others have heard nothing from it since it was stopped.
    let killed = Instant::now() - SETTLING * u32::from(!restarts);
    producer.send(&run.topics.clicks, (sent..sent + BURST).map(|position| input.record(position)));
    let mut running = other.unwrap_or_else(|| run.start(&[]));
    catch_up(&mut output, &mut running, sent + BURST)?;
    let took = killed.elapsed();
    drop(running);
    output.finish()?;
    Ok(vec![(Metric::Restart, took.as_secs_f64())])
}

/// Whether a transaction stays open on the output.
fn is_blocked(run: &Run<'_>) -> bool {
    sleep(SETTLING);
    let (written, visible) = (run.bench.kafka.offsets(&run.topics.output), Progress::new(run).visible());
    visible.is_some_and(|visible| visible.iter().zip(written).any(|(visible, written)| *visible < written.end))
}
