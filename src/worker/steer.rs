//! Applies the board's orders to the tasks: which read, which end, which are idle, which must commit.

use super::Worker;
use super::board::Orders;
use super::fault::Fault;
use super::owned::Phase;
use super::pace::{Pace, Peer};
use super::ports::Log;
use crate::engine::TaskId;
use crate::model::event_time::Watermark;

/// How often tasks are compared with their peers, in milliseconds.
const PACE_INTERVAL: i64 = 10;

impl<L: Log> Worker<'_, L> {
    pub(super) fn steer(&mut self, orders: &Orders) -> Result<(), Fault> {
        let ticks = self.clock.ticks();
        if ticks >= self.paced + PACE_INTERVAL {
            self.paced = ticks;
            self.pace_sources(orders);
        }
        for (&id, owned) in self.owned.iter_mut().filter(|(_, owned)| owned.phase == Phase::Working) {
            if owned.task.is_behind() {
                owned.task.resume(&mut self.env);
                owned.dirty = true;
            }
            owned.floor.into_iter().for_each(|floor| owned.task.catch_up_to(floor));
            // Dead letters come first, since newer records would make more of them late.
            let is_replaying = orders.replay.awaits(self.pipeline.plan, id, owned.checkpoint.replayed.served);
            owned.wants_input = !owned.task.is_stopped() && !is_replaying;
            if owned.pace.is_some() {
                owned.end = orders.run.as_ref().map_or(i64::MAX, |run| run.end_of(self.pipeline.plan, id));
                let ends_time = orders.run.as_ref().is_some_and(|run| run.drain) && self.halt.is_none();
                if ends_time && !is_replaying && owned.is_at_end() && owned.task.watermark() != Watermark::END {
                    owned.task.raise(Watermark::END, &mut self.env);
                    owned.dirty = true;
                }
                let is_over = owned.is_at_end() || owned.task.watermark() == Watermark::END || orders.halted.is_some();
                owned.wants_input &= !is_over || (owned.has_rows_to_copy() && orders.halted.is_none());
            }
            if !owned.dirty && !owned.checkpoint.handles.is_empty() {
                let is_due = |sink| {
                    !owned.owner(sink).handles.is_empty() && self.sinks[&sink].is_due(owned.owner(sink), self.env.now)
                };
                owned.dirty = orders.closing || owned.sinks.iter().copied().any(is_due);
            }
        }
        self.find_shuffle_ends()?;
        let awaited = self.shortcuts.awaited(&self.owned);
        for (id, owned) in &mut self.owned {
            let is_paused =
                awaited.is_some_and(|stage| id.stage < stage) || owned.pace.as_ref().is_some_and(Pace::is_paused);
            owned.set_reading(owned.wants_input && !is_paused, &mut self.log)?;
        }
        Ok(())
    }

    fn pace_sources(&mut self, orders: &Orders) {
        let plan = self.pipeline.plan;
        let is_new = std::mem::replace(&mut self.surveyed, orders.survey.taken) != orders.survey.taken;
        for (stage, source) in plan.sources.iter().enumerate().filter(|(_, source)| !source.peers.is_empty()) {
            // A task's lead over itself is never counted, so only idleness needs it left out.
            let tasks = source.peers.iter().flat_map(|&peer| self.pipeline.layout.tasks_of(peer));
            let (ids, peers): (Vec<_>, Vec<_>) = tasks.map(|id| (id, self.peer(id, orders))).unzip();
            for (&id, owned) in
                self.owned.iter_mut().filter(|(id, owned)| id.stage == stage && owned.phase == Phase::Working)
            {
                let Some(pace) = &mut owned.pace else { continue };
                pace.judge_lead(&peers);
                if !is_new {
                    continue;
                }
                let others: Vec<_> =
                    ids.iter().zip(&peers).filter(|(other, _)| **other != id).map(|(_, peer)| *peer).collect();
                // Any sooner, and records that were combined here could be late after the shuffle, and lose their values.
                if !orders.survey.tasks.is_empty() {
                    owned.task.compare_with_peers(others.iter().map(|peer| peer.watermark).max().unwrap_or_default());
                }
                let (was_idle, next, own) = (pace.is_idle(), owned.task.next().offset, owned.task.watermark());
                let raised = pace.judge_idleness(source, (id, next, own), &orders.survey, &others);
                owned.dirty |= was_idle != pace.is_idle();
                if let Some(raised) = raised.filter(|&raised| raised > own) {
                    owned.task.raise(raised, &mut self.env);
                    owned.checkpoint.raises.add(next, raised);
                    owned.dirty = true;
                }
            }
        }
    }

    fn peer(&self, id: TaskId, orders: &Orders) -> Peer {
        let standing = orders.survey.tasks.get(&id).copied().unwrap_or_default();
        let end = standing.end.min(orders.run.as_ref().map_or(i64::MAX, |run| run.end_of(self.pipeline.plan, id)));
        let near = self.owned.get(&id).map(|owned| (owned.task.next().offset, owned.note()));
        let (next, note) = near.or(standing.committed).unwrap_or_default();
        Peer {
            watermark: note.watermark,
            idle: note.idle && next >= standing.end,
            has_backlog: next < end,
            near: near.is_some(),
        }
    }
}
