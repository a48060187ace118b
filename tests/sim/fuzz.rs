//! Damaged copies of every stored format. None may panic, take memory that it only claims to need, or be misread.

use fastrand::Rng;

use super::direct::{Direct, NOW};
use super::fake::cache::FakeCache;
use super::model::Job;
use super::{SMALL, seeds};
use crate::compile;
use semel::engine::batch::{Stop, Topic};
use semel::engine::{Progress, ResumePoint, Task, TaskId};
use semel::model::record::Record;
use semel::state::changelog::{Chain, Replay};
use semel::state::{RunFile, Store};
use semel::worker::checkpoint::{Checkpoint, Key, OffsetMetadata, StoreRecord};
use semel::worker::control::{Control, Run};
use semel::worker::ports::{Cache, GroupOffset};

/// The largest varint, and numbers that JSON allows and that no field should be trusted with.
const EXTREMES: [&[u8]; 6] = [
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xff\xff\xff\xff\x0f",
    b"999999999",
    b"99999999999999",
    b"-",
    b"\0",
];

/// A copy that differs from `bytes`.
fn mangle(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    while copy == bytes || rng.bool() {
        let at = rng.usize(..=copy.len());
        let end = (at + rng.usize(..4)).min(copy.len());
        match rng.u8(..8) {
            0 => copy.truncate(at),
            1 => drop(copy.drain(at..end)),
            2 => copy.extend_from_within(at..),
            3 | 4 => drop(copy.splice(at..end, EXTREMES[rng.usize(..EXTREMES.len())].iter().copied())),
            _ => copy[at..end].iter_mut().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
    copy
}

fn rows(store: &Store) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    store.scan(&[], &[0xff; 64], |entry| {
        rows.push((entry.key.to_vec(), entry.value.to_vec()));
        true
    });
    rows
}

fn write_rows(rng: &mut Rng, store: &mut Store) {
    for _ in 0..rng.usize(1..30) {
        let key = [b'k', rng.u8(..100)];
        match rng.u8(..5) {
            0 => store.delete(&key),
            _ => store.put(&key, &vec![rng.u8(..); rng.usize(..50)], rng.bool().then(|| rng.i64(0..9))),
        }
    }
}

#[test]
fn a_damaged_shuffle_message_stops_its_task_and_changes_nothing() {
    seeds::for_each(40, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let job = Job::random(rng, 60);
        let plan = compile(&job.pipeline.to_string());
        let mut direct = Direct::new(&plan, &job.widths(), 1, NOW);
        for (&(stage, partition), records) in &job.input {
            let task = TaskId { stage, partition };
            records.iter().for_each(|record| direct.feed(task, None, Some(record.text.as_bytes())));
            direct.offline.tasks.get_mut(&task).unwrap().flush(&mut direct.offline.env);
        }
        let (env, mut messages) = (&mut direct.offline.env, Vec::new());
        let taken = env.batch.drain(|message| {
            if let Topic::Input(stage) = message.topic {
                messages.push((TaskId { stage, partition: 0 }, message.value.unwrap().to_vec()));
            }
            Ok::<_, ()>(())
        });
        taken.unwrap();
        for (id, message) in messages.iter().flat_map(|message| [message; 20]) {
            let task = direct.offline.tasks.get_mut(id).unwrap();
            env.batch.reset();
            let progress = task.process(&Record { value: Some(&mangle(rng, message)), ..Record::default() }, env);
            assert_eq!(progress, Progress::Halted);
            assert!(matches!(env.batch.stop, Some(Stop::Malformed(_))), "a damaged message was taken");
            assert_eq!((env.batch.bytes(), task.next().offset), (0, 0));
        }
    });
}

