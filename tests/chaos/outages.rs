//! Brokers that stay down, and a topic that stops being safe.

use std::ops::Range;

use crate::kit::{PATIENCE, Pipeline, Semel, wait_until};
use crate::world::World;

struct Copier<'w> {
    world: &'w World,
    input: String,
    output: String,
    pipeline: Pipeline,
    semel: Semel,
}

impl<'w> Copier<'w> {
    /// The input takes writes with one broker left, so that there is work to do during any outage.
    fn start(world: &'w World) -> Copier<'w> {
        let (input, output) = (crate::kit::unique("in"), world.kafka.topic("out", 1));
        world.kafka.create_topic(&input, 1, &[("min.insync.replicas", "1")]);
        let pipeline = world.pipeline(&format!(
            r#"
            sources.numbers = {{ topic = "{input}" }}
            sinks.out = {{ type = "kafka", input = "numbers", topic = "{output}" }}
            "#
        ));
        let semel = pipeline.run(&["--workers", "1"]);
        Copier { world, input, output, pipeline, semel }
    }

    fn send(&self, numbers: Range<usize>) {
        self.world.kafka.produce(&self.input, numbers.map(|number| number.to_string()));
    }

    fn expect_copied(&mut self, count: usize) {
        let copied = self.world.kafka.read_at_least(&self.output, count);
        let copied: Vec<_> = copied.iter().map(|message| message.text().to_owned()).collect();
        assert_eq!(copied, (0..count).map(|number| number.to_string()).collect::<Vec<_>>());
        assert!(self.semel.is_running());
    }

    /// Waits until the worker has said that it stands still, and why.
    fn expect_hold(&mut self, why: &str) {
        wait_until(&format!("a worker to wait because of {why:?}"), PATIENCE, || {
            assert!(self.semel.is_running());
            self.semel.stderr().lines().any(|line| line.contains("is waiting") && line.contains(why))
        });
    }
}

#[test]
fn writes_go_on_with_one_broker_down_and_wait_with_two() {
    let world = World::lock();
    let mut copier = Copier::start(&world);
    copier.send(0..100);
    copier.expect_copied(100);

    let leader = world.kafka.partitions(&copier.output)[0].leader.expect("a leader");
    world.kafka.kill_broker(leader);
    copier.send(100..200);
    copier.expect_copied(200);

    // Not the new leader: a successor that is alone cannot move its high watermark, and so may refuse to tell it.
    let heir = world.kafka.partitions(&copier.output)[0].leader.expect("a leader");
    let second = (1..=3).find(|broker| ![leader, heir].contains(broker)).expect("a third broker");
    world.kafka.kill_broker(second);
    copier.expect_hold("too few in-sync replicas");
    let before = world.kafka.offsets(&copier.output);
    copier.send(200..300);
    // This start is refused, which takes long enough for the running process to have written, if it were going to.
    let mut another = copier.pipeline.run(&[]);
    assert!(another.expect_exit(3).stderr().contains("too few in-sync replicas"), "{}", another.stderr());
    assert_eq!(world.kafka.offsets(&copier.output), before);

    world.kafka.start_broker(second);
    copier.expect_copied(300);
    world.kafka.start_broker(leader);
    world.wait_until_whole();
    copier.semel.terminate().expect_exit(0);
}

#[test]
fn a_lowered_min_insync_replicas_holds_commits_until_it_is_raised() {
    let world = World::lock();
    let mut copier = Copier::start(&world);
    copier.send(0..100);
    copier.expect_copied(100);

    world.kafka.alter_config(&copier.output, &[("min.insync.replicas", "1")]);
    copier.expect_hold("min.insync.replicas");
    copier.send(100..200);
    let mut another = copier.pipeline.run(&[]);
    assert!(another.expect_exit(3).stderr().contains("min.insync.replicas=2"), "{}", another.stderr());
    copier.expect_copied(100);
    assert_eq!(world.kafka.committed(copier.pipeline.name(), &copier.input), [Some(100)]);

    world.kafka.alter_config(&copier.output, &[("min.insync.replicas", "2")]);
    copier.expect_copied(200);
    copier.semel.terminate().expect_exit(0);
}
