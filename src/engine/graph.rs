//! Builds the nodes of a task from its stage, and moves a watermark through them.

use std::collections::BTreeMap;

use super::emitter::{Emitter, Head};
use super::kafka_sink::{self, Encoder};
use super::node::{Keeper, Node, Work};
use super::outbox::Outbox;
use super::{Env, Layout, Progress, TaskId, outside};
use crate::model::event_time::Watermark;
use crate::plan::sink::SinkKind;
use crate::plan::step::StepKind;
use crate::plan::{Plan, Role, Side};
use crate::state::Store;
use crate::step;

pub struct Graph<'p> {
    pub nodes: Vec<Node<'p>>,
    /// For each node, the nodes that feed it, and whether with their late records.
    inputs: Vec<Vec<(usize, bool)>>,
    /// How many nodes there are up to the last that cares about watermarks.
    timed: usize,
}

fn reads_fields(plan: &Plan, role: Role) -> bool {
    let Role::Sink(sink) = role else { return !matches!(role, Role::Enqueue(..)) };
    match &plan.sinks[sink].kind {
        SinkKind::Kafka(sink) => kafka_sink::reads_fields(sink),
        other => outside::reads_fields(other),
    }
}

fn passes_tombstones(plan: &Plan, role: Role) -> bool {
    let Role::Step(step) = role else { return false };
    matches!(plan.steps[step].kind, StepKind::Filter(_) | StepKind::Map(_) | StepKind::Explode(_) | StepKind::Dedup(_))
}

impl<'p> Graph<'p> {
    pub fn new(
        plan: &'p Plan,
        layout: &Layout,
        id: TaskId,
        progress: &Progress,
        stores: &mut BTreeMap<String, Store>,
    ) -> Self {
        let stage = &plan.stages[id.stage];
        let halves = |step| step::halves(plan, step, layout.salt).expect("the plan splits only stateful steps");
        let mut keeper = |step: usize, back| {
            let store = stores.remove(&plan.steps[step].name).unwrap_or_default();
            Keeper { back, store, watermark: Watermark::NONE, behind: true }
        };
        let mut inputs = vec![Vec::new(); stage.nodes.len()];
        let mut nodes = Vec::new();
        for (index, edges) in stage.nodes.iter().enumerate() {
            edges.out.iter().for_each(|edge| inputs[edge.to].push((index, false)));
            edges.late.iter().for_each(|edge| inputs[edge.to].push((index, true)));
            let work = match edges.role {
                Role::Source(_) => Work::Source,
                Role::Step(step) => step::transform(plan, step).map(Work::Transform).unwrap_or_else(|| {
                    let (front, back) = halves(step);
                    Work::InPlace(front, keeper(step, back))
                }),
                Role::Send(step, to) => Work::Send {
                    front: halves(step).0,
                    outbox: Outbox::new(plan, layout, id, to),
                    catching_up: progress.catching_up,
                },
                Role::Receive(step) => Work::Receive(keeper(step, halves(step).1)),
                Role::Enqueue(_, to) => Work::Enqueue(Outbox::new(plan, layout, id, to)),
                Role::Sink(id) | Role::Deliver(id) => match &plan.sinks[id].kind {
                    SinkKind::Kafka(sink) => Work::KafkaSink(Encoder::new(id, sink, &plan.sources)),
                    other => Work::Outside(outside::Encoder::new(id, other)),
                },
            };
            let (name, drop_late) = match edges.role {
                Role::Source(id) => (&plan.sources[id].name, false),
                Role::Step(id) | Role::Send(id, _) | Role::Receive(id) => {
                    (&plan.steps[id].name, plan.steps[id].drop_late)
                }
                Role::Sink(id) | Role::Enqueue(id, _) | Role::Deliver(id) => (&plan.sinks[id].name, false),
            };
            let counts_key = plan.component(edges.role);
            let head = Head {
                plan,
                edges,
                task: id,
                side: Side::Left,
                index,
                name,
                counts: progress.counts.get(&counts_key).copied().unwrap_or_default(),
                counts_key,
                drop_late,
                readers_read_fields: edges.out.iter().any(|edge| reads_fields(plan, stage.nodes[edge.to].role)),
                slots: Default::default(),
            };
            let passes_tombstones = passes_tombstones(plan, edges.role);
            nodes.push(Node { head, work, passes_tombstones, input: Watermark::NONE, output: Watermark::NONE });
        }
        let is_timed =
            |node: &Node<'_>| matches!(node.work, Work::Send { .. } | Work::Enqueue(_)) || node.keeper().is_some();
        let timed = nodes.iter().rposition(is_timed).map_or(0, |last| last + 1);
        Self { nodes, inputs, timed }
    }

    /// The work of the node at `index`, and where it sends what it gives.
    #[inline]
    pub fn at<'a>(&'a mut self, index: usize, env: &'a mut Env) -> (&'a mut Work<'p>, Emitter<'a, 'p>) {
        let (node, rest) = self.nodes[index..].split_first_mut().expect("the stage has this node");
        (&mut node.work, Emitter { head: &mut node.head, rest, env })
    }

    #[inline]
    pub fn advance(&mut self, watermark: Watermark, commit: bool, env: &mut Env) {
        for index in 0..self.timed {
            let (before, rest) = self.nodes.split_at_mut(index);
            let fed = self.inputs[index]
                .iter()
                .map(|&(from, late)| if late { before[from].input } else { before[from].output });
            let (node, rest) = rest.split_first_mut().expect("the stage has this node");
            node.advance(fed.min().unwrap_or(watermark), commit, rest, env);
        }
    }
}
