//! A registry that fails, and formats that need none.

use std::fs;

use super::registry::{Mood, StandIn};
use super::{assert_each_contains, dead_letters};
use crate::kit::{Kafka, Pipeline, Record, scratch_dir};

/// A record of one long, `n`. A number under 64 is one byte, of twice its value.
fn counter(name: &str) -> String {
    format!(r#"{{"type": "record", "name": "{name}", "fields": [{{"name": "n", "type": "long"}}]}}"#)
}

fn record(prefix: &[u8], n: u8) -> Record {
    Record::new([prefix, &[2 * n]].concat())
}

#[test]
fn a_registry_that_fails_holds_the_pipeline_and_makes_no_dead_letter() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(Some("Basic c2VtZWw6aHVudGVyMg==")));
    let [input, table, output] = ["in", "table", "out"].map(|name| kafka.topic(name, 1));
    let [first, second, row] = ["A", "B", "Row"].map(|name| registry.add(name, &counter(name)));
    let written = registry.add(&format!("{output}-value"), r#""long""#);
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
        registry = {{ url = "{}", username = "semel", password = "hunter2" }}
        sources.numbers = {{ topic = "{input}", format = "avro" }}
        sources.rows = {{ topic = "{table}", format = "avro" }}
        steps.with = {{ type = "lookup", input = "numbers", table = "rows", on = "'k'", as = "row" }}
        steps.sum = {{ type = "map", input = "with", value = "n + row.n" }}
        sinks.out = {{ type = "kafka", input = "sum", topic = "{output}", format = "avro" }}
        "#,
            registry.url
        ),
    );
    kafka.produce(&table, [record(&row, 10).key("k")]);
    kafka.produce(&input, [record(&first, 1)]);
    registry.set(Mood::Answers(503));
    let mut semel = pipeline.run(&["--workers", "1"]);
    semel.wait_for_log("answered 503");
    registry.set(Mood::Slow);
    kafka.read_at_least(&output, 1);

    registry.set(Mood::Answers(429));
    kafka.produce(&input, [record(&first, 2), record(&second, 3), record(&first, 4)]);
    semel.wait_for_log("answered 429");
    for (mood, logged) in [
        (Mood::Answers(404), "answered 404 Not Found, and not as a registry does"),
        (Mood::Answers(401), "check username and password"),
        (Mood::HangsUp, "cannot reach the schema registry"),
    ] {
        registry.set(mood);
        semel.wait_for_log(logged);
    }
    assert_eq!(kafka.read_at_least(&output, 2).len(), 2, "all that came before is committed, and nothing else");
    registry.set(Mood::Well);
    kafka.read_at_least(&output, 4);
    assert_eq!(dead_letters(kafka, &pipeline), [""; 0]);

    // An id that was unknown once may be given out later.
    let future = [0, 0, 0, 0, 5];
    kafka.produce(&input, [record(&future, 5)]);
    kafka.read_at_least(&pipeline.dead_letter_topic(), 1);
    assert_eq!(registry.add("C", &counter("C")), future);
    semel.wait_until("the new id to be asked for again", || {
        kafka.produce(&input, [record(&future, 6)]);
        kafka.read(&output).len() > 4
    });
    semel.terminate().expect_exit(0);
    let values: Vec<_> = kafka.read(&output).into_iter().take(5).map(|message| message.value.unwrap()).collect();
    assert_eq!(values, [11, 12, 13, 14, 16].map(|n| [&written[..], &[2 * n]].concat()));
    assert!(!semel.stderr().contains("hunter2"));
}

#[test]
fn a_missing_subject_and_an_unknown_certificate_are_named() {
    let (kafka, dir) = (Kafka::shared(), scratch_dir());
    let registry = StandIn::secure(dir.path());
    let (input, output, url) = (kafka.topic("in", 1), kafka.topic("out", 1), &registry.url);
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
        registry.url = "{url}"
        sources.numbers = {{ topic = "{input}" }}
        sinks.out = {{ type = "kafka", input = "numbers", topic = "{output}", format = "avro", subject = "sums" }}
        "#
        ),
    );
    let log = pipeline.semel(&["check"], &["--connect"], &[]).expect_exit(3).stderr();
    assert!(log.contains("cannot reach the schema registry") && log.contains("certificate"), "{log}");
    let pipeline = pipeline.env("SSL_CERT_FILE", dir.path().join("registry.crt").to_str().unwrap());
    for (command, flags) in [("check", &["--connect"][..]), ("run", &["--workers", "1"])] {
        let log = pipeline.semel(&[command], flags, &[]).expect_exit(3).stderr();
        assert!(log.contains("the subject \"sums\" is not in the schema registry"), "{log}");
    }
    registry.add("sums", &counter("Sum"));
    pipeline.semel(&["check"], &["--connect"], &[]).expect_exit(0);
}

