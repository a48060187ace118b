//! The places that are compared, and by what rule.

use std::collections::BTreeMap;

use super::flow::{self, Flow};
use crate::format::encode::Encoding;
use crate::format::schema::Layout;
use crate::plan::sink::{Acks, SinkKind};
use crate::plan::step::StepKind;
use crate::plan::{Plan, Role, SinkId, StageId};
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
                    let kind = &plan.steps[step].kind;
                    if kind.is_stateful() && !matches!(kind, StepKind::Totals(_)) {
                        races.iter_mut().for_each(|(race, is_timed)| *is_timed |= flow.stages.contains(race));
                    }
                    if role == Role::Receive(step)
                        && matches!(kind, StepKind::Dedup(_))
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
            // Letters about revisions are left out on both sides.
            components.entry(&**name).or_default().join(&Flow { revised: None, grouped: None, ..flow.clone() });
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
        let kind = &self.plan.sinks[sink].kind;
        if matches!(kind, SinkKind::Http(_)) {
            return self.of_sink.push(None);
        }
        if matches!(kind, SinkKind::Kafka(kafka) if kafka.acks != Acks::All) {
            flow.loosen(|| {
                format!("the `acks` of sink {} takes it out of the transaction", self.plan.sinks[sink].name)
            });
        }
        let is_same = |target: &Target<'_>| match (kind, &self.plan.sinks[target.sinks[0]].kind) {
            (SinkKind::Kafka(one), SinkKind::Kafka(other)) => one.topic == other.topic,
            (SinkKind::File(one), SinkKind::File(other)) => one.path == other.path,
            _ => false,
        };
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
    pub fn kind(&self, plan: &'p Plan) -> Option<&'p SinkKind> {
        self.sinks.first().map(|&sink| &plan.sinks[sink].kind)
    }

    pub fn is_upserted(&self, plan: &Plan) -> bool {
        matches!(self.kind(plan), Some(SinkKind::Postgres(table)) if !table.primary_key.is_empty())
    }

    fn choose_rule(&mut self, plan: &'p Plan) {
        if let (Some(SinkKind::Kafka(sink)), 1) = (self.kind(plan), self.sinks.len()) {
            self.layouts = [&sink.key_encoding, &sink.encoding].map(|encoding| match encoding.as_deref()? {
                Encoding::Local(layout) | Encoding::Preview(layout) => Some(layout),
                Encoding::Registry(_, settled) => settled.get(),
            });
        }
        let grouped = self.flow.grouped.map(|step| &plan.steps[step].kind);
        // A session's bounds are not among them, since one record more or less can move those.
        if let Some(StepKind::Window(_)) = grouped {
            self.fields.extend(["window_start", "window_end"]);
        }
        self.fields
            .extend(grouped.and_then(StepKind::grouping).iter().flat_map(|by| &by.keys).map(|(name, _)| &**name));
        if self.is_upserted(plan) {
            self.rule = Rule::Last;
        } else if let Some((step, is_direct)) = self.flow.revised {
            let is_whole = match self.kind(plan) {
                Some(SinkKind::Kafka(sink)) => {
                    sink.key.is_none()
                        && sink.headers.is_empty()
                        && sink.format.is_none_or(|format| format == Default::default())
                }
                _ => true,
            };
            let is_table = matches!(self.kind(plan), Some(SinkKind::Postgres(_)));
            if !is_direct || !is_whole || is_table {
                let name = &plan.steps[step].name;
                self.flow.loosen(|| {
                    format!("the revisions of {name} cannot be told apart there, and their number depends on timing")
                });
            } else if matches!(plan.steps[step].kind, StepKind::Window(_)) {
                self.rule = Rule::Numbered;
            } else {
                self.rule = Rule::Last;
            }
        }
    }
}
