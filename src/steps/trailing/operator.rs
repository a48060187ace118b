//! `trailing`: each record at once, with aggregates over its group's recent records.
//!
//! Rows: cells for each millisecond, and for two coarser grids above that. Any stretch of time is a few dozen coarse
//! cells and some fine ones at its edges, so a busy group does not cost a pass over all its records each time.

use super::Trailing;
use crate::expr::Row;
use crate::format::edit::Edits;
use crate::model::event_time::Watermark;
use crate::model::notice::Notice;
use crate::model::record::Format;
use crate::model::wire::{Malformed, Reader};
use crate::state::Store;
use crate::steps::cell::{Cell, SetKey, key_times, row_key};
use crate::steps::combiner::{Combiner, Partial};
use crate::steps::operator::{KeyedOperator, Output, PreShuffle, ShuffleRecord, ShuffleWriter, Side, StepError};
use crate::steps::result::{edit, json_of};

/// Group, width, start → cell.
const CELL: u8 = b'C';

pub struct TrailingPreShuffle<'p>(Combiner<'p>);

impl<'p> TrailingPreShuffle<'p> {
    pub fn new(plan: &'p Trailing) -> Self {
        Self(Combiner::new(&plan.grouping))
    }
}

impl PreShuffle for TrailingPreShuffle<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        if row.record.time.is_behind(row.record.watermark) {
            return Err(StepError::Late);
        }
        Ok(self.0.send_alone(row, [0; 2], writer)?)
    }

    fn inspect(&self, _: Side, row: Row<'_>) -> Vec<Notice> {
        self.0.inspect(row)
    }
}

pub struct TrailingOperator<'p> {
    size: i64,
    /// The widths of the grids, finest first. Each divides the next.
    widths: Vec<i64>,
    watermark: Watermark,
    cell: Cell<'p>,
    /// The width and start of each cell that was merged.
    merged: Vec<[i64; 2]>,
    edits: Edits,
    ends: Vec<usize>,
    buffers: [Vec<u8>; 3],
}

impl<'p> TrailingOperator<'p> {
    pub fn new(plan: &'p Trailing) -> Self {
        let fine = (plan.size / 1_024).max(1);
        let mut widths = vec![1, fine, fine * 32];
        widths.dedup();
        let mut edits = Edits::default();
        plan.grouping.aggregates.names().enumerate().for_each(|(index, name)| edits.set(&[name.to_owned()], index));
        let cell = Cell::new(&plan.grouping.aggregates);
        let (merged, ends, buffers) = Default::default();
        Self { size: plan.size, widths, watermark: Watermark::NONE, cell, merged, edits, ends, buffers }
    }

    /// Merges the group's records in `from..to`, from the grid at `level` and those below it.
    fn gather(&mut self, group: &[u8], level: usize, from: i64, to: i64, store: &Store) -> Result<(), Malformed> {
        if from >= to {
            return Ok(());
        }
        let width = self.widths[level];
        let (start, end) = (from + (-from).rem_euclid(width), to - to.rem_euclid(width));
        if start >= end {
            return self.gather(group, level - 1, from, to, store);
        }
        let [low, high, _] = &mut self.buffers;
        row_key(low, CELL, group, &[width, start]);
        row_key(high, CELL, group, &[width, end]);
        let mut outcome = Ok(());
        store.scan(low, high, |row| {
            outcome = key_times(row.key).map(|times| self.merged.push(times)).and(self.cell.merge(Reader(row.value)));
            outcome.is_ok()
        });
        outcome?;
        self.gather(group, level.saturating_sub(1), from, start, store)?;
        self.gather(group, level.saturating_sub(1), end, to, store)
    }
}

impl KeyedOperator for TrailingOperator<'_> {
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let (partial, record) = (Partial::decode(received.payload)?, received.record.ok_or(Malformed)?);
        if record.time.is_behind(self.watermark) {
            return Err(StepError::Late);
        }
        let (group, time) = (partial.group, record.time.0);
        self.cell.reset();
        self.merged.clear();
        self.gather(group, self.widths.len() - 1, time - self.size + 1, time + 1, store)?;
        self.cell.merge_partial(&partial)?;
        if self.cell.has_sets() {
            self.cell.count_union(self.merged.iter().map(|times| SetKey(group, times)), partial.members(), store)?;
        }
        // The result comes first: if it cannot be made, the record is bad and must leave no trace.
        let [texts, wrapped, value] = &mut self.buffers;
        texts.clear();
        self.ends.clear();
        self.cell.finish(|_, result| {
            result.write_json(texts);
            self.ends.push(texts.len());
        })?;
        edit(&self.edits, json_of(record, wrapped), texts, &self.ends, value)?;
        for &width in &self.widths {
            let start = time - time.rem_euclid(width);
            self.cell.update(CELL, SetKey(group, &[width, start]), &partial, start + width - 1, store)?;
        }
        out.emit_with_value(record, value, Format::Json);
        Ok(())
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, _: &mut dyn Output) -> Result<bool, Malformed> {
        store.expire_through(watermark.behind(self.size).0);
        self.watermark = watermark;
        Ok(true)
    }

    fn output_watermark(&self) -> Watermark {
        self.watermark
    }
}
