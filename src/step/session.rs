//! `window` with a `gap`: sessions.
//!
//! Rows: each open session under its group and the time of its last record, and a timer at a time that the session
//! once ended at. A timer that finds its session longer is set again, so a growing session does not move its timer.

use super::cell::{Cell, Owner, key_times, row_key};
use super::combiner::{Combiner, Partial};
use super::result::{Results, WindowFields};
use super::timers::{Timers, read_timer, timer_key};
use super::{Back, Front, Output, Shipment, Shipper, StepError};
use crate::expr::Row;
use crate::model::event_time::Watermark;
use crate::model::wire::{Malformed, Put, Reader};
use crate::plan::Side;
use crate::plan::step::Session;
use crate::state::Store;

/// Group, last time → first time, id, cell.
const SESSION: u8 = b'S';

/// Combines records of a group that come one after another and share a session. The span is their first and last time.
pub struct Bursts<'p> {
    gap: i64,
    combiner: Combiner<'p>,
}

impl<'p> Bursts<'p> {
    pub fn new(plan: &'p Session) -> Self {
        Self { gap: plan.gap, combiner: Combiner::new(&plan.grouping) }
    }
}

impl Front for Bursts<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, shipper: &mut dyn Shipper) -> Result<(), StepError> {
        if row.record.time.is_behind(row.record.watermark) {
            return Err(StepError::Late);
        }
        let time = row.record.time.0;
        if shipper.is_catching_up() {
            return Ok(self.combiner.ship_alone(row, [time; 2], shipper)?);
        }
        let index = self.combiner.read(row, [0; 2], shipper)?;
        let burst =
            self.combiner.span(index).filter(|[first, last]| (first - self.gap..=last + self.gap).contains(&time));
        if burst.is_none() {
            self.combiner.ship(index, None, shipper);
        }
        self.combiner.add(index, burst.map_or([time; 2], |[first, last]| [first.min(time), last.max(time)]));
        Ok(())
    }

    fn is_holding(&self) -> bool {
        self.combiner.is_holding()
    }

    fn flush(&mut self, shipper: &mut dyn Shipper) {
        self.combiner.flush(shipper);
    }
}

struct Stored {
    first: i64,
    last: i64,
    /// Names its members: a time in the session, which stays while the session grows.
    id: i64,
    cell: std::ops::Range<usize>,
}

pub struct Sessions<'p> {
    gap: i64,
    timers: Timers,
    watermark: Watermark,
    promise: Watermark,
    cell: Cell<'p>,
    results: Results<'p>,
    /// The sessions that [`Self::find`] found, and their cells.
    found: Vec<Stored>,
    cells: Vec<u8>,
    buffers: [Vec<u8>; 2],
}

impl<'p> Sessions<'p> {
    pub fn new(step: &'p str, plan: &'p Session) -> Self {
        Self {
            gap: plan.gap,
            timers: Timers::default(),
            watermark: Watermark::NONE,
            promise: Watermark::NONE,
            cell: Cell::new(&plan.grouping.aggregates),
            results: Results::new(step, &plan.grouping),
            found: Vec::new(),
            cells: Vec::new(),
            buffers: Default::default(),
        }
    }

    /// Finds the group's sessions whose records reach into `from..=through`.
    fn find(&mut self, group: &[u8], from: i64, through: i64, store: &Store) -> Result<(), Malformed> {
        let [low, high] = &mut self.buffers;
        row_key(low, SESSION, group, &[from]);
        row_key(high, SESSION, group, &[i64::MAX]);
        self.found.clear();
        self.cells.clear();
        let mut outcome = Ok(true);
        store.scan(low, high, |row| {
            let mut reader = Reader(row.value);
            outcome = key_times(row.key).and_then(|[last]| {
                let (first, id, start) = (last - reader.int()?, last - reader.int()?, self.cells.len());
                if first <= through {
                    self.cells.extend_from_slice(reader.0);
                    self.found.push(Stored { first, last, id, cell: start..self.cells.len() });
                }
                Ok(last < through)
            });
            outcome == Ok(true)
        });
        outcome.map(drop)
    }

