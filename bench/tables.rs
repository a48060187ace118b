//! semel on a table that changes: with more rows than memory, and with more and more rows in one group.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::engine::{Engine, Running};
use crate::input::{load, records_in};
use crate::kit::{Pipeline, Process, Record, pinned, unique};
use crate::output::STALL;
use crate::report::{Figures, Metric, Report, Row};
use crate::{Bench, Suite};

const PARTITIONS: u64 = 4;
const RANKS: u64 = 10;
/// An engine that uses less than this in a second has nothing to do.
const IDLE_CPU: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Query {
    Total,
    Max,
    Top,
    Join,
}

impl Query {
    /// The steps, of which the last is `job`.
    fn steps(self) -> String {
        let step = match self {
            Query::Total => r#"type = "aggregate", input = "orders", group_by = ["shop"], aggregate = { amount = "sum(amount)" }"#.into(),
            Query::Max => r#"type = "aggregate", input = "orders", group_by = ["customer"], aggregate = { amount = "max(amount)" }"#.into(),
            Query::Top => format!(r#"type = "top", input = "orders", group_by = ["customer"], order_by = ["amount DESC"], limit = {RANKS}"#),
            Query::Join => r#"type = "join", left = "orders", right = "customers", left_on = "customer", right_on = "id""#.into(),
        };
        let amount = if let Query::Join = self { "orders.amount" } else { "amount" };
        format!(
            r#"steps.job = {{ {step} }}
            steps.check = {{ type = "aggregate", input = "job", aggregate = {{ sum = "sum({amount})" }} }}"#
        )
    }

    /// The sum of its results once the table has the rows of these messages.
    fn sum(self, live: Range<u64>) -> i64 {
        let most = match self {
            Query::Total | Query::Join => u64::MAX,
            Query::Max => 1,
            Query::Top => RANKS,
        };
        live.take(most as usize).map(amount).sum()
    }
}

/// Each update replaces the oldest row, which has the highest amount, with one that has the lowest.
fn amount(position: u64) -> i64 {
    -(position as i64)
}

/// A pipeline on a table of `rows` orders, all of one customer.
struct Run<'a> {
    bench: &'a Bench,
    query: Query,
    rows: u64,
    pipeline: Pipeline,
}

