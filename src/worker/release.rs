//! When the steps that sort give up what they hold: once all their partitions are idle, or at the end of a bounded run.
//!
//! Each task works the release out for itself from the snapshot. They all get the same answer, so none has to lead.

use super::shared::Directives;
use crate::engine::{Layout, TaskId};
use crate::model::event_time::Watermark;
use crate::plan::{Plan, StepId, Timeline};
use crate::steps::spec::TimeUse;

/// The release that each partition of a timeline is to give now. `Watermark::NONE` if none is due.
pub fn due(plan: &Plan, layout: &Layout, directives: &Directives, timeline: &Timeline) -> Watermark {
    let of_step = |step: StepId| {
        let mut partitions = plan
            .timelines_into(step)
            .flat_map(|timeline| layout.tasks_of(timeline.source).map(move |task| (task, timeline)));
        partitions.try_fold(Watermark::NONE, |newest, (task, timeline)| {
            let note = directives.snapshot.note(task, timeline);
            (note.idle || has_ended(plan, directives, task)).then(|| newest.max(note.marks.believed))
        })
    };
    let sorting = timeline.feeds.iter().filter(|&&step| plan.steps[step].properties.event_time == TimeUse::Sorts);
    sorting.filter_map(|&step| of_step(step)).max().unwrap_or_default()
}

/// Whether a source's task has committed all that `--until-end` has for it. One that is past the end belongs to a
/// process that was started without that flag.
pub fn has_ended(plan: &Plan, directives: &Directives, task: TaskId) -> bool {
    let (Some(run), Some(offsets)) = (&directives.run, directives.snapshot.tasks.get(&task)) else { return false };
    offsets.committed.as_ref().is_some_and(|(next, note)| {
        !run.drain
            && *next == run.end_of(plan, task)
            && !note.behind
            && !directives.replay.awaits(plan, task, note.replayed)
    })
}

/// Whether this process's tasks have committed the releases that end a bounded run. It does not wait for those of
/// another process, which may have no bounds. If that one has, it waits for its own.
pub fn are_committed(plan: &Plan, layout: &Layout, directives: &Directives) -> bool {
    plan.timelines.iter().all(|timeline| {
        let due = due(plan, layout, directives, timeline);
        let mut own = layout.tasks_of(timeline.source).filter(|task| !directives.owned_elsewhere.contains(task));
        own.all(|task| {
            let marks = directives.snapshot.note(task, timeline).marks;
            marks.released.max(marks.watermark) >= due
        })
    })
}
