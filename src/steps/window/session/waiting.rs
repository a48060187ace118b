//! The partial results that wait for the watermark before they are added to a session.

use crate::model::record::Record;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::combiner::Partial;
use crate::steps::timers::Timers;

/// The watermark waited for, group, time, offset, element path, serial number → payload, and a straggler's record.
const WAITING: u8 = b'W';

pub struct Waiter<'a> {
    pub payload: &'a [u8],
    /// Only a straggler has its record, since only a straggler may turn out to be late.
    pub straggler: Option<Record<'a>>,
}

pub struct Waiting {
    timers: Timers,
    serial: i64,
    buffers: [Vec<u8>; 2],
}

impl Default for Waiting {
    fn default() -> Self {
        Self { timers: Timers::tagged(WAITING), serial: 0, buffers: Default::default() }
    }
}

/// Appends a number that makes `key` a free one. `serial` only rises, so many equal keys do not each try all before.
pub fn make_unique(key: &mut Vec<u8>, serial: &mut i64, store: &mut Store) {
    let length = key.len();
    loop {
        key.put_sortable(*serial);
        *serial += 1;
        if store.get(key).is_none() {
            return;
        }
        key.truncate(length);
    }
}

impl Waiting {
    pub fn push(&mut self, due: i64, waiter: &Waiter<'_>, store: &mut Store) -> Result<(), Malformed> {
        let ([key, value], partial) = (&mut self.buffers, Partial::decode(waiter.payload)?);
        self.timers.key(key, due, partial.group);
        key.put_sortable(partial.span[0]);
        value.clear();
        value.put_bytes(waiter.payload);
        if let Some(record) = &waiter.straggler {
            key.put_sortable(record.origin.offset);
            key.extend_from_slice(record.element.0);
            record.encode(value);
        }
        make_unique(key, &mut self.serial, store);
        self.timers.set(key, value, None, store)
    }

    pub fn next_due(&self) -> Option<i64> {
        self.timers.next_time()
    }

    /// The lowest watermark that a row waits for, if that is at most `through`.
    #[inline]
    pub fn first_due(&mut self, through: i64, store: &Store) -> Result<Option<i64>, Malformed> {
        // After a restore, this finds the first row.
        if self.timers.any_due(i64::MIN) {
            self.timers.take_earliest(store)?;
        }
        Ok(self.timers.next_time().filter(|&due| due <= through))
    }

    /// The keys of the next few rows that wait for the lowest watermark. The caller deletes each, or puts it back.
    pub fn take(&mut self, store: &Store) -> Result<Vec<Vec<u8>>, Malformed> {
        self.timers.take_earliest(store)
    }

    /// Makes the row with this key, and all after it, wait again.
    pub fn put_back(&mut self, key: &[u8]) -> Result<(), Malformed> {
        self.timers.rewind(key)
    }
}

impl<'a> Waiter<'a> {
    pub fn decode(row: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(row);
        let payload = reader.bytes()?;
        Ok(Self { payload, straggler: (!reader.is_empty()).then(|| Record::decode(&mut reader)).transpose()? })
    }
}
