//! Assesses a pipeline's safety, progress and output, each as a list of findings.

mod lookups;
mod output;
mod progress;
mod safety;

use serde::Serialize;

use super::Snapshot;
use super::facts::Facts;
use crate::plan::Plan;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Ok,
    /// Worth knowing, and as the pipeline was set up.
    Notice,
    Warning,
    Critical,
}

#[derive(Default, Serialize)]
pub struct Assessment {
    pub level: Level,
    /// A few words, from the worst finding.
    pub headline: String,
    /// Worst first, and never empty.
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    /// For programs. The words of `message` may change.
    pub kind: &'static str,
    pub message: String,
    #[serde(skip)]
    headline: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, level: Level, kind: &'static str, headline: &str, message: String) {
        self.0.push(Finding { level, kind, message, headline: headline.into() });
    }
}

/// Safety, progress and output.
pub fn all(plan: &Plan, facts: &Facts, snapshot: &Snapshot) -> [Assessment; 3] {
    [safety::find, progress::find, output::find].map(|find| {
        let mut found = Findings::default();
        if snapshot.taken_at.is_none() {
            found.add(Level::Warning, "unknown", "Unknown", "Kafka has not answered yet.".into());
        }
        find(plan, facts, snapshot, &mut found);
        found.0.sort_by_key(|finding| std::cmp::Reverse(finding.level));
        let (level, headline) =
            found.0.first().map_or_else(Default::default, |worst| (worst.level, worst.headline.clone()));
        Assessment { level, headline, findings: found.0 }
    })
}
