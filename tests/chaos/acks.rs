//! What each Kafka sink asks of the brokers, as seen on the wire.

use crate::world::World;

#[test]
fn each_sink_sends_its_own_acks_and_only_all_is_in_the_transaction() {
    let world = World::lock();
    let [input, all, one, zero] = ["in", "all", "one", "zero"].map(|name| world.kafka.topic(name, 1));
    world.kafka.produce(&input, ["1", "2"]);
    let pipeline = world.pipeline(&format!(
        r#"
        sources.numbers = {{ topic = "{input}" }}
        sinks.all = {{ type = "kafka", input = "numbers", topic = "{all}" }}
        sinks.one = {{ type = "kafka", input = "numbers", topic = "{one}", acks = 1 }}
        sinks.zero = {{ type = "kafka", input = "numbers", topic = "{zero}", acks = 0 }}
        "#
    ));
    pipeline.run(&["--until-end"]).expect_exit(0);
    let state = format!("{}.numbers.state", pipeline.name());
    for (topic, acks, in_transaction) in [(&state, -1, true), (&all, -1, true), (&one, 1, false), (&zero, 0, false)] {
        let writes: Vec<_> = world.proxy.writes().into_iter().filter(|(written, ..)| written == topic).collect();
        assert_eq!(writes, [(topic.clone(), acks, in_transaction)]);
    }
    assert_eq!(world.kafka.read_json(&all), [1, 2]);
    [one, zero].iter().for_each(|topic| assert_eq!(world.kafka.read_at_least(topic, 2)[0].text(), "1"));
}
