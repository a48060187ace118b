//! Internal topics whose settings or partitions are changed.

use super::{Numbers, assert_unfit};
use crate::kit::Kafka;

#[test]
fn a_shuffle_that_is_made_unfit_is_waited_for_and_one_that_is_widened_stops_the_pipeline() {
    let numbers = Numbers::new(Kafka::shared());
    let (kafka, shuffle) = (numbers.kafka, format!("{}.once.shuffle", numbers.pipeline.name()));
    let mut semel = numbers.pipeline.run(&[]);
    semel.wait_for_log("is running as instance");
    kafka.alter_config(&shuffle, &[("max.message.bytes", "100")]);
    semel.wait_for_log(&format!("topic {shuffle} has max.message.bytes=100"));
    numbers.send(0..50);
    kafka.alter_config(&shuffle, &[("max.message.bytes", "1000000")]);
    kafka.read_at_least(&numbers.output, 50);
    kafka.add_partitions(&shuffle, 2);
    assert_unfit(&mut semel, &format!("topic {shuffle} has 2 partitions"));
    numbers.assert_results(0..50);
}
