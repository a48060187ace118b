//! semel with more state than memory, and with state that expires.

use std::fs;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::engine::{Engine, Run};
use crate::input::{Input, load, records_in};
use crate::job::{Job, Task};
use crate::latency::Pace;
use crate::output::{Output, Progress, STALL};
use crate::report::{Figures, Metric, Report, Row};
use crate::{Bench, Suite, throughput};

const STATE_MEMORY: &str = "64MiB";
const SOAK_RECORDS_PER_SECOND: u64 = 20_000;

fn task(job: Job, count: u64) -> Task {
    Task { state_memory: STATE_MEMORY, ..Task::new(job, Input { repeats: false, ..Input::standard(count) }) }
}

fn row(suite: Suite, case: String) -> Row {
    Row::new(suite, case, Engine::Semel, 100)
}

/// Sizes follow `--records`: by default 2 and 20 million ids, and 5 million groups or buffered clicks.
pub fn larger_than_memory(bench: &Bench, report: &mut Report) {
    let records = bench.options.records;
    let backlog = |task| throughput::measure(&Run::on_backlog(bench, Engine::Semel, task), 0);
    let case = |what: &str, count: u64| row(Suite::State, format!("{what}: {count}"));
    let wanted = |job| bench.options.jobs.contains(&job);
    if wanted(Job::Dedup) {
        report.measure(case("dedup, distinct ids", records), || backlog(task(Job::Dedup, records)));
        many_ids(bench, report, records * 10);
    }
    let many = records * 5 / 2;
    if wanted(Job::Window) {
        report.measure(case("window, open groups", many), || backlog(task(Job::OpenGroups, many)));
    }
    if wanted(Job::Join) {
        report.measure(case("join, buffered clicks", many), || {
            backlog(Task { memory_span: "1h", ..task(Job::Join, many) })
        });
    }
}

fn many_ids(bench: &Bench, report: &mut Report, count: u64) {
    let run = Run::on_empty_topic(bench, Engine::Semel, task(Job::Dedup, count));
    let input = run.task.input;
    eprintln!("Loading {count} clicks");
    bench.on_all_cpus(|| {
        load(&bench.kafka, &run.topics.clicks, input.positions().map(|position| input.record(position)))
    });
    let mut output = Output::new(&run);
    let case = |what: String| row(Suite::State, what);
    if !report.measure(case(format!("dedup, distinct ids: {count}")), || throughput::measure_into(&run, &mut output, 0))
    {
        return;
    }
    let resent = count.div_ceil(20);
    report.measure(case(format!("{resent} of them again, none passing")), || resend(&run, &mut output));
    report.measure(case("the same after wiping the state folder".to_owned()), || {
        fs::remove_dir_all(run.pipeline.state_dir()).map_err(|error| format!("cannot wipe the state: {error}"))?;
        resend(&run, &mut output)
    });
}

/// Sends every twentieth click again, from the very first, and runs semel until it has dealt with them.
fn resend(run: &Run<'_>, output: &mut Output<'_>) -> Result<Figures, String> {
    let (kafka, input) = (&run.bench.kafka, run.task.input);
    let again = (0..input.count)
        .step_by(20)
        .zip(0..)
        .map(|(n, turn)| input.record(n).partition(turn % input.partitions as i32));
    load(kafka, &run.topics.clicks, again);

    let (start, mut peak_rss) = (Instant::now(), 0.0);
    let mut running = run.start(&["--until-end"]);
    let status = loop {
        peak_rss = running.usage().peak_rss_mib().unwrap_or(peak_rss);
        if let Some(status) = running.0.wait(Duration::from_millis(20)) {
            break status;
        }
        if start.elapsed() > STALL * 5 {
            return Err(running.failure("semel does not end"));
        }
    };
    let elapsed = start.elapsed();
    if !status.success() {
        return Err(running.failure(&format!("semel ended ({status})")));
    }
    // Nothing is owed, so any record fails the check, as does a dead letter.
    output.finish()?;
    if Progress::new(run).committed() != Some(records_in(kafka, &run.topics.clicks)) {
        return Err(running.failure("semel ended before it had read the resent clicks"));
    }
    Ok(vec![
        (Metric::PeakRss, peak_rss),
        (Metric::Seconds, elapsed.as_secs_f64()),
        (Metric::StateFolder, run.state_folder_mib()),
    ])
}

/// Steady traffic for ten times `--seconds`, through steps whose state expires within seconds.
pub fn soak(bench: &Bench, report: &mut Report) {
    for job in [Job::Dedup, Job::Window].into_iter().filter(|job| bench.options.jobs.contains(job)) {
        let name = crate::job::name_of(&job);
        let sizes = sizes_over_time(bench, job);
        for tenth in [1, 5, 10] {
            let case = format!("{name} after {} s", tenth as u64 * bench.options.seconds);
            report.measure(row(Suite::Soak, case), || sizes.clone().map(|sizes| sizes[tenth - 1].clone()));
        }
    }
}

/// The largest RSS and state folder within each tenth of the run.
fn sizes_over_time(bench: &Bench, job: Job) -> Result<Vec<Figures>, String> {
    let per_tenth = bench.options.seconds * SOAK_RECORDS_PER_SECOND;
    let input = Input::standard(10 * per_tenth);
    let task = Task { memory_span: "5s", state_memory: STATE_MEMORY, ..Task::new(job, input) };
    let run = Run::on_empty_topic(bench, Engine::Semel, task);
    let producer = bench.kafka.producer(&[("compression.type", "lz4"), ("linger.ms", "20")]);
    let mut output = Output::new(&run);
    let mut running = run.start(&[]);
    let pace = Pace { start: Instant::now(), positions: input.positions(), per_second: SOAK_RECORDS_PER_SECOND };
    let largest_until = |end: Instant| {
        let (mut rss, mut folder) = (0.0_f64, 0.0_f64);
        while Instant::now() < end {
            rss = rss.max(running.usage().rss_mib().unwrap_or(0.0));
            folder = folder.max(run.state_folder_mib());
            sleep(Duration::from_millis(250));
        }
        vec![(Metric::Rss, rss), (Metric::StateFolder, folder)]
    };
    let topic = &run.topics.clicks;
    let sizes = thread::scope(|scope| {
        scope.spawn(|| pace.send(&producer, topic, input));
        (1..=10).map(|tenth| largest_until(pace.due(tenth * per_tenth))).collect()
    });
    output.open();
    output.read_until(&mut running, |_| false)?;
    drop(running);
    output.finish()?;
    Ok(sizes)
}