impl<'a> Run<'a> {
    fn new(bench: &'a Bench, query: Query, rows: u64, state_memory: &str) -> Run<'a> {
        let (kafka, name) = (&bench.kafka, unique("bench"));
        for topic in ["orders", "customers", "output"] {
            kafka.create_topic(&format!("{name}-{topic}"), PARTITIONS as usize, &[]);
        }
        let source = |table: &str| {
            format!(r#"sources.{table} = {{ topic = "{name}-{table}", changelog = "debezium", primary_key = "id" }}"#)
        };
        kafka.produce(&format!("{name}-customers"), [r#"{"op":"c","after":{"id":1},"source":{"lsn":0}}"#]);
        let lines = [
            format!(r#"name = "{name}""#),
            format!(r#"runtime = {{ workers = 1, state_memory = "{state_memory}" }}"#),
            r#"kafka.properties = { "compression.type" = "lz4" }"#.into(),
            source("orders"),
            if let Query::Join = query { source("customers") } else { String::new() },
            query.steps(),
            format!(r#"sinks.output = {{ type = "kafka", input = "check", topic = "{name}-output" }}"#),
        ];
        Run { bench, query, rows, pipeline: Pipeline::new(kafka, &lines.join("\n")) }
    }

    fn topic(&self, kind: &str) -> String {
        format!("{}-{kind}", self.pipeline.name())
    }

    fn messages(&self, positions: Range<u64>) -> impl Iterator<Item = Record> {
        positions.map(|position| {
            let (op, id, amount) = (if position < self.rows { 'c' } else { 'u' }, position % self.rows, amount(position));
            let row = format!(
                r#"{{"id":{id},"customer":1,"shop":{},"amount":{amount},"status":"paid","note":"order {position:x} of the benchmark"}}"#,
                position % 997
            );
            let value = format!(r#"{{"before":null,"after":{row},"source":{{"lsn":{position}}},"op":"{op}"}}"#);
            Record::new(value).key(format!(r#"{{"id":{id}}}"#)).partition((id % PARTITIONS) as i32)
        })
    }

    fn start_on(&self, messages: u64) -> Running {
        eprintln!("Loading {messages} changes");
        self.bench.on_all_cpus(|| load(&self.bench.kafka, &self.topic("orders"), self.messages(0..messages)));
        let mut command = pinned(&self.bench.semel, self.bench.engine_cpus().as_deref());
        command.arg("run").arg(self.pipeline.path());
        Running(Process::spawn(&command, &self.pipeline.dir().join("log")))
    }

    /// Waits for the right answer to the first `messages`.
    fn wait_for(&self, messages: u64, running: &mut Running) -> Result<(), String> {
        let (kafka, output) = (&self.bench.kafka, self.topic("output"));
        let wanted = self.query.sum(messages - self.rows..messages);
        let (mut seen, mut found, mut moved) = (0, Value::Null, Instant::now());
        while found != wanted {
            running.check_alive()?;
            if moved.elapsed() > STALL {
                return Err(running.failure(&format!("the sum stays at {found}, and should be {wanted}")));
            }
            sleep(Duration::from_millis(200));
            let written = records_in(kafka, &output);
            if written > std::mem::replace(&mut seen, written) {
                let last = kafka.read(&output).into_iter().rfind(|message| message.value.is_some());
                (found, moved) = (last.map_or(Value::Null, |message| message.json()["sum"].take()), Instant::now());
            }
        }
        Ok(())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.bench.kafka.delete_topics_starting_with(self.pipeline.name());
        }
    }
}

/// Sizes follow `--records`: by default 5 million rows in all, and up to a million in one group.
pub fn measure(bench: &Bench, report: &mut Report) {
    let (records, row) = (bench.options.records, |case| Row::new(Suite::Tables, case, Engine::Semel, 100));
    let many = records * 5 / 2;
    report.measure(row(format!("total, state_memory = 64MiB, rows: {many}")), || larger_than_memory(bench, many));
    for (name, query) in [("max", Query::Max), ("top", Query::Top), ("join", Query::Join)] {
        for rows in [1_000, records / 60, records / 2] {
            report.measure(row(format!("{name}, rows in one group: {rows}")), || updates(bench, query, rows));
        }
    }
}

/// Inserts all rows, and updates a tenth of them.
fn larger_than_memory(bench: &Bench, rows: u64) -> Result<Figures, String> {
    let (run, messages) = (Run::new(bench, Query::Total, rows, "64MiB"), rows + rows / 10);
    let mut running = run.start_on(messages);
    run.wait_for(messages, &mut running)?;
    figures(&running, messages, Duration::ZERO)
}

/// Times only the updates, which become visible all at once.
fn updates(bench: &Bench, query: Query, rows: u64) -> Result<Figures, String> {
    let (run, updates) = (Run::new(bench, query, rows, "1GiB"), bench.options.records / 10);
    let mut running = run.start_on(rows);
    run.wait_for(rows, &mut running)?;
    let transaction = bench.kafka.transaction();
    transaction.send(&run.topic("orders"), run.messages(rows..rows + updates));
    let before = cpu_once_idle(&running);
    transaction.commit();
    run.wait_for(rows + updates, &mut running)?;
    figures(&running, updates, before)
}

/// A maximum or a ranking is right long before all rows are loaded, so the answer alone does not show that they are.
fn cpu_once_idle(running: &Running) -> Duration {
    let cpu = || running.usage().cpu().unwrap_or_default();
    loop {
        let before = cpu();
        sleep(Duration::from_secs(1));
        if cpu().saturating_sub(before) < IDLE_CPU {
            return cpu();
        }
    }
}

fn figures(running: &Running, changes: u64, cpu_before: Duration) -> Result<Figures, String> {
    let usage = running.usage();
    let (cpu, peak_rss) = usage.cpu().zip(usage.peak_rss_mib()).ok_or_else(|| running.failure("semel has ended"))?;
    Ok(vec![(Metric::CpuPerChange, (cpu - cpu_before).as_secs_f64() / changes as f64), (Metric::PeakRss, peak_rss)])
}
