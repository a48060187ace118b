//! The ways in which timing can change a pipeline's results, for `explain`.

use super::step::Step;
use super::{Plan, SourceId};
use crate::steps::spec::{TimeUse, Timing};

/// Pairs of a source or a step, and what about its records can differ between two runs over the same input.
pub fn exceptions(plan: &Plan) -> Vec<(String, String)> {
    let of_sources = (0..plan.sources.len()).map(|id| (&plan.sources[id].name, of_source(plan, id)));
    let all = of_sources.chain(plan.steps.iter().map(|step| (&step.name, of_step(step))));
    all.flat_map(|(name, ways)| ways.into_iter().map(|way| (name.clone(), way.into()))).collect()
}

fn of_source(plan: &Plan, id: SourceId) -> Vec<&'static str> {
    let source = &plan.sources[id];
    let mut fed = plan.timelines_in(id).flat_map(|timeline| &timeline.feeds);
    let can_be_late = fed.any(|&step| plan.steps[step].properties.event_time != TimeUse::Ignored);
    let idleness = match source.advance_when_idle {
        true => "which records are late after idleness, when it follows other sources and the clock",
        false => "which records are late after a partition was idle",
    };
    let ways = [
        (can_be_late && source.idle_after.is_some(), idleness),
        (true, "which records are set aside by the clock, if a Kafka timestamp is in the future"),
    ];
    ways.into_iter().filter_map(|(applies, way)| applies.then_some(way)).collect()
}

fn of_step(step: &Step) -> Vec<&'static str> {
    let dependence = match step.properties.depends_on {
        Timing::Nothing => None,
        Timing::Table => Some("which row a record meets, since it looks up the latest row"),
        Timing::LateRows => Some("whether a record meets a row that was written after it"),
        Timing::FirstCopy => Some("which of two unlike copies is kept"),
        Timing::ReadOrder => Some("which earlier records a record sees, since order = \"arrival\""),
        Timing::Expiry => Some("whether a group is forgotten before a record from another partition gets to it"),
    };
    let release = (step.properties.event_time == TimeUse::Sorts)
        .then_some("which records are late after it gave up what it held, when idle or at --until-end");
    let updates = step.properties.revisions.map(|_| "how many updates come before the last");
    [dependence, release, updates].into_iter().flatten().collect()
}
