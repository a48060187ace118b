//! Single records at the edge of what Kafka and librdkafka take.

use serde_json::json;

use crate::kit::{Kafka, Pipeline, Record, unique};

/// A pipeline that copies a topic with a high limit to one with the broker's default.
fn copy(sink: &str) -> (Pipeline, String, String) {
    let kafka = Kafka::shared();
    let (input, output) = (unique("in"), kafka.topic("out", 1));
    kafka.create_topic(&input, 1, &[("max.message.bytes", "20000000")]);
    let body = format!(
        "sources.in.topic = '{input}'
         sinks.out = {{ type = 'kafka', input = 'in', topic = '{output}', {sink} }}"
    );
    (Pipeline::new(kafka, &body), input, output)
}

fn noise(length: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| rng.alphanumeric()).take(length).collect()
}

#[test]
fn a_record_is_judged_by_its_compressed_size() {
    let (kafka, (pipeline, input, output)) = (Kafka::shared(), copy(""));
    let records = [json!(1), json!(noise(100).repeat(20_000)), json!(2)];
    kafka.produce(&input, records.clone());
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert!(kafka.read_json(&output) == records);
}

#[test]
fn too_many_headers_make_a_dead_letter() {
    let (kafka, (pipeline, input, output)) = (Kafka::shared(), copy("headers.added = 'n'"));
    let with = |n: i32, count| (0..count).fold(Record::json(json!({"n": n})), |record, _| record.header("h", ""));
    kafka.produce(&input, [with(1, 100_001), with(2, 100_000), with(3, 99_999)]);
    pipeline.run(&["--until-end"]).expect_exit(0);
    let shape = |topic: &str| {
        kafka.read(topic).iter().map(|found| (found.json()["n"].clone(), found.headers.len())).collect::<Vec<_>>()
    };
    assert_eq!(shape(&output), [(json!(3), 100_000)]);
    let letters = kafka.read(&pipeline.dead_letter_topic());
    let notes: Vec<_> = letters
        .iter()
        .map(|letter| ["reason", "omitted"].map(|name| letter.header(&format!("semel.{name}"))))
        .collect();
    assert_eq!(notes, [[Some("decode"), Some("headers")], [Some("sink"), None]]);

    // The second has all of its headers again, although a dead letter has no room for so many.
    let file = std::fs::read_to_string(pipeline.path()).unwrap();
    let mut file: toml::Table = file.parse().unwrap();
    file["sinks"]["out"].as_table_mut().unwrap().remove("headers");
    pipeline.rewrite(kafka, &file.to_string());
    pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(shape(&output), [(json!(3), 100_000), (json!(2), 100_000)]);
}

#[test]
fn a_record_too_large_for_its_topic_is_replayed_once_the_limit_is_raised_with_no_restart() {
    let (kafka, (pipeline, input, output)) = (Kafka::shared(), copy(""));
    let large = json!(noise((16 << 20) - 2));
    kafka.produce(&input, [large.clone()]);
    let mut semel = pipeline.run(&[]);
    semel.wait_until("the topics", || kafka.topics().contains(&pipeline.dead_letter_topic()));
    let letter = kafka.read_at_least(&pipeline.dead_letter_topic(), 1).remove(0);
    assert!(letter.header("semel.error").unwrap().contains("max.message.bytes"));
    assert!(letter.value.is_some() && letter.json() == large);
    kafka.alter_config(&output, &[("max.message.bytes", "17000000")]);
    pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    assert!(kafka.read_json(&output) == [large]);
    semel.terminate().expect_exit(0);
}
