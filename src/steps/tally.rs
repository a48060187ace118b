//! The stored aggregates of one group, where a record can also be taken back.
//!
//! A tally is a row that starts as a [`Cell`] does, and has the same rows for the members of its sets. The values that
//! `min`, `first`, `array_agg` and their kind choose from are rows under a second prefix.

use super::cell::{CHOICE, Cell, MEMBER, SetKey, row_key};
use super::combiner::Partial;
use crate::expr::aggregate::{Aggregates, Reversible, Rows, Sign};
use crate::model::wire::{Malformed, Reader};
use crate::state::{Store, after_prefix};

pub struct Tally {
    reversible: Reversible,
    key: Vec<u8>,
}

impl Tally {
    pub fn new(aggregates: &Aggregates) -> Self {
        Self { reversible: Reversible::new(aggregates), key: Vec::new() }
    }

    pub fn records(&self) -> u64 {
        self.reversible.records()
    }

    pub fn reset(&mut self) {
        self.reversible.reset();
    }

    pub fn read(&mut self, stored: Reader<'_>) -> Result<(), Malformed> {
        self.reversible.read(stored)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.reversible.encode(out);
    }

    /// Adds or takes back one record. The rows that this writes belong to `owner`, and expire at `stamp`.
    pub fn change(
        &mut self,
        record: &Partial<'_>,
        sign: Sign,
        owner: SetKey<'_>,
        stamp: Option<i64>,
        store: &mut Store,
    ) -> Result<(), Malformed> {
        let choices = &mut OwnedRows::new(&mut self.key, CHOICE, owner, stamp, store);
        self.reversible.change(record.accumulator, sign, choices)?;
        let members = &mut OwnedRows::new(&mut self.key, MEMBER, owner, stamp, store);
        record.members().try_for_each(|member| self.reversible.change_member(member, sign, members))
    }

    /// As [`Cell::merge`].
    pub fn merge_into(&mut self, cell: &mut Cell<'_>, owner: SetKey<'_>, store: &mut Store) -> Result<(), Malformed> {
        cell.merge_reversible(&mut self.reversible, &mut OwnedRows::new(&mut self.key, CHOICE, owner, None, store))
    }
}

/// The rows of a store under one prefix.
struct OwnedRows<'a> {
    /// The prefix, and then the key that was used last.
    key: &'a mut Vec<u8>,
    prefix_length: usize,
    stamp: Option<i64>,
    store: &'a mut Store,
}

impl<'a> OwnedRows<'a> {
    fn new(key: &'a mut Vec<u8>, tag: u8, owner: SetKey<'_>, stamp: Option<i64>, store: &'a mut Store) -> Self {
        row_key(key, tag, owner.0, owner.1);
        Self { prefix_length: key.len(), key, stamp, store }
    }

    fn select(&mut self, key: &[u8]) {
        self.key.truncate(self.prefix_length);
        self.key.extend_from_slice(key);
    }
}

impl Rows for OwnedRows<'_> {
    fn get(&mut self, key: &[u8]) -> Option<&[u8]> {
        self.select(key);
        self.store.get(self.key).map(|row| row.value)
    }

    fn put(&mut self, key: &[u8], value: &[u8]) {
        self.select(key);
        self.store.put(self.key, value, self.stamp);
    }

    fn delete(&mut self, key: &[u8]) {
        self.select(key);
        self.store.delete(self.key);
    }

    fn scan(&mut self, prefix: &[u8], from: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) {
        self.select(prefix);
        let to = after_prefix(self.key);
        self.select(from);
        self.store.scan(self.key, &to, |row| visit(&row.key[self.prefix_length..], row.value));
    }
}
