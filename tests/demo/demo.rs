//! `make demo`: counts clicks on a throw-away broker, through a `kill -9`, and checks every total.

#[path = "../kit/mod.rs"]
pub mod kit;
mod stream;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use jiff::Timestamp;

use kit::{Kafka, Message, Pipeline};
use stream::{Group, PARTITIONS, Stream, Totals};

const SOURCE: &str = "clicks";
const RESULTS: &str = "clicks-per-minute";
const LATE: &str = "clicks-late";

/// Counts clicks on a throw-away broker, through a kill -9, and checks every total.
#[derive(Parser)]
struct Arguments {
    /// The semel binary
    semel: PathBuf,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let stream = Stream::generate();

    println!("\n1. Starting a Kafka broker (the first run downloads it).");
    let kafka = Kafka::single();
    kafka.create_topic(SOURCE, PARTITIONS, &[]);
    let pipeline = Pipeline::new(&kafka, include_str!("pipeline.toml")).binary(&arguments.semel, None);

    println!("2. Running tests/demo/pipeline.toml, which counts clicks per page and minute.");
    println!("3. Sending {} records to {PARTITIONS} partitions, out of order. Among them:", stream.records.len());
    println!("     {:>5} repeats, to be counted once", stream.repeats);
    println!("     {:>5} stragglers, two minutes late", stream.stragglers.len());
    println!("     {:>5} broken record", stream.broken.len());
    run_through_a_crash(&kafka, &pipeline, &stream);

    println!("6. What a read_committed reader sees, beside totals counted while the stream was made:\n");
    let differences = compare_totals(&kafka.read(RESULTS), &stream.totals)
        + compare_set_aside("stragglers", LATE, &kafka, &stream.stragglers)
        + compare_set_aside("broken record", &pipeline.dead_letter_topic(), &kafka, &stream.broken);
    for letter in kafka.read(&pipeline.dead_letter_topic()).iter().take(3) {
        let header = |name| letter.header(name).unwrap_or("?");
        let (partition, offset) = (header("semel.partition"), header("semel.offset"));
        println!("     partition {partition}, offset {offset}: {}", header("semel.error"));
    }

    if differences > 0 {
        println!("\nFAILED: {differences} of these lines differ.");
        return ExitCode::FAILURE;
    }
    println!("\nEvery total matches: through a kill -9, nothing was lost and nothing was counted twice.");
    ExitCode::SUCCESS
}

fn run_through_a_crash(kafka: &Kafka, pipeline: &Pipeline, stream: &Stream) {
    let producer = kafka.producer(&[]);
    let (first_half, second_half) = stream.records.split_at(stream.records.len() / 2);
    let (early, just_before_the_kill) = first_half.split_at(first_half.len() * 3 / 4);

    let mut semel = pipeline.run(&[]);
    producer.send(SOURCE, early.iter().cloned());
    semel.wait_until("the first results", || !kafka.partitions(RESULTS).is_empty() && !kafka.read(RESULTS).is_empty());
    for chunk in just_before_the_kill.chunks(200) {
        producer.send(SOURCE, chunk.iter().cloned());
    }
    semel.kill();
    let committed: i64 = kafka.committed(pipeline.name(), SOURCE).into_iter().flatten().sum();
    println!("4. kill -9 halfway, with {} records sent and {committed} of them committed.", first_half.len());

    producer.send(SOURCE, second_half.iter().cloned());
    println!("5. Starting semel again, with --drain: it finishes the input and closes the last minute.");
    pipeline.run(&["--drain"]).expect_exit(0);
}

/// Prints a line for each group, and gives the number that differ.
fn compare_totals(results: &[Message], expected: &BTreeMap<Group, Totals>) -> usize {
    let mut found = BTreeMap::<Group, Vec<Totals>>::new();
    for result in results {
        let (group, totals) = parse(result).unwrap_or_else(|| panic!("{} is not a result", result.text()));
        found.entry(group).or_default().push(totals);
    }
    println!("{:19}{:>17}{:>19}", "", "semel", "expected");
    println!("   {:<8}{:<8}{:>9}{:>8}{:>11}{:>8}", "minute", "page", "records", "clicks", "records", "clicks");
    let cells = |totals: Option<&Totals>| match totals {
        Some(totals) => format!("{:>9}{:>8}", totals.records, totals.clicks),
        None => format!("{:>9}{:>8}", "-", "-"),
    };
    let mut differences = 0;
    for group in expected.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
        let (got, wanted) = (found.get(group).map_or(&[][..], Vec::as_slice), expected.get(group));
        let verdict = match got {
            [only] if Some(only) == wanted => "ok",
            [] => "MISSING",
            [_] => "DIFFERENT",
            _ => "REPEATED",
        };
        differences += usize::from(verdict != "ok");
        let (minute, page) = (group.0.strftime("%H:%M").to_string(), &group.1);
        println!("   {minute:<8}{page:<8}{}  {}   {verdict}", cells(got.last()), cells(wanted));
    }
    println!();
    differences
}

fn parse(result: &Message) -> Option<(Group, Totals)> {
    let result = result.json();
    let minute: Timestamp = result["window_start"].as_str()?.parse().ok()?;
    let totals = Totals { records: result["records"].as_u64()?, clicks: result["clicks"].as_u64()? };
    Some(((minute, result["page"].as_str()?.to_owned()), totals))
}

/// Prints whether `topic` holds exactly the expected values, and gives 1 if it does not.
fn compare_set_aside(what: &str, topic: &str, kafka: &Kafka, expected: &[String]) -> usize {
    let mut found = kafka.read_text(topic);
    let mut expected = expected.to_vec();
    found.sort();
    expected.sort();
    let verdict = if found == expected { "ok" } else { "DIFFERENT" };
    println!("   {:<52} {verdict}", format!("{} of {} {what} in {topic}", found.len(), expected.len()));
    usize::from(found != expected)
}
