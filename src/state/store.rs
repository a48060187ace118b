//! One step's state in one task: an ordered map of bytes that notes what changed since the last commit.
//!
//! Nothing here can undo a write. An abort drops the whole store and restores it.

use std::collections::VecDeque;
use std::io;
use std::sync::OnceLock;

use super::cold::{Cold, RunFile};
use super::disk::Disk;
use super::entry::Entry;
use super::growth::Growth;
use super::memtable::{Memtable, Place, Spot};
use crate::model::wire::{Malformed, Put, Reader};

pub struct Store {
    hot: Memtable,
    /// `None` where all state stays in memory.
    cold: Option<Cold>,
    horizon: i64,
    /// The horizon at the last commit. A row that has expired since must stay on disk, in case the transaction aborts.
    committed_horizon: i64,
    /// New rows and deletions since the last commit, in order.
    changes: Vec<u8>,
    /// The keys of rows overwritten since the last commit. Each is logged once, however often it changed.
    overwritten: Vec<u8>,
    overwritten_bytes: usize,
    /// How many of the changed bytes [`Self::take_cost`] has reported.
    charged_bytes: usize,
    /// The latest stamp written since the last commit.
    last_stamp: Option<i64>,
    /// Whether a row that never expires was written since the last commit.
    has_lasting: bool,
    growth: Growth,
    /// How the keys to prefetch start, and then where their pages lie.
    prefetched: Vec<u128>,
    spots: VecDeque<Spot>,
    /// The last key that was looked up, and what was found: the next call usually stores it.
    looked_up: (Vec<u8>, Option<Found>),
    scratch: Vec<u8>,
    /// How many rows [`Self::free_expired`] last left.
    rows_kept: usize,
    /// A failed read of cold state. Steps carry on with wrong answers, so nothing may be committed once this is set.
    damage: OnceLock<io::Error>,
}

#[derive(Clone, Copy)]
struct Found {
    place: Place,
    /// The key has no hot row, and may have a cold one.
    may_be_cold: bool,
}

/// What a commit appends to the changelog.
pub(super) struct Changes {
    /// To be applied in order.
    pub rows: Vec<u8>,
    pub last_stamp: Option<i64>,
    /// Whether any of them never expires.
    pub has_lasting: bool,
    /// By how many bytes they make the live rows grow, as far as that is known.
    pub growth: i64,
}

/// The first key after all that start with `prefix`, which must hold a byte below 0xff.
pub fn after_prefix(prefix: &[u8]) -> Vec<u8> {
    let mut end =
        prefix[..=prefix.iter().rposition(|&byte| byte != 0xff).expect("a prefix starts with a tag")].to_vec();
    *end.last_mut().expect("not empty") += 1;
    end
}

#[inline]
fn may_hold(cold: &Option<Cold>, key: &[u8]) -> bool {
    cold.as_ref().is_some_and(|cold| !cold.is_empty() && cold.may_hold(key))
}

impl Default for Store {
    fn default() -> Self {
        Self {
            hot: Memtable::default(),
            cold: None,
            horizon: i64::MIN,
            committed_horizon: i64::MIN,
            changes: Vec::new(),
            overwritten: Vec::new(),
            overwritten_bytes: 0,
            charged_bytes: 0,
            last_stamp: None,
            has_lasting: false,
            growth: Growth::default(),
            prefetched: Vec::new(),
            spots: VecDeque::new(),
            looked_up: (Vec::new(), None),
            scratch: Vec::new(),
            rows_kept: 0,
            damage: OnceLock::new(),
        }
    }
}

/// What steps use.
impl Store {
    /// Notes that a key which starts with these parts will soon be used. Each row of a large store is a few cache
    /// misses away, and so those can be waited for during other work.
    #[inline]
    pub fn queue_prefetch(&mut self, tag: &[u8], rest: &[u8]) {
        let (mut start, length) = ([0; 16], rest.len().min(16 - tag.len()));
        start[..tag.len()].copy_from_slice(tag);
        start[tag.len()..][..length].copy_from_slice(&rest[..length]);
        self.prefetched.push(u128::from_be_bytes(start));
    }