#[test]
fn schema_files_and_prefixed_json_need_no_registry() {
    let kafka = Kafka::shared();
    let [bare, framed, json, as_json, as_is, as_avro] =
        ["bare", "framed", "json", "a", "b", "c"].map(|name| kafka.topic(name, 1));
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
        sources.bare = {{ topic = "{bare}", format = "avro", schema = "n.avsc" }}
        sources.framed = {{ topic = "{framed}", format = "protobuf", schema = "n.proto", framing = "confluent" }}
        sources.json = {{ topic = "{json}" }}
        sinks.as_json = {{ type = "kafka", input = ["bare", "framed", "json"], topic = "{as_json}", format = "json" }}
        sinks.as_is = {{ type = "kafka", input = "json", topic = "{as_is}" }}
        sinks.as_avro = {{ type = "kafka", input = "framed", topic = "{as_avro}", format = "avro", schema = "n.avsc" }}
        "#
        ),
    );
    fs::write(pipeline.dir().join("n.avsc"), counter("N")).unwrap();
    fs::write(pipeline.dir().join("n.proto"), "syntax = 'proto3'; message N { int64 n = 1; }").unwrap();
    let (prefix, prefixed) = ([0, 0, 0, 0, 9], b"\0\0\0\0\x09{\"n\":3}");
    kafka.produce(&bare, [record(&[], 1), record(&prefix, 1)]);
    kafka.produce(&framed, [Record::new([0, 0, 0, 0, 9, 0, 0x08, 2]), Record::tombstone("k")]);
    kafka.produce(&json, [Record::new(prefixed), record(&prefix, 24), Record::new([2, 4, b'h', b'i'])]);
    pipeline.run(&["--until-end", "--workers", "1"]).expect_exit(0);

    let mut found: Vec<_> = kafka.read(&as_json).into_iter().filter_map(|message| message.value).collect();
    found.sort();
    assert_eq!(found, [br#"{"n":1}"#, br#"{"n":2}"#, br#"{"n":3}"#]);
    assert_eq!(kafka.read_text(&as_is)[0].as_bytes(), prefixed);
    assert_eq!(
        kafka.read(&as_avro).into_iter().map(|message| message.value).collect::<Vec<_>>(),
        [Some(vec![4]), None]
    );
    assert_each_contains(
        &dead_letters(kafka, &pipeline),
        &[
            "set the framing to \"confluent\"",
            "it looks binary; use the format \"avro\"",
            "schema registry do; use the format \"avro\"",
        ],
    );
}

#[test]
fn an_audit_reads_and_writes_with_the_registrys_schemas() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let [input, output] = ["in", "out"].map(|name| kafka.topic(name, 1));
    let (read, subject) = (registry.add("in", &counter("In")), format!("{output}-value"));
    let written = registry.add(&subject, &counter("Out"));
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
        registry.url = "{}"
        sources.numbers = {{ topic = "{input}", format = "avro" }}
        steps.more = {{ type = "map", input = "numbers", set = {{ n = "n + 1" }} }}
        sinks.out = {{ type = "kafka", input = "more", topic = "{output}", format = "avro" }}
        "#,
            registry.url
        ),
    );
    kafka.produce(&input, [record(&read, 1), record(&read, 2)]);
    pipeline.run(&["--until-end", "--workers", "1"]).expect_exit(0);
    let audit = |code| pipeline.semel(&["audit"], &[], &[]).expect_exit(code).stdout();
    assert!(audit(0).contains("2 found, 2 agree"));
    registry.add(&subject, &counter("Newer"));
    assert!(audit(3).contains("another schema"));
    kafka.produce(&output, [record(&written, 3)]);
    assert!(audit(1).contains("1 repeated"));
}

#[test]
fn a_dead_letter_is_kept_as_it_came_and_decoded_again_for_a_replay() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let [input, output] = ["in", "out"].map(|name| kafka.topic(name, 1));
    let file = format!(
        r#"
        registry.url = "{}"
        sources.numbers = {{ topic = "{input}", format = "avro" }}
        steps.big = {{ type = "filter", input = "numbers", where = "n / 0 > 1" }}
        sinks.out = {{ type = "kafka", input = "big", topic = "{output}" }}
        "#,
        registry.url
    );
    let (pipeline, prefix) = (Pipeline::new(kafka, &file), registry.add("A", &counter("A")));
    kafka.produce(&input, [record(&prefix, 1), record(&prefix, 2)]);
    pipeline.run(&["--until-end"]).expect_exit(0);
    pipeline.rewrite(kafka, &file.replace(" / 0", ""));
    pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    pipeline.run(&["--until-end"]).expect_exit(0);
    let values = |topic| kafka.read(topic).into_iter().map(|message| message.value).collect::<Vec<_>>();
    assert_eq!(values(&output), values(&input)[1..]);
}
