//! `window` with a `gap`: sessions.
//!
//! Rows: each open session under its group and the time of its last record, and a timer at a time that the session
//! once ended at. A timer that finds its session longer is set again, so a growing session does not move its timer.

use super::Session;
use crate::expr::Row;
use crate::model::event_time::Watermark;
use crate::model::notice::Notice;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::cell::{Cell, SetKey, key_times, row_key};
use crate::steps::combiner::{Combiner, Partial};
use crate::steps::operator::{KeyedOperator, Output, PreShuffle, ShuffleRecord, ShuffleWriter, Side, StepError};
use crate::steps::result::{Results, WindowFields};
use crate::steps::timers::{Timers, read_timer, timer_key};

/// Group, last time → first time, id, cell.
const SESSION: u8 = b'S';

/// Combines records of a group that come one after another and share a session. The span is their first and last time.
pub struct SessionPreShuffle<'p> {
    gap: i64,
    combiner: Combiner<'p>,
}

impl<'p> SessionPreShuffle<'p> {
    pub fn new(plan: &'p Session) -> Self {
        Self { gap: plan.gap, combiner: Combiner::new(&plan.grouping) }
    }
}

impl PreShuffle for SessionPreShuffle<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        if row.record.time.is_behind(row.record.watermark) {
            return Err(StepError::Late);
        }
        let time = row.record.time.0;
        if writer.is_catching_up() {
            return Ok(self.combiner.send_alone(row, [time; 2], writer)?);
        }
        let index = self.combiner.read(row, [0; 2], writer)?;
        let burst =
            self.combiner.span(index).filter(|[first, last]| (first - self.gap..=last + self.gap).contains(&time));
        if burst.is_none() {
            self.combiner.send(index, None, writer);
        }
        self.combiner.add(index, burst.map_or([time; 2], |[first, last]| [first.min(time), last.max(time)]));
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

struct Stored {
    first: i64,
    last: i64,
    /// Names its members: a time in the session, which stays while the session grows.
    id: i64,
    cell: std::ops::Range<usize>,
}

pub struct SessionOperator<'p> {
    gap: i64,
    timers: Timers,
    watermark: Watermark,
    output_watermark: Watermark,
    cell: Cell<'p>,
    results: Results<'p>,
    /// The sessions that [`Self::find`] found, and their cells.
    found: Vec<Stored>,
    cells: Vec<u8>,
    buffers: [Vec<u8>; 2],
}

impl<'p> SessionOperator<'p> {
    pub fn new(step: &'p str, plan: &'p Session) -> Self {
        Self {
            gap: plan.gap,
            timers: Timers::default(),
            watermark: Watermark::NONE,
            output_watermark: Watermark::NONE,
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

    /// Says whether the timer is done with. If not, it must fire again.
    fn fire(&mut self, timer: &[u8], store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        let (time, group) = read_timer(timer)?;
        self.find(group, time, time, store)?;
        match self.found.pop() {
            Some(session) if session.last > self.closed_through() => self.set_timer(group, session.last, store)?,
            Some(session) => {
                // No record can join a closed session, and its result needs only the sizes of its sets.
                if !self.cell.remove_members(SetKey(group, &[session.id]), None, store, out)? {
                    return Ok(false);
                }
                self.cell.reset();
                self.cell.merge(Reader(&self.cells[session.cell]))?;
                let (start, end) = (session.first, session.last + self.gap);
                self.results.window(WindowFields { start, end, revision: 0, closed: None }, group, &self.cell, out)?;
                row_key(&mut self.buffers[0], SESSION, group, &[session.last]);
                store.delete(&self.buffers[0]);
            }
            None => {}
        }
        store.delete(timer);
        Ok(true)
    }

    /// Stores `cell` as a session.
    fn put(&mut self, group: &[u8], [first, last, id]: [i64; 3], store: &mut Store) {
        let [key, value] = &mut self.buffers;
        row_key(key, SESSION, group, &[last]);
        value.clear();
        value.put_int(last - first);
        value.put_int(last - id);
        self.cell.encode(value);
        store.put(key, value, None);
    }

    /// Moves the members of the sessions that were found to the one that has the most, which ends up last in `found`.
    /// Says whether it got through all of them before the transaction was full.
    fn unite_members(&mut self, group: &[u8], store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        self.found.sort_by_cached_key(|session| {
            self.cell.merge(Reader(&self.cells[session.cell.clone()])).map(|()| self.cell.members()).ok()
        });
        let (heir, others) = self.found.split_last_mut().ok_or(Malformed)?;
        self.cell.reset();
        self.cell.merge(Reader(&self.cells[heir.cell.clone()]))?;
        let mut is_done = true;
        for Stored { id, .. } in others {
            is_done = is_done
                && self.cell.remove_members(SetKey(group, &[*id]), Some(SetKey(group, &[heir.id])), store, out)?;
        }
        heir.cell.start = self.cells.len();
        self.cell.encode(&mut self.cells);
        heir.cell.end = self.cells.len();
        let times = [heir.first, heir.last, heir.id];
        self.put(group, times, store);
        Ok(is_done)
    }
}

impl KeyedOperator for SessionOperator<'_> {
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let partial = Partial::decode(received.payload)?;
        let (group, [first, last]) = (partial.group, partial.span);
        if first < self.watermark.0 {
            return Err(StepError::Late);
        }
        self.find(group, first - self.gap, last + self.gap, store)?;
        let first = self.found.first().map_or(first, |session| session.first.min(first));
        let last = self.found.last().map_or(last, |session| session.last.max(last));
        if self.found.len() > 1 && self.cell.has_sets() && !self.unite_members(group, store, out)? {
            return Err(StepError::OutputFull(Vec::new()));
        }
        // The session that has the members is merged last, so that the counts are its own.
        let id = self.found.last().map_or(first, |session| session.id);
        self.cell.reset();
        for session in &self.found {
            self.cell.merge(Reader(&self.cells[session.cell.clone()]))?;
            if session.last != last {
                row_key(&mut self.buffers[0], SESSION, group, &[session.last]);
                store.delete(&self.buffers[0]);
            }
        }
        self.cell.absorb(&partial, SetKey(group, &[id]), None, store)?;
        self.put(group, [first, last, id], store);
        if self.found.is_empty() {
            self.set_timer(group, last, store)?;
        }
        Ok(())
    }

    fn prefetch(&self, payload: &[u8], store: &mut Store) {
        store.queue_prefetch(&[SESSION], Partial::group_of(payload));
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        self.watermark = watermark;
        while self.timers.any_due(self.closed_through()) {
            if out.is_full(store) {
                return Ok(false);
            }
            for timer in self.timers.take_due(self.closed_through(), store)? {
                if out.is_full(store) || !self.fire(&timer, store, out)? {
                    return self.timers.rewind(&timer).map(|()| false);
                }
            }
        }
        self.output_watermark = watermark.behind(1);
        Ok(true)
    }

    fn output_watermark(&self) -> Watermark {
        self.output_watermark
    }

    fn next_due(&self) -> Option<i64> {
        self.timers.next_time().map(|last| last + self.gap + 1)
    }
}
