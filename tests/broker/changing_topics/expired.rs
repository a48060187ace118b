//! What retention removes, and what must outlive it.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::kit::{Kafka, PATIENCE, Pipeline, Record, unique, wait_until};

/// Looks up each record's `id` in a table.
struct Lookup {
    kafka: &'static Kafka,
    input: String,
    table: String,
    output: String,
    pipeline: Pipeline,
}

impl Lookup {
    fn new() -> Self {
        let kafka = Kafka::shared();
        let (input, table, output) = (kafka.topic("in", 1), unique("table"), kafka.topic("out", 1));
        kafka.create_topic(&table, 2, &[("max.message.bytes", "4000000")]);
        Self { kafka, input, table, output, pipeline: Pipeline::new(kafka, "") }
    }

    fn write_file(&self, step: &str) {
        let Self { input, table, output, .. } = self;
        let body = format!(
            r#"
            runtime.workers = 2
            sources.in = {{ topic = "{input}" }}
            sources.table = {{ topic = "{table}" }}
            steps.found = {{ {step} }}
            sinks.out = {{ type = "kafka", input = "found", topic = "{output}" }}
            "#
        );
        self.pipeline.rewrite(self.kafka, &body);
    }

    fn catch_up(&self) {
        self.pipeline.run(&["--until-end"]).expect_exit(0);
    }

    fn expire_table_and_wipe(&self) {
        for (partition, offsets) in (0..).zip(self.kafka.offsets(&self.table)) {
            self.kafka.delete_records(&self.table, partition, offsets.end);
        }
        std::fs::remove_dir_all(self.pipeline.state_dir()).unwrap();
    }

    fn rows(&self, ids: &[&str]) -> Vec<Value> {
        let before = self.kafka.read(&self.output).len();
        self.kafka.produce(&self.input, ids.iter().map(|id| json!({"id": id})));
        self.catch_up();
        self.kafka.read_json(&self.output)[before..].iter().map(|result| result["row"]["v"].clone()).collect()
    }
}

const BY_KEY: &str = r#"type = "lookup", input = "in", table = "table", on = "id", as = "row""#;

#[test]
fn a_tables_rows_and_deletions_outlive_its_topic() {
    let lookup = Lookup::new();
    lookup.write_file(BY_KEY);
    lookup.kafka.alter_config(&lookup.output, &[("max.message.bytes", "4000000")]);
    let row = |key: &str, value: Value| Record::json(json!({"v": value})).key(key);
    let mut rng = fastrand::Rng::with_seed(1);
    let large = json!(std::iter::repeat_with(|| rng.lowercase()).take(1_500_000).collect::<String>());
    let first = ["kept", "changed", "deleted", "changed later", "deleted later"].map(|key| row(key, json!(1)));
    lookup.kafka.produce(&lookup.table, first);
    let second = [row("changed", json!(2)), Record::tombstone("deleted"), Record::new("broken").key("kept")];
    lookup.kafka.produce(&lookup.table, second.into_iter().chain([row("large", large.clone())]));
    lookup.catch_up();
    lookup.expire_table_and_wipe();
    lookup.kafka.produce(&lookup.table, [row("changed later", json!(3)), Record::tombstone("deleted later")]);
    for _ in 0..2 {
        let rows = lookup.rows(&["kept", "changed", "deleted", "changed later", "deleted later", "large"]);
        assert_eq!(rows[..5], [json!(1), json!(2), Value::Null, json!(3), Value::Null]);
        assert!(rows[5] == large);
        lookup.expire_table_and_wipe();
    }
}

/// So it is, too, for a pipeline that semel 0.1 ran: its task has passed the rows and copied none.
#[test]
fn a_source_that_becomes_a_table_has_its_earlier_rows_copied() {
    let lookup = Lookup::new();
    lookup.write_file(r#"type = "filter", input = ["in", "table"], where = "false""#);
    let rows = [json!({"k": "a", "v": 1}), json!({"k": "b", "v": 2}), json!({"k": "a", "v": 3})];
    lookup.kafka.produce(&lookup.table, rows.map(|row| Record::json(row).partition(1)));
    lookup.catch_up();
    lookup.write_file(&format!(r#"{BY_KEY}, table_key = "k""#));
    lookup.catch_up();
    lookup.expire_table_and_wipe();
    assert_eq!(lookup.rows(&["a", "b"]), [3, 2]);
}

#[test]
fn old_records_keep_their_timestamps_and_stay_for_the_retention_period() {
    let kafka = Kafka::shared();
    let (input, output, witness) = (unique("in"), kafka.topic("out", 3), kafka.topic("witness", 1));
    kafka.create_topic(&input, 1, &[("retention.ms", "-1")]);
    let old = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 30 * 86_400_000;
    kafka.produce(&input, (0..100).map(|n| Record::json(json!(n)).key(n.to_string()).timestamp(old)));
    let body =
        format!("sources.in.topic = '{input}'\nsinks.out = {{ type = 'kafka', input = 'in', topic = '{output}' }}");
    Pipeline::new(kafka, &body).run(&["--until-end"]).expect_exit(0);
    // Once two records that were written in turn have gone, retention has looked at every topic.
    for count in 1..=2 {
        kafka.produce(&witness, [Record::new("old").timestamp(old)]);
        wait_until("retention", PATIENCE, || kafka.offsets(&witness)[0].start == count);
    }
    let timestamps: Vec<_> = kafka.read_uncommitted(&output).iter().map(|message| message.timestamp).collect();
    assert_eq!(timestamps, [Some(old); 100]);
}

#[test]
fn dead_letters_are_kept_until_the_user_says_otherwise() {
    let kafka = Kafka::shared();
    let input = kafka.topic("in", 1);
    let body = format!("sources.in.topic = '{input}'\nsinks.out = {{ type = 'kafka', input = 'in', topic = 'OUT' }}");
    let body = body.replace("OUT", &kafka.topic("out", 1));
    let as_released = [("cleanup.policy", "delete"), ("unclean.leader.election.enable", "false")];
    let chosen = [as_released[0], as_released[1], ("retention.ms", "604800000")];
    let cases: [(Option<&[_]>, _, _); 4] = [
        (None, "-1", false),
        (Some(&as_released), "-1", false),
        (Some(&chosen), "604800000", false),
        (Some(&[]), "604800000", true),
    ];
    for (config, retention, warns) in cases {
        let pipeline = Pipeline::new(kafka, &body);
        let letters = pipeline.dead_letter_topic();
        config.inspect(|config| kafka.create_topic(&letters, 1, config));
        let log = pipeline.run(&["--until-end"]).expect_exit(0).stderr();
        assert_eq!(kafka.config(&letters)["retention.ms"], retention, "{config:?}");
        assert_eq!(log.contains("deletes dead letters"), warns, "{log}");
    }
}
