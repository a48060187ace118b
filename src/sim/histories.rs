//! Random histories of the real worker, and proof that the checks on them can fail.

use fastrand::Rng;

use super::model::pipeline::{Grouping, Kind, Pipeline, Sink, Step, Stream, Target, Window};
use super::model::{Field, Input, Job, Raises, Row};
use super::weather::Weather;
use super::world::{Scene, World};
use super::{files, seeds};
use crate::engine::batch::Topic;
use crate::worker::planted::{Bug, PLANTED};

const RECORDS: usize = 200;
/// Some bugs show in one history of thousands, which takes a debug build many minutes to find.
const SHORT_SEARCH: u64 = 50;

/// The seed picks the pipeline, its input, the faults, and all timing.
fn history(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let scene = Scene::new(Job::random(&mut rng, RECORDS), Weather::random(&mut rng), &mut rng);
    live(scene, rng);
}

fn live(scene: Scene, mut rng: Rng) {
    let stops_first = scene.job.has_one_watermark() && rng.u8(..3) == 0;
    let mut world = World::new(scene, rng);
    world.write_input();
    // The outputs must be whole at the very moment at which a process would exit.
    if stops_first {
        world.finish(false);
        world.scene.job.check(&world.scene.outputs(), &world.scene.raises(), false);
    }
    world.finish(true);
    let outputs = world.scene.outputs();
    world.scene.job.check(&outputs, &world.scene.raises(), true);
    world.settle();
    assert!(world.scene.outputs() == outputs, "more came out after the drain");
    assert!(world.scene.weather.borrow().struck > 0, "the history had no fault");
}

#[test]
fn results_are_right_and_work_ends_whatever_the_faults() {
    seeds::for_each(200, history);
}

/// A worker froze in its first restore, and woke to a shuffle that had been trimmed in the middle of a body.
#[test]
fn a_history_that_once_failed_passes() {
    history(70_796);
}

#[test]
fn the_real_file_sink_writes_each_record_once_whatever_the_faults() {
    seeds::for_each(20, |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut job = Job::random(&mut rng, RECORDS);
        job.pipeline.sinks.iter_mut().for_each(|sink| (sink.target, sink.picky) = (Target::Files, false));
        let mut scene = Scene::new(job, Weather::random(&mut rng), &mut rng);
        files::set_up(&mut scene.plan, scene.folder.insert(tempfile::tempdir().unwrap()).path());
        live(scene, rng);
    });
}

/// Looks from `first` on for a history that fails with the bug, and that passes without it.
fn assert_caught(bug: Bug, first: u64) {
    let tries = seeds::setting("SIM_RUNS").unwrap_or(0).max(SHORT_SEARCH);
    PLANTED.set(Some(bug));
    let caught = (first..first + tries).find(|&seed| seeds::fails(seed, history));
    PLANTED.set(None);
    let Some(seed) = caught else {
        panic!(
            "none of {tries} histories from seed {first} caught {bug:?}. Search further, and write the seed beside the \
             test's name: SIM_RUNS=20000 cargo test --release --lib {} -- --nocapture",
            std::thread::current().name().unwrap_or_default()
        );
    };
    eprintln!("seed {seed} caught {bug:?}");
    history(seed);
}

/// Each search starts at a seed that catches its bug. A change to the worker or to the generator can move that seed.
macro_rules! caught {
    ($($test:ident: $bug:ident from $first:literal,)*) => {$(
        #[test]
        fn $test() {
            assert_caught(Bug::$bug, $first);
        }
    )*};
}

caught! {
    catches_no_wait_for_the_stable_offset: NoWaitForStableOffset from 144,
    catches_restoring_only_to_the_last_stable_offset: RestoreToLastStableOffset from 424,
    catches_no_offsets_for_a_timer: NoOffsetsForTimer from 101,
    catches_no_offsets_for_a_claim: NoOffsetsForClaim from 95,
    catches_an_epoch_raised_in_memory_only: EpochInMemoryOnly from 84,
    catches_rolling_back_another_leads_handle: RollBackOtherLeads from 8,
    catches_rolling_back_when_a_commit_seems_to_have_failed: RollBackWhenCommitSeemsFailed from 468,
    catches_a_handle_dropped_in_a_commit: HandleDroppedInCommit from 0,
    catches_a_handle_dropped_in_recovery: HandleDroppedInRecovery from 459,
    catches_sweeping_only_once: SweepOnlyOnce from 919,
    catches_committing_work_begun_before_a_task_was_lost: CommitWorkOfLostTask from 296,
    catches_keeping_the_memory_of_a_regained_task: KeepMemoryOfRegainedTask from 239,
    catches_a_shortcut_that_overtakes_the_topic: ShortcutOvertakes from 3,
    catches_trusting_an_old_end_of_the_state: TrustAnOldEnd from 5725,
}

/// One record for each of `groups` keys, all in one window or session, with no faults.
fn calm_world(kind: fn(Grouping) -> Kind, groups: i64, transaction_bytes: usize) -> World {
    let mut rng = Rng::with_seed(1);
    let mut job = Job::random(&mut rng, 0);
    let kind = kind(Grouping { keys: &["k"], distinct: false, ends: false });
    job.pipeline = Pipeline {
        widths: vec![1],
        partitioned: false,
        idleness: None,
        steps: vec![Step { kind, inputs: vec![Stream::Source(0)], drops_late: false }],
        sinks: vec![Sink { name: "out".into(), input: Stream::Step(0), target: Target::Kafka, picky: false }],
        ..job.pipeline
    };
    let records = (0..groups).map(|offset| {
        let row = Row(vec![("t", Field::Int(0)), ("k", Field::Int(offset)), ("v", Field::Int(1))]);
        Input { offset, text: row.to_string(), row: Some(row) }
    });
    job.input = [((0, 0), records.collect())].into();
    let scene = Scene::new(job, Weather::calm(), &mut rng);
    let mut world = World::new(Scene { memory: 256 << 10, transaction_bytes: Some(transaction_bytes), ..scene }, rng);
    world.write_input();
    world.finish(false);
    world
}

fn hopping(grouping: Grouping) -> Kind {
    Kind::Window(Window { size: 10, slide: 5, offset: 0, lateness: 0, updates: false, calendar: false }, grouping)
}

/// `SIM_WINDOWS` sets how many. Every task closes all of its own at once, at the drain.
#[test]
fn closing_very_many_windows_takes_many_small_transactions_and_loses_none() {
    let groups = seeds::setting("SIM_WINDOWS").unwrap_or(12_000) as i64;
    for kind in [hopping, |grouping| Kind::Session { gap: 10, grouping }] {
        let mut world = calm_world(kind, groups, 32 << 10);
        world.scene.broker.borrow_mut().largest = 0;
        world.finish(true);
        let (outputs, largest) = (world.scene.outputs(), world.scene.broker.borrow().largest);
        world.scene.job.check(&outputs, &Raises::new(), true);
        let all: usize = outputs["out"].iter().map(String::len).sum();
        assert!(largest < 200 << 10 && all > 5 * largest, "{all} bytes came out, {largest} in one transaction");
    }
}

#[test]
#[should_panic = "stored state is lost"]
fn an_emptied_state_partition_is_reported() {
    let mut world = calm_world(hopping, 50, 32 << 10);
    let mut broker = world.scene.broker.borrow_mut();
    let partition = broker.partition((Topic::State(1), 0));
    partition.messages.clear();
    partition.bounds.start = partition.bounds.end;
    broker.group.rebalance();
    drop(broker);
    world.finish(true);
}
