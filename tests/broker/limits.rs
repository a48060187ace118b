//! Input past a limit is refused within a cap on memory, and a slow sink makes semel wait rather than grow.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::kit::{Kafka, Pipeline, Postgres, Record, Semel, unique};

/// Has a pipeline's processes fail to allocate past `mebibytes`. Threads' stacks count, used or not.
fn capped(pipeline: Pipeline, mebibytes: u32) -> Pipeline {
    let (path, semel) = (pipeline.dir().join("capped"), env!("CARGO_BIN_EXE_semel"));
    fs::write(&path, format!("#!/bin/sh\nulimit -d {} && exec '{semel}' \"$@\"\n", mebibytes << 10)).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    pipeline.binary(&path, None)
}

const HEAD: &str = "name = 'p'\nkafka.brokers = 'unused:1'\nsources.in.topic = 'in'\n";
const COPY: &str = "sinks.out = { type = 'kafka', input = 'in', topic = 'out' }\n";

#[track_caller]
fn assert_refused(pipeline: &Pipeline, why: &str) {
    let log = pipeline.semel(&["check"], &[], &[]).expect_exit(2).stderr();
    assert!(log.contains(why) && log.len() < 4_000, "{}", &log[..log.floor_char_boundary(4_000)]);
}

#[test]
fn a_pipeline_file_past_a_limit_is_refused() {
    let step = |keys: &str| {
        let sink = "sinks.out = { type = 'kafka', input = 's', topic = 'out' }";
        capped(Pipeline::verbatim(&format!("{HEAD}steps.s = {{ input = 'in', {keys} }}\n{sink}")), 128)
    };
    assert_refused(&step("type = 'window', size = '3650d', slide = '1ms', aggregate = { n = 'count(*)' }"), "10,000");
    for deep in
        ["(".repeat(200_000) + "a" + &")".repeat(200_000), "not ".repeat(200_000) + "a", "a+".repeat(200_000) + "a"]
    {
        assert_refused(&step(&format!("type = 'filter', where = '{deep}'")), "steps.s.where");
    }
    let pipeline = capped(Pipeline::verbatim(HEAD), 128);
    fs::write(pipeline.path(), format!("{HEAD}{COPY}x = {}", "[".repeat(500_000))).unwrap();
    assert_refused(&pipeline, "pipeline.toml:");
    fs::File::options().append(true).open(pipeline.path()).unwrap().set_len(4 << 30).unwrap();
    assert_refused(&pipeline, "1 MiB");
}

#[test]
fn a_line_past_a_limit_is_set_aside_by_try() {
    let pipeline = capped(Pipeline::verbatim(&format!("{HEAD}{COPY}")), 200);
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let rest = format!("\n{}\n{}1{}\n", "[".repeat(1 << 20), "[".repeat(128), "]".repeat(128));
    fs::write(pipeline.dir().join("in.gz"), [gzip(&[b'1'; 1 << 20]).repeat(256), gzip(rest.as_bytes())].concat())
        .unwrap();
    pipeline.semel(&["try"], &["--input", "in=in.gz", "--out", "out"], &[]).expect_exit(0);
    let lines = |name: &str| fs::read_to_string(pipeline.dir().join("out").join(name)).unwrap();
    let letters = lines("dead-letter.jsonl");
    let errors: Vec<_> = letters.lines().map(|line| &line[..200]).collect();
    assert!(errors.len() == 2 && errors[0].contains("16 MiB") && errors[1].contains("128"), "{errors:?}");
    assert_eq!(lines("out.jsonl").lines().count(), 1);
}

