//! Aggregation before the shuffle: records of one group become one partial result for each commit.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::grouping::Grouping;
use super::history::History;
use super::operator::{ShuffleWriter, route};
use crate::expr::aggregate::{Accumulator, Aggregates, Inputs};
use crate::expr::{EvalError, Row};
use crate::model::notice::Notice;
use crate::model::prefetch::prefetch;
use crate::model::record::Record;
use crate::model::wire::{Malformed, Put, Reader};

/// Past either, a combiner sends all that it holds.
const MOST_PARTIALS: usize = 16_384;
const MOST_BYTES: usize = 4 << 20;
const SLICE_BYTES: usize = 16;
/// How much of an accumulator's states is prefetched.
const STATE_BYTES: usize = 192;

/// A partial result as its keyed operator reads it.
#[derive(Clone, Copy)]
pub struct Partial<'a> {
    pub group: &'a [u8],
    /// Two times, which each step gives its own meaning.
    pub span: [i64; 2],
    pub accumulator: &'a [u8],
    /// Each as *bytes*.
    pub members: &'a [u8],
}

impl<'a> Partial<'a> {
    pub fn decode(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(payload);
        let (group, first) = (reader.bytes()?, reader.int()?);
        let span = [first, first.wrapping_add(reader.int()?)];
        Ok(Self { group, span, accumulator: reader.bytes()?, members: reader.0 })
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let [first, last] = self.span;
        out.put_bytes(self.group);
        out.put_int(first);
        out.put_int(last.wrapping_sub(first));
        out.put_bytes(self.accumulator);
        out.extend_from_slice(self.members);
    }

    pub fn group_of(payload: &[u8]) -> &[u8] {
        Reader(payload).bytes().unwrap_or_default()
    }

    /// The values of its `count(distinct)` sets, each behind the number of its set.
    pub fn members(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let mut reader = Reader(self.members);
        std::iter::from_fn(move || reader.bytes().ok())
    }
}

struct Open {
    /// Its group and then its slice, in the combiner's `keys`.
    key: Range<usize>,
    /// `None` until a record is added.
    span: Option<[i64; 2]>,
    accumulator: Accumulator,
    members: Vec<u8>,
}

/// Where a partial, its key and its states lie, so that all three can be fetched from memory at once.
#[derive(Clone, Copy)]
struct Listed {
    key_start: u32,
    index: u32,
    states: usize,
}

pub struct Combiner<'p> {
    grouping: &'p Grouping,
    aggregates: Cow<'p, Aggregates>,
    hasher: DefaultHashBuilder,
    /// The first `used` are in use. The others are kept for their allocations.
    partials: Vec<Open>,
    used: usize,
    /// Side by side, since most of the time of a look-up goes to waiting for memory.
    keys: Vec<u8>,
    by_key: HashTable<Listed>,
    /// The partial that holds each member, and where.
    members: HashTable<(u64, usize, usize)>,
    bytes: usize,
    /// The record that was read last.
    key: Vec<u8>,
    inputs: Inputs,
    scratch: [Vec<u8>; 2],
}

impl<'p> Combiner<'p> {
    pub fn new(grouping: &'p Grouping, history: &History) -> Self {
        Self {
            grouping,
            aggregates: history.arrange(&grouping.aggregates),
            hasher: DefaultHashBuilder::default(),
            partials: Vec::new(),
            used: 0,
            keys: Vec::new(),
            by_key: HashTable::new(),
            members: HashTable::new(),
            bytes: 0,
            key: Vec::new(),
            inputs: Inputs::default(),
            scratch: Default::default(),
        }
    }

    pub fn is_holding(&self) -> bool {
        self.used > 0
    }

    /// Evaluates a record, and finds the partial for its group and `slice`. Nothing is counted until [`Self::add`].
    #[inline]
    pub fn read(&mut self, row: Row<'_>, slice: [i64; 2], writer: &mut dyn ShuffleWriter) -> Result<usize, EvalError> {
        self.key.clear();
        for (_, key) in &self.grouping.keys {
            key.write_key(row, &mut self.key)?;
        }
        slice.into_iter().for_each(|time| self.key.put_sortable(time));
        if self.used >= MOST_PARTIALS || self.bytes >= MOST_BYTES {
            self.flush(writer);
        }
        let hash = self.hasher.hash_one(&self.key[..]);
        let same = |listed: &Listed| {
            prefetch((&raw const self.partials[listed.index as usize]).addr(), size_of::<Open>());
            prefetch(listed.states, STATE_BYTES);
            // No key starts with another.
            self.keys[listed.key_start as usize..].starts_with(&self.key)
        };
        let found = self.by_key.find(hash, same).map(|listed| listed.index as usize);
        self.aggregates.read(row, &mut self.inputs)?;
        Ok(found.unwrap_or_else(|| self.open(hash)))
    }

