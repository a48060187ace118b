//! How steps take and give changes to a table.
//!
//! Every step that gives a table keeps two rules. All changes to one row come from one task, so they stay in order.
//! And the old row of a change is exactly the record that was given before, since readers find what they counted by it.

use super::operator::Output;
use super::table::Demand;
use crate::model::change::Change;
use crate::model::event_time::Watermark;
use crate::model::record::Record;
use crate::model::wire::{Malformed, Reader};
use crate::state::Store;

#[derive(Default)]
pub struct ChangeWriter {
    packed: Vec<u8>,
}

impl ChangeWriter {
    /// `new` as a change to the row with this key. If it has no value, it deletes the row.
    pub fn attach<'a>(&'a mut self, key: &[u8], old: Option<&Record<'_>>, new: &Record<'a>) -> Record<'a> {
        Record { change: Change::pack(key, old, &mut self.packed), ..*new }
    }

    pub fn emit(&mut self, key: &[u8], old: Option<&Record<'_>>, new: &Record<'_>, out: &mut dyn Output) {
        out.emit(&self.attach(key, old, new));
    }

    pub fn delete(&mut self, key: &[u8], old: &Record<'_>, watermark: Watermark, out: &mut dyn Output) {
        self.emit(key, Some(old), &old.tombstone(watermark), out);
    }
}

/// The last version that a step gave of each of its rows, kept in its store if a reader needs old rows.
pub struct PublishedRows {
    /// The first byte of their keys in the store.
    prefix: u8,
    are_kept: bool,
    writer: ChangeWriter,
    key: Vec<u8>,
    bytes: Vec<u8>,
}

impl PublishedRows {
    pub fn new(prefix: u8, demand: Demand) -> Self {
        let (writer, key, bytes) = Default::default();
        Self { prefix, are_kept: demand >= Demand::OldRows, writer, key, bytes }
    }

    pub fn are_kept(&self) -> bool {
        self.are_kept
    }

    fn locate(&mut self, key: &[u8]) {
        self.key.clear();
        self.key.push(self.prefix);
        self.key.extend_from_slice(key);
    }

    pub fn get<'s>(&mut self, key: &[u8], store: &'s mut Store) -> Result<Option<Record<'s>>, Malformed> {
        self.locate(key);
        store.get(&self.key).map(|row| Record::decode(&mut Reader(row.value))).transpose()
    }

    /// Gives a row's new version, whose stored copy expires at `stamp`.
    pub fn publish(
        &mut self,
        key: &[u8],
        new: &Record<'_>,
        stamp: Option<i64>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        if !self.are_kept {
            self.writer.emit(key, None, new, out);
            return Ok(());
        }
        let old = self.get(key, store)?;
        self.writer.emit(key, old.as_ref(), new, out);
        self.keep(key, new, stamp, store);
        Ok(())
    }

    /// Stores a row, and tells no reader.
    pub fn keep(&mut self, key: &[u8], row: &Record<'_>, stamp: Option<i64>, store: &mut Store) {
        self.locate(key);
        self.bytes.clear();
        Record { change: Change::NONE, ..*row }.encode(&mut self.bytes);
        store.put(&self.key, &self.bytes, stamp);
    }

    /// Deletes a row, whether or not it is kept. `like` has its key's fields and its Kafka key.
    pub fn withdraw(
        &mut self,
        key: &[u8],
        like: &Record<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        if !self.are_kept {
            self.writer.delete(key, like, like.watermark, out);
            return Ok(());
        }
        self.delete(key, like.watermark, store, out)
    }

    /// Deletes a row that is kept.
    pub fn delete(
        &mut self,
        key: &[u8],
        watermark: Watermark,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        if let Some(old) = self.get(key, store)? {
            self.writer.delete(key, &old, watermark, out);
            store.delete(&self.key);
        }
        Ok(())
    }

    /// Drops a row, and tells no reader.
    pub fn forget(&mut self, key: &[u8], store: &mut Store) {
        if self.are_kept {
            self.locate(key);
            store.delete(&self.key);
        }
    }
}
