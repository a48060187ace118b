//! `aggregate`: running totals.
//!
//! Rows: a cell for each group and, with a `retention`, a timer at a time that was once the group's newest. No row has
//! a stamp, so the store's horizon serves to keep the outgoing watermark across a restart.

use std::collections::BTreeSet;

use super::cell::{Cell, Owner, row_key};
use super::combiner::{Combiner, Partial};
use super::result::Results;
use super::timers::{Timers, read_timer, timer_key};
use super::{Back, Front, Output, Shipment, Shipper, StepError};
use crate::expr::Row;
use crate::model::event_time::{EventTime, Watermark};
use crate::model::wire::{Malformed, Put, Reader};
use crate::plan::{Side, step};
use crate::state::Store;

/// Group → newest time, whether it has a timer, cell.
const GROUP: u8 = b'G';

/// Groups whose newest record is at or before this are forgotten at `watermark`.
fn forgotten_through(plan: &step::Totals, watermark: Watermark) -> i64 {
    plan.retention.map_or(i64::MIN, |retention| watermark.behind(retention).0)
}

/// Combines the records of a group. The span is the watermark that the first came with, and the newest time.
pub struct Changes<'p> {
    plan: &'p step::Totals,
    combiner: Combiner<'p>,
}

impl<'p> Changes<'p> {
    pub fn new(plan: &'p step::Totals) -> Self {
        Self { plan, combiner: Combiner::new(&plan.grouping) }
    }
}

impl Front for Changes<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, shipper: &mut dyn Shipper) -> Result<(), StepError> {
        let (time, watermark) = (row.record.time.0, row.record.watermark);
        let index = self.combiner.read(row, [0; 2], shipper)?;
        // The group may be forgotten between two records, and only the back half can tell.
        let held = self.combiner.span(index).filter(|&[_, newest]| newest > forgotten_through(self.plan, watermark));
        if held.is_none() {
            self.combiner.ship(index, None, shipper);
        }
        self.combiner.add(index, held.map_or([watermark.0, time], |[first, newest]| [first, newest.max(time)]));
        Ok(())
    }

    fn is_holding(&self) -> bool {
        self.combiner.is_holding()
    }

    fn flush(&mut self, shipper: &mut dyn Shipper) {
        self.combiner.flush(shipper);
    }
}

pub struct Totals<'p> {
    plan: &'p step::Totals,
    timers: Timers,
    watermark: Watermark,
    promise: Watermark,
    /// The groups whose totals must come out before the next commit.
    changed: BTreeSet<Vec<u8>>,
    cell: Cell<'p>,
    results: Results<'p>,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'p> Totals<'p> {
    pub fn new(step: &'p str, plan: &'p step::Totals) -> Self {
        Self {
            plan,
            timers: Timers::default(),
            watermark: Watermark::NONE,
            promise: Watermark::NONE,
            changed: BTreeSet::new(),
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

    /// Forgets the group that was just loaded. Totals that never came out do so first.
    fn forget(&mut self, group: &[u8], newest: i64, store: &mut Store, out: &mut dyn Output) -> Result<(), Malformed> {
        if self.changed.remove(group) {
            self.publish(group, newest, store, out)?;
        }
        store.delete(&self.key);
        self.cell.reset();
        self.cell.remove_members(Owner(group, &[]), None, store)
    }

    fn set_timer(&mut self, group: &[u8], newest: i64, store: &mut Store) -> Result<(), Malformed> {
        timer_key(&mut self.value, newest, group);
        self.timers.set(&self.value, &[], None, store)
    }
}

impl Back for Totals<'_> {
    fn receive(&mut self, shipment: Shipment<'_>, store: &mut Store, out: &mut dyn Output) -> Result<(), StepError> {
        let partial = Partial::decode(shipment.payload)?;
        let (group, [watermark, mut newest]) = (partial.group, partial.span);
        let mut has_timer = false;
        match self.load(group, store)? {
            Some((kept, _)) if kept <= forgotten_through(self.plan, Watermark(watermark)) => {
                self.forget(group, kept, store, out)?
            }
            Some((kept, timer)) => (newest, has_timer) = (newest.max(kept), timer),
            None => {}
        }
        if self.plan.retention.is_some() && !has_timer {
            self.set_timer(group, newest, store)?;
        }
        self.cell.absorb(&partial, Owner(group, &[]), None, store)?;
        self.value.clear();
        self.value.put_int(newest);
        self.value.push(u8::from(self.plan.retention.is_some()));
        self.cell.encode(&mut self.value);
        store.put(&self.key, &self.value, None);
        if !self.changed.contains(group) {
            self.changed.insert(group.to_vec());
        }
        Ok(())
    }

    fn foresee(&self, payload: &[u8], store: &mut Store) {
        store.expect(&[GROUP], Partial::group_of(payload));
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        let through = forgotten_through(self.plan, watermark);
        while self.timers.any_due(through) {
            if out.is_full() {
                return Ok(false);
            }
            for timer in self.timers.take_due(through, store)? {
                let (_, group) = read_timer(&timer)?;
                store.delete(&timer);
                match self.load(group, store)? {
                    Some((newest, _)) if newest <= through => self.forget(group, newest, store, out)?,
                    Some((newest, _)) => self.set_timer(group, newest, store)?,
                    None => {}
                }
            }
        }
        self.watermark = watermark;
        if self.changed.is_empty() {
            self.flush(store, out)?;
        }
        Ok(true)
    }

    fn flush(&mut self, store: &mut Store, out: &mut dyn Output) -> Result<(), Malformed> {
        while let Some(group) = self.changed.pop_first() {
            if let Some((newest, _)) = self.load(&group, store)? {
                self.publish(&group, newest, store, out)?;
            }
        }
        self.promise = self.watermark;
        store.expire_through(self.promise.0);
        Ok(())
    }

    fn promise(&self) -> Watermark {
        self.promise
    }
}
