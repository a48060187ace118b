//! The store and its changelog beside a `BTreeMap`, over random writes, spills, merges and compaction.

use std::collections::BTreeMap;

use super::changelog::{Chain, Replay};
use super::disk::MemoryDisk;
use super::*;
use crate::model::sizes::Sizes;

const SMALL: Sizes = Sizes { segment_bytes: 700, pass_bytes: 1 << 10, ..Sizes::SHIPPED };

type Rows = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

fn rows(store: &Store) -> Rows {
    let mut rows = Rows::new();
    store
        .scan(&[], &[0xff; 40], |entry| rows.insert(entry.key.to_vec(), (entry.value.to_vec(), entry.stamp)).is_none());
    rows
}

fn random_key(rng: &mut fastrand::Rng, keys: u32) -> Vec<u8> {
    let number = rng.u32(..keys);
    match number % 3 {
        0 => number.wrapping_mul(0x9e37_79b1).to_be_bytes()[..3].to_vec(),
        1 => format!("a long prefix that many keys share/{number}").into_bytes(),
        _ => vec![0; number as usize % 13],
    }
}

#[test]
fn a_store_equals_a_map_and_any_suffix_that_compaction_leaves_restores_it() {
    for seed in 0..24 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let disk = MemoryDisk::default();
        let mut store = Store::on_disk(Box::new(disk.clone()), &[]).unwrap();
        let (mut model, mut chain, mut topic) = (Rows::new(), Chain::default(), BTreeMap::new());
        let keys = [40, 900, 9_000][seed as usize % 3];
        for now in 0..60 {
            for _ in 0..rng.usize(..250) {
                let key = random_key(rng, keys);
                let found = store.get(&key).map(|entry| (entry.value.to_vec(), entry.stamp));
                assert_eq!(found.as_ref(), model.get(&key), "seed {seed}");
                if rng.u8(..4) == 0 {
                    store.delete(&key);
                    model.remove(&key);
                } else {
                    let length = if rng.u16(..2_000) == 0 { 300_000 } else { rng.usize(..60) };
                    let expires = rng.bool() || seed % 4 >= 2;
                    let (value, stamp) = (vec![rng.u8(..); length], expires.then(|| now + rng.i64(1..20)));
                    store.put(&key, &value, stamp);
                    model.insert(key, (value, stamp));
                }
            }
            store.expire_through(now);
            model.retain(|_, (_, stamp)| stamp.is_none_or(|stamp| stamp > now));
            for segment in chain.commit(&mut store, &SMALL) {
                // Compaction gets to deleted segments late, and in no order that a reader can rely on.
                match segment.bytes {
                    Some(bytes) => drop(topic.insert(segment.number, bytes)),
                    None if rng.bool() => drop(topic.remove(&segment.number)),
                    None => {}
                }
            }
            if seed % 2 == 0 && rng.u8(..3) == 0 {
                store.spill().unwrap();
            }
            store.compact(rng.bool().then_some(chain.live_bytes), rng.usize(..20_000)).unwrap();
            if now % 10 == 9 {
                assert!(rows(&store) == model, "seed {seed}");
                let (mut restored, mut replay) = (Store::default(), Replay::default());
                for (&number, bytes) in &topic {
                    replay.apply(&mut restored, number, bytes).unwrap();
                }
                assert!(replay.finish(&mut restored, &chain), "seed {seed}");
                assert!(rows(&restored) == model, "seed {seed}");
            }
        }
        store.spill().unwrap();
        let mut reopened = Store::on_disk(Box::new(disk), &store.files()).unwrap();
        reopened.expire_through(store.horizon());
        assert!(rows(&reopened) == model, "seed {seed}");
    }
}

#[test]
fn a_spill_frees_the_memory_of_a_store_that_has_no_rows_left() {
    let (mut store, mut chain) = (Store::on_disk(Box::new(MemoryDisk::default()), &[]).unwrap(), Chain::default());
    store.put(b"key", &[0; 100_000], None);
    chain.commit(&mut store, &SMALL);
    store.delete(b"key");
    chain.commit(&mut store, &SMALL);
    assert!(store.hot_bytes() > 100_000, "its first page stays");
    store.spill().unwrap();
    assert_eq!(store.hot_bytes(), Store::default().hot_bytes());
}

#[test]
fn a_missing_segment_is_noticed() {
    let (mut store, mut chain, mut segments) = (Store::default(), Chain::default(), Vec::new());
    for key in [b"a", b"b", b"c"] {
        store.put(key, b"value", None);
        segments.extend(chain.commit(&mut store, &SMALL));
    }
    for missing in 0..3 {
        let (mut restored, mut replay) = (Store::default(), Replay::default());
        for segment in segments.iter().filter(|segment| segment.number != missing) {
            replay.apply(&mut restored, segment.number, segment.bytes.as_ref().unwrap()).unwrap();
        }
        assert!(!replay.finish(&mut restored, &chain));
    }
}

