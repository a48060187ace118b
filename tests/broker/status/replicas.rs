//! The replica watch, as status and metrics show it.

use serde_json::json;

use super::{Served, command, command_json, finding, named};
use crate::kit::{Kafka, Pipeline, unique};

#[test]
fn lost_brokers_and_a_lowered_minimum_are_shown() {
    let kafka = Kafka::cluster(3);
    let (input, output) = (kafka.topic("in", 1), unique("out"));
    let body = format!(
        r#"
        sources.in = {{ topic = "{input}" }}
        sinks.out = {{ type = "kafka", input = "in", topic = "{output}" }}
        topics.{output}.partitions = 2
        "#
    );
    let pipeline = Pipeline::new(&kafka, &body);
    let mut served = Served::start(&pipeline);
    served.status("all to be well", |status| status["safety"]["level"] == "ok" && status["process"]["ready"] == true);

    kafka.alter_config(&output, &[("min.insync.replicas", "1")]);
    let status = served.status("the lowered minimum", |status| finding(status, "unfit_topic").is_some());
    assert!(finding(&status, "unfit_topic").unwrap().contains("set min.insync.replicas=2"));
    assert_eq!(status["level"], "critical");
    served.wait_for_metric("semel_topic_unfit", &output, 1.0);
    served.wait_for_metric("semel_topic_min_insync_replicas", &output, 1.0);
    served.wait("it to be unready", "/readyz", |code, why| code == 503 && why.contains(&output));
    kafka.alter_config(&output, &[("min.insync.replicas", "2")]);
    served.wait("it to be ready again", "/readyz", |code, _| code == 200);

    kafka.stop_broker(3);
    served.wait_for_metric("semel_partitions_under_replicated", &output, 2.0);
    served.wait_for_metric("semel_partitions_at_minimum", &output, 2.0);
    served.status("the lost replica", |status| {
        finding(status, "at_minimum").is_some_and(|which| which.contains(&output))
    });
    let text = command(&pipeline, &[]);
    assert!(text.contains("Safety: No replica to spare (warning)"), "{text}");

    kafka.stop_broker(2);
    served.wait_for_metric("semel_partitions_below_minimum", &output, 2.0);
    let status = command_json(&pipeline);
    assert_eq!(named(&status["topics"], &output)["below_minimum"], json!([0, 1]));
    assert_eq!(status["safety"]["level"], "critical");

    kafka.kill_broker(1);
    served.wait_for_metric("semel_kafka_up", "", 0.0);
    assert!(!served.get("/metrics").1.contains("semel_lag_offsets"), "an old lag passes for a current one");
    served.status("the outage", |status| finding(status, "kafka_unreachable").is_some());
    served.wait("it to be unready", "/readyz", |code, _| code == 503);
    assert_eq!(served.get("/healthz").0, 200);
    kafka.start_broker(1);
    served.status("Kafka to be back", |status| status["process"]["kafka_error"].is_null());
}
