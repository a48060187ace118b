//! `on_bad_record = "halt"` under faults: all that came before the bad record is committed, and nothing after it.

use fastrand::Rng;

use super::direct::NOW;
use super::faults::FaultSchedule;
use super::model::pipeline::{Kind, POISON, Sink, Step, Stream, Target};
use super::model::{End, Field, Input, Job, Raises};
use super::seeds;
use super::world::{Scene, World};

/// A job with one partition, and no bad record in it.
fn clean_job(rng: &mut Rng) -> Job {
    loop {
        let mut job = Job::random(rng, 120);
        let is_clean = |input: &Input| {
            input.timestamp == NOW.0
                && input.row.is_some()
                && !["null", "\"x\"", "\"v\":77"].iter().any(|odd| input.text.contains(odd))
        };
        job.input.values_mut().for_each(|records| records.retain(is_clean));
        for sink in &mut job.pipeline.sinks {
            (sink.picky, sink.target) =
                (false, if sink.target == Target::Files { Target::TwoPhase } else { sink.target });
        }
        job.pipeline.halts = true;
        let explodes = job.pipeline.steps.iter().any(|step| matches!(step.kind, Kind::Explode(_)));
        if job.pipeline.widths == [1] && job.has_one_watermark() && !explodes && !job.input[&(0, 0)].is_empty() {
            return job;
        }
    }
}

/// Makes a record one that a sink refuses, behind a shuffle, where it lies in the middle of a packed message.
fn poison(job: &mut Job, index: usize, target: Target) {
    let kind = Kind::Dedup { retention: 1_000 * job.pipeline.unit, versioned: false };
    job.pipeline.steps = vec![Step { kind, inputs: vec![Stream::Source(0)], drops_late: false }];
    job.pipeline.sinks = vec![Sink { name: "out".into(), input: Stream::Step(0), target, picky: true, key: None }];
    job.pipeline.shuffle_partitions = 1;
    job.input.remove(&(1, 0));
    let input = &mut job.input.get_mut(&(0, 0)).unwrap()[index];
    let row = input.row.as_mut().unwrap();
    row.set("id", Field::Int(1_000_000));
    row.set("v", Field::Int(POISON));
    input.text = row.to_string();
}

#[test]
fn a_halt_commits_what_came_before_the_bad_record_and_names_it() {
    seeds::for_each(60, |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut job = clean_job(&mut rng);
        let index = rng.usize(..job.input[&(0, 0)].len());
        match rng.u8(..4) {
            0 => poison(&mut job, index, Target::TwoPhase),
            1 => poison(&mut job, index, Target::Kafka),
            _ => job.input.get_mut(&(0, 0)).unwrap()[index].text = "broken".into(),
        }
        let (mut before, offset) = (job.clone(), job.input[&(0, 0)][index].offset);
        before.input.get_mut(&(0, 0)).unwrap().truncate(index);
        let mut world = World::new(Scene::new(job, FaultSchedule::random(&mut rng), &mut rng), rng);
        let why = world.halt();
        assert!(why.contains(&format!("topic in0, partition 0, offset {offset}:")), "{why}");
        world.settle();
        before.check(&world.scene.outputs(), &Raises::new(), End::Open);
    });
}
