//! The places that are compared, and by what rule.

use std::collections::BTreeMap;

use super::flow::{self, Flow};
use crate::format::encode::Encoding;
use crate::format::schema::Layout;
use crate::plan::sink::{Acks, KafkaSink, Sink};
use crate::plan::{Plan, Role, SinkId, StageId};
use crate::sinks::spec::Holds;
use crate::steps::spec::{Produces, TimeUse, Timing};
use crate::steps::table::Deletes;
use crate::worker::Pipeline;

pub type TargetId = usize;

/// A topic, table or folder, or the dead letters of one component.
pub struct Target<'p> {
    /// The sinks that write there, or else the component.
    pub sinks: Vec<SinkId>,
    pub component: Option<&'p str>,
    pub flow: Flow,
    pub rule: Rule,
    /// The fields that tell which window and group a result is for.
    pub fields: Vec<&'p str>,
    /// The schemas of its keys and of its values, if it has them.
    pub layouts: [Option<&'p Layout>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Every record must be there, as often as it was made.
    Each,
    /// Only the last for each key counts.
    Last,
    /// The same, and those for a key are numbered from 0 with no gap.
    Numbered,
    /// Only the last message with each Kafka key counts, and a tombstone is as good as none.
    Compacted,
}

pub struct Targets<'p> {
    pub plan: &'p Plan,
    pub all: Vec<Target<'p>>,
    /// `None` for a sink that cannot be read back.
    pub of_sink: Vec<Option<TargetId>>,
    pub of_letters: BTreeMap<&'p str, TargetId>,
    /// The stages of the `dedup` steps whose copies may come in any order, and whether a later step judges lateness.
    pub races: BTreeMap<StageId, bool>,
}

impl<'p> Targets<'p> {
    pub fn of(pipeline: &Pipeline<'p>) -> Self {
        let plan = pipeline.plan;
        let (mut sinks, mut components) = (vec![Flow::default(); plan.sinks.len()], BTreeMap::<_, Flow>::new());
        let mut races = BTreeMap::new();
        flow::trace(pipeline, |stage, role, flow| {
            let name = match role {
                Role::Source(source) => &plan.sources[source].name,
                Role::Step(step) | Role::Send(step, _) | Role::Receive(step) => {
                    let properties = &plan.steps[step].properties;
                    if properties.event_time != TimeUse::Ignored {
                        races.iter_mut().for_each(|(race, is_timed)| *is_timed |= flow.stages.contains(race));
                    }
                    if role == Role::Receive(step)
                        && properties.depends_on == Timing::FirstCopy
                        && !flow::is_ordered(pipeline, stage)
                    {
                        races.insert(stage, false);
                    }
                    &plan.steps[step].name
                }
                Role::Sink(sink) | Role::Enqueue(sink, _) | Role::Deliver(sink) => {
                    sinks[sink].join(flow);
                    &plan.sinks[sink].name
                }
            };
            // Letters about the revisions of a group are left out on both sides. Others have a source's origin.
            let mut letters = Flow { revised: None, grouped: None, ..flow.clone() };
            if let Some(step) = flow.revised.map(|(step, _)| &plan.steps[step])
                && !matches!(step.properties.produces, Produces::Groups(_))
            {
                letters.loosen(|| format!("which rows {} gives on the way to its last depends on timing", step.name));
            }
            components.entry(&**name).or_default().join(&letters);
        });
        let mut targets = Self { plan, all: Vec::new(), of_sink: Vec::new(), of_letters: BTreeMap::new(), races };
        sinks.into_iter().enumerate().for_each(|(sink, flow)| targets.add_sink(sink, flow));
        targets.all.iter_mut().for_each(|target| target.choose_rule(plan));
        for (name, flow) in components {
            targets.of_letters.insert(name, targets.all.len());
            targets.all.push(Target {
                sinks: Vec::new(),
                component: Some(name),
                flow,
                rule: Rule::Each,
                fields: Vec::new(),
                layouts: [None; 2],
            });
        }
        targets
    }