    /// Takes the next spare partial for the key that was read last, and prefetches the ones after it.
    fn open(&mut self, hash: u64) -> usize {
        if self.used == self.partials.len() {
            let accumulator = self.aggregates.start();
            self.partials.push(Open { key: 0..0, span: None, accumulator, members: Vec::new() });
        }
        let start = self.keys.len();
        self.keys.extend_from_slice(&self.key);
        self.partials[self.used].key = start..self.keys.len();
        let rehash =
            |listed: &Listed| self.hasher.hash_one(&self.keys[self.partials[listed.index as usize].key.clone()]);
        let states = self.partials[self.used].accumulator.address();
        self.by_key.insert_unique(hash, Listed { key_start: start as u32, index: self.used as u32, states }, rehash);
        self.bytes += self.key.len();
        self.used += 1;
        if let [next, _, later, ..] = &self.partials[self.used..] {
            prefetch(next.accumulator.address(), STATE_BYTES);
            prefetch((&raw const *later).addr(), size_of::<Open>());
        }
        self.used - 1
    }

    pub fn inspect(&self, row: Row<'_>) -> Vec<Notice> {
        let keys =
            self.grouping.keys.iter().flat_map(|(name, key)| key.inspect_key(&format!("the group `{name}`"), row));
        keys.chain(self.aggregates.inspect(row)).collect()
    }

    pub fn span(&self, index: usize) -> Option<[i64; 2]> {
        self.partials[index].span
    }

    /// Adds the record that was read last to a partial, whose span becomes `span`.
    #[inline]
    pub fn add(&mut self, index: usize, span: [i64; 2]) {
        let partial = &mut self.partials[index];
        partial.span = Some(span);
        self.aggregates.add(&mut partial.accumulator, &self.inputs);
        self.bytes += self.inputs.large_bytes();
        for (set, value) in self.inputs.members() {
            let [member, encoded] = &mut self.scratch;
            member.clear();
            member.put_uint(set as u64);
            member.extend_from_slice(value);
            encoded.clear();
            encoded.put_bytes(member);
            let hash = self.hasher.hash_one((index, &*encoded));
            let held =
                |&(_, owner, at): &(u64, usize, usize)| owner == index && partial.members[at..].starts_with(encoded);
            if self.members.find(hash, held).is_none() {
                self.members.insert_unique(hash, (hash, index, partial.members.len()), |&(hash, ..)| hash);
                partial.members.extend_from_slice(encoded);
                self.bytes += encoded.len();
            }
        }
    }

    /// Sends one partial, which is then empty again.
    pub fn send(&mut self, index: usize, record: Option<&Record<'_>>, writer: &mut dyn ShuffleWriter) {
        let partial = &mut self.partials[index];
        let Some(span) = partial.span.take() else { return };
        let [payload, accumulator] = &mut self.scratch;
        accumulator.clear();
        partial.accumulator.encode(accumulator);
        partial.accumulator.reset();
        payload.clear();
        let group = &self.keys[partial.key.start..partial.key.end - SLICE_BYTES];
        Partial { group, span, accumulator, members: &partial.members }.encode(payload);
        writer.write(route(group), payload, record);

        // Forget its members, or the next record with one of them would be taken for a repeat.
        let members = std::mem::take(&mut partial.members);
        let mut reader = Reader(&members);
        while let (rest, Ok(_)) = (reader.0, reader.bytes()) {
            let (encoded, at) = (&rest[..rest.len() - reader.0.len()], members.len() - rest.len());
            let hash = self.hasher.hash_one((index, encoded));
            if let Ok(entry) = self.members.find_entry(hash, |&held| held == (hash, index, at)) {
                entry.remove();
            }
        }
    }

    /// Sends one record by itself, with the record attached.
    pub fn send_alone(
        &mut self,
        row: Row<'_>,
        span: [i64; 2],
        writer: &mut dyn ShuffleWriter,
    ) -> Result<(), EvalError> {
        self.flush(writer);
        let index = self.read(row, span, writer)?;
        self.add(index, span);
        self.send(index, Some(row.record), writer);
        self.flush(writer);
        Ok(())
    }

    pub fn flush(&mut self, writer: &mut dyn ShuffleWriter) {
        self.members.clear();
        self.by_key.clear();
        for index in 0..std::mem::take(&mut self.used) {
            self.send(index, None, writer);
        }
        self.keys.clear();
        self.bytes = 0;
    }
}
