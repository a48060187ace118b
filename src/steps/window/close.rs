//! The keyed operator of a window: panes in, results out.
//!
//! Rows: a cell for each group and pane, and a timer for each group and window that holds its next revision and
//! whether it has closed. A pane sets the timer of its first open window only; each window that closes sets the next.

use super::Window;
use super::bounds::Bounds;
use crate::model::event_time::Watermark;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::Store;
use crate::steps::cell::{Cell, SetKey, key_times, row_key};
use crate::steps::combiner::Partial;
use crate::steps::dirty::DirtyKeys;
use crate::steps::operator::{KeyedOperator, Output, ShuffleRecord, StepError};
use crate::steps::result::{Results, WindowFields};
use crate::steps::timers::{Timers, read_timer, timer_key};

/// Group, last end, first end → cell.
const PANE: u8 = b'P';
/// What the merge of a pane costs a transaction, in bytes. One result may take thousands.
const PANE_COST: usize = 4;

pub struct WindowOperator<'p> {
    plan: &'p Window,
    bounds: Bounds<'p>,
    timers: Timers,
    watermark: Watermark,
    output_watermark: Watermark,
    /// The timers of windows whose result must come out again before the next commit.
    dirty: DirtyKeys,
    cell: Cell<'p>,
    results: Results<'p>,
    keys: [Vec<u8>; 2],
    panes: Vec<[i64; 2]>,
}

#[derive(Clone, Copy, Default)]
struct Status {
    revision: u64,
    closed: bool,
}

impl Status {
    fn read(key: &[u8], store: &mut Store) -> Result<Option<Self>, Malformed> {
        let bits = store.get(key).map(|entry| Reader(entry.value).uint()).transpose()?;
        Ok(bits.map(|bits| Self { revision: bits >> 1, closed: bits & 1 == 1 }))
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_uint(self.revision << 1 | u64::from(self.closed));
        bytes
    }
}

impl<'p> WindowOperator<'p> {
    pub fn new(step: &'p str, plan: &'p Window) -> Self {
        Self {
            plan,
            bounds: Bounds::new(&plan.shape),
            timers: Timers::default(),
            watermark: Watermark::NONE,
            output_watermark: Watermark::NONE,
            dirty: DirtyKeys::default(),
            cell: Cell::new(&plan.grouping.aggregates),
            results: Results::new(step, &plan.grouping),
            keys: Default::default(),
            panes: Vec::new(),
        }
    }

    /// Windows that end at or before this take no more records.
    fn expired(&self) -> Watermark {
        self.watermark.behind(self.plan.allowed_lateness)
    }

    /// Makes sure that a window has its timer, whose key is left in `keys[0]`.
    fn open(&mut self, end: i64, group: &[u8], store: &mut Store) -> Result<Status, Malformed> {
        timer_key(&mut self.keys[0], end, group);
        let status = Status::read(&self.keys[0], store)?;
        if status.is_none() {
            self.timers.set(&self.keys[0], &[0], Some(end), store)?;
        }
        Ok(status.unwrap_or_default())
    }