#[test]
fn expiring_rows_leave_memory_disk_and_changelog_flat() {
    let disk = MemoryDisk::default();
    let mut store = Store::on_disk(Box::new(disk), &[]).unwrap();
    let (mut chain, mut topic, mut rng) = (Chain::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
    let mut peaks = [(0, 0); 2];
    for now in 0..1_000 {
        for _ in 0..50 {
            store.put(&rng.u128(..).to_be_bytes(), &[], Some(now));
        }
        store.expire_through(now - 20);
        for segment in chain.commit(&mut store, &SMALL) {
            topic.insert(segment.number, segment.bytes.map_or(0, |bytes| bytes.len()));
        }
        if now % 5 == 0 {
            store.spill().unwrap();
        }
        store.compact(None, 1 << 20).unwrap();
        let on_disk: u64 = store.files().iter().map(|file| file.length).sum();
        let peak = &mut peaks[usize::from(now >= 100)];
        *peak = (peak.0.max(topic.values().sum::<usize>()), peak.1.max(on_disk));
    }
    assert!(peaks[1].0 < peaks[0].0 * 3 / 2 && peaks[1].1 < peaks[0].1 * 3 / 2, "{peaks:?}");
}

#[test]
fn rows_that_all_expire_are_hardly_ever_copied() {
    let (mut store, mut chain, mut rng) = (Store::default(), Chain::default(), fastrand::Rng::with_seed(1));
    let (mut changed, mut written, mut peak) = (0, 0, 0);
    for now in 0..500 {
        (0..50).for_each(|_| store.put(&rng.u128(..).to_be_bytes(), &[0; 100], Some(now)));
        store.expire_through(now - 20);
        changed += store.changed_bytes();
        written +=
            chain.commit(&mut store, &SMALL).iter().flat_map(|segment| &segment.bytes).map(Vec::len).sum::<usize>();
        peak = peak.max(store.hot_bytes());
    }
    let live = changed * 20 / 500;
    assert!(written < changed * 6 / 5 && peak < 4 * live, "{changed} bytes took {written}, and {peak} in memory");
}

#[test]
fn a_store_that_only_grows_is_never_copied_until_its_rows_come_and_go() {
    for (spills, keys_rise) in [(false, false), (true, false), (false, true), (true, true)] {
        let (mut store, mut chain) = (Store::on_disk(Box::new(MemoryDisk::default()), &[]).unwrap(), Chain::default());
        let mut topic = BTreeMap::new();
        let mut commit = |store: &mut Store| {
            for segment in chain.commit(store, &SMALL) {
                topic.insert(segment.number, segment.bytes.map(|bytes| bytes.len()));
            }
            if spills {
                store.spill().unwrap();
                store.compact(None, 1 << 20).unwrap();
            }
            topic.values().copied().collect::<Vec<_>>()
        };
        let keys = |round: u32| {
            (round * 50..round * 50 + 50).map(move |key| if keys_rise { key } else { key.reverse_bits() }.to_be_bytes())
        };
        for round in 0..100 {
            keys(round).for_each(|key| store.put(&key, &[0; 100], None));
            assert!(commit(&mut store).iter().all(Option::is_some), "a pass ended in round {round}");
        }
        let full: usize = commit(&mut store).into_iter().flatten().sum();
        assert!(full < 5_000 * 110, "{full}");
        // Rows come and go, so the live state stays as it is.
        for round in 100..1_000 {
            keys(round).for_each(|key| store.put(&key, &[0; 100], None));
            keys(round - 100).for_each(|key| store.delete(&key));
            let length: usize = commit(&mut store).into_iter().flatten().sum();
            assert!(length < if keys_rise { 10 } else { 5 } * full, "{length} in round {round}");
        }
    }
}

#[test]
fn a_row_that_shrinks_on_disk_and_grows_in_memory_is_no_growth() {
    let (mut store, mut chain) = (Store::on_disk(Box::new(MemoryDisk::default()), &[]).unwrap(), Chain::default());
    let mut topic = BTreeMap::new();
    for round in 0..200 {
        for length in [1, 500] {
            store.put(b"row", &vec![0; length], None);
            for segment in chain.commit(&mut store, &SMALL) {
                topic.insert(segment.number, segment.bytes.map_or(0, |bytes| bytes.len()));
            }
        }
        store.spill().unwrap();
        store.compact(None, 1 << 20).unwrap();
        let length: usize = topic.values().sum();
        assert!(length < 10_000, "{length} in round {round}");
    }
}

#[test]
fn a_row_overwritten_many_times_is_logged_once() {
    let (mut store, mut chain) = (Store::default(), Chain::default());
    store.put(b"key", b"0", None);
    chain.commit(&mut store, &SMALL);
    for count in 0..10_000 {
        store.put(b"key", count.to_string().as_bytes(), None);
    }
    let written: usize = chain.commit(&mut store, &SMALL).iter().flat_map(|segment| &segment.bytes).map(Vec::len).sum();
    assert!(written < 30, "{written}");
}

#[test]
fn a_damaged_run_is_reported_and_never_misread() {
    let disk = MemoryDisk::default();
    let mut store = Store::on_disk(Box::new(disk.clone()), &[]).unwrap();
    store.put(b"key", b"value", None);
    store.discard_changes();
    store.spill().unwrap();
    disk.0.lock().unwrap().get_mut(&0).unwrap()[6] ^= 1;
    assert_eq!(store.get(b"key"), None);
    assert!(store.damage().is_some());
}

#[test]
fn a_spill_keeps_a_row_whose_expiry_is_not_committed() {
    let disk = MemoryDisk::default();
    let mut store = Store::on_disk(Box::new(disk.clone()), &[]).unwrap();
    store.put(b"id", b"", Some(10));
    Chain::default().commit(&mut store, &SMALL);
    store.expire_through(10);
    store.spill().unwrap();
    store.compact(None, 1 << 20).unwrap();
    assert!(store.get(b"id").is_none());
    let mut after_an_abort = Store::on_disk(Box::new(disk), &store.files()).unwrap();
    assert!(after_an_abort.get(b"id").is_some());
}
