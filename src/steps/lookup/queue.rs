//! The records that wait for a lookup's table, in the order in which they came.

use crate::model::event_time::Watermark;
use crate::model::record::Record;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::operator::Waiting;

/// Number → the step's watermark when the record came, the payload, the record.
const RECORD: u8 = b'Q';
/// How many records have come, and how many of them were answered.
const COUNTS: &[u8] = b"C";

#[derive(Default)]
pub(super) struct Queue {
    counts: Waiting,
    /// The watermark that the first record came under. No record in the queue has a lower one of its own.
    hold: Watermark,
    stored: Vec<u8>,
}

fn key(number: u64) -> [u8; 9] {
    let mut key = [RECORD; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}

impl Queue {
    pub fn restore(store: &mut Store) -> Result<Self, Malformed> {
        let mut queue = Self::default();
        if let Some(mut counts) = store.get(COUNTS).map(|row| Reader(row.value)) {
            queue.counts = Waiting { received: counts.uint()?, answered: counts.uint()? };
        }
        queue.settle(store).map(|()| queue)
    }

    pub fn counts(&self) -> Waiting {
        self.counts
    }

    /// `None` if no record waits.
    pub fn hold(&self) -> Option<Watermark> {
        (self.counts.count() > 0).then_some(self.hold)
    }

    pub fn push(&mut self, watermark: Watermark, payload: &[u8], record: &Record<'_>, store: &mut Store) {
        self.hold = self.hold().unwrap_or(watermark);
        self.stored.clear();
        self.stored.put_int(watermark.0);
        self.stored.put_bytes(payload);
        record.encode(&mut self.stored);
        store.put(&key(self.counts.received), &self.stored, None);
        self.counts.received += 1;
    }

    /// Takes out the first record and its payload. [`Self::settle`] must follow the last of these calls.
    pub fn pop(&mut self, store: &mut Store) -> Result<Option<(&[u8], Record<'_>)>, Malformed> {
        let key = key(self.counts.answered);
        self.counts.answered += 1;
        // The row is missing only if the disk is damaged, and then nothing is committed.
        if !store.copy_value(&key, &mut self.stored) {
            return Ok(None);
        }
        store.delete(&key);
        let mut reader = Reader(&self.stored);
        reader.int()?;
        Ok(Some((reader.bytes()?, Record::decode(&mut reader)?)))
    }

    /// Moves the hold up to the record that is now the first.
    pub fn settle(&mut self, store: &mut Store) -> Result<(), Malformed> {
        if let Some(first) = store.get(&key(self.counts.answered)) {
            self.hold = Watermark(Reader(first.value).int()?);
        }
        Ok(())
    }

    pub fn save(&mut self, store: &mut Store) {
        self.stored.clear();
        self.stored.put_uint(self.counts.received);
        self.stored.put_uint(self.counts.answered);
        if store.get(COUNTS).is_none_or(|row| row.value != self.stored) {
            store.put(COUNTS, &self.stored, None);
        }
    }
}
