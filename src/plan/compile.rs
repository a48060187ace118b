//! From the bytes of a pipeline file to a plan, or to all that is wrong with it.

use std::path::Path;

use super::explain::Notes;
use super::graph::Graph;
use super::outline::Outline;
use super::read::names::{Names, kafka_name};
use super::read::settings::DeadLetters;
use super::read::{example, registry, settings, sink, sink_postgres, source, step};
use super::settings::Settings;
use super::sink::Sink;
use super::stages::Cutter;
use super::step::Step;
use super::topics::{self, MAX_PIPELINE_NAME, Usage};
use super::{Plan, fingerprint, known_fields};
use crate::config::{Document, Environment, Item, KnownFields, Table, keys};
use crate::format::fields::Fields;
use crate::model::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Connect,
    /// Only Kafka is connected to, so what the other sinks and the registry need may be missing.
    Kafka,
    /// Variables and files that only connections need may be missing, and so may `[kafka]`.
    Offline,
}

pub struct Compiled {
    /// `None` if there is any error.
    pub plan: Option<Plan>,
    /// Errors and warnings, in line order.
    pub problems: Vec<Problem>,
}

/// `path` names the file in messages, and relative paths in it start at its folder.
pub fn compile(bytes: &[u8], path: &Path, env: &dyn Environment, purpose: Purpose) -> Compiled {
    let is_unneeded: fn(&str) -> bool = match purpose {
        Purpose::Connect => |_| false,
        Purpose::Kafka => |key| match key.split_once('.').unwrap_or_default() {
            ("sinks", rest) => !rest.ends_with(".topic"),
            ("registry", _) | ("runtime", "instance" | "listen" | "state_dir") => true,
            _ => false,
        },
        Purpose::Offline => |_| true,
    };
    let document = Document::new(path, env, is_unneeded);
    let (plan, problems) = document.read(bytes, |root| build(&root, purpose));
    Compiled { plan, problems }
}

fn build(root: &Item<'_>, purpose: Purpose) -> Option<Plan> {
    let top = root.table(&keys::TOP)?;
    let name = top.require("name", "\"orders\"").and_then(|item| kafka_name(&item, "pipeline", MAX_PIPELINE_NAME));
    let mut fields = Fields::default();
    let graph = read_graph(&top, &mut fields);
    let order = graph.order();
    graph.check_late_readers();
    graph.check_revisions(&order);
    let sink_fields = known_fields::check(root, &graph, &order);
    sink_postgres::check_shared_tables(&graph.sinks);
    registry::check_needs(&top, &graph);
    let dead_letters = settings::dead_letters(&top);
    let usage = Usage::check(name.as_deref(), &graph.sources, &graph.steps, &graph.sinks, dead_letters.topic.as_ref());
    let settings = settings::read(&top, name.as_deref().unwrap_or_default(), purpose, &usage);
    let sources: Vec<_> = graph.sources.iter().map(|source| source.name).collect();
    let examples = example::read(&top, &sources, &graph.sinks.iter().map(|sink| sink.name).collect::<Vec<_>>());
    if root.file_has_errors() {
        return None;
    }
    let plan = name.and_then(|name| assemble(name, settings, fields, dead_letters, graph, &order, sink_fields));
    let plan = plan.expect("whatever could not be read was reported");
    Some(Plan { examples, outline: Outline::new(&plan, &top), ..plan })
}

fn read_graph<'a>(top: &Table<'a>, fields: &mut Fields) -> Graph<'a> {
    let [sources, steps, sinks] = ["sources", "steps", "sinks"].map(|key| top.get_or(key, Vec::new(), components));
    if sources.as_ref().is_some_and(Vec::is_empty) {
        top.item.error("the pipeline has no source", "add [sources.NAME] with a topic");
    }
    if sinks.as_ref().is_some_and(Vec::is_empty) {
        top.item.error("the pipeline has no sink", "add [sinks.NAME] with type = \"kafka\", an input and a topic");
    }
    let complete = sources.as_ref().is_some_and(|sources| !sources.is_empty()) && steps.is_some();
    let [sources, steps, sinks] = [sources, steps, sinks].map(Option::unwrap_or_default);
    let mut names = Names::new(&sources, &steps, complete);
    let graph = Graph {
        sources: sources.into_iter().map(|(name, item)| source::read(name, item, fields)).collect(),
        steps: steps.into_iter().map(|(name, item)| step::read(name, item, &mut names, fields)).collect(),
        sinks: sinks.into_iter().map(|(name, item)| sink::read(name, &item, &mut names, fields)).collect(),
        has_loose_ends: names.has_loose_ends,
    };
    if !graph.has_loose_ends && !graph.sinks.is_empty() {
        graph.warn_of_unread();
    }
    graph
}

/// The named tables under `sources`, `steps` or `sinks`.
fn components<'a>(item: &Item<'a>) -> Option<Vec<(&'a str, Item<'a>)>> {
    let entries = item.children();
    if !item.is_table() || (!entries.is_empty() && entries.iter().all(|(_, entry)| !entry.is_table())) {
        let key = item.key();
        return item.refuse(format!("each of the {key} needs a name"), format!("start each with [{key}.NAME]"));
    }
    Some(entries)
}

fn assemble(
    name: String,
    settings: Settings,
    fields: Fields,
    dead_letters: DeadLetters<'_>,
    mut graph: Graph<'_>,
    order: &[usize],
    sink_fields: Vec<KnownFields>,
) -> Option<Plan> {
    let (notes, reads_origins) = (Notes::new(&graph, order), graph.reads_origins());
    let mut sources = Vec::new();
    for (peers, draft) in graph.peers(order).into_iter().zip(&mut graph.sources) {
        sources.push(super::Source { peers: peers.into_iter().collect(), ..draft.source.take()? });
    }
    let mut cutter = Cutter::new(&name);
    for (source, draft) in sources.iter().zip(&graph.sources) {
        cutter.add_source(source, draft.partitioned_by.as_ref());
    }
    let mut steps = Vec::new();
    for (id, &in_file) in order.iter().enumerate() {
        let draft = &mut graph.steps[in_file];
        let kind = draft.kind.take()?;
        let in_place = cutter.add_step(id, in_file, draft.name, &kind, &draft.inputs);
        let fingerprint = fingerprint::of(&kind, in_place);
        steps.push(Step { name: draft.name.into(), kind, drop_late: draft.drop_late, fingerprint });
    }
    let mut sinks = Vec::new();
    for (id, (draft, fields)) in graph.sinks.into_iter().zip(sink_fields).enumerate() {
        let sink = Sink { name: draft.name.into(), kind: draft.kind?, fields };
        cutter.add_sink(id, &sink, &draft.inputs);
        sinks.push(sink);
    }
    Some(Plan {
        stages: cutter.finish(),
        dead_letter_topic: dead_letters.topic.map_or_else(|| topics::dead_letter(&name), |topic| topic.name),
        halt: dead_letters.halt,
        control_topic: topics::control(&name),
        name,
        settings,
        fields,
        sources,
        steps,
        sinks,
        reads_origins,
        examples: Vec::new(),
        outline: Outline::default(),
        notes,
    })
}
