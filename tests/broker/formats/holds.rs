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
