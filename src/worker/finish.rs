//! Tells from surveys when a bounded run, or a halt, has gone through every stage.
//!
//! A source's task is through once it has committed its end offset. A shuffle's task is through once everything
//! upstream is, and it has committed an end offset that was read after that. So the end crosses each shuffle as an
//! offset, and any process can see it, whoever owns the tasks.

use std::collections::BTreeMap;

use super::board::{Orders, Standing};
use crate::engine::{Layout, Tables, TaskId};
use crate::model::event_time::Watermark;
use crate::plan::Plan;

#[derive(Default)]
pub struct Finish {
    /// Where each shuffle's task must get to.
    targets: BTreeMap<TaskId, i64>,
}

impl Finish {
    /// Whether all input has been processed and committed. Outside sinks may still have work open.
    pub fn is_through(&mut self, plan: &Plan, layout: &Layout, orders: &Orders) -> bool {
        let drain = orders.halted.is_none() && orders.run.as_ref().is_some_and(|run| run.drain);
        let mut through = vec![false; plan.stages.len()];
        for (id, stage) in plan.stages.iter().enumerate() {
            if !stage.upstream.iter().all(|&upstream| through[upstream]) {
                continue;
            }
            through[id] = true;
            let is_table = Tables::sources(plan).any(|source| source == id);
            for task in layout.tasks_of(id) {
                let Some(standing) = orders.survey.tasks.get(&task) else { return false };
                let target = match (&orders.halted, &orders.run) {
                    (Some((halted, _)), _) if *halted == task || id < plan.sources.len() => continue,
                    (_, Some(run)) if id < plan.sources.len() => run.end_of(plan, task),
                    _ => *self.targets.entry(task).or_insert(standing.end),
                };
                let is_replaying =
                    orders.halted.is_none() && orders.replay.awaits(plan, task, standing.note().replayed);
                through[id] &= is_done(standing, target, drain) && !is_replaying;
                through[id] &= !is_table || standing.note().copied;
            }
        }
        through.iter().all(|&through| through)
    }
}

fn is_done(standing: &Standing, target: i64, drain: bool) -> bool {
    let note = standing.note();
    standing.has_reached(target) && !note.behind && (!drain || note.watermark == Watermark::END)
}

/// Whether no checkpoint names unfinished work of an outside sink.
pub fn is_closed(orders: &Orders) -> bool {
    orders.survey.tasks.values().all(|standing| !standing.note().holding)
}