    /// Ends a list of keys to prefetch.
    pub fn start_prefetching(&mut self) {
        self.spots.clear();
        self.spots.extend(self.hot.spots(&self.prefetched));
        self.prefetched.clear();
        (0..2).for_each(|_| self.prefetch_next());
    }

    /// One at a time, since a processor drops the prefetches that it has no room for.
    #[inline]
    pub fn prefetch_next(&mut self) {
        self.spots.pop_front().into_iter().for_each(Spot::warm);
    }

    pub fn get(&mut self, key: &[u8]) -> Option<Entry<'_>> {
        let place = self.hot.find(key);
        key.clone_into(&mut self.looked_up.0);
        let Found { may_be_cold, .. } = self.looked_up.1.insert(Found { place, may_be_cold: false });
        let entry = self.hot.get(place).or_else(|| {
            let cold = self.cold.as_ref().filter(|cold| !cold.is_empty())?;
            self.scratch.clear();
            *may_be_cold = cold.get(key, &mut self.scratch).map_err(|error| self.damage.set(error)).ok()?;
            may_be_cold.then(|| Entry::decode(&mut Reader(&self.scratch)).ok())?
        });
        entry.filter(|entry| entry.is_live(self.horizon))
    }

    /// Replaces `value` with that of a row, and says whether there is one. Several threads may do this at once.
    pub fn copy_value(&self, key: &[u8], value: &mut Vec<u8>) -> bool {
        value.clear();
        if let Some(entry) = self.hot.get(self.hot.find(key)) {
            value.extend_from_slice(entry.value);
            return entry.is_live(self.horizon);
        }
        let Some(cold) = self.cold.as_ref().filter(|cold| !cold.is_empty()) else { return false };
        let is_stored = cold.get(key, value).map_err(|error| self.damage.set(error)).is_ok_and(|found| found);
        let entry = Entry::decode(&mut Reader(value)).ok().filter(|entry| is_stored && entry.is_live(self.horizon));
        let Some(length) = entry.map(|entry| entry.value.len()) else { return false };
        value.drain(..value.len() - length);
        true
    }

    /// Stores a row. With a `stamp`, it expires when [`Self::expire_through`] reaches that.
    pub fn put(&mut self, key: &[u8], value: &[u8], stamp: Option<i64>) {
        let entry = Entry { key, value, stamp, deleted: false };
        let looked_up = self.looked_up.1.take().filter(|_| self.looked_up.0 == key);
        let Found { place, may_be_cold } = looked_up.unwrap_or_else(|| self.find(key));
        self.last_stamp = self.last_stamp.max(stamp);
        self.has_lasting |= stamp.is_none();
        let (expired, old) = (self.droppable(), self.hot.get(place));
        if may_be_cold {
            self.growth.note_over_cold(&entry);
        } else {
            self.growth.note(old.as_ref(), &entry);
        }
        if old.is_none() {
            let start = self.changes.len();
            entry.encode(&mut self.changes);
            return self.hot.put(place, key, &self.changes[start..], expired);
        }
        self.scratch.clear();
        entry.encode(&mut self.scratch);
        if !self.hot.swap_dirty(place, true) {
            self.overwritten.put_bytes(key);
            self.overwritten_bytes += self.scratch.len();
        }
        self.hot.put(place, key, &self.scratch, expired);
    }

    pub fn delete(&mut self, key: &[u8]) {
        let entry = Entry::deletion(key);
        entry.encode(&mut self.changes);
        self.write(&entry);
    }

    /// Visits the rows in `from..to`, in key order, for as long as `visit` returns true.
    pub fn scan(&self, from: &[u8], to: &[u8], mut visit: impl FnMut(Entry<'_>) -> bool) {
        let hot = self.hot.between(from, to).into_iter().flatten();
        self.walk(hot, from, |entry| entry.key < to && (!entry.is_live(self.horizon) || visit(entry)));
    }

    /// Copies of the first `most` keys in `from..to`, for a caller that will change the store as it goes through them.
    pub fn keys(&self, from: &[u8], to: &[u8], most: usize) -> Vec<Vec<u8>> {
        let mut keys = Vec::new();
        self.scan(from, to, |entry| {
            keys.push(entry.key.to_vec());
            keys.len() < most
        });
        keys
    }

    /// Forgets every row whose stamp is at or before `horizon`.
    pub fn expire_through(&mut self, horizon: i64) {
        self.horizon = self.horizon.max(horizon);
    }

    /// What the changes since the last call cost a transaction. Each byte counts twice, since a commit also copies
    /// other rows to shorten the changelog.
    #[inline]
    pub fn take_cost(&mut self) -> usize {
        let changed = self.changed_bytes();
        2 * (changed - std::mem::replace(&mut self.charged_bytes, changed))
    }

    pub fn horizon(&self) -> i64 {
        self.horizon
    }

    pub fn has_expired(&self, stamp: i64) -> bool {
        stamp <= self.horizon
    }
}