    fn set_timer(&mut self, group: &[u8], last: i64, store: &mut Store) -> Result<(), Malformed> {
        timer_key(&mut self.buffers[0], last, group);
        self.timers.set(&self.buffers[0], &[], None, store)
    }

    /// Sessions whose last record is at or before this have closed: the watermark is past their end.
    fn closed_through(&self) -> i64 {
        self.watermark.behind(self.gap + 1).0
    }

    fn fire(&mut self, timer: &[u8], store: &mut Store, out: &mut dyn Output) -> Result<(), Malformed> {
        let (time, group) = read_timer(timer)?;
        store.delete(timer);
        self.find(group, time, time, store)?;
        let Some(session) = self.found.pop() else { return Ok(()) };
        if session.last > self.closed_through() {
            return self.set_timer(group, session.last, store);
        }
        self.cell.reset();
        self.cell.merge(Reader(&self.cells[session.cell]))?;
        let window = WindowFields { start: session.first, end: session.last + self.gap, revision: 0, closed: None };
        self.results.window(window, group, &self.cell, out)?;
        row_key(&mut self.buffers[0], SESSION, group, &[session.last]);
        store.delete(&self.buffers[0]);
        self.cell.remove_members(Owner(group, &[session.id]), None, store)
    }
}

impl Back for Sessions<'_> {
    fn receive(&mut self, shipment: Shipment<'_>, store: &mut Store, _: &mut dyn Output) -> Result<(), StepError> {
        let partial = Partial::decode(shipment.payload)?;
        let (group, [first, last]) = (partial.group, partial.span);
        if first < self.watermark.0 {
            return Err(StepError::Late);
        }
        self.find(group, first - self.gap, last + self.gap, store)?;
        let first = self.found.first().map_or(first, |session| session.first.min(first));
        let last = self.found.last().map_or(last, |session| session.last.max(last));

        // The session with the most members keeps them, and is merged last so that the counts are its own.
        if self.found.len() > 1 && self.cell.has_sets() {
            self.found.sort_by_cached_key(|session| {
                self.cell.merge(Reader(&self.cells[session.cell.clone()])).map(|()| self.cell.members()).ok()
            });
        }
        let id = self.found.last().map_or(first, |session| session.id);
        self.cell.reset();
        for session in &self.found {
            self.cell.merge(Reader(&self.cells[session.cell.clone()]))?;
        }
        let [key, value] = &mut self.buffers;
        for session in &self.found {
            if session.id != id {
                self.cell.remove_members(Owner(group, &[session.id]), Some(Owner(group, &[id])), store)?;
            }
            if session.last != last {
                row_key(key, SESSION, group, &[session.last]);
                store.delete(key);
            }
        }
        self.cell.absorb(&partial, Owner(group, &[id]), None, store)?;
        row_key(key, SESSION, group, &[last]);
        value.clear();
        value.put_int(last - first);
        value.put_int(last - id);
        self.cell.encode(value);
        store.put(key, value, None);
        if self.found.is_empty() {
            self.set_timer(group, last, store)?;
        }
        Ok(())
    }

    fn foresee(&self, payload: &[u8], store: &mut Store) {
        store.expect(&[SESSION], Partial::group_of(payload));
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        self.watermark = watermark;
        while self.timers.any_due(self.closed_through()) {
            if out.is_full() {
                return Ok(false);
            }
            for timer in self.timers.take_due(self.closed_through(), store)? {
                self.fire(&timer, store, out)?;
            }
        }
        self.promise = watermark.behind(1);
        Ok(true)
    }

    fn promise(&self) -> Watermark {
        self.promise
    }

    fn next_due(&self) -> Option<i64> {
        self.timers.next_time().map(|last| last + self.gap + 1)
    }
}
