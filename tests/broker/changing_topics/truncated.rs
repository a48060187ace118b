//! A source partition that loses records in an unclean election.

use super::{Numbers, assert_unfit};
use crate::kit::{Kafka, PATIENCE, Setup, wait_until};

#[test]
fn a_source_that_is_truncated_and_grows_again_stops_the_pipeline() {
    let kafka = Kafka::with(Setup::brokers(3).set("transaction.state.log.num.partitions", "1"));
    let [running, stopped] = [(); 2].map(|()| Numbers::new(&kafka));
    // Only the sources may lose data. Their replicas are on brokers 1 and 2.
    for numbers in [&running, &stopped] {
        kafka.delete_topic(&numbers.input);
        let config = [("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")];
        kafka.create_topic_on(&numbers.input, &[1, 2], &config);
        numbers.send(0..10);
    }
    let mut semel = running.pipeline.run(&[]);
    stopped.catch_up();
    kafka.read_at_least(&running.output, 10);

    kafka.stop_broker(2);
    running.send(10..20);
    stopped.send(10..20);
    stopped.catch_up();
    kafka.read_at_least(&running.output, 20);
    semel.freeze();
    kafka.stop_broker(1);
    kafka.start_broker(2);
    for numbers in [&running, &stopped] {
        wait_until("the unclean election", PATIENCE, || kafka.partitions(&numbers.input)[0].leader == Some(2));
        numbers.send(20..50);
    }
    kafka.start_broker(1);
    let is_in_sync = |topic: &String| kafka.partitions(topic).iter().all(|partition| partition.in_sync.len() >= 2);
    wait_until("the replicas", PATIENCE, || kafka.topics().iter().all(is_in_sync));
    semel.thaw();

    for (numbers, semel) in [(&running, &mut semel), (&stopped, &mut stopped.pipeline.run(&["--until-end"]))] {
        assert_unfit(semel, &format!("topic {}, partition 0 was truncated at offset 10", numbers.input));
        numbers.assert_results(0..20);
    }
    stopped.reset();
    stopped.catch_up();
    stopped.assert_results((0..20).chain(0..10).chain(20..50));
}
