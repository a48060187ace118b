//! Flow control: which tasks read, which pause, which are idle, and which have work to do that needs no input.

use super::alignment::{Peer, WatermarkAlignment};
use super::context::Context;
use super::fault::Fault;
use super::ports::{Fetcher, TxnProducer};
use super::shared::Directives;
use super::tasks::TaskSet;
use super::transaction::{Committer, Enlisted, Workload};
use crate::engine::TaskId;
use crate::model::event_time::Watermark;

/// How often source tasks are compared with their peers, in milliseconds.
const ALIGNMENT_INTERVAL: i64 = 10;

pub struct FlowControl<'p> {
    cx: Context<'p>,
    /// The tick of the last alignment, and that of the offsets snapshot which it used.
    aligned_at: i64,
    snapshot_taken: i64,
}

impl<'p> FlowControl<'p> {
    pub fn new(cx: Context<'p>) -> Self {
        Self { aligned_at: cx.clock.ticks(), snapshot_taken: i64::MIN, cx }
    }

    pub fn apply(
        &mut self,
        directives: &Directives,
        work: &mut Workload<'p>,
        committer: &mut Committer<'p, impl TxnProducer>,
        fetcher: &mut impl Fetcher,
    ) -> Result<(), Fault> {
        retry_held_tasks(work, committer, fetcher)?;
        if self.cx.clock.ticks() >= self.aligned_at + ALIGNMENT_INTERVAL {
            self.align_sources(directives, work);
        }
        let Workload { open, tasks, local_shuffle, blocks, .. } = work;
        let ends_time = directives.run.as_ref().is_some_and(|run| run.drain) && blocks.halted().is_none();
        // Later stages go first, so that a large fan-out does not take all the room from the tasks that read it.
        for task in tasks.running_mut().rev() {
            if task.engine.is_behind() {
                let Enlisted { task, env } = open.enlist(task);
                task.engine.resume(env);
            }
            task.follow(directives, fetcher)?;
            if ends_time
                && task.is_at_end()
                && !task.is_replaying(directives)
                && task.engine.watermark() != Watermark::END
            {
                let Enlisted { task, env } = open.enlist(task);
                task.engine.raise(Watermark::END, env);
            }
            let has_handles = !open.contains(task.id()) && !task.checkpoint.handles.is_empty();
            if has_handles && (directives.closing || committer.is_sink_due(task, open.now())) {
                open.enlist(task);
            }
        }
        if !committer.is_in_transaction() {
            local_shuffle.refresh_ends(tasks, fetcher)?;
        }
        let awaited = local_shuffle.awaited_stage(tasks);
        for task in tasks.running_mut() {
            let is_paused = awaited.is_some_and(|stage| task.id().stage < stage)
                || task.alignment.as_ref().is_some_and(WatermarkAlignment::is_paused);
            task.set_fetching(task.wants_input() && !is_paused, fetcher)?;
        }
        Ok(())
    }

    /// Pauses the source tasks that are far ahead of their peers, and raises the watermarks of the idle ones.
    fn align_sources(&mut self, directives: &Directives, Workload { open, tasks, .. }: &mut Workload<'p>) {
        let pipeline = self.cx.pipeline;
        self.aligned_at = self.cx.clock.ticks();
        let is_new_snapshot =
            std::mem::replace(&mut self.snapshot_taken, directives.snapshot.taken) != directives.snapshot.taken;
        for (stage, source) in pipeline.plan.sources.iter().enumerate().filter(|(_, source)| !source.peers.is_empty()) {
            let ids: Vec<_> = source.peers.iter().flat_map(|&peer| pipeline.layout.tasks_of(peer)).collect();
            let peers: Vec<_> = ids.iter().map(|&id| self.peer(id, tasks, directives)).collect();
            for task in tasks.running_mut().filter(|task| task.id().stage == stage) {
                let (id, was_idle) = (task.id(), task.is_idle());
                let Some(alignment) = &mut task.alignment else { continue };
                // A task is never ahead of itself, so only idleness needs the task left out of its peers.
                alignment.judge_lead(&peers);
                if !is_new_snapshot {
                    continue;
                }
                let others: Vec<_> =
                    ids.iter().zip(&peers).filter(|(other, _)| **other != id).map(|(_, peer)| *peer).collect();
                // Without a snapshot an added partition would seem to have caught up. Its records would be combined,
                // found late after the shuffle, and set aside without their values.
                if !directives.snapshot.tasks.is_empty() {
                    task.engine.compare_with_peers(others.iter().map(|peer| peer.watermark).max().unwrap_or_default());
                }
                let (next, own) = (task.engine.next().offset, task.engine.watermark());
                let raised = alignment.judge_idleness(source, (id, next, own), &directives.snapshot, &others);
                if let Some(raised) = raised.filter(|&raised| raised > own) {
                    let Enlisted { task, env } = open.enlist(task);
                    task.engine.raise(raised, env);
                    task.checkpoint.raises.add(next, raised);
                } else if task.is_idle() != was_idle {
                    open.enlist(task);
                }
            }
        }
    }

    fn peer(&self, id: TaskId, tasks: &TaskSet<'p>, directives: &Directives) -> Peer {
        let offsets = directives.snapshot.tasks.get(&id).copied().unwrap_or_default();
        let run_end = directives.run.as_ref().map_or(i64::MAX, |run| run.end_of(self.cx.pipeline.plan, id));
        let local =
            tasks.get_active(id).map(|task| (task.engine.next().offset, task.engine.watermark(), task.is_idle()));
        let committed = offsets.committed.map(|(next, note)| (next, note.watermark, note.idle));
        let (next, watermark, idle) = local.or(committed).unwrap_or_default();
        Peer {
            watermark,
            idle: idle && next >= offsets.end,
            has_backlog: next < offsets.end.min(run_end),
            is_local: local.is_some(),
        }
    }
}

/// Lets held tasks try again once their pause is over, and has each task commit any change in why it is blocked.
fn retry_held_tasks<'p>(
    Workload { open, tasks, blocks, .. }: &mut Workload<'p>,
    committer: &mut Committer<'p, impl TxnProducer>,
    fetcher: &mut impl Fetcher,
) -> Result<(), Fault> {
    let changed = blocks.advance(tasks);
    if !changed.is_empty() {
        // The settings of a sink's topic may have been mended.
        committer.refresh_limits(open)?;
    }
    for (id, stop) in changed {
        let task = &mut tasks[id];
        // The task has dropped the messages past its stop, so the fetcher must go back for them.
        task.set_fetching(false, fetcher)?;
        (task.engine.stop_before, task.engine.is_paused) = (stop, false);
        if let Some(task) = tasks.get_running_mut(id) {
            let Enlisted { task, env } = open.enlist(task);
            task.engine.resume(env);
        }
    }
    for task in tasks.running_mut() {
        let blocked = blocks.of(task.id());
        if task.checkpoint.blocked.as_ref() != blocked {
            open.enlist(task).task.checkpoint.blocked = blocked.cloned();
        }
    }
    Ok(())
}
