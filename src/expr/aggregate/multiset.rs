//! Multisets whose members are rows of state, so that a change costs the same however many there are.

use super::list::Entry;
use crate::model::wire::{Malformed, Put, Reader};

/// The rows that a step keeps for one group. Keys are in the order of their bytes.
pub trait Rows {
    fn get(&mut self, key: &[u8]) -> Option<&[u8]>;
    fn put(&mut self, key: &[u8], value: &[u8]);
    fn delete(&mut self, key: &[u8]);
    /// Visits the keys and values from `from` on whose keys start with `prefix`, for as long as `visit` returns true.
    fn scan(&mut self, prefix: &[u8], from: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Add,
    TakeBack,
}

impl Sign {
    /// It stops at zero.
    pub fn apply(self, count: &mut u64, by: u64) {
        *count = if self == Self::Add { count.saturating_add(by) } else { count.saturating_sub(by) };
    }
}

/// A row holds how many copies its key has beyond the first, and is empty if there are none.
fn copies(row: &[u8]) -> Result<u64, Malformed> {
    Ok(if row.is_empty() { 1 } else { Reader(row).uint()?.saturating_add(1) })
}

/// Adds or takes back one copy of `key`, and says whether that was its first or its last.
pub fn count_copy(key: &[u8], sign: Sign, rows: &mut dyn Rows) -> Result<bool, Malformed> {
    let before = rows.get(key).map_or(Ok(0), copies)?;
    let mut after = before;
    sign.apply(&mut after, 1);
    match after {
        0 if before == 0 => {}
        0 => rows.delete(key),
        1 => rows.put(key, &[]),
        _ => {
            let mut row = Vec::new();
            row.put_uint(after - 1);
            rows.put(key, &row);
        }
    }
    Ok((before == 0) != (after == 0))
}

/// Entries in their order. A key is the multiset's name, the entry's order and value, and the length of that value.
#[derive(Default)]
pub struct Multiset {
    key: Vec<u8>,
    name_length: usize,
}

impl Multiset {
    /// Turns to the multiset with this name: a call, what the call has it for, and a value if there is one for each.
    pub fn select(&mut self, call: usize, purpose: u8, value: &[u8]) -> &mut Self {
        self.key.clear();
        self.key.put_uint(call as u64);
        self.key.push(purpose);
        self.key.extend_from_slice(value);
        self.name_length = self.key.len();
        self
    }

    /// It sorts before every entry, so it can be the key of a row about the multiset.
    pub fn name(&self) -> &[u8] {
        &self.key[..self.name_length]
    }

    fn write_key(&mut self, entry: Entry<'_>) {
        self.key.truncate(self.name_length);
        self.key.extend_from_slice(entry.order);
        self.key.extend_from_slice(entry.value);
        self.key.extend_from_slice(&(entry.value.len() as u32).to_be_bytes());
    }

    /// As [`count_copy`].
    pub fn change(&mut self, entry: Entry<'_>, sign: Sign, rows: &mut dyn Rows) -> Result<bool, Malformed> {
        self.write_key(entry);
        count_copy(&self.key, sign, rows)
    }

    /// Visits each entry from `from` on, with its number of copies, for as long as `visit` returns true.
    ///
    /// Callers remember their first entry and start there. A deleted row may stay on disk for a while, so a scan from
    /// the very start would pass all that was ever taken back.
    pub fn scan(
        &mut self,
        from: Entry<'_>,
        rows: &mut dyn Rows,
        mut visit: impl FnMut(Entry<'_>, u64) -> Result<bool, Malformed>,
    ) -> Result<(), Malformed> {
        self.write_key(from);
        let mut outcome = Ok(true);
        rows.scan(self.name(), &self.key, &mut |key, row| {
            outcome = read_key(&key[self.name_length..]).and_then(|entry| visit(entry, copies(row)?));
            outcome == Ok(true)
        });
        outcome.map(drop)
    }

    /// Visits the first entry from `from` on, if there is one.
    pub fn next(
        &mut self,
        from: Entry<'_>,
        rows: &mut dyn Rows,
        mut visit: impl FnMut(Entry<'_>),
    ) -> Result<(), Malformed> {
        self.scan(from, rows, |entry, _| {
            visit(entry);
            Ok(false)
        })
    }
}

fn read_key(key: &[u8]) -> Result<Entry<'_>, Malformed> {
    let (both, length) = key.split_last_chunk().ok_or(Malformed)?;
    let (order, value) = both.split_at(both.len().checked_sub(u32::from_be_bytes(*length) as usize).ok_or(Malformed)?);
    Ok(Entry { order, value })
}
