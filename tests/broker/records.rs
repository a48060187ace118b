//! Records as Kafka holds them, on their way in and out: keys, headers, tombstones, limits and dead letters.

mod fan_out;
mod large;
mod mismatches;

use serde_json::json;

use crate::kit::{Kafka, Message, Pipeline, Record, unique};

/// A pipeline from `input` through one filter to `output`.
fn forward(input: &str, output: &str, source: &str, sink: &str, top: &str) -> Pipeline {
    let body = format!(
        r#"
        {top}
        sources.in = {{ topic = "{input}", {source} }}
        steps.kept = {{ type = "filter", input = "in", where = "coalesce(n, 1) / coalesce(d, 1) > 0" }}
        sinks.out = {{ type = "kafka", input = "kept", topic = "{output}", {sink} }}
        "#
    );
    Pipeline::new(Kafka::shared(), &body)
}

fn run(pipeline: &Pipeline) {
    pipeline.run(&["--until-end"]).expect_exit(0);
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[test]
fn an_untouched_record_leaves_as_it_came_in_any_compression() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let padded = format!(r#" {{ "n" : 1.50, "big":18446744073709551616, "pad":"{}" }} "#, codec.repeat(200));
        kafka.producer(&[("compression.type", codec)]).send(
            &input,
            [
                Record::new(padded).key(b"\xff\0").timestamp(now() - 5_000),
                Record::new("null").key("").header("a", "1").header("a", "").null_header("b").header(b"\xfe", b"\xff"),
                Record::tombstone("gone").header("why", "deleted"),
            ],
        );
    }
    run(&forward(&input, &output, "", "", ""));
    let content =
        |topic| kafka.read(topic).into_iter().map(|message| Message { offset: 0, ..message }).collect::<Vec<_>>();
    assert_eq!(content(&output), content(&input));
}

