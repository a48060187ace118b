//! Cuts the graph into stages, wherever a step needs its records grouped by a new key.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Carries, Edge, Node, Role, Side, SinkId, Source, Stage, StageId, StepId};
use crate::config::Port;
use crate::expr::Expr;
use crate::logical::{self, Input, Producer, topics};
use crate::steps::spec::TimeUse;

/// Where the records of one producer are to be had.
#[derive(Clone)]
struct Stream<'e> {
    /// Pairs of a stage and a node in it.
    nodes: Vec<(StageId, usize)>,
    /// Set while the records are in one source's stage alone, and this expression still tells their partition.
    partitioned_by: Option<&'e Expr>,
}

/// Takes the sources, then the steps with each after all that it reads, then the sinks.
pub struct Cutter<'e> {
    pipeline: &'e str,
    stages: Vec<Stage>,
    streams: HashMap<Producer, Stream<'e>>,
}

impl<'e> Cutter<'e> {
    pub fn new(pipeline: &'e str) -> Self {
        Self { pipeline, stages: Vec::new(), streams: HashMap::new() }
    }

    pub fn add_source(&mut self, source: &'e Source) {
        let (id, partitioned_by) = (self.stages.len(), source.partitioned_by.as_ref());
        self.add_stage(&source.name, source.topic.clone(), Vec::new(), Role::Source(id));
        self.streams.insert(Producer::Source(id), Stream { nodes: vec![(id, 0)], partitioned_by });
    }

    /// `in_file` is the number by which inputs refer to the step. Returns whether the step has no shuffle.
    pub fn add_step(&mut self, id: StepId, in_file: usize, name: &str, step: &logical::Step, inputs: &[Input]) -> bool {
        let (tables, inputs): (Vec<_>, Vec<_>) = inputs.iter().partition(|input| input.port == Port::Table);
        let partitioned_by = self.partitioning(&inputs);
        let in_place = step.properties.state.as_ref().is_none_or(|state| {
            inputs.len() == 1 && partitioned_by.is_some_and(|expr| state.keyed_by.contains(&expr.canonical()))
        });
        let next = self.stages.len();
        let (upstream, table_upstream) = (self.stages_of(&inputs), self.stages_of(&tables));
        let mut nodes = match in_place {
            true => self.attach(inputs, Role::Step(id)),
            false => self.attach(inputs.into_iter().chain(tables), Role::Send(id, next)),
        };
        nodes.retain(|(stage, _)| upstream.contains(stage));
        let mut late = Stream { nodes: nodes.clone(), partitioned_by };
        let is_preserved =
            |expr: &&Expr| step.spec.preserves(expr) && !(step.time.is_some() && expr.reads().event_time);
        let out = if in_place {
            Stream { nodes, partitioned_by: partitioned_by.filter(is_preserved) }
        } else {
            self.add_stage(name, topics::shuffle(self.pipeline, name), upstream, Role::Receive(id));
            self.stages[next].table_upstream = table_upstream;
            if step.properties.event_time == TimeUse::WaitsToJudge {
                late.nodes.push((next, 0));
                late.partitioned_by = None;
            }
            Stream { nodes: vec![(next, 0)], partitioned_by: None }
        };
        self.streams.insert(Producer::Step(in_file), out);
        self.streams.insert(Producer::Late(in_file), late);
        in_place
    }

    pub fn add_sink(&mut self, id: SinkId, name: &str, has_outbox: bool, inputs: &[Input]) {
        if !has_outbox {
            self.attach(inputs, Role::Sink(id));
            return;
        }
        let nodes = self.attach(inputs, Role::Enqueue(id, self.stages.len()));
        let (name, upstream) = (topics::outbox_stage(name), nodes.iter().map(|(stage, _)| *stage).collect());
        self.add_stage(&name, topics::shuffle(self.pipeline, &name), upstream, Role::Deliver(id));
    }

    pub fn finish(self) -> Vec<Stage> {
        self.stages
    }

    fn add_stage(&mut self, name: &str, topic: String, upstream: Vec<StageId>, first: Role) {
        let state_topic = topics::state(self.pipeline, name);
        self.stages.push(Stage {
            name: name.into(),
            topic,
            state_topic,
            upstream,
            table_upstream: Vec::new(),
            nodes: vec![node(first)],
        });
    }

    fn stages_of(&self, inputs: &[&Input]) -> Vec<StageId> {
        let nodes = inputs.iter().flat_map(|input| &self.streams[&input.from].nodes);
        Vec::from_iter(nodes.map(|(stage, _)| *stage).collect::<BTreeSet<_>>())
    }

    /// What still tells the partition of every record of these inputs. Two sources never agree, even on one
    /// expression: equal values may be in partition 0 of one and partition 1 of the other.
    fn partitioning(&self, inputs: &[&Input]) -> Option<&'e Expr> {
        let mut streams = inputs.iter().map(|input| &self.streams[&input.from]);
        let first = streams.next()?;
        let agrees = |other: &Stream<'_>| other.partitioned_by.is_some() && other.nodes[0].0 == first.nodes[0].0;
        first.partitioned_by.filter(|_| streams.all(agrees))
    }

    /// Adds one node with this role to each stage that holds one of the inputs.
    fn attach<'i>(&mut self, inputs: impl IntoIterator<Item = &'i Input>, role: Role) -> Vec<(StageId, usize)> {
        let mut added = BTreeMap::new();
        let inputs: Vec<_> = inputs.into_iter().collect();
        for (number, input) in (1..).zip(&inputs) {
            let carries = match input.is_table {
                false => Carries::Records,
                true if inputs.iter().filter(|other| other.port == input.port).count() > 1 => Carries::Part(number),
                true => Carries::Changes,
            };
            for &(stage, from) in &self.streams[&input.from].nodes {
                let nodes = &mut self.stages[stage].nodes;
                let to = *added.entry(stage).or_insert_with(|| {
                    nodes.push(node(role));
                    nodes.len() - 1
                });
                let from = &mut nodes[from];
                let edges = if matches!(input.from, Producer::Late(_)) { &mut from.late } else { &mut from.out };
                edges.push(Edge {
                    to,
                    carries,
                    side: if matches!(input.port, Port::Right | Port::Table) { Side::Right } else { Side::Left },
                });
            }
        }
        added.into_iter().collect()
    }
}

fn node(role: Role) -> Node {
    Node { role, out: Vec::new(), late: Vec::new() }
}
