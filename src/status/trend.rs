//! What only a series of readings can show: how fast tasks read, and which transactions stay open.

use std::collections::{BTreeMap, VecDeque};

use super::facts::{self, Facts, Probe, Sample};
use crate::model::event_time::WallTime;
use crate::plan::Plan;
use crate::worker::Failure;

/// Rates are taken over about this many milliseconds, and never over more than `OLDEST`.
const SPAN: i64 = 10_000;
const OLDEST: i64 = 30_000;

#[derive(Default)]
pub struct Trend {
    samples: VecDeque<Sample>,
    /// By topic and partition, the offset of an open transaction and when it was first seen.
    open: BTreeMap<(String, usize), (i64, WallTime)>,
}

impl Trend {
    /// Reads the facts. One reading cannot tell a backlog from a stall, so with `records` and any lag it reads twice.
    pub fn look(
        &mut self,
        plan: &Plan,
        probe: &mut dyn Probe,
        records: bool,
        sleep: impl Fn(i64),
    ) -> Result<Facts, Failure> {
        let facts = self.follow(plan, probe.look(records)?);
        let is_running = facts.group.as_ref().is_some_and(|group| !group.members.is_empty());
        let has_lag = is_running && facts.tasks.keys().any(|&id| facts.lag(plan, id) > Some(0));
        if !records || facts.earlier.is_some() || (!has_lag && self.open.is_empty()) {
            return Ok(facts);
        }
        sleep(facts::stall_threshold(plan));
        Ok(self.follow(plan, probe.look(records)?))
    }

    /// Adds an earlier sample, and the age of each open transaction, to new facts.
    pub fn follow(&mut self, plan: &Plan, mut facts: Facts) -> Facts {
        let (now, before) = (facts.taken, std::mem::take(&mut self.open));
        for (name, topic) in &mut facts.topics {
            for (index, partition) in topic.partitions.iter_mut().enumerate() {
                let Some(offsets) = partition.offsets.filter(|offsets| offsets.stable < offsets.end) else { continue };
                let key = (name.clone(), index);
                let open = before.get(&key).copied().filter(|(offset, _)| *offset == offsets.stable);
                partition.open_since = Some(self.open.entry(key).or_insert(open.unwrap_or((offsets.stable, now))).1);
            }
        }
        self.samples.retain(|sample| (0..=OLDEST).contains(&now.since(sample.taken)));
        while self.samples.get(1).is_some_and(|next| now.since(next.taken) >= SPAN) {
            self.samples.pop_front();
        }
        facts.earlier = self.samples.front().cloned();
        let tasks = facts.tasks.keys().filter_map(|&id| Some((id, facts.reading(plan, id)?))).collect();
        self.samples.push_back(Sample { taken: now, tasks });
        facts
    }
}
