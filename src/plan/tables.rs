//! Where the tables of the lookups come from.

use std::collections::BTreeSet;

use super::step::Step;
use super::{Edge, Plan, Role, Side, SourceId, Stage, StageId};
use crate::steps::lookup::Lookup;

impl Plan {
    /// The lookups whose tasks get the rows of a source straight from its own.
    pub fn keyed_lookups(&self, source: SourceId) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| step.table == Some(source) && step.is_stateful())
    }

    /// Whether an edge of a stage carries the rows of a lookup's table.
    pub fn carries_rows(&self, stage: &Stage, edge: &Edge) -> bool {
        edge.side == Side::Right && self.takes_rows(stage.nodes[edge.to].role)
    }

    /// Whether what comes to a node by its right side is the rows of a lookup's table.
    pub fn takes_rows(&self, role: Role) -> bool {
        matches!(role, Role::Send(step, _) if self.steps[step].downcast::<Lookup>().is_some())
    }

    /// The stages that rows go through on their way to the keyed lookup that starts `stage`.
    pub fn table_stages(&self, stage: StageId) -> BTreeSet<StageId> {
        self.with_senders(&self.stages[stage].table_upstream)
    }

    /// These stages, and all that send them records or rows.
    pub fn with_senders(&self, stages: &[StageId]) -> BTreeSet<StageId> {
        let mut found: BTreeSet<_> = stages.iter().copied().collect();
        for (id, stage) in self.stages.iter().enumerate().rev() {
            if found.contains(&id) {
                found.extend(stage.upstream.iter().chain(&stage.table_upstream));
            }
        }
        found
    }

    /// Whether any keyed lookup gets rows that went through a stage.
    pub fn feeds_keyed_lookup(&self, stage: StageId) -> bool {
        (0..self.stages.len()).any(|lookup| self.table_stages(lookup).contains(&stage))
    }
}
