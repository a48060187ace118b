//! Topics that are deleted, and maybe created again.

use super::{Numbers, assert_unfit, create_again};
use crate::kit::{Kafka, Pipeline, unique};

#[test]
fn a_source_that_is_created_again_while_stopped_is_refused_until_a_reset() {
    let numbers = Numbers::new(Kafka::shared());
    numbers.send(0..100);
    numbers.catch_up();
    create_again(numbers.kafka, &numbers.input, &[]);
    numbers.send(100..250);
    let cause = format!("topic {} was deleted and created again", numbers.input);
    assert_unfit(&mut numbers.pipeline.run(&["--until-end"]), &cause);
    assert_unfit(&mut numbers.pipeline.semel(&["check"], &["--connect"], &[]), &cause);
    numbers.assert_results(0..100);
    numbers.reset();
    numbers.catch_up();
    numbers.assert_results(0..250);
}

#[test]
fn no_record_is_committed_from_a_source_that_is_created_again_while_running() {
    let numbers = Numbers::new(Kafka::shared());
    numbers.send(0..100);
    let mut semel = numbers.pipeline.run(&[]);
    numbers.kafka.read_at_least(&numbers.output, 100);
    // The new topic has then passed the old offset before semel can see that anything happened.
    semel.freeze();
    create_again(numbers.kafka, &numbers.input, &[]);
    numbers.send(100..250);
    semel.thaw();
    assert_unfit(&mut semel, &format!("topic {} was deleted and created again", numbers.input));
    numbers.assert_results(0..100);
}

#[test]
fn a_deleted_internal_topic_stops_the_pipeline_and_its_restart() {
    let lose = |suffix: &str, restart_cause: &str| {
        let numbers = Numbers::new(Kafka::shared());
        numbers.send(0..3);
        let mut semel = numbers.pipeline.run(&[]);
        numbers.kafka.read_at_least(&numbers.output, 3);
        let topic = format!("{}.{suffix}", numbers.pipeline.name());
        numbers.kafka.delete_topic(&topic);
        assert_unfit(&mut semel, &format!("topic {topic} was deleted"));
        assert_unfit(&mut numbers.pipeline.run(&[]), &format!("topic {topic}{restart_cause}"));
        numbers.reset();
        numbers.catch_up();
        numbers.assert_results((0..3).chain(0..3));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| lose("once.shuffle", " was deleted"));
        scope.spawn(|| lose("once.state", " was deleted"));
        lose("control", ", which must have been deleted");
    });
}

#[test]
fn deleted_outputs_are_created_again_or_waited_for() {
    let kafka = Kafka::shared();
    let (input, plain, declared) = (kafka.topic("in", 1), kafka.topic("plain", 1), unique("declared"));
    let body = format!(
        r#"
        topics.{declared}.partitions = 1
        sources.in = {{ topic = "{input}" }}
        sinks.plain = {{ type = "kafka", input = "in", topic = "{plain}" }}
        sinks.declared = {{ type = "kafka", input = "in", topic = "{declared}" }}
        "#
    );
    let pipeline = Pipeline::new(kafka, &body);
    let (letters, mut semel) = (pipeline.dead_letter_topic(), pipeline.run(&[]));
    kafka.produce(&input, ["1", "old letter"]);
    kafka.read_at_least(&plain, 1);
    pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    [&plain, &declared, &letters].into_iter().for_each(|topic| kafka.delete_topic(topic));
    kafka.produce(&input, ["2", "a", "b", "c", "d", "e"]);
    semel.wait_for_log(&format!("topic {plain} does not exist"));
    kafka.create_topic(&plain, 1, &[]);
    kafka.read_at_least(&plain, 1);
    kafka.read_at_least(&letters, 5);
    semel.terminate().expect_exit(0);
    assert_eq!([kafka.read_text(&plain), kafka.read_text(&declared)], [["2"], ["2"]]);
    // The earlier replay ended at an offset that the new topic has passed.
    let said = pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0).stdout();
    assert!(said.contains("queued 5 dead letters"), "{said}");
}