    fn add_sink(&mut self, sink: SinkId, mut flow: Flow) {
        let own = &self.plan.sinks[sink];
        if let Holds::Nothing(_) = own.properties.holds {
            return self.of_sink.push(None);
        }
        if own.kafka().is_some_and(|kafka| kafka.acks != Acks::All) {
            flow.loosen(|| {
                format!("the `acks` of sink {} takes it out of the transaction", self.plan.sinks[sink].name)
            });
        }
        // Each sink fills its own columns of a table, so their rows cannot be compared as one.
        let is_same =
            |target: &Target<'_>| !target.is_table(self.plan) && own.shares_place(&self.plan.sinks[target.sinks[0]]);
        let id = self.all.iter().position(is_same).unwrap_or_else(|| {
            self.all.push(Target {
                sinks: Vec::new(),
                component: None,
                flow: Flow::default(),
                rule: Rule::Each,
                fields: Vec::new(),
                layouts: [None; 2],
            });
            self.all.len() - 1
        });
        self.all[id].sinks.push(sink);
        self.all[id].flow.join(&flow);
        self.of_sink.push(Some(id));
    }
}

impl<'p> Target<'p> {
    /// `None` for dead letters.
    pub fn sink(&self, plan: &'p Plan) -> Option<&'p Sink> {
        self.sinks.first().map(|&sink| &plan.sinks[sink])
    }

    fn kafka(&self, plan: &'p Plan) -> Option<&'p KafkaSink> {
        self.sink(plan)?.kafka()
    }

    fn is_table(&self, plan: &Plan) -> bool {
        self.sink(plan).is_some_and(Sink::is_table)
    }

    pub fn is_upserted(&self, plan: &Plan) -> bool {
        self.sink(plan).is_some_and(|sink| sink.properties.holds == Holds::Upserts)
    }

    /// Whether all that it holds is one table's rows.
    pub fn mirrors_a_table(&self, plan: &Plan) -> bool {
        matches!(self.sinks[..], [only] if plan.sinks[only].mirrors_a_table())
    }

    fn choose_rule(&mut self, plan: &'p Plan) {
        if let (Some(sink), 1) = (self.kafka(plan), self.sinks.len()) {
            self.layouts = [&sink.key_encoding, &sink.encoding].map(|encoding| match encoding.as_deref()? {
                Encoding::Local(layout) | Encoding::Preview(layout) => Some(layout),
                Encoding::Registry(_, settled) => settled.get(),
            });
        }
        if let Some(Produces::Groups(fields)) = self.flow.grouped.map(|step| &plan.steps[step].properties.produces) {
            self.fields.extend(fields.iter().map(String::as_str));
        }
        if self.is_upserted(plan) {
            self.rule = Rule::Last;
        } else if let Some((step, is_direct)) = self.flow.revised {
            let is_whole = match self.kafka(plan) {
                Some(sink) => {
                    sink.key.is_none()
                        && sink.headers.is_empty()
                        && sink.format.is_none_or(|format| format == Default::default())
                }
                _ => true,
            };
            let only_grows = matches!(plan.steps[step].properties.produces, Produces::Groups(_))
                && plan.steps[step].shape.as_ref().is_some_and(|table| table.deletes == Deletes::Never);
            let are_told_apart = is_direct && is_whole && only_grows && !self.is_table(plan);
            if !are_told_apart && self.mirrors_a_table(plan) {
                self.rule = Rule::Compacted;
            } else if !are_told_apart {
                let name = &plan.steps[step].name;
                self.flow.loosen(|| {
                    format!("the revisions of {name} cannot be told apart there, and their number depends on timing")
                });
            } else if plan.steps[step].properties.numbers_revisions() {
                self.rule = Rule::Numbered;
            } else {
                self.rule = Rule::Last;
            }
        }
    }
}
