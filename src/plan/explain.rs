//! A plan in words.

use super::{Edge, Node, Plan, Role, Stage, StepId, timing};
use crate::config::wording::counted;
use crate::logical::Pipeline;

/// The settings of each source and step as the file spells them. Compiled expressions are not shown, since a
/// variable in one may be a secret.
pub struct Notes {
    sources: Vec<Written>,
    steps: Vec<Written>,
}

/// Pairs of a key and its value.
type Written = Vec<(String, String)>;

impl Notes {
    pub(super) fn new(graph: &Pipeline, order: &[usize]) -> Self {
        let written = |all: &Written| {
            let settings = all.iter().filter(|(key, _)| !["type", "input", "topic"].contains(&&**key));
            settings.map(|(key, text)| (key.clone(), text.split_whitespace().collect::<Vec<_>>().join(" "))).collect()
        };
        Self {
            sources: graph.sources.iter().map(|source| written(&source.written)).collect(),
            steps: order.iter().map(|&step| written(&graph.steps[step].written)).collect(),
        }
    }
}

/// The stages, what runs in each, the shuffles between them, what timing can change, and the topics that semel keeps for itself.
pub fn explain(plan: &Plan) -> String {
    let shuffles = plan.stages.iter().filter(|stage| !stage.upstream.is_empty()).count();
    let (stages, shuffles) = (counted(plan.stages.len(), "stage"), counted(shuffles, "shuffle"));
    let mut lines = vec![format!("Pipeline {}: {stages}, {shuffles}", plan.name)];
    for (index, stage) in plan.stages.iter().enumerate() {
        lines.push(String::new());
        lines.push(format!("Stage {}: {}, reading {}", index + 1, stage.name, stage.topic));
        lines.extend(columns(stage.nodes.iter().flat_map(|node| rows(plan, stage, node)).collect()));
    }
    lines.extend([String::new(), "What timing can change".into()]);
    lines.extend(columns(timing::exceptions(plan)));
    lines.extend([String::new(), "Internal topics".into()]);
    lines.extend(columns(internal_topics(plan)));
    lines.join("\n") + "\n"
}

/// A node's name and what it does, then its settings and its readers.
fn rows(plan: &Plan, stage: &Stage, node: &Node) -> Vec<(String, String)> {
    let none = &Written::new();
    let (what, settings) = match node.role {
        Role::Source(source) => ("source".into(), &plan.notes.sources[source]),
        Role::Step(step) if plan.steps[step].is_stateful() => {
            (format!("{}, in place: no shuffle", plan.steps[step].type_name), &plan.notes.steps[step])
        }
        Role::Step(step) | Role::Receive(step) => (plan.steps[step].type_name.into(), &plan.notes.steps[step]),
        Role::Send(step, to) => (format!("shuffle to stage {}, {}", to + 1, shuffle_key(plan, step)), none),
        Role::Enqueue(_, to) => (format!("outbox of stage {}", to + 1), none),
        Role::Sink(sink) | Role::Deliver(sink) => (plan.sinks[sink].properties.description.clone(), none),
    };
    let readers =
        |edges: &[Edge]| edges.iter().map(|edge| name(plan, &stage.nodes[edge.to])).collect::<Vec<_>>().join(", ");
    let mut details: Vec<_> = settings.iter().map(|(key, value)| format!("{key}: {value}")).collect();
    if let Role::Step(step) | Role::Receive(step) = node.role {
        details.extend(plan.steps[step].table_key().map(|key| format!("gives a table, keyed by {key}")));
    }
    if !node.out.is_empty() {
        details.push(format!("-> {}", readers(&node.out)));
    }
    if !node.late.is_empty() {
        details.push(format!("late -> {}", readers(&node.late)));
    }
    let details = details.into_iter().map(|detail| (String::new(), format!("  {detail}")));
    [(name(plan, node), what)].into_iter().chain(details).collect()
}

fn name(plan: &Plan, node: &Node) -> String {
    match node.role {
        Role::Source(source) => plan.sources[source].name.clone(),
        Role::Step(step) | Role::Send(step, _) | Role::Receive(step) => plan.steps[step].name.clone(),
        Role::Sink(sink) | Role::Enqueue(sink, _) | Role::Deliver(sink) => format!("sink {}", plan.sinks[sink].name),
    }
}

fn shuffle_key(plan: &Plan, step: StepId) -> String {
    let value = |wanted: &&str| plan.notes.steps[step].iter().find(|(key, value)| key == wanted && !value.is_empty());
    let settings = plan.steps[step].properties.state.iter().flat_map(|state| state.key_settings);
    match settings.filter_map(value).collect::<Vec<_>>()[..] {
        [(_, key)] => format!("by {key}"),
        [(_, left), (_, right)] => format!("by {left} on the left and {right} on the right"),
        _ if plan.steps[step].properties.state.as_ref().is_some_and(|state| state.key_settings.is_empty()) => {
            "by the key of its table".into()
        }
        _ => "all to one task".into(),
    }
}

fn internal_topics(plan: &Plan) -> Vec<(String, String)> {
    let mut topics = Vec::new();
    for (index, stage) in plan.stages.iter().enumerate() {
        if !stage.upstream.is_empty() {
            topics.push((stage.topic.clone(), format!("records on their way to stage {}", index + 1)));
        }
        topics.push((stage.state_topic.clone(), format!("checkpoints and state of stage {}", index + 1)));
    }
    topics.push((plan.control_topic.clone(), "what all instances share".into()));
    let set_aside = if plan.halt { "late records; a bad record halts the pipeline" } else { "bad and late records" };
    topics.push((plan.dead_letter_topic.clone(), set_aside.into()));
    topics
}

fn columns(rows: Vec<(String, String)>) -> impl Iterator<Item = String> {
    // A sink's name has no limit, and a width beyond 65,535 makes the formatter panic.
    let width = rows.iter().map(|(left, _)| left.len()).max().unwrap_or(0).min(60);
    rows.into_iter().map(move |(left, right)| format!("  {left:width$}  {right}"))
}