    /// Gives a window's result, and says whether any of its records is also in the next window.
    fn publish(
        &mut self,
        timer: &[u8],
        status: Status,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<bool, Malformed> {
        let (end, group) = read_timer(timer)?;
        let start = self.bounds.start(end).ok_or(Malformed)?;
        let [from, to] = &mut self.keys;
        row_key(from, PANE, group, &[end]);
        row_key(to, PANE, group, &[end + self.bounds.slide().map_or(1, |_| end - start)]);
        self.cell.reset();
        self.panes.clear();
        let mut outcome = Ok(());
        store.scan(from, to, |pane| {
            outcome = key_times(pane.key).and_then(|[last, first]| {
                if first > end {
                    return Ok(());
                }
                self.panes.push([last, first]);
                self.cell.merge(Reader(pane.value))
            });
            outcome.is_ok()
        });
        outcome?;
        out.charge(self.panes.len() * PANE_COST);
        if self.panes.len() > 1 && self.cell.has_sets() {
            self.cell.count_union(self.panes.iter().map(|pane| SetKey(group, pane)), std::iter::empty(), store)?;
        }
        let closed = self.plan.updates.then_some(status.closed);
        self.results.window(WindowFields { start, end, revision: status.revision, closed }, group, &self.cell, out)?;
        // While an earlier window has yet to close, this one's timer must stay, or that would open it anew.
        if status.closed && end <= self.expired().0 && !self.timers.any_due(end - 1) {
            store.delete(timer);
        } else {
            store.put(timer, &Status { revision: status.revision + 1, ..status }.encode(), Some(end));
        }
        Ok(self.panes.last().is_some_and(|&[last, _]| last > end))
    }

    fn close(&mut self, timer: &[u8], store: &mut Store, out: &mut dyn Output) -> Result<(), Malformed> {
        let Some(status) = Status::read(timer, store)?.filter(|status| !status.closed) else { return Ok(()) };
        self.dirty.remove(timer, store);
        if self.publish(timer, Status { closed: true, ..status }, store, out)? {
            let (end, group) = read_timer(timer)?;
            self.open(end + self.bounds.slide().ok_or(Malformed)?, group, store)?;
        }
        Ok(())
    }

    /// Gives the changed windows that end at or before `through`, and says whether all of them fitted.
    fn revise(&mut self, through: i64, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        while let Some(timer) = self.dirty.first()
            && read_timer(timer)?.0 <= through
        {
            if out.must_suspend() {
                return Ok(false);
            }
            let timer = self.dirty.pop_first(store).expect("there is a first");
            if let Some(status) = Status::read(&timer, store)? {
                self.publish(&timer, status, store, out)?;
            }
        }
        Ok(true)
    }
}

impl KeyedOperator for WindowOperator<'_> {
    /// The cursor is the end of the next window that the pane is in.
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let partial = Partial::decode(received.payload)?;
        let [first, last] = partial.span;
        // Only an added partition can be behind this task. The store's horizon is ahead if the lateness was raised.
        let expired = self.expired().0.max(store.horizon());
        if last <= expired {
            return Err(StepError::Late);
        }
        let mut first = if first <= expired { self.bounds.first_end_after(expired, last) } else { first };
        match received.cursor {
            None => self.cell.update(PANE, SetKey(partial.group, &[last, first]), &partial, last, store)?,
            Some(cursor) => first = i64::from_be_bytes(Reader(cursor).array()?),
        }
        for end in (first..=last).step_by(self.bounds.slide().unwrap_or(1) as usize) {
            if end > first && out.is_full(store) && out.must_suspend() {
                return Err(StepError::OutputFull(end.to_be_bytes().into()));
            }
            if self.open(end, partial.group, store)?.closed || self.plan.updates {
                self.dirty.insert(&self.keys[0], out);
            } else if end > self.watermark.0 {
                break;
            }
        }
        Ok(())
    }

    fn prefetch(&self, payload: &[u8], store: &mut Store) {
        store.queue_prefetch(&[PANE], Partial::group_of(payload));
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        self.watermark = watermark;
        self.dirty.load(store);
        while self.timers.any_due(watermark.0) {
            if out.is_full(store) {
                return Ok(false);
            }
            for timer in self.timers.take_earliest(store)? {
                if out.is_full(store) {
                    return self.timers.rewind(&timer).map(|()| false);
                }
                self.close(&timer, store, out)?;
            }
        }
        if !self.revise(self.expired().0, store, out)? {
            return Ok(false);
        }
        self.output_watermark = self.expired();
        store.expire_through(self.output_watermark.0);
        Ok(true)
    }

    fn flush(&mut self, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed> {
        let is_done = self.revise(i64::MAX, store, out)?;
        self.dirty.save(store);
        Ok(is_done)
    }

    fn output_watermark(&self) -> Watermark {
        self.output_watermark
    }

    fn next_due(&self) -> Option<i64> {
        self.timers.next_time()
    }
}