#[test]
fn a_changelog_with_a_damaged_segment_is_refused_unless_a_pass_has_replaced_that() {
    seeds::for_each(600, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let (mut store, mut chain, mut segments) = (Store::default(), Chain::default(), Vec::new());
        for _ in 0..rng.usize(1..8) {
            write_rows(rng, &mut store);
            segments
                .extend(chain.commit(&mut store, &SMALL).into_iter().filter_map(|new| Some((new.number, new.bytes?))));
        }
        let damaged = rng.usize(..segments.len());
        segments[damaged].1 = mangle(rng, &segments[damaged].1);
        let (mut restored, mut replay) = (Store::default(), Replay::default());
        let is_read = segments.iter().all(|(number, bytes)| replay.apply(&mut restored, *number, bytes).is_ok());
        if is_read && replay.finish(&mut restored, &chain) {
            assert_eq!(rows(&restored), rows(&store));
        }
    });
}

#[test]
fn a_damaged_run_or_a_wrong_note_of_one_is_never_misread() {
    seeds::for_each(600, |seed| {
        let (rng, cache) = (&mut Rng::with_seed(seed), FakeCache::default());
        let task_store = cache.open("task");
        let mut store = Store::on_disk(task_store.disk(), &[]).unwrap();
        (0..3).for_each(|_| write_rows(rng, &mut store));
        store.discard_changes();
        store.spill().unwrap();
        let (whole, mut files) = (rows(&store), store.files());
        if rng.bool() {
            cache.change_files(|file| *file = mangle(rng, file));
        } else {
            let note = serde_json::to_vec(&files[0]).unwrap();
            files[0] = std::iter::repeat_with(|| serde_json::from_slice::<RunFile>(&mangle(rng, &note)))
                .find_map(Result::ok)
                .unwrap();
        }
        if let Ok(reopened) = Store::on_disk(task_store.disk(), &files) {
            assert!(rows(&reopened) == whole || reopened.damage().is_some());
        }
    });
}

#[test]
fn damaged_checkpoints_and_control_records_are_refused_or_can_be_used() {
    let plan = compile(
        "name = 'p'\nsources.a.topic = 'in'\nsinks.out = { type = 'kafka', input = 's', topic = 'out' }\n\
         steps.s = { type = 'window', input = 'a', size = '1s', aggregate = { n = 'count(*)' } }",
    );
    let mut control = Control::new([1, 2], 2);
    control.starts.insert("in".into(), vec![0, 5]);
    control.run = Some(Run { drain: true, ends: control.starts.clone(), finished: false });
    let (layout, id) = (control.layout(&plan, &[2]), TaskId { stage: 1, partition: 0 });
    let task = Task::new(&plan, &layout, id, &ResumePoint::first(&layout, id, 3), Default::default());
    let mut checkpoint = Checkpoint::first(control.life(), "topic", task.progress());
    checkpoint.stores.insert("s".into(), StoreRecord::default());
    checkpoint.handles.insert("out".into(), vec!["handle".into()]);
    seeds::for_each(5_000, |seed| {
        let rng = &mut Rng::with_seed(seed);
        if let Ok(read) = Checkpoint::decode(&mangle(rng, &checkpoint.encode())) {
            assert_eq!(Checkpoint::decode(&read.encode()).as_ref(), Ok(&read));
            for mut record in read.stores.into_values() {
                assert!(record.chain.commit(&mut Store::default(), &SMALL).len() < 10_000);
            }
        }
        if let Ok(read) = Control::decode(&mangle(rng, &control.encode())) {
            assert!(read.layout(&plan, &[2]).widths.iter().all(|width| (1..=1 << 20).contains(width)));
        }
        let key = mangle(rng, Key::Segment("s", 12).text().as_bytes());
        assert!(Key::parse(&key).is_none_or(|key| Key::parse(key.text().as_bytes()) == Some(key)));
        let metadata =
            String::from_utf8_lossy(&mangle(rng, OffsetMetadata::default().at(0).metadata.as_bytes())).into();
        assert!(
            OffsetMetadata::of(&GroupOffset { offset: 0, metadata })
                .is_none_or(|note| OffsetMetadata::of(&note.at(0)) == Some(note))
        );
    });
}
