//! Sends the records of a keyed lookup, and the rows of its table, to the tasks of their keys.

use super::history::Version;
use super::key::{Matcher, keyless_rows, table_key};
use super::{Inserter, Lookup};
use crate::expr::Row;
use crate::model::notice::Notice;
use crate::model::record::Record;
use crate::model::wire::{Put, Reader};
use crate::steps::change::ChangeWriter;
use crate::steps::operator::{PreShuffle, RowChange, ShuffleWriter, Side, StepError, route};
use crate::steps::result::{row_key_text, value_of};

/// The first byte of a payload. A record's is followed by the keys to try, and says whether they are its `on` as text.
pub const RECORD: u8 = 0;
pub const RECORD_BY_TEXT: u8 = 1;
/// Followed by the table key and a [`Version`].
pub const ROW: u8 = 2;
/// Followed by a [`Version`] that ends the row of its writer. Every task gets it, since it has no table key.
pub const TOMBSTONE: u8 = 3;
/// As `ROW`, for a row of a step's table. The writer is the row's own key, and a delete has its table key too.
pub const CHANGE: u8 = 4;

pub(super) struct LookupPreShuffle<'p> {
    plan: &'p Lookup,
    matcher: Matcher<'p>,
    inserter: Inserter,
    changes: ChangeWriter,
    payload: Vec<u8>,
    row: Vec<u8>,
}

impl<'p> LookupPreShuffle<'p> {
    pub fn new(plan: &'p Lookup) -> Self {
        let (matcher, inserter) = (Matcher::new(plan), Inserter::new(plan));
        Self { plan, matcher, inserter, changes: ChangeWriter::default(), payload: Vec::new(), row: Vec::new() }
    }

    /// Writes a record's payload, and gives the route of its task. A null has none.
    fn prepare(&mut self, row: Row<'_>) -> Result<Option<u64>, StepError> {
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
        Ok(Reader(&self.payload[1..]).bytes().ok().map(|key| self.matcher.route(key)))
    }

    fn take_record(&mut self, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        // Any task can answer a null, and one that got them all would hold up the rest.
        let Record { key, origin, .. } = row.record;
        let task = self.prepare(row)?.unwrap_or_else(|| route(key.unwrap_or(&origin.partition.to_le_bytes())));
        writer.write(task, &self.payload, Some(row.record));
        Ok(())
    }

    /// The key that a row has in the result, and the route of its task.
    fn place(&mut self, key: &[u8], row: Row<'_>) -> Result<(Vec<u8>, u64), StepError> {
        let (task, mut key) = (self.prepare(row)?.unwrap_or_else(|| route(key)), key.to_vec());
        if self.plan.rekeys {
            self.plan.on.write_key(row, &mut key)?;
        }
        Ok((key, task))
    }

    /// Takes a change to the table that the step reads as its input.
    fn change_record(&mut self, change: RowChange<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let mut old = change.old.and_then(|row| Some((self.place(change.key, row).ok()?, row.record)));
        let new = change.new.map(|row| self.place(change.key, row).map(|place| (place, row.record))).transpose()?;
        if let Some(((key, task), record)) = old.take_if(|(from, _)| new.as_ref().is_none_or(|(to, _)| to != from)) {
            let delete = self.changes.attach(&key, Some(record), &record.tombstone(change.watermark));
            writer.write(task, &[RECORD], Some(&delete));
        }
        if let Some(((key, task), record)) = new {
            writer.write(task, &self.payload, Some(&self.changes.attach(&key, old.map(|(_, old)| old), record)));
        }
        Ok(())
    }

    /// Takes a change to the table in which the step looks rows up.
    fn change_row(&mut self, change: RowChange<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let key_of = |row| match self.plan.table_key {
            Some(_) => table_key(self.plan, row).map_err(StepError::Bad),
            None => {
                let mut text = Vec::new();
                Ok(row_key_text(change.key, &mut text).map(|_| Some(text))?)
            }
        };
        let new = change.new.map(key_of).transpose()?.flatten();
        let old = change.old.and_then(|row| key_of(row).ok()?).filter(|old| Some(old) != new.as_ref());
        for (key, row, is_there) in [(old, change.old, false), (new, change.new, true)] {
            let Some((key, Row { record, .. })) = key.zip(row) else { continue };
            self.row.clear();
            value_of(record, &mut self.row);
            let (start, row) = (change.time.0.max(record.time.0), is_there.then_some(&self.row[..]));
            self.payload.clear();
            self.payload.push(CHANGE);
            self.payload.put_bytes(&key);
            Version { start, origin: record.origin, element: record.element, writer: Some(change.key), row }
                .encode(&mut self.payload);
            writer.write(self.matcher.route(&key), &self.payload, None);
        }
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
            writer.broadcast(&self.payload, None);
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

    fn take_change(
        &mut self,
        side: Side,
        change: RowChange<'_>,
        writer: &mut dyn ShuffleWriter,
    ) -> Result<(), StepError> {
        match side {
            Side::Left => self.change_record(change, writer),
            Side::Right => self.change_row(change, writer),
        }
    }

    fn inspect(&self, side: Side, row: Row<'_>) -> Vec<Notice> {
        match (side, table_key(self.plan, row)) {
            (Side::Left, _) => self.matcher.inspect_record(row),
            (_, Ok(Some(key))) => self.matcher.inspect_table_key(&key).into_iter().collect(),
            (_, Ok(None)) if self.plan.table_key.is_none() && !self.plan.reads_changes => {
                vec![keyless_rows(&self.plan.table)]
            }
            _ => Vec::new(),
        }
    }
}
