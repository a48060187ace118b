//! What a broker or an operator may do to a topic behind semel's back. docs/durability.md has the table.

mod deleted;
mod expired;
mod reconfigured;
mod truncated;

use std::ops::Range;

use serde_json::json;

use crate::kit::{Kafka, Pipeline, Record, Semel};

/// Numbered records on their way from one topic to another, through a shuffle.
struct Numbers<'k> {
    kafka: &'k Kafka,
    input: String,
    output: String,
    pipeline: Pipeline,
}

impl<'k> Numbers<'k> {
    fn new(kafka: &'k Kafka) -> Self {
        let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
        let body = format!(
            r#"
            runtime.workers = 1
            sources.in = {{ topic = "{input}" }}
            steps.once = {{ type = "dedup", input = "in", id = "n", retention = "1h" }}
            sinks.out = {{ type = "kafka", input = "once", topic = "{output}" }}
            "#
        );
        Self { kafka, input, output, pipeline: Pipeline::new(kafka, &body) }
    }

    fn send(&self, numbers: Range<i64>) {
        self.kafka.produce(&self.input, numbers.map(|n| Record::json(json!({"n": n}))));
    }

    fn catch_up(&self) {
        self.pipeline.run(&["--until-end"]).expect_exit(0);
    }

    fn reset(&self) {
        self.pipeline.semel(&["reset"], &["--to", "earliest", "--yes"], &[]).expect_exit(0);
    }

    #[track_caller]
    fn assert_results(&self, expected: impl IntoIterator<Item = i64>) {
        let results = self.kafka.read_json(&self.output);
        let numbers: Vec<_> = results.iter().map(|result| result["n"].as_i64().unwrap()).collect();
        assert_eq!(numbers, expected.into_iter().collect::<Vec<_>>());
    }
}

#[track_caller]
fn assert_unfit(semel: &mut Semel, cause: &str) {
    let stderr = semel.expect_exit(3).stderr();
    assert!(stderr.contains(cause) && stderr.contains("`semel reset`"), "{stderr}");
}

fn create_again(kafka: &Kafka, topic: &str, config: &[(&str, &str)]) {
    kafka.delete_topic(topic);
    kafka.create_topic(topic, 1, config);
}