/// What the changelog uses.
impl Store {
    pub fn changed_bytes(&self) -> usize {
        self.changes.len() + self.overwritten_bytes
    }

    /// What has changed since the last call.
    pub(super) fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        let mut keys = Reader(&self.overwritten);
        while let Ok(key) = keys.bytes() {
            let place = self.hot.find(key);
            if self.hot.swap_dirty(place, false) {
                self.hot.get(place).expect("a dirty row exists").encode(&mut changes);
            }
        }
        self.overwritten.clear();
        (self.overwritten_bytes, self.charged_bytes, self.committed_horizon) = (0, 0, self.horizon);
        Changes {
            rows: changes,
            last_stamp: self.last_stamp.take(),
            has_lasting: std::mem::take(&mut self.has_lasting),
            growth: self.growth.take(self.horizon),
        }
    }

    /// For a store that has no changelog.
    pub fn discard_changes(&mut self) {
        self.take_changes();
    }

    /// For the same, while it is all in memory: frees expired rows each time the store has doubled.
    pub fn free_expired(&mut self) {
        if self.cold.as_ref().is_none_or(Cold::is_empty) && self.hot.rows() > 2 * self.rows_kept {
            self.free(&[], None);
            self.rows_kept = self.hot.rows();
        }
    }

    /// Copies live rows from `from` on, looking at about `budget` bytes, and frees the expired ones that it passes.
    /// Gives the key to go on from, or `None` at the end.
    pub(super) fn copy_rows(&mut self, from: &[u8], mut budget: usize, out: &mut Vec<u8>) -> Option<Vec<u8>> {
        let (horizon, mut next, mut expired) = (self.horizon, None, false);
        self.walk(self.hot.from(from), from, |entry| {
            if budget == 0 {
                next = Some(entry.key.to_vec());
                return false;
            }
            let size = entry.key.len() + entry.value.len() + 8;
            if entry.is_live(horizon) {
                entry.encode(out);
                budget = budget.saturating_sub(size);
            } else {
                expired = true;
                budget = budget.saturating_sub(size / 8);
            }
            true
        });
        if expired {
            self.free(from, next.as_deref());
        }
        next
    }

    /// Frees the dead hot rows in `from..to`, other than those that may hide a cold one.
    pub(super) fn free(&mut self, from: &[u8], to: Option<&[u8]>) {
        self.looked_up.1 = None;
        self.hot.retain(from, to, |entry| entry.is_live(self.horizon) || may_hold(&self.cold, entry.key));
    }

    /// Applies rows from the changelog, without noting them as changes.
    pub(super) fn replay(&mut self, rows: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader(rows);
        while !reader.is_empty() {
            self.write(&Entry::decode(&mut reader)?);
        }
        // The changelog has counted these rows already.
        self.growth.take(self.horizon);
        Ok(())
    }

    /// Empties the store, without noting that as a change.
    pub fn forget_rows(&mut self) {
        let mut cold = self.cold.take();
        if let Some(cold) = &mut cold {
            cold.clear();
        }
        *self = Self { cold, horizon: self.horizon, ..Self::default() };
    }

    /// Hot rows stamped at or before this can be dropped unseen. Once a store has spilled, one may hide a cold row.
    #[inline]
    fn droppable(&self) -> i64 {
        if self.cold.as_ref().is_none_or(Cold::is_empty) { self.horizon } else { i64::MIN }
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Found {
        let place = self.hot.find(key);
        Found { place, may_be_cold: may_hold(&self.cold, key) && self.hot.get(place).is_none() }
    }

    fn write(&mut self, entry: &Entry<'_>) {
        self.looked_up.1 = None;
        let place = self.hot.find(entry.key);
        self.growth.note(self.hot.get(place).as_ref(), entry);
        if entry.deleted {
            if !may_hold(&self.cold, entry.key) {
                return self.hot.remove(place);
            }
            self.growth.lose_count();
        }
        self.scratch.clear();
        entry.encode(&mut self.scratch);
        self.hot.put(place, entry.key, &self.scratch, self.droppable());
    }

    /// Merges the hot rows from `from` on with the cold ones.
    fn walk<'a>(&'a self, mut hot: impl Iterator<Item = Entry<'a>>, from: &[u8], visit: impl FnMut(Entry<'_>) -> bool) {
        match &self.cold {
            Some(cold) if !cold.is_empty() => {
                if let Err(error) = cold.walk(hot, from, visit) {
                    self.damage.get_or_init(|| error);
                }
            }
            _ => _ = hot.all(visit),
        }
    }
}