#[test]
fn a_record_past_a_limit_is_set_aside_and_the_next_goes_through() {
    let kafka = Kafka::shared();
    let (input, output) = (unique("in"), kafka.topic("out", 1));
    kafka.create_topic(&input, 1, &[("max.message.bytes", "50000000")]);
    let large = std::iter::repeat_n(Record::new(vec![b'1'; 17 << 20]), 3);
    let records = large.chain([Record::new("[".repeat(100_000)), Record::new("7")]);
    kafka.producer(&[("compression.type", "zstd")]).send(&input, records);
    let body =
        format!("sources.in.topic = '{input}'\nsinks.out = {{ type = 'kafka', input = 'in', topic = '{output}' }}");
    let pipeline = capped(Pipeline::new(kafka, &body), 700);
    pipeline.run(&["--until-end", "--workers", "1"]).expect_exit(0);
    assert_eq!(kafka.read_json(&output), [7]);
    let letters = kafka.read(&pipeline.dead_letter_topic());
    let errors: Vec<_> = letters.iter().map(|letter| letter.header("semel.error").unwrap()).collect();
    assert!(errors.len() == 4 && errors[0].contains("16 MiB") && errors[3].contains("128"), "{errors:?}");
}

fn resident_mebibytes(semel: &Semel) -> u64 {
    let listed = Command::new("ps").args(["-o", "rss=", "-p", &semel.id().to_string()]).output().unwrap();
    String::from_utf8_lossy(&listed.stdout).trim().parse::<u64>().unwrap_or(0) >> 10
}

#[test]
fn a_slow_sink_makes_semel_read_more_slowly_and_not_grow() {
    const RECORDS: i64 = 6_000;
    let (kafka, postgres, table) = (Kafka::shared(), Postgres::shared(), unique("slow"));
    let input = kafka.topic("in", 1);
    let pad: String = std::iter::repeat_with(fastrand::alphanumeric).take(50_000).collect();
    let producer = kafka.producer(&[]);
    for first in (0..RECORDS).step_by(500) {
        producer.send(&input, (first..first + 500).map(|n| format!(r#"{{"n":{n},"pad":"{pad}"}}"#)));
    }
    postgres.sql(&format!(
        "create table {table} (n int);
         create function {table}() returns trigger language plpgsql as 'begin perform pg_sleep(0.05); return new; end';
         create trigger slow before insert on {table} for each row execute function {table}()"
    ));
    let sink =
        format!("sinks.out = {{ type = 'postgres', input = 'in', url = '{}', table = '{table}' }}", postgres.url());
    let pipeline = Pipeline::new(kafka, &format!("sources.in.topic = '{input}'\n{sink}"));
    let (mut semel, mut most) = (pipeline.run(&["--workers", "1"]), 0);
    let rows = || postgres.value(&format!("select count(*) from {table}")).parse::<i64>().unwrap();
    while rows() < 80 {
        let before = rows();
        semel.wait_until("more rows", || rows() > before);
        most = most.max(resident_mebibytes(&semel));
    }
    let committed = kafka.committed(pipeline.name(), &input)[0];
    assert!(committed < Some(RECORDS / 4), "it has read {committed:?} records");
    assert!((1..120).contains(&most), "it took {most} MiB, with a backlog of 286");
    semel.terminate().expect_exit(0);
    kafka.delete_topic(&input);
}

#[test]
fn a_slow_sink_behind_a_shuffle_gets_transactions_that_it_can_finish() {
    let (kafka, postgres, table) = (Kafka::shared(), Postgres::shared(), unique("slow"));
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
    kafka.produce(&input, (0..20_000).map(|n| format!(r#"{{"n":{n}}}"#)));
    postgres.sql(&format!(
        "create table {table} (n int);
         create function {table}() returns trigger language plpgsql as 'begin perform pg_sleep(0.003); return new; end';
         create trigger slow before insert on {table} for each row execute function {table}()"
    ));
    let file = format!(
        "sources.in.topic = '{input}'
         runtime = {{ shuffle_partitions = 16, commit_interval = '2s' }}
         steps.unique = {{ type = 'dedup', input = 'in', id = 'n', retention = '1h' }}
         sinks.copy = {{ type = 'kafka', input = 'unique', topic = '{output}' }}
         sinks.out = {{ type = 'postgres', input = 'unique', url = '{}', table = '{table}' }}",
        postgres.url()
    );
    let pipeline = Pipeline::new(kafka, &file);
    let mut semel = pipeline.run(&["--workers", "1"]);
    let rows = || postgres.value(&format!("select count(*) from {table}")).parse::<i64>().unwrap();
    semel.wait_until("a first commit", || rows() > 0);
    assert!(rows() < 10_000, "the first transactions had {} rows", rows());
}
