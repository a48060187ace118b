//! The recent records of one group, as what each brings to the aggregates.
//!
//! Each is a row that also names the one before it, since a store can be scanned only forwards.

use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::cell::{key_times, row_key};
use crate::steps::combiner::Partial;

/// Group, time, number → the place before, partial.
const ENTRY: u8 = b'L';

/// Where a record is in its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub time: i64,
    /// Rises with each record of the group, and so orders those of one time as they were answered.
    number: i64,
}

impl Place {
    /// Before every record.
    pub const START: Self = Self { time: i64::MIN, number: 0 };

    /// As its distance from `base`, which is usually small.
    pub fn encode(self, base: Self, out: &mut Vec<u8>) {
        out.put_int(base.time.wrapping_sub(self.time));
        out.put_int(base.number.wrapping_sub(self.number));
    }

    pub fn decode(base: Self, reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { time: base.time.wrapping_sub(reader.int()?), number: base.number.wrapping_sub(reader.int()?) })
    }
}

/// A record that was read from the log. It is meant to be reused.
#[derive(Default)]
pub struct Entry {
    pub place: Place,
    previous: Place,
    partial: Vec<u8>,
}

impl Entry {
    pub fn partial(&self) -> Result<Partial<'_>, Malformed> {
        Partial::decode(&self.partial)
    }

    fn read(&mut self, key: &[u8], value: &[u8]) -> Result<(), Malformed> {
        let ([time, number], mut reader) = (key_times(key)?, Reader(value));
        self.place = Place { time, number };
        self.previous = Place::decode(self.place, &mut reader)?;
        reader.0.clone_into(&mut self.partial);
        Ok(())
    }
}

#[derive(Default)]
pub struct Log {
    group: Vec<u8>,
    length: u64,
    /// These mean nothing while it is empty.
    oldest: Place,
    newest: Place,
    next_number: i64,
    buffers: [Vec<u8>; 2],
}

impl Log {
    /// Turns to the log of `group`, as an empty one.
    pub fn start(&mut self, group: &[u8]) {
        group.clone_into(&mut self.group);
        (self.length, self.next_number) = (0, 0);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(self.length);
        out.put_int(self.next_number);
        self.newest.encode(Place::default(), out);
        self.oldest.encode(self.newest, out);
    }

    pub fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        (self.length, self.next_number) = (reader.uint()?, reader.int()?);
        self.newest = Place::decode(Place::default(), reader)?;
        self.oldest = Place::decode(self.newest, reader)?;
        Ok(())
    }

    pub fn group(&self) -> &[u8] {
        &self.group
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn oldest(&self) -> Option<Place> {
        (self.length > 0).then_some(self.oldest)
    }

    pub fn newest(&self) -> Option<Place> {
        (self.length > 0).then_some(self.newest)
    }

    fn write_key(&mut self, place: Place) {
        row_key(&mut self.buffers[0], ENTRY, &self.group, &[place.time, place.number]);
    }

    /// Reads a record that is known to be there.
    pub fn get(&mut self, place: Place, into: &mut Entry, store: &mut Store) -> Result<(), Malformed> {
        self.write_key(place);
        into.read(&self.buffers[0], store.get(&self.buffers[0]).ok_or(Malformed)?.value)
    }

    /// Reads the first record after `place`, and says whether there is one.
    pub fn get_after(&mut self, place: Place, into: &mut Entry, store: &Store) -> Result<bool, Malformed> {
        if self.newest().is_none_or(|newest| newest <= place) {
            return Ok(false);
        }
        // Rows before the oldest are deleted, but may still be on disk for a scan to pass.
        self.write_key(Place { number: place.number.saturating_add(1), ..place }.max(self.oldest));
        let [from, to] = &mut self.buffers;
        row_key(to, ENTRY, &self.group, &[i64::MAX]);
        let mut outcome = Err(Malformed);
        store.scan(from, to, |row| {
            outcome = into.read(row.key, row.value);
            false
        });
        outcome.map(|()| true)
    }

    pub fn before(&self, entry: &Entry) -> Option<Place> {
        (entry.place > self.oldest).then_some(entry.previous)
    }

    /// The last record at or before `time`. If any is later, `scratch` is left with the first of those.
    pub fn last_through(&mut self, time: i64, scratch: &mut Entry, store: &Store) -> Result<Option<Place>, Malformed> {
        let has_later = self.get_after(Place { time, number: i64::MAX }, scratch, store)?;
        Ok(if has_later { self.before(scratch) } else { self.newest() })
    }

    /// Adds a record after all others of its time.
    pub fn insert(
        &mut self,
        time: i64,
        partial: &Partial<'_>,
        scratch: &mut Entry,
        store: &mut Store,
    ) -> Result<Place, Malformed> {
        let (place, previous) = (Place { time, number: self.next_number }, self.last_through(time, scratch, store)?);
        if previous == self.newest() {
            self.newest = place;
        } else {
            self.put(scratch.place, place, &scratch.partial()?, store);
        }
        if previous.is_none() {
            self.oldest = place;
        }
        self.put(place, previous.unwrap_or(place), partial, store);
        (self.length, self.next_number) = (self.length + 1, self.next_number + 1);
        Ok(place)
    }

    fn put(&mut self, place: Place, previous: Place, partial: &Partial<'_>, store: &mut Store) {
        self.write_key(place);
        let [key, value] = &mut self.buffers;
        value.clear();
        previous.encode(place, value);
        Partial { group: &[], ..*partial }.encode(value);
        store.put(key, value, None);
    }

    pub fn remove_oldest(&mut self, scratch: &mut Entry, store: &mut Store) -> Result<(), Malformed> {
        self.write_key(self.oldest);
        store.delete(&self.buffers[0]);
        self.length -= 1;
        if self.get_after(self.oldest, scratch, store)? {
            self.oldest = scratch.place;
        }
        Ok(())
    }
}
