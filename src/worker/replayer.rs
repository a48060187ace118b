//! Serves a request to replay dead letters.
//!
//! Each letter is for one task, which reads the whole request and takes its own letters. The task's place in the
//! request is in its checkpoint, and so commits together with whatever the letters became.

use super::fault::Fault;
use super::pipeline::Pipeline;
use super::ports::{Bounds, Fetcher};
use super::shared::Directives;
use super::task::ActiveTask;
use super::transaction::{Enlisted, Workload};
use crate::engine::Progress;
use crate::engine::letter::Letter;

/// How many offsets are read at once. The worker does nothing else meanwhile.
const PAGE: i64 = 5_000;

/// Replays one page of the request, if any running task has yet to serve it.
pub fn replay_page(
    Pipeline { plan, layout, .. }: &Pipeline<'_>,
    directives: &Directives,
    Workload { open, tasks, awaited_schema, .. }: &mut Workload<'_>,
    fetcher: &mut impl Fetcher,
) -> Result<(), Fault> {
    let is_due = |task: &&mut ActiveTask<'_>| task.is_replaying(directives) && !task.engine.is_stopped();
    let next = tasks.running_mut().filter(is_due).map(|task| task.checkpoint.replayed.next()).min();
    let Some((partition, offset)) = next.filter(|_| !open.batch().is_full() && awaited_schema.is_none()) else {
        return Ok(());
    };
    let (first, last) = directives.replay.ranges.get(partition).copied().unwrap_or_default();
    let start = offset.max(first);
    let mut end = last.min(start + PAGE);
    let read = fetcher.dead_letters(partition as i32, Bounds { start, end }, |message| {
        let at = message.origin.offset;
        if at < end
            && let Ok(letter) = Letter::read(&message, plan, layout)
            && let Some(task) = tasks.get_running_mut(letter.task).filter(is_due)
            && task.checkpoint.replayed.next() <= (partition, at)
        {
            let Enlisted { task, env } = open.enlist(task);
            match task.engine.replay(&letter, env) {
                Progress::Done => {}
                Progress::OutputFull | Progress::Halted => end = at + 1,
                Progress::NeedsSchema(schema) => (end, *awaited_schema) = (at, Some(schema)),
            }
        }
    });
    read.map_err(Fault::no_retry)?;
    let reached = if end < last { (partition, end) } else { (partition + 1, 0) };
    for task in tasks.running_mut().filter(is_due) {
        open.enlist(task).task.checkpoint.replayed.advance(reached, &directives.replay);
    }
    Ok(())
}