/// What the owner of the memory budget uses.
impl Store {
    /// A store that starts as these runs and can spill more to `disk`.
    pub fn on_disk(disk: Box<dyn Disk>, files: &[RunFile]) -> io::Result<Self> {
        let mut store = Self { cold: Some(Cold::open(disk, files)?), ..Self::default() };
        if !files.is_empty() {
            store.growth.lose_count();
        }
        Ok(store)
    }

    pub fn damage(&self) -> Option<&io::Error> {
        self.damage.get()
    }

    /// The memory that a spill would free.
    pub fn hot_bytes(&self) -> usize {
        self.hot.bytes()
    }

    /// The memory held by the filters and indexes of cold rows.
    pub fn index_bytes(&self) -> usize {
        self.cold.as_ref().map_or(0, Cold::resident_bytes)
    }

    pub fn files(&self) -> Vec<RunFile> {
        self.cold.as_ref().map(Cold::files).unwrap_or_default()
    }

    /// Every file that the store still needs, finished or not.
    pub fn files_in_use(&self) -> impl Iterator<Item = u64> {
        self.files().into_iter().map(|file| file.id).chain(self.cold.as_ref().and_then(Cold::unfinished))
    }

    /// Moves every hot row to disk.
    pub fn spill(&mut self) -> io::Result<()> {
        assert_eq!(self.changed_bytes(), 0, "only committed state may reach the disk");
        if let Some(cold) = &mut self.cold {
            if self.hot.rows() > 0 {
                cold.add(self.hot.from(&[]), self.hot.rows(), self.committed_horizon)?;
            }
            // Even with no rows it may hold much memory, and whoever asks for a spill asks until that is freed.
            self.hot = Memtable::default();
            self.looked_up.1 = None;
        }
        Ok(())
    }

    /// Copies the hot rows to a file, for a store that has no changelog. They stay in memory.
    pub fn save_hot(&self) -> io::Result<Option<RunFile>> {
        let cold = self.cold.as_ref().filter(|_| self.hot.rows() > 0);
        cold.map(|cold| cold.write_apart(self.hot.from(&[]), self.hot.rows())).transpose()
    }

    /// Reads back what [`Self::save_hot`] wrote.
    pub fn load_hot(&mut self, file: RunFile) -> io::Result<()> {
        self.looked_up.1 = None;
        self.cold.as_ref().ok_or(Malformed)?.read_apart(file, |entry| {
            self.scratch.clear();
            entry.encode(&mut self.scratch);
            self.hot.put(self.hot.find(entry.key), entry.key, &self.scratch, i64::MIN);
        })
    }

    /// Merges about `budget` bytes of cold runs and drops expired ones. `live_bytes` is a fresh count, if there is one.
    pub fn compact(&mut self, live_bytes: Option<u64>, budget: usize) -> io::Result<()> {
        self.cold.as_mut().map_or(Ok(()), |cold| cold.compact(self.committed_horizon, live_bytes, budget))
    }
}
