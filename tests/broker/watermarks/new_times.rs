//! The watermark of a step that gives its records a new event time.

use serde_json::{Value, json};

use super::Job;
use crate::kit::Record;

/// Counts readings by the minute of their own time. The source's own time is its Kafka timestamp.
fn readings(source: &str, step: &str) -> Job {
    Job::new(&[("batches", 2), ("out", 1)], &file(source, step))
}

fn file(source: &str, step: &str) -> String {
    format!(
        r#"
        sources.batches = {{ topic = "@batches", {source} }}
        steps.each = {{ type = "explode", input = "batches", array = "times", as = "t", event_time = "t", {step} }}
        steps.minutes = {{ type = "window", input = "each", size = "1m", aggregate = {{ n = "count(*)" }} }}
        sinks.out = {{ type = "kafka", input = "minutes", topic = "@out" }}
        "#
    )
}

fn batch(partition: i32, times: Value) -> Record {
    Record::json(json!({"times": times})).partition(partition)
}

#[test]
fn it_outlives_a_restart_and_status_names_the_partition_that_holds_it() {
    let job = readings(r#"idle_after = "never""#, "");
    job.produce("batches", [batch(0, json!([10, 20, 200])), batch(1, json!([30]))]);
    job.pipeline.run(&["--until-end"]).expect_exit(0);
    let status = job.status();
    assert!(
        status.contains("Partition 1") && status.contains("out of each at or after 1970-01-01T00:01:05"),
        "{status}"
    );
    job.produce("batches", [batch(0, json!([40])), batch(1, json!([50, 65]))]);
    job.pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!((job.numbers("out", "n"), job.dead_letters()), (vec![4], 1));
    job.audit();
}

#[test]
fn a_partition_whose_records_never_get_to_the_step_is_idle_for_it() {
    let job = readings(r#"idle_after = "500ms""#, "");
    job.produce("batches", [batch(0, json!([10, 20, 70]))]);
    let mut semel = job.pipeline.run(&[]);
    semel.wait_until("the first minute", || {
        job.produce("batches", [batch(1, json!([]))]);
        job.numbers("out", "n") == [2]
    });
    job.produce("batches", [batch(1, json!([30]))]);
    semel.wait_until("a late reading", || job.dead_letters() == 1);
    semel.terminate().expect_exit(0);
    job.audit();
}

#[test]
fn with_advance_when_idle_it_follows_the_clock() {
    let job = readings(r#"idle_after = "300ms", advance_when_idle = true"#, r#"out_of_orderness = "1s""#);
    job.produce("batches", [batch(0, json!([58, 59]))]);
    job.expect(&mut job.pipeline.run(&[]), "out", "n", &[2]);
}

#[test]
fn an_element_whose_time_could_not_be_read_is_replayed_alone() {
    let job = readings("", r#"time_format = "epoch_s""#);
    job.produce("batches", [batch(0, json!([10, "1970-01-01T00:00:20Z", 30]))]);
    job.pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(job.dead_letters(), 1);
    job.pipeline.rewrite(job.kafka, &file("", "").replace('@', &job.prefix));
    job.pipeline.run(&["--until-end"]).expect_exit(0);
    job.pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    job.pipeline.run(&["--drain"]).expect_exit(0);
    assert_eq!(job.numbers("out", "n"), [3]);
}