#[test]
fn keys_go_to_the_partitions_that_javas_producer_picks() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 7));
    // Java's murmur2 of each key, as Kafka's own tests give them.
    let hashes = [
        ("21", -973_932_308_i32),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let time = now() - 60_000;
    kafka
        .produce(&input, hashes.map(|(name, _)| Record::json(json!({"name": name, "at": time})).header("kept", "yes")));
    run(&forward(&input, &output, "", r#"key = "name", headers = { loud = "upper(name)" }, timestamp = "at""#, ""));
    let written = kafka.read(&output);
    for (name, hash) in hashes {
        let message = written.iter().find(|message| message.key_text() == Some(name)).unwrap();
        assert_eq!((message.partition, message.timestamp), ((hash & i32::MAX) % 7, Some(time)));
        assert_eq!((message.header("kept"), message.header("loud")), (Some("yes"), Some(&*name.to_uppercase())));
    }
}

#[test]
fn start_is_settled_once() {
    let kafka = Kafka::shared();
    let (input, time) = (kafka.topic("in", 1), now() - 60_000);
    kafka.produce(&input, [("1", time - 1), ("2", time), ("3", time + 1)].map(|(n, at)| Record::new(n).timestamp(at)));
    let starts = ["latest".to_owned(), jiff::Timestamp::from_millisecond(time).unwrap().to_string()];
    let pipelines = starts.map(|start| {
        let output = kafka.topic("out", 1);
        (forward(&input, &output, &format!("start = \"{start}\""), "", ""), output)
    });
    pipelines.iter().for_each(|(pipeline, _)| run(pipeline));
    kafka.produce(&input, ["4"]);
    pipelines.iter().for_each(|(pipeline, _)| run(pipeline));
    assert_eq!(pipelines.map(|(_, output)| kafka.read_text(&output).join(" ")), ["4", "2 3 4"]);
}

#[test]
fn a_bad_record_is_a_dead_letter_with_its_origin() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 2), kafka.topic("out", 1));
    let records = [Record::new(b"\xff{").key("k").header("h", "v"), Record::new(r#"{"d":0}"#), Record::new("{}")];
    kafka.produce(&input, records.map(|record| record.partition(1)));
    let pipeline = forward(&input, &output, "", "", "");
    run(&pipeline);
    let letters = kafka.read(&pipeline.dead_letter_topic());
    let notes = |letter: &Message| {
        ["reason", "component", "topic", "partition", "offset"]
            .map(|name| letter.header(&format!("semel.{name}")).unwrap().to_owned())
    };
    let expected = [["decode", "in", &input, "1", "0"], ["expression", "kept", &input, "1", "1"]];
    assert_eq!(letters.iter().map(notes).collect::<Vec<_>>(), expected);
    let first = &letters[0];
    assert_eq!(
        (first.key_text(), first.value.as_deref(), first.header("h")),
        (Some("k"), Some(&b"\xff{"[..]), Some("v"))
    );
    assert_eq!(kafka.read_text(&output), ["{}"]);
}

#[test]
fn halt_commits_all_that_came_before_the_bad_record() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
    kafka.produce(&input, ["1", "2", "{", "4"]);
    let pipeline = forward(&input, &output, "", "", r#"dead_letter.on_bad_record = "halt""#);
    for _ in 0..2 {
        let stderr = pipeline.run(&[]).expect_exit(1).stderr();
        assert!(stderr.contains(&format!("topic {input}, partition 0, offset 2")), "{stderr}");
        assert_eq!(kafka.read_text(&output), ["1", "2"]);
    }
}

#[test]
fn what_a_topic_will_not_take_is_set_aside_even_if_its_limit_falls_while_semel_runs() {
    let kafka = Kafka::shared();
    let (input, output, dead) = (kafka.topic("in", 1), unique("out"), unique("dead"));
    kafka.create_topic(&output, 1, &[("cleanup.policy", "compact"), ("max.message.bytes", "20000")]);
    kafka.create_topic(&dead, 1, &[("max.message.bytes", "20000")]);
    let noise =
        |length| Record::json(json!(std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>()));
    kafka.produce(&input, [Record::new("1"), noise(30_000).key("large"), Record::new("2").key("fine")]);
    let mut semel = forward(&input, &output, "", "", &format!("dead_letter.topic = \"{dead}\"")).run(&[]);
    kafka.read_at_least(&output, 1);
    kafka.alter_config(&output, &[("max.message.bytes", "2000")]);
    kafka.produce(&input, [noise(5_000).key("middling"), Record::new("3").key("after")]);
    semel.wait_until("the last record", || kafka.read_text(&output) == ["2", "3"]);
    let letters = kafka.read(&dead);
    let shape =
        |letter: &Message| (letter.key.clone().map(|key| String::from_utf8(key).unwrap()), letter.value.is_some());
    let expected = [(None, true), (Some("large".into()), false), (Some("middling".into()), true)];
    assert_eq!(letters.iter().map(shape).collect::<Vec<_>>(), expected);
    assert!(letters.iter().all(|letter| letter.header("semel.reason") == Some("sink")));
}

#[test]
fn a_record_larger_than_an_internal_message_crosses_a_shuffle() {
    let kafka = Kafka::shared();
    let (input, output) = (unique("in"), unique("out"));
    [&input, &output].into_iter().for_each(|topic| kafka.create_topic(topic, 1, &[("max.message.bytes", "8000000")]));
    let large =
        json!({"id": 1, "noise": std::iter::repeat_with(fastrand::alphanumeric).take(3 << 20).collect::<String>()});
    kafka.producer(&[("message.max.bytes", "8000000")]).send(&input, [large.clone(), large.clone()]);
    run(&Pipeline::new(
        kafka,
        &format!(
            r#"
            sources.in = {{ topic = "{input}" }}
            steps.once = {{ type = "dedup", input = "in", id = "id", retention = "1h" }}
            sinks.out = {{ type = "kafka", input = "once", topic = "{output}" }}
            "#
        ),
    ));
    assert!(kafka.read_json(&output) == [large]);
}

#[test]
fn a_lookup_table_is_loaded_first_and_then_followed() {
    let kafka = Kafka::shared();
    let (input, table, output) = (kafka.topic("in", 1), kafka.topic("table", 2), kafka.topic("out", 1));
    kafka.produce(&table, [Record::new("1").key("a"), Record::new("2").key("a")]);
    kafka.produce(&input, [json!({"k": "a"})]);
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
            sources.in = {{ topic = "{input}" }}
            sources.table = {{ topic = "{table}" }}
            steps.found = {{ type = "lookup", input = "in", table = "table", on = "k", as = "row" }}
            sinks.out = {{ type = "kafka", input = "found", topic = "{output}" }}
            "#
        ),
    );
    let mut semel = pipeline.run(&[]);
    assert_eq!(kafka.read_at_least(&output, 1)[0].json(), json!({"k": "a", "row": 2}));
    kafka.produce(&table, [Record::tombstone("a")]);
    semel.wait_until("the row to be deleted", || {
        kafka.produce(&input, [json!({"k": "a"})]);
        kafka.read_json(&output).last().unwrap()["row"].is_null()
    });
}
