//! Finds the source or the step behind each name.

use std::collections::{BTreeMap, HashSet};

use super::{Component, DEAD_LETTERS, Input, Pipeline, Producer};
use crate::config::names::is_legal;
use crate::config::wording::{quoted, suggest};
use crate::config::{Name, Port, Problems, Span};

/// The one set of names that sources and steps share.
struct Names<'a> {
    known: BTreeMap<String, Producer>,
    lists_all: bool,
    has_loose_ends: bool,
    problems: &'a Problems,
}

pub fn resolve(pipeline: &mut Pipeline, problems: &Problems) {
    let lists_all = pipeline.lists_all;
    let mut names = Names { known: BTreeMap::new(), lists_all, has_loose_ends: !lists_all, problems };
    let sources =
        pipeline.sources.iter().zip(0..).map(|(source, id)| (&source.name, &source.span, Producer::Source(id)));
    let steps = pipeline.steps.iter().zip(0..).map(|(step, id)| (&step.name, &step.span, Producer::Step(id)));
    for (name, span, producer) in sources.chain(steps) {
        check_name(name, span, problems);
        if *names.known.entry(name.clone()).or_insert(producer) != producer {
            names.refuse(
                span,
                format!("{} is also the name of a source", quoted(name)),
                "rename the step or the source",
            );
        }
    }
    pipeline.steps.iter_mut().for_each(|step| names.link(step));
    for sink in &mut pipeline.sinks {
        check_name(&sink.name, &sink.span, problems);
        if sink.name.eq_ignore_ascii_case(DEAD_LETTERS) {
            let what = "the name \"dead-letter\" is kept for the records that are set aside";
            problems.error(&sink.span, what, "rename the sink");
        }
        names.link(sink);
    }
    pipeline.has_loose_ends |= names.has_loose_ends;
}

/// A dot would make `STEP.late` and the names of internal topics ambiguous.
fn check_name(name: &str, span: &Span, problems: &Problems) {
    if !is_legal(name) || name.contains('.') {
        problems.error(span, format!("{} is not a valid name", quoted(name)), "use only letters, digits, _ and -");
    }
}

impl Names<'_> {
    fn refuse(&mut self, span: &Span, what: String, fix: &str) {
        self.problems.error(span, what, fix);
        self.has_loose_ends = true;
    }

    fn link<T>(&mut self, component: &mut Component<T>) {
        const PAIR: &str = "and a pair's two fields are named after the inputs";
        const FILTER: &str = "pass it through a filter or a map, and join that step";
        let mut seen = HashSet::new();
        for &(port, ref name) in &component.links {
            let Some(from) = self.find(name) else { continue };
            let (fault, fix) = match (port, from, port == Port::Table || seen.insert(from)) {
                (Port::Table, Producer::Late(_), _) => (
                    "is a stream, and not a table".into(),
                    "name a source; to pair the records of two streams, use a join",
                ),
                (Port::Left | Port::Right, Producer::Late(_), _) => (format!("is not a plain name, {PAIR}"), FILTER),
                (Port::Left | Port::Right, _, false) => (format!("is on both sides, {PAIR}"), FILTER),
                (_, _, false) => ("is listed twice, so each of its records would count twice".into(), "list it once"),
                (_, _, true) => {
                    component.inputs.push(Input { from, port, span: name.span.clone(), is_table: false });
                    continue;
                }
            };
            self.refuse(&name.span, format!("{} {fault}", name.shown()), fix);
        }
    }

    fn find(&mut self, name: &Name) -> Option<Producer> {
        if let Some(producer) = self.known.get(&name.text) {
            return Some(*producer);
        }
        let fix = match name.text.rsplit_once('.').and_then(|(name, suffix)| Some((self.known.get(name)?, suffix))) {
            Some((Producer::Step(step), end)) if end.eq_ignore_ascii_case("late") => {
                return Some(Producer::Late(*step));
            }
            Some((Producer::Step(_), _)) => "only \".late\" may follow the name of a step",
            Some(_) => "write the source's name alone; late records come from a step, as STEP.late",
            None if self.lists_all => {
                &suggest(name.written.trim_end_matches(".late"), self.known.keys().map(|name| &**name))
            }
            None => return None,
        };
        self.refuse(&name.span, format!("no source or step is named {}", name.shown()), fix);
        None
    }
}
