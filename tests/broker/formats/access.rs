//! A registry with ACLs, and schemas that semel cannot compile.

use super::registry::StandIn;
use super::{assert_each_contains, dead_letters};
use crate::kit::{Kafka, Pipeline, Record};

const JUNK: [u8; 5] = [0, 0, 0, 9, 9];

/// A pipeline that turns Avro into JSON, and its two topics.
fn decoder(kafka: &Kafka, registry: &StandIn) -> (Pipeline, String, String) {
    let [input, output] = ["in", "out"].map(|name| kafka.topic(name, 1));
    let file = format!(
        r#"
        registry.url = "{}"
        sources.numbers = {{ topic = "{input}", format = "avro" }}
        sinks.out = {{ type = "kafka", input = "numbers", topic = "{output}", format = "json" }}
        "#,
        registry.url
    );
    (Pipeline::new(kafka, &file), input, output)
}

/// An Avro long under 64.
fn number(prefix: &[u8], n: u8) -> Record {
    Record::new([prefix, &[2 * n]].concat())
}

#[test]
fn check_asks_the_registry_only_for_what_the_pipeline_needs() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let (pipeline, input, _) = decoder(kafka, &registry);
    let [_, own] = [r#""string""#, r#""long""#].map(|schema| registry.add("shop.Number", schema));
    let check = |code| pipeline.semel(&["check"], &["--connect"], &[]).expect_exit(code).stderr();
    registry.allow_only(&[2]);
    assert!(check(0).contains("no record names a schema yet"));
    kafka.produce(&input, [number(&own, 1), number(&JUNK, 2)]);
    assert!(!check(0).contains("registry"));
    registry.replace(2, r#""longer""#);
    assert!(check(3).contains("the schema id 2 has a schema that semel cannot read"));
    registry.allow_only(&[]);
    assert!(check(3).contains("answered 403"));
}

#[test]
fn a_forbidden_id_is_a_dead_letter_and_refused_credentials_hold() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let (pipeline, input, output) = decoder(kafka, &registry);
    let [long, int] = [r#""long""#, r#""int""#].map(|schema| registry.add("shop.Number", schema));
    registry.allow_only(&[1, 2]);
    kafka.produce(&input, [number(&JUNK, 1), number(&long, 2)]);
    let mut semel = pipeline.run(&["--workers", "1"]);
    semel.wait_until("the record behind the junk", || kafka.read(&output).len() == 1);

    registry.allow_only(&[]);
    kafka.produce(&input, [number(&int, 3)]);
    semel.wait_for_log("answered 403");
    registry.allow_only(&[1, 2]);
    semel.wait_until("the record that was held", || kafka.read(&output).len() == 2);
    assert_eq!(kafka.read_json(&output), [2, 3]);
    assert_each_contains(&dead_letters(kafka, &pipeline), &["the schema id 2313 is not one that"]);
}

#[test]
fn a_schema_that_cannot_be_compiled_holds_the_pipeline() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let (pipeline, input, output) = decoder(kafka, &registry);
    let [stray, own] = ["message Broken {", r#""longer""#].map(|schema| registry.add("shop.Number", schema));
    kafka.produce(&input, [number(&stray, 1), number(&own, 2)]);
    let mut semel = pipeline.run(&["--workers", "1"]);
    semel.wait_for_log("the schema id 2 has a schema that semel cannot read: the type \"longer\" is not defined");
    registry.replace(2, r#""long""#);
    semel.wait_until("the record that was held", || kafka.read_json(&output) == [2]);
    assert_each_contains(&dead_letters(kafka, &pipeline), &["the schema id 1 is Protobuf"]);
}
