//! The cluster that semel refuses, the topics that it makes, and a broker that goes away.

use std::time::Duration;

use crate::kit::{Kafka, Pipeline, Semel, Setup, free_port, unique};

/// semel gives a last commit 8 s. The rest is for a busy machine.
#[track_caller]
fn assert_stops_in_time(semel: &mut Semel) {
    assert_eq!(semel.terminate().wait(Duration::from_secs(20)), Some(0));
}

fn body(input: &str, output: &str, more: &str) -> String {
    format!(
        r#"
        {more}
        sources.in = {{ topic = "{input}" }}
        steps.once = {{ type = "dedup", input = "in", id = "kafka_offset()", retention = "1h" }}
        sinks.out = {{ type = "kafka", input = "once", topic = "{output}" }}
        "#
    )
}

/// Both `check --connect` and `run` exit 3 and say all of `texts`.
#[track_caller]
fn assert_refused(pipeline: &Pipeline, texts: &[&str]) {
    for mut semel in [pipeline.semel(&["check"], &["--connect"], &[]), pipeline.run(&[])] {
        let stderr = semel.expect_exit(3).stderr();
        texts.iter().for_each(|text| assert!(stderr.contains(text), "{text:?} is not in:\n{stderr}"));
    }
}

#[test]
fn one_replica_is_refused_by_default_and_nothing_is_created() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
    let name = unique("strict");
    let pipeline =
        Pipeline::verbatim(&body(&input, &output, &format!("name = {name:?}\nkafka.brokers = {:?}", kafka.brokers())));
    assert_refused(
        &pipeline,
        &[&format!("topic {output} has replication factor 1 and min.insync.replicas=1"), "fix: "],
    );
    assert!(!kafka.topics().iter().any(|topic| topic.starts_with(&name)));
}

#[test]
fn a_missing_topic_is_refused_unless_it_is_declared() {
    let kafka = Kafka::shared();
    let (input, output) = (unique("in"), unique("out"));
    let pipeline = Pipeline::new(kafka, &body(&input, &output, ""));
    assert_refused(&pipeline, &[&format!("topic {input} does not exist"), &format!("topic {output} does not exist")]);

    let declared = format!(
        "topics.{input}.partitions = 3\ntopics.{output} = {{ partitions = 2, config = {{ \"retention.ms\" = 77777 }} }}"
    );
    pipeline.rewrite(kafka, &body(&input, &output, &declared));
    assert!(pipeline.semel(&["check"], &["--connect"], &[]).expect_exit(0).stdout().contains("will create"));
    assert!(kafka.partitions(&output).is_empty());
    pipeline.run(&["--until-end"]).expect_exit(0);
    let internal = |suffix: &str| format!("{}.once.{suffix}", pipeline.name());
    assert_eq!(
        [&output, &internal("shuffle"), &internal("state")].map(|topic| kafka.partitions(topic).len()),
        [2, 3, 3]
    );
    assert_eq!(kafka.config(&output)["retention.ms"], "77777");
    assert_eq!(kafka.config(&internal("shuffle"))["retention.ms"], "-1");
    assert_eq!(kafka.config(&internal("state"))["cleanup.policy"], "compact");

    pipeline.rewrite(kafka, &body(&input, &output, "runtime.shuffle_partitions = 5"));
    assert!(pipeline.run(&[]).expect_exit(3).stderr().contains("set it to 3"));
}

#[test]
fn a_setting_that_librdkafka_refuses_is_named_without_its_value() {
    let kafka = Kafka::shared();
    for (name, complaint) in [("no.such.setting", "has no setting"), ("linger.ms", "does not take this value")] {
        let pipeline =
            Pipeline::new(kafka, &body("in", "out", &format!("kafka.properties = {{ {name:?} = \"hunter2\" }}")));
        for command in ["check", "run"] {
            let stderr = pipeline.semel(&[command], &[], &[]).expect_exit(2).stderr();
            assert!(stderr.contains(complaint) && stderr.contains(name) && !stderr.contains("hunter2"), "{stderr}");
        }
    }
}

#[test]
fn an_unreachable_broker_is_exit_3_within_30_seconds() {
    let more = format!("name = \"nowhere\"\nkafka.brokers = \"127.0.0.1:{}\"", free_port());
    let stderr = Pipeline::verbatim(&body("in", "out", &more)).run(&[]).expect_exit(3).stderr();
    assert!(stderr.contains("no Kafka broker answers") && stderr.contains("Connection refused"), "{stderr}");
}

#[test]
fn weak_topics_on_a_replicated_cluster_are_refused_one_setting_at_a_time() {
    let kafka =
        Kafka::with(Setup::brokers(2).set("transaction.state.log.min.isr", "1").set("min.insync.replicas", "1"));
    let (input, output) = (kafka.topic("in", 1), unique("out"));
    kafka.create_topic(&output, 1, &[("min.insync.replicas", "2")]);
    let pipeline = Pipeline::new(&kafka, &body(&input, &output, "durability.replication_factor = 2"));
    // The cluster is new, so this topic is made by the check itself.
    assert_refused(&pipeline, &["topic __transaction_state has replication factor 2 and min.insync.replicas=1"]);
    kafka.alter_config("__transaction_state", &[("min.insync.replicas", "2")]);
    kafka.alter_config(&output, &[("min.insync.replicas", "1")]);
    assert_refused(&pipeline, &[&format!("topic {output} has replication factor 2 and min.insync.replicas=1")]);
    kafka.alter_config(&output, &[("min.insync.replicas", "2"), ("unclean.leader.election.enable", "true")]);
    assert_refused(&pipeline, &["unclean.leader.election.enable=true"]);
    kafka.alter_config(&output, &[("unclean.leader.election.enable", "false")]);
    let stderr = pipeline.run(&["--until-end"]).expect_exit(0).stderr();
    assert!(stderr.contains("topic __consumer_offsets has replication factor 2 and min.insync.replicas=1"), "{stderr}");
    kafka.stop_broker(2);
    assert_refused(&pipeline, &["has too few in-sync replicas"]);
}

#[test]
fn a_running_pipeline_waits_for_its_broker_and_still_obeys_sigterm() {
    let kafka = Kafka::single();
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
    let [mut patient, mut stopped] =
        [&output, &kafka.topic("other", 1)].map(|to| Pipeline::new(&kafka, &body(&input, to, "")).run(&[]));
    kafka.produce(&input, ["1"]);
    kafka.read_at_least(&output, 1);
    stopped.wait_for_log("worker 0 has");
    kafka.kill_broker(1);
    patient.wait_for_log("waiting for Kafka");
    assert_stops_in_time(&mut stopped);
    kafka.start_broker(1);
    kafka.produce(&input, ["2"]);
    patient.wait_until("the second record", || kafka.read(&output).len() >= 2);
    assert_eq!(kafka.read_json(&output), [1, 2]);

    kafka.delete_topic(&input);
    let stderr = patient.expect_exit(3).stderr();
    assert!(stderr.contains(&format!("topic {input} was deleted")), "{stderr}");
}

#[test]
fn sigterm_in_the_middle_of_a_rebalance_is_a_clean_exit() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 2), kafka.topic("out", 1));
    let pipeline = Pipeline::new(kafka, &body(&input, &output, r#"runtime.session_timeout = "60s""#));
    let mut stuck = pipeline.run(&[]);
    stuck.wait_for_log("worker 0 has");
    stuck.freeze();
    let mut joining = pipeline.run(&[]);
    joining.wait_for_log("is running");
    assert_stops_in_time(&mut joining);
}
