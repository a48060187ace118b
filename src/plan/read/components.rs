//! `[sources.NAME]`, `[steps.NAME]` and `[sinks.NAME]`: what they share.

use std::collections::BTreeMap;

use super::source;
use crate::config::keys::{Absent, Declared, Form};
use crate::config::wording::words;
use crate::config::{Item, Port, Table};
use crate::logical::{Component, Late, Pipeline, Sink, Step};
use crate::plan::manifest::{Digests, short_digest};
use crate::steps;
use crate::steps::event_time::TimeAssigner;
use crate::steps::spec::LateKey;

#[derive(Default)]
struct Reader {
    has_loose_ends: bool,
    digests: BTreeMap<String, Digests>,
}

/// Also gives what the manifest keeps of each component.
pub fn read(top: &Table<'_>) -> (Pipeline, BTreeMap<String, Digests>) {
    let [sources, steps, sinks] = ["sources", "steps", "sinks"].map(|key| top.get_or(key, Vec::new(), named_tables));
    if sources.as_ref().is_some_and(Vec::is_empty) {
        top.item.error("the pipeline has no source", "add [sources.NAME] with a topic");
    }
    if sinks.as_ref().is_some_and(Vec::is_empty) {
        top.item.error("the pipeline has no sink", "add [sinks.NAME] with type = \"kafka\", an input and a topic");
    }
    let lists_all = sources.as_ref().is_some_and(|sources| !sources.is_empty()) && steps.is_some();
    let mut reader = Reader::default();
    let sources = sources.iter().flatten().map(|(name, item)| {
        let table = item.table(&source::SOURCE);
        reader.component(name, item, table.as_ref().and_then(|table| source::read(name, table)), table)
    });
    let sources = sources.collect();
    let steps = steps.iter().flatten().map(|(name, item)| reader.step(name, item)).collect();
    let sinks = sinks.iter().flatten().map(|(name, item)| {
        let typed = item.typed_table("sink type", &crate::sinks::types(), |sink| (sink.name, sink.keys));
        let spec = typed
            .as_ref()
            .and_then(|(sink, table)| Some(Sink { type_name: sink.name, spec: (sink.read)(table)?, table: None }));
        reader.component(name, item, spec, typed.map(|(_, table)| table))
    });
    let pipeline = Pipeline {
        sources,
        steps,
        sinks: sinks.collect(),
        lists_all,
        has_loose_ends: reader.has_loose_ends,
        has_registry: top.mentions("registry"),
        words: words(&top.item.written()).map(Into::into).collect(),
    };
    (pipeline, reader.digests)
}

fn named_tables<'a>(item: &Item<'a>) -> Option<Vec<(&'a str, Item<'a>)>> {
    let entries = item.children();
    if !item.is_table() || (!entries.is_empty() && entries.iter().all(|(_, entry)| !entry.is_table())) {
        let key = item.key();
        return item.refuse(format!("each of the {key} needs a name"), format!("start each with [{key}.NAME]"));
    }
    Some(entries)
}

impl Reader {
    fn step(&mut self, name: &str, item: &Item<'_>) -> Component<Step> {
        let typed = item.typed_table("step type", steps::TYPES, |step| (step.name, step.keys));
        let late = typed.as_ref().map(|(_, table)| match table.accepts("late") {
            true if LateKey::read(table).late == Some(true) => Late::Dropped,
            true => Late::Kept,
            false => Late::Never,
        });
        let step = typed.as_ref().and_then(|(step, table)| {
            let time = table.accepts("out_of_orderness").then(|| TimeAssigner::of_step(table)).flatten();
            (step.read)(table).map(|spec| Step { time, ..Step::new(step.name, spec) })
        });
        Component { late, ..self.component(name, item, step, typed.map(|(_, table)| table)) }
    }

    fn component<T>(&mut self, name: &str, item: &Item<'_>, spec: Option<T>, table: Option<Table<'_>>) -> Component<T> {
        let mut links = Vec::new();
        self.has_loose_ends |= table.is_none();
        for (table, row) in table.iter().flat_map(|table| table.keys.rows().map(move |row| (table, row))) {
            if let (Form::Link(port), Absent::Required(example)) = (row.form, row.absent) {
                let items = table.require(row.name(), example).and_then(|item| match port {
                    Port::Input => item.at_least_one("source or step"),
                    Port::Left | Port::Right | Port::Table | Port::Output => Some(vec![item]),
                });
                let names: Vec<_> = items.iter().flatten().filter_map(Item::name).collect();
                self.has_loose_ends |= items.is_none_or(|items| items.len() > names.len());
                links.extend(names.into_iter().map(|name| (port, name)));
            }
        }
        if let Some(table) = table.filter(|_| !item.problems().has_errors()) {
            self.digests.insert(item.key().into(), digests(&table));
        }
        Component {
            name: name.into(),
            span: item.span(),
            links,
            inputs: Vec::new(),
            mentions: item.take_mentions(),
            written: item.children().iter().map(|(key, item)| (key.to_string(), item.written())).collect(),
            late: None,
            spec,
        }
    }
}

fn digests(table: &Table<'_>) -> Digests {
    let digest = |key: &str| {
        let item = table.get(key)?.for_connection();
        // Instances may mount one folder in different places.
        Some((key.to_owned(), short_digest(&if key == "path" { item.written() } else { spelt_out(&item) })))
    };
    table.keys.rows().filter(|row| !row.is_free).filter_map(|row| digest(row.name())).collect()
}

/// A value with its variables replaced.
fn spelt_out(item: &Item<'_>) -> String {
    let one = |item: &Item<'_>| match item.children() {
        _ if !item.is_table() => item.scalar("a value").unwrap_or_default(),
        entries => format!("{:?}", entries.iter().map(|(name, item)| (name, spelt_out(item))).collect::<Vec<_>>()),
    };
    format!("{:?}", item.one_or_many().iter().map(one).collect::<Vec<_>>())
}
