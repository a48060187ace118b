//! Notices a source, step or sink that sets aside nearly every record, as bad or as late. No retry would help, so the
//! task goes on, and the log and the status say so.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::hold::RefusalRun;
use crate::engine::ResumePoint;
use crate::plan::{Plan, Role, StageId};

/// The current run of lost records of each component of one task. The checkpoint keeps it, so `semel status` sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surges(BTreeMap<String, (RefusalRun, Loss)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    SetAside,
    Late,
}

impl Loss {
    /// What is wrong with a component, such as `steps.totals`, and where to look.
    pub fn describe(self, component: &str) -> String {
        match self {
            Self::SetAside => {
                format!("{component} sets aside nearly every record as bad; `semel dead-letters list FILE` says why")
            }
            Self::Late => format!(
                "{component} finds nearly every record late; check the source's event_time and out_of_orderness"
            ),
        }
    }
}

impl Surges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds what a task of `stage` has done between two checkpoints.
    pub fn note(&mut self, plan: &Plan, stage: StageId, before: &ResumePoint, after: &ResumePoint) {
        // The far end of a shuffle counts the records that it loses, and not those that it takes.
        let first = plan.stages[stage].nodes[0].role;
        let skipped = matches!(first, Role::Receive(_)).then(|| plan.component(first));
        self.0.retain(|component, _| after.counts.contains_key(component));
        for (component, counts) in after.counts.iter().filter(|(component, _)| skipped.as_ref() != Some(component)) {
            let added = counts.since(before.counts.get(component).copied().unwrap_or_default());
            let lost = added.set_aside + added.late;
            let (mut run, mut loss) = self.0.remove(component).unwrap_or((RefusalRun::default(), Loss::SetAside));
            if lost > 0 {
                loss = if added.late > added.set_aside { Loss::Late } else { Loss::SetAside };
            }
            run.note_refused(lost);
            run.note_accepted(added.taken.saturating_sub(lost).max(added.out));
            if !run.is_empty() {
                self.0.insert(component.clone(), (run.carried(), loss));
            }
        }
    }

    /// The components that are losing nearly every record.
    pub fn current(&self) -> impl Iterator<Item = (&str, Loss)> {
        self.0.iter().filter(|(_, (run, _))| run.is_outage()).map(|(component, (_, loss))| (&**component, *loss))
    }
}
