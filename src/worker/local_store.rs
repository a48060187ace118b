//! A task's copy of its committed state in the local store.
//!
//! A store that fits in memory is kept as the segments of its changelog. One that has spilled is kept as its runs, and
//! what came after the last spill is read from Kafka again. Nothing here is trusted: a restore checks the result
//! against the checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::checkpoint::{Key, decode_versioned};
use super::fault::Fault;
use super::ports::TaskStore;
use crate::model::wire::Malformed;
use crate::state::changelog::{Link, Replay};
use crate::state::{RunFile, Store};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest";
/// A store on disk is spilled again after this much changelog, however little memory it takes, to bound a restart.
const MOST_UNSAVED_BYTES: usize = 64 << 20;

/// How much of a merge of runs to do after `written` bytes of new state. Merging must outpace writing, or runs pile
/// up. It must not do all at once, or a commit would wait for it.
pub fn merge_budget(written: usize) -> usize {
    (4 * written).max(1 << 20)
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// An offset in the state partition, at or before the last checkpoint. All before it is in the segments here.
    position: i64,
    stores: BTreeMap<String, Saved>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Saved {
    Segments { first: u64, next: u64 },
    Runs { files: Vec<RunFile>, start: u64, end: Link, position: i64 },
}

pub struct LocalStore {
    task_store: Box<dyn TaskStore>,
    manifest: Manifest,
    /// What the next save writes.
    pending: Vec<(String, Option<Vec<u8>>)>,
    /// For each store on disk, the changelog since its last spill.
    unsaved: BTreeMap<String, usize>,
    files: Option<BTreeSet<u64>>,
}

pub type Replays = BTreeMap<String, (Store, Replay)>;

impl LocalStore {
    pub fn new(task_store: Box<dyn TaskStore>) -> Self {
        let manifest = Manifest { version: VERSION, position: 0, stores: BTreeMap::new() };
        Self { task_store, manifest, pending: Vec::new(), unsaved: BTreeMap::new(), files: None }
    }

    /// Loads the named stores as far as they were saved.
    pub fn load(&mut self, names: &[&str]) -> io::Result<Replays> {
        match self.task_store.get(MANIFEST)? {
            Some(bytes) => self.manifest = decode_versioned(&bytes, VERSION).map_err(io::Error::other)?,
            None => return self.wipe(names),
        }
        if !self.manifest.stores.keys().eq(names.iter().copied().collect::<BTreeSet<_>>()) {
            return self.wipe(names);
        }
        self.manifest.stores.iter().map(|(name, saved)| Ok((name.clone(), self.load_store(name, saved)?))).collect()
    }

    fn load_store(&self, name: &str, saved: &Saved) -> io::Result<(Store, Replay)> {
        match *saved {
            Saved::Runs { ref files, start, end, .. } => {
                Ok((Store::on_disk(self.task_store.disk(), files)?, Replay::resume(start, end)))
            }
            Saved::Segments { first, next } => {
                let (mut store, mut replay) = (Store::on_disk(self.task_store.disk(), &[])?, Replay::default());
                for number in first..next {
                    replay.apply(
                        &mut store,
                        number,
                        &self.task_store.get(&Key::Segment(name, number).text())?.ok_or(Malformed)?,
                    )?;
                }
                Ok((store, replay))
            }
        }
    }

    /// Throws everything away, and gives empty stores.
    pub fn wipe(&mut self, names: &[&str]) -> io::Result<Replays> {
        self.task_store.wipe()?;
        let empty = Saved::Segments { first: 0, next: 0 };
        let stores = names.iter().map(|name| (name.to_string(), empty.clone())).collect();
        self.manifest = Manifest { version: VERSION, position: 0, stores };
        (self.pending, self.unsaved, self.files) = Default::default();
        names.iter().map(|&name| Ok((name.into(), self.load_store(name, &empty)?))).collect()
    }

    /// Where reading the state partition must start.
    pub fn position(&self) -> i64 {
        let spills = self.manifest.stores.values().filter_map(|saved| match saved {
            Saved::Runs { position, .. } => Some(*position),
            Saved::Segments { .. } => None,
        });
        spills.fold(self.manifest.position, i64::min)
    }

    /// Keeps the next segment of a store.
    pub fn add(&mut self, name: &str, number: u64, bytes: Vec<u8>) {
        match self.manifest.stores.get_mut(name) {
            Some(Saved::Segments { next, .. }) => {
                *next = number + 1;
                self.pending.push((Key::Segment(name, number).text(), Some(bytes)));
            }
            _ => *self.unsaved.entry(name.into()).or_default() += bytes.len(),
        }
    }

    /// Drops the segments of a store before `number`.
    pub fn trim(&mut self, name: &str, number: u64) {
        if let Some(Saved::Segments { first, next }) = self.manifest.stores.get_mut(name) {
            self.pending.extend((*first..number.min(*next)).map(|number| (Key::Segment(name, number).text(), None)));
            (*first, *next) = (number.max(*first), number.max(*next));
        }
    }

    /// Notes that a store was emptied, and goes on from segment `number`.
    pub fn restart(&mut self, name: &str, number: u64) {
        self.replace(name, Saved::Segments { first: number, next: number });
    }

    fn replace(&mut self, name: &str, saved: Saved) {
        self.trim(name, u64::MAX);
        self.unsaved.remove(name);
        self.manifest.stores.insert(name.into(), saved);
    }

    /// Whether a store on disk must be spilled again: the segments that would bring it up to date, those from `first`
    /// on, are too few or too many.
    pub fn is_stale(&self, name: &str, first: u64) -> bool {
        matches!(self.manifest.stores.get(name), Some(Saved::Runs { end, .. }) if end.next < first)
            || self.unsaved.get(name).is_some_and(|&bytes| bytes > MOST_UNSAVED_BYTES)
    }

    /// Moves a store to disk. It holds the segments `start..end`, and the last of them is before `position`.
    pub fn spill(&mut self, name: &str, store: &mut Store, (start, end): (u64, Link), position: i64) -> io::Result<()> {
        store.spill()?;
        self.replace(name, Saved::Runs { files: Vec::new(), start, end, position });
        Ok(())
    }

    /// Writes all of the above at once, with the offset that it is good up to.
    pub fn save<'a>(&mut self, position: i64, stores: impl Iterator<Item = (&'a str, &'a Store)>) -> io::Result<()> {
        let mut in_use = BTreeSet::new();
        for (name, store) in stores {
            in_use.extend(store.files_in_use());
            if let Some(Saved::Runs { files, position: saved_at, .. }) = self.manifest.stores.get_mut(name) {
                *files = store.files();
                if !self.unsaved.contains_key(name) {
                    *saved_at = position;
                }
            }
        }
        self.manifest.position = position;
        self.pending.push((MANIFEST.into(), Some(serde_json::to_vec(&self.manifest)?)));
        self.task_store.apply(&std::mem::take(&mut self.pending))?;
        if self.files.as_ref() != Some(&in_use) {
            self.task_store.keep_files(&in_use)?;
            self.files = Some(in_use);
        }
        Ok(())
    }

    /// Makes sure that nothing more is read from a store that has failed.
    pub fn give_up(&mut self, error: &io::Error) -> Fault {
        if let Err(error) = self.task_store.wipe() {
            tracing::debug!("the local store cannot be wiped: {error}");
        }
        Fault::local(error)
    }
}
