//! A lookup whose rows are spread over its tasks by key, and whose records are shuffled to them.
//!
//! Rows and records race through the shuffle, and a table's watermark says little: a snapshot comes in any order of
//! time, and a quiet table's stands still. So a record waits until the driver releases it, which it does once the step
//! has every row that the table had when the record came.

use super::history::{Found, History, Version};
use super::key::{Matcher, binary_keys, keyless_rows, table_key};
use super::queue::Queue;
use super::{Inserter, Lookup};
use crate::expr::Row;
use crate::model::event_time::Watermark;
use crate::model::notice::Notice;
use crate::model::record::{Format, Record};
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::operator::{
    KeyedOperator, Mismatch, Output, PreShuffle, ShuffleRecord, ShuffleWriter, Side, StepError, Waiting, route,
};
use crate::steps::result::value_of;

/// The first byte of a payload. A record's is followed by the keys to try, and says whether they are its `on` as text.
const RECORD: u8 = 0;
const RECORD_BY_TEXT: u8 = 1;
/// Followed by the table key and a [`Version`].
const ROW: u8 = 2;
/// Followed by a [`Version`] that ends the row of its writer. Every task gets it, since it has no table key.
const TOMBSTONE: u8 = 3;

/// Kafka key → the table key of its last row in this task.
const OWNER: u8 = b'K';
/// The time before which versions may have expired. It outlasts an edit that raises `retention`.
const HORIZON: &[u8] = b"H";

pub(super) struct LookupPreShuffle<'p> {
    plan: &'p Lookup,
    matcher: Matcher<'p>,
    inserter: Inserter,
    payload: Vec<u8>,
    row: Vec<u8>,
}

impl<'p> LookupPreShuffle<'p> {
    pub fn new(plan: &'p Lookup) -> Self {
        let (matcher, inserter) = (Matcher::new(plan), Inserter::new(plan));
        Self { plan, matcher, inserter, payload: Vec::new(), row: Vec::new() }
    }

    fn take_record(&mut self, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let record = row.record;
        if self.plan.retention.is_some_and(|retention| record.time.is_behind(record.watermark.behind(retention))) {
            return Err(StepError::Late);
        }
        self.payload.clear();
        self.payload.push(RECORD);
        for key in self.matcher.keys(row)? {
            self.payload.put_bytes(key);
        }
        if self.matcher.was_text() {
            self.payload[0] = RECORD_BY_TEXT;
        }
        // A record that can take no field is set aside here, where its dead letter can be replayed.
        self.inserter.insert(record, None)?;
        let task = match Reader(&self.payload[1..]).bytes() {
            Ok(key) => self.matcher.route(key),
            // Any task can answer a null, and one that got them all would hold up the rest.
            Err(Malformed) => route(record.key.unwrap_or(&record.origin.partition.to_le_bytes())),
        };
        writer.write(task, &self.payload, Some(record));
        Ok(())
    }

    fn take_row(&mut self, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let record = row.record;
        self.row.clear();
        value_of(record, &mut self.row);
        let version = Version {
            start: record.time.0,
            origin: record.origin,
            element: record.element,
            writer: record.key.filter(|_| self.plan.table_key.is_some()),
            row: record.value.map(|_| &*self.row),
        };
        self.payload.clear();
        if version.row.is_none() && version.writer.is_some() {
            self.payload.push(TOMBSTONE);
            version.encode(&mut self.payload);
            writer.broadcast(&self.payload);
        } else if let Some(key) =
            table_key(self.plan, row).or_else(|error| version.row.map_or(Ok(None), |_| Err(error)))?
        {
            self.payload.push(ROW);
            self.payload.put_bytes(&key);
            version.encode(&mut self.payload);
            writer.write(self.matcher.route(&key), &self.payload, None);
        }
        Ok(())
    }
}

impl PreShuffle for LookupPreShuffle<'_> {
    fn take(&mut self, side: Side, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        match side {
            Side::Left => self.take_record(row, writer),
            Side::Right => self.take_row(row, writer),
        }
    }

    fn inspect(&self, side: Side, row: Row<'_>) -> Vec<Notice> {
        match (side, table_key(self.plan, row)) {
            (Side::Left, _) => self.matcher.inspect_record(row),
            (_, Ok(Some(key))) => self.matcher.inspect_table_key(&key).into_iter().collect(),
            (_, Ok(None)) if self.plan.table_key.is_none() => vec![keyless_rows(&self.plan.table)],
            _ => Vec::new(),
        }
    }
}

pub(super) struct LookupOperator<'p> {
    plan: &'p Lookup,
    /// `None` until the first call, which has the store.
    queue: Option<Queue>,
    /// How many of all the records ever received may be answered.
    released: u64,
    watermark: Watermark,
    answers: Answers<'p>,
}

