//! `aggregate`: running totals.
//!
//! Rows: a cell for each group and, with a `retention`, a timer at a time that was once the group's newest. No row has
//! a stamp, so the store's horizon serves to keep the outgoing watermark across a restart.

use super::Totals;
use crate::expr::Row;
use crate::model::event_time::{EventTime, Watermark};
use crate::model::notice::Notice;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::cell::{Cell, SetKey, row_key};
use crate::steps::combiner::{Combiner, Partial};
use crate::steps::dirty::DirtyKeys;
use crate::steps::operator::{KeyedOperator, Output, PreShuffle, ShuffleRecord, ShuffleWriter, Side, StepError};
use crate::steps::result::Results;
use crate::steps::timers::{Timers, read_timer, timer_key};

/// Group → newest time, whether it has a timer, cell.
const GROUP: u8 = b'G';

/// Groups whose newest record is at or before this are forgotten at `watermark`.
fn forgotten_through(plan: &Totals, watermark: Watermark) -> i64 {
    plan.retention.map_or(i64::MIN, |retention| watermark.behind(retention).0)
}

/// Combines the records of a group. The span is the watermark that the first came with, and the newest time.
pub struct TotalsPreShuffle<'p> {
    plan: &'p Totals,
    combiner: Combiner<'p>,
}

impl<'p> TotalsPreShuffle<'p> {
    pub fn new(plan: &'p Totals) -> Self {
        Self { plan, combiner: Combiner::new(&plan.grouping) }
    }
}

impl PreShuffle for TotalsPreShuffle<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let (time, watermark) = (row.record.time.0, row.record.watermark);
        let index = self.combiner.read(row, [0; 2], writer)?;
        // The group may be forgotten between two records, and only the keyed operator can tell.
        let held = self.combiner.span(index).filter(|&[_, newest]| newest > forgotten_through(self.plan, watermark));
        if held.is_none() {
            self.combiner.send(index, None, writer);
        }
        self.combiner.add(index, held.map_or([watermark.0, time], |[first, newest]| [first, newest.max(time)]));
        Ok(())
    }

    fn inspect(&self, _: Side, row: Row<'_>) -> Vec<Notice> {
        self.combiner.inspect(row)
    }

    fn is_holding(&self) -> bool {
        self.combiner.is_holding()
    }

    fn flush(&mut self, writer: &mut dyn ShuffleWriter) {
        self.combiner.flush(writer);
    }
}

pub struct TotalsOperator<'p> {
    plan: &'p Totals,
    timers: Timers,
    watermark: Watermark,
    output_watermark: Watermark,
    /// The groups whose totals must come out before the next commit.
    dirty: DirtyKeys,
    cell: Cell<'p>,
    results: Results<'p>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'p> TotalsOperator<'p> {
    pub fn new(step: &'p str, plan: &'p Totals) -> Self {
        Self {
            plan,
            timers: Timers::default(),
            watermark: Watermark::NONE,
            output_watermark: Watermark::NONE,
            dirty: DirtyKeys::default(),
            cell: Cell::new(&plan.grouping.aggregates),
            results: Results::new(step, &plan.grouping),
            key: Vec::new(),
            value: Vec::new(),
        }
    }

    /// Reads a group into `cell` and its key into `key`. Gives its newest time, and whether it has a timer.
    fn load(&mut self, group: &[u8], store: &mut Store) -> Result<Option<(i64, bool)>, Malformed> {
        self.cell.reset();
        row_key(&mut self.key, GROUP, group, &[]);
        let Some(row) = store.get(&self.key) else { return Ok(None) };
        let mut reader = Reader(row.value);
        let head = (reader.int()?, reader.byte()? == 1);
        self.cell.merge(reader).map(|()| Some(head))
    }

    /// Gives the totals of the group that was just loaded.
    fn publish(&mut self, group: &[u8], newest: i64, store: &Store, out: &mut dyn Output) -> Result<(), Malformed> {
        // Totals take records of any age, but must not themselves be late for the next step.
        let time = if store.horizon() == Watermark::END.0 { newest } else { newest.max(store.horizon()) };
        self.results.write(None, EventTime(time), group, &self.cell, out)
    }

    /// Forgets the group that was just loaded. Totals that never came out do so first. Says whether it got through
    /// the group's members before the transaction was full.
    fn forget(
        &mut self,
        group: &[u8],
        newest: i64,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<bool, Malformed> {
        if self.dirty.remove(group, store) {
            self.publish(group, newest, store, out)?;
        }
        self.cell.reset();
        let is_done = self.cell.remove_members(SetKey(group, &[]), None, store, out)?;
        if is_done {
            store.delete(&self.key);
        }
        Ok(is_done)
    }

    /// Says whether the timer is done with. If not, it must fire again.
    fn fire(&mut self, timer: &[u8], through: i64, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        let (_, group) = read_timer(timer)?;
        match self.load(group, store)? {
            Some((newest, _)) if newest > through => self.set_timer(group, newest, store)?,
            Some((newest, _)) if !self.forget(group, newest, store, out)? => return Ok(false),
            _ => {}
        }
        store.delete(timer);
        Ok(true)
    }

    fn set_timer(&mut self, group: &[u8], newest: i64, store: &mut Store) -> Result<(), Malformed> {
        timer_key(&mut self.value, newest, group);
        self.timers.set(&self.value, &[], None, store)
    }
}

impl KeyedOperator for TotalsOperator<'_> {
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let partial = Partial::decode(received.payload)?;
        let (group, [watermark, mut newest]) = (partial.group, partial.span);
        let mut has_timer = false;
        match self.load(group, store)? {
            Some((kept, _)) if kept <= forgotten_through(self.plan, Watermark(watermark)) => {
                self.forget(group, kept, store, out)?.then_some(()).ok_or(StepError::OutputFull(Vec::new()))?;
            }
            Some((kept, timer)) => (newest, has_timer) = (newest.max(kept), timer),
            None => {}
        }
        if self.plan.retention.is_some() && !has_timer {
            self.set_timer(group, newest, store)?;
        }
        self.cell.absorb(&partial, SetKey(group, &[]), None, store)?;
        self.value.clear();
        self.value.put_int(newest);
        self.value.push(u8::from(self.plan.retention.is_some()));
        self.cell.encode(&mut self.value);
        store.put(&self.key, &self.value, None);
        self.dirty.insert(group, out);
        Ok(())
    }

    fn prefetch(&self, payload: &[u8], store: &mut Store) {
        store.queue_prefetch(&[GROUP], Partial::group_of(payload));
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        let through = forgotten_through(self.plan, watermark);
        self.dirty.load(store);
        while self.timers.any_due(through) {
            if out.is_full(store) {
                return Ok(false);
            }
            for timer in self.timers.take_due(through, store)? {
                if out.is_full(store) || !self.fire(&timer, through, store, out)? {
                    return self.timers.rewind(&timer).map(|()| false);
                }
            }
        }
        self.watermark = watermark;
        if self.dirty.first().is_none() {
            self.flush(store, out)?;
        }
        Ok(true)
    }

    fn flush(&mut self, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        while !out.must_suspend()
            && let Some(group) = self.dirty.pop_first(store)
        {
            if let Some((newest, _)) = self.load(&group, store)? {
                self.publish(&group, newest, store, out)?;
            }
        }
        if self.dirty.first().is_some() {
            self.dirty.save(store);
            return Ok(false);
        }
        self.output_watermark = self.watermark;
        store.expire_through(self.output_watermark.0);
        Ok(true)
    }

    fn output_watermark(&self) -> Watermark {
        self.output_watermark
    }
}
