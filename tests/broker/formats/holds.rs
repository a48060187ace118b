//! A registry that knows none of the ids.

use super::dead_letters;
use super::registry::StandIn;
use crate::kit::{Kafka, Pipeline, Record};

#[test]
fn a_source_whose_every_id_is_unknown_is_held_until_the_registry_knows_them() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let (input, output, url) = (kafka.topic("in", 1), kafka.topic("out", 1), &registry.url);
    let body = format!(
        r#"
        registry.url = "{url}"
        sources.numbers = {{ topic = "{input}", format = "avro" }}
        sinks.out = {{ type = "kafka", input = "numbers", topic = "{output}", format = "json" }}
        "#
    );
    let (pipeline, prefix) = (Pipeline::new(kafka, &body), [0, 0, 0, 0, 1]);
    kafka.transaction().send(&input, (0..200).map(|_| Record::new([&prefix[..], &[2]].concat()))).commit();
    let mut semel = pipeline.run(&["--until-end"]);
    semel.wait_for_log("because sources.numbers refuses its records: the schema id 1");
    assert_eq!(registry.add("numbers", r#""long""#), prefix);
    semel.expect_exit(0);
    assert!(kafka.read(&output).len() == 200 && dead_letters(kafka, &pipeline).is_empty());
}

#[test]
fn lookups_wait_for_a_table_whose_every_id_is_unknown() {
    let (kafka, registry) = (Kafka::shared(), StandIn::start(None));
    let ([input, table, output], url) = (["in", "table", "out"].map(|name| kafka.topic(name, 1)), &registry.url);
    let body = format!(
        r#"
        registry.url = "{url}"
        sources.orders.topic = "{input}"
        sources.rows = {{ topic = "{table}", format = "avro" }}
        steps.with = {{ type = "lookup", input = "orders", table = "rows", on = "k", as = "row" }}
        sinks.out = {{ type = "kafka", input = "with", topic = "{output}" }}
        "#
    );
    let (pipeline, prefix) = (Pipeline::new(kafka, &body), [0, 0, 0, 0, 1]);
    kafka.produce(&table, (0..200).map(|key| Record::new([&prefix[..], &[2]].concat()).key(key.to_string())));
    kafka.produce(&input, [r#"{"k":"0"}"#]);
    let mut semel = pipeline.run(&["--until-end", "--workers", "1"]);
    semel.wait_for_log("because sources.rows refuses its records");
    registry.add("rows", r#"{"type": "record", "name": "Row", "fields": [{"name": "n", "type": "long"}]}"#);
    semel.expect_exit(0);
    assert_eq!(kafka.read_json(&output), [serde_json::json!({ "k": "0", "row": { "n": 1 } })]);
}
