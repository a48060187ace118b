//! A lookup of the latest row of a source. Each process holds the table whole, so the step needs no shuffle.

use parking_lot::{RwLock, RwLockWriteGuard};

use super::key::{Matcher, binary_keys, table_key};
use super::{Inserter, Lookup};
use crate::expr::Row;
use crate::model::notice::Notice;
use crate::model::record::Format;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::change::ChangeWriter;
use crate::steps::operator::{Output, RowChange, StepError, StepId, Transform};
use crate::steps::result::value_of;

/// Table key → event time, partition, Kafka key, row.
const ROW: u8 = b'R';
/// Kafka key → table key, so that a tombstone, which has no fields, can find its row.
const OWNER: u8 = b'K';

/// A whole table, which one loader writes and every worker reads. Its topic can rebuild it, so it has no changelog.
#[derive(Default)]
pub struct Table(RwLock<Store>);

struct StoredRow<'a> {
    time: i64,
    partition: i64,
    kafka_key: Option<&'a [u8]>,
    value: &'a [u8],
}

impl<'a> StoredRow<'a> {
    fn decode(stored: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(stored);
        Ok(Self { time: reader.int()?, partition: reader.int()?, kafka_key: reader.optional()?, value: reader.0 })
    }

    fn get(store: &'a mut Store, key: &[u8]) -> Option<Self> {
        Self::decode(store.get(key)?.value).ok()
    }
}

impl Table {
    /// Looks at the store while lookups go on.
    pub fn read<T>(&self, look: impl FnOnce(&Store) -> T) -> T {
        look(&self.0.read())
    }

    /// Lookups wait until this is dropped.
    pub fn lock(&self) -> RwLockWriteGuard<'_, Store> {
        self.0.write()
    }

    /// Takes in one record of the table's topic. A bad one is left to the table's own task to set aside.
    pub fn load(&self, plan: &Lookup, row: Row<'_>) {
        if let Ok(key) = table_key(plan, row).or_else(|error| row.record.value.map_or(Ok(None), |_| Err(error))) {
            let store = &mut *self.lock();
            apply(plan, key.map(|key| [&[ROW], &key[..]].concat()), row, store);
            store.discard_changes();
        }
    }
}

fn apply(plan: &Lookup, mut key: Option<Vec<u8>>, Row { record, .. }: Row<'_>, store: &mut Store) {
    if let Some(owner) = record.key.filter(|_| plan.table_key.is_some()).map(|key| [&[OWNER], key].concat()) {
        if record.value.is_none() {
            let last = store.get(&owner).map(|entry| entry.value.to_vec());
            key =
                last.filter(|last| StoredRow::get(store, last).is_some_and(|row| row.kafka_key == record.key)).or(key);
            store.delete(&owner);
        } else if let Some(key) = &key {
            store.put(&owner, key, None);
        }
    }
    let Some(key) = key else { return };
    if record.value.is_none() {
        return store.delete(&key);
    }
    // Offsets order the rows of one partition. Only event time can order those of two.
    let (time, partition) = (record.time.0, i64::from(record.origin.partition));
    let is_newer = |kept: StoredRow<'_>| kept.partition != partition && (kept.time, kept.partition) > (time, partition);
    if StoredRow::get(store, &key).is_some_and(is_newer) {
        return;
    }
    let mut stored = Vec::new();
    stored.put_int(time);
    stored.put_int(partition);
    stored.put_optional(record.key);
    value_of(record, &mut stored);
    store.put(&key, &stored, None);
}

pub(super) struct LatestLookup<'p> {
    step: StepId,
    plan: &'p Lookup,
    matcher: Matcher<'p>,
    inserter: Inserter,
    key: Vec<u8>,
    stored: Vec<u8>,
    changes: ChangeWriter,
}

impl<'p> LatestLookup<'p> {
    pub fn new(step: StepId, plan: &'p Lookup) -> Self {
        let (matcher, inserter) = (Matcher::new(plan), Inserter::new(plan));
        Self { step, plan, matcher, inserter, key: Vec::new(), stored: Vec::new(), changes: ChangeWriter::default() }
    }
}

impl Transform for LatestLookup<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
        let is_found = self.matcher.keys(row)?.iter().any(|key| {
            self.key.clear();
            self.key.push(ROW);
            self.key.extend_from_slice(key);
            out.table(self.step).read(|store| store.copy_value(&self.key, &mut self.stored))
        });
        let found = if is_found { Some(StoredRow::decode(&self.stored)?.value) } else { None };
        out.emit_with_value(row.record, self.inserter.insert(row.record, found)?, Format::Json);
        Ok(())
    }

    fn apply_change(&mut self, change: RowChange<'_>, _: Option<&[u8]>, out: &mut dyn Output) -> Result<(), StepError> {
        let (mut changes, old) = (std::mem::take(&mut self.changes), change.old.map(|old| old.record));
        let outcome = match change.new {
            Some(new) => self.apply(Row { record: &changes.attach(change.key, old, new.record), ..new }, out),
            None => {
                old.into_iter().for_each(|old| changes.delete(change.key, old, change.watermark, out));
                Ok(())
            }
        };
        self.changes = changes;
        outcome
    }

    fn inspect(&self, row: Row<'_>, out: &mut dyn Output) -> Vec<Notice> {
        let first = out.table(self.step).read(|store| store.keys(&[ROW], &[ROW + 1], 1).pop());
        let Some([_, first @ ..]) = first.as_deref() else { return Vec::new() };
        let (mut matcher, mut notices) = (self.matcher.clone(), self.matcher.inspect_record(row));
        notices.extend(matcher.inspect_table_key(first));
        if matcher.keys(row).is_ok() && matcher.was_text() {
            notices.extend(binary_keys(self.plan, first));
        }
        notices
    }
}
