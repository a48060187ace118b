//! Every step beside its reference, whatever the order in which partitions are read and wherever commits fall.

use fastrand::Rng;

use super::direct::{Direct, NOW};
use super::model::{End, Job, Raises};
use super::seeds;
use crate::compile;
use semel::engine::TaskId;
use semel::plan::Plan;

/// Reads the partitions in bursts of up to `burst` records, so from strict turns to one whole partition at a time.
fn run(job: &Job, plan: &Plan, rng: &mut Rng, burst: usize) {
    let mut direct = Direct::new(plan, &job.widths(), job.pipeline.shuffle_partitions, NOW);
    direct.offline.env.batch.limit = [1, 500, 1 << 20][rng.usize(..3)];
    direct.lines.keyed = job.keyed_sinks();
    let task = |&(stage, partition): &(usize, i32)| TaskId { stage, partition };
    let mut unread: Vec<_> = job.input.iter().map(|(place, records)| (task(place), records.iter())).collect();
    for (task, records) in &unread {
        records.clone().for_each(|record| direct.load(*task, None, Some(record.text.as_bytes())));
    }
    let commit_one_in = [3, 20, 1_000][rng.usize(..3)];
    while !unread.is_empty() {
        let index = rng.usize(..unread.len());
        let (task, records) = &mut unread[index];
        for record in records.take(rng.usize(1..=burst)) {
            direct.feed_at(*task, record.key(), record.value(), record.timestamp);
            match (rng.u32(..commit_one_in), rng.u8(..8)) {
                (0, 0) => direct.restore(),
                (0, _) => direct.commit(),
                _ => {}
            }
        }
        unread.retain(|(_, records)| records.len() > 0);
    }
    direct.end_tables();
    direct.commit();
    if job.has_one_watermark() {
        job.check(&direct.lines.outputs, &Raises::new(), End::Open);
    }
    direct.drain();
    job.check(&direct.lines.outputs, &Raises::new(), End::Drain);
}

fn check(quick: u64, job: fn(&mut Rng, usize) -> Job) {
    seeds::for_each(quick, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let mut job = job(rng, 120);
        job.pipeline.sinks.iter_mut().for_each(|sink| sink.picky = false);
        if seeds::is_replay() {
            eprintln!("{}", job.pipeline);
        }
        let plan = compile(&job.pipeline.to_string());
        for burst in [3, 1_000] {
            run(&job, &plan, rng, burst);
        }
    });
}

#[test]
fn steps_equal_their_reference_in_any_interleaving() {
    check(150, Job::random);
}

#[test]
fn tables_equal_their_recomputation_in_any_interleaving() {
    check(100, Job::of_tables);
}