struct Answers<'p> {
    plan: &'p Lookup,
    history: History,
    inserter: Inserter,
    has_inspected_keys: bool,
}

impl Answers<'_> {
    fn give(
        &mut self,
        payload: &[u8],
        record: &Record<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        let (mut keys, mut has_only_newer) = (Reader(payload), false);
        if keys.byte()? == RECORD_BY_TEXT
            && !self.has_inspected_keys
            && let Some(first) = History::first_key(store)
        {
            self.has_inspected_keys = true;
            if let Some(notice) = binary_keys(self.plan, &first) {
                out.notify(notice);
            }
        }
        let found = loop {
            let Ok(key) = keys.bytes() else { break None };
            match self.history.find(key, record.time.0, store)? {
                Found::Row(row) => break Some(row),
                Found::OnlyNewer => has_only_newer = true,
                Found::Nothing => {}
            }
        };
        if found.is_none() && has_only_newer {
            out.count_mismatch(Mismatch::BeforeFirstRow);
        }
        match self.inserter.insert(record, found) {
            Ok(value) => out.emit_with_value(record, value, Format::Json),
            Err(StepError::Bad(error)) => out.reject(record, &error),
            Err(_) => return Err(Malformed),
        }
        Ok(())
    }
}

impl<'p> LookupOperator<'p> {
    pub fn new(plan: &'p Lookup) -> Self {
        let answers =
            Answers { plan, history: History::default(), inserter: Inserter::new(plan), has_inspected_keys: false };
        Self { plan, queue: None, released: 0, watermark: Watermark::NONE, answers }
    }

    fn add_row(
        &mut self,
        key: &[u8],
        new: Version<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        if self.answers.history.insert(key, new, store)? {
            out.count_mismatch(Mismatch::LateRow);
        }
        Ok(())
    }
}

fn owner_key(version: &Version<'_>) -> Option<Vec<u8>> {
    version.writer.map(|writer| [&[OWNER], writer].concat())
}

impl KeyedOperator for LookupOperator<'_> {
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let mut payload = Reader(received.payload);
        match (payload.byte()?, received.record) {
            (RECORD | RECORD_BY_TEXT, Some(record)) => {
                let retained =
                    self.plan.retention.map_or(Watermark::NONE, |retention| self.watermark.behind(retention));
                if record.time.0 < store.horizon().max(retained.0) {
                    return Err(StepError::Late);
                }
                self.queue.as_mut().ok_or(Malformed)?.push(self.watermark, received.payload, record, store);
            }
            (ROW, None) => {
                let (key, version) = (payload.bytes()?, Version::decode(payload.0)?);
                if let Some(owner) =
                    owner_key(&version).filter(|owner| store.get(owner).is_none_or(|last| last.value != key))
                {
                    store.put(&owner, key, None);
                }
                self.add_row(key, version, store, out)?;
            }
            (TOMBSTONE, None) => {
                let version = Version::decode(payload.0)?;
                let owner = owner_key(&version).ok_or(Malformed)?;
                if let Some(key) = store.get(&owner).map(|last| last.value.to_vec()) {
                    store.delete(&owner);
                    self.add_row(&key, version, store, out)?;
                }
            }
            _ => return Err(StepError::Malformed),
        }
        Ok(())
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        self.watermark = watermark;
        let queue = match &mut self.queue {
            Some(queue) => queue,
            None => {
                let horizon = store.get(HORIZON).map(|row| Reader(row.value).int()).transpose()?;
                store.expire_through(horizon.unwrap_or(i64::MIN));
                self.queue.insert(Queue::restore(store)?)
            }
        };
        if queue.counts().answered < self.released {
            while queue.counts().answered < self.released && !out.is_full(store) {
                if let Some((payload, record)) = queue.pop(store)? {
                    self.answers.give(payload, &record, store, out)?;
                }
            }
            queue.settle(store)?;
        }
        let is_done = queue.counts().answered >= self.released;
        if let Some(retention) = self.plan.retention {
            store.expire_through(self.output_watermark().behind(retention).0);
        }
        Ok(is_done)
    }

    fn flush(&mut self, store: &mut Store, _: &mut dyn Output) -> Result<bool, Malformed> {
        if let Some(queue) = &mut self.queue {
            queue.save(store);
        }
        if self.plan.retention.is_some() {
            let mut horizon = Vec::new();
            horizon.put_int(store.horizon());
            store.put(HORIZON, &horizon, None);
        }
        Ok(true)
    }

    fn output_watermark(&self) -> Watermark {
        self.queue.as_ref().and_then(Queue::hold).unwrap_or(self.watermark)
    }

    fn waiting(&self) -> Waiting {
        self.queue.as_ref().map(Queue::counts).unwrap_or_default()
    }

    fn release_waiting(&mut self, received: u64) {
        self.released = self.released.max(received);
    }
}
