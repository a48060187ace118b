//! Follows the fields of records through the graph, and refuses an expression that names one which cannot exist.

use std::collections::HashMap;

use super::{Component, Input, Pipeline, Producer};
use crate::config::wording::{nearest, one_of, quoted, words};
use crate::config::{FieldUse, KnownFields, Port, Problems};
use crate::model::record::Format;
use crate::steps::window::RESULT_FIELDS;

/// A join doubles what is known, so a short file could describe a huge record. Past these numbers of names, at one
/// point and in the whole graph, a record may have any field.
const MAX_NAMES: usize = 4096;
const MAX_NAMES_IN_ALL: usize = 1 << 20;
/// The one field of a value in the format `text` or `bytes`.
const WHOLE_VALUE: &str = "value";

struct Streams<'a> {
    known: HashMap<Producer, KnownFields>,
    names_left: usize,
    pipeline: &'a Pipeline,
    problems: &'a Problems,
}

/// Gives the fields that reach each sink.
pub fn check(pipeline: &Pipeline, order: &[usize], problems: &Problems) -> Vec<KnownFields> {
    // An input that could not be found may bring any field.
    let names_left = if pipeline.has_loose_ends { 0 } else { MAX_NAMES_IN_ALL };
    let mut streams = Streams { known: HashMap::new(), names_left, pipeline, problems };
    for (id, source) in pipeline.sources.iter().enumerate() {
        let known = match source.spec.as_ref().map(|source| source.format) {
            Some(Format::Text | Format::Bytes) => KnownFields::exactly([WHOLE_VALUE]),
            Some(Format::Json) | None => KnownFields::default(),
        };
        source.mentions.fields.iter().for_each(|field| streams.check(field, &known));
        streams.known.insert(Producer::Source(id), known);
    }
    for &id in order {
        let step = &pipeline.steps[id];
        let [input, left, right, _] =
            [Port::Input, Port::Left, Port::Right, Port::Table].map(|port| streams.enter(step, port));
        let late = streams.union(step.streams());
        let first = if step.streams().any(|input| input.port == Port::Left) { left } else { input };
        streams.known.insert(Producer::Late(id), late);
        let given = step.spec.as_ref().map(|step| step.spec.fields(first, right)).unwrap_or_default();
        let over_output = step.mentions.fields.iter().filter(|field| field.port == Port::Output);
        over_output.for_each(|field| streams.check(field, &given));
        streams.known.insert(Producer::Step(id), given);
    }
    pipeline.sinks.iter().map(|sink| streams.enter(sink, Port::Input)).collect()
}

impl Streams<'_> {
    /// Gives the fields that come in at a port, and checks the expressions that see them.
    fn enter<T>(&mut self, component: &Component<T>, port: Port) -> KnownFields {
        let known = self.union(component.inputs.iter().filter(|input| input.port == port));
        component.mentions.fields.iter().filter(|field| field.port == port).for_each(|field| self.check(field, &known));
        known
    }

    fn union<'i>(&mut self, inputs: impl Iterator<Item = &'i Input>) -> KnownFields {
        let mut all: Option<KnownFields> = None;
        for input in inputs {
            let known = self.known.get(&input.from).cloned().unwrap_or_default();
            let size = known.size().saturating_add(all.as_ref().map_or(0, KnownFields::size));
            if size > self.names_left.min(MAX_NAMES) {
                return KnownFields::default();
            }
            self.names_left -= size;
            all = Some(all.map_or_else(|| known.clone(), |all| all.union(&known)));
        }
        all.unwrap_or_default()
    }

    fn may_show(&self, name: &str) -> bool {
        name == WHOLE_VALUE
            || RESULT_FIELDS.contains(&name)
            || words(name).all(|word| self.pipeline.words.contains(word))
    }

    fn check(&self, field: &FieldUse, known: &KnownFields) {
        let mut missing = field.reads.paths.iter().filter_map(|path| Some((path, known.at(path).err()?)));
        let Some((path, (depth, parent))) = missing.next() else { return };
        let refuse = |what: &str, fix: &str| {
            self.problems.error(&field.span, format!("{what}, so it would always be null"), fix)
        };
        if !path[..=depth].iter().all(|name| self.may_show(name)) {
            let fix = "correct the variable; its value is not shown, since it may be a secret";
            return refuse("a field that a variable names cannot exist here", fix);
        }
        let (name, names) = (&path[depth], parent.names().filter(|name| self.may_show(name)));
        let whole = |name: &str| quoted(&[&path[..depth], &[name.to_owned()]].concat().join("."));
        let holder =
            names.clone().find(|outer| parent.field(outer).is_some_and(|held| held.names().any(|own| own == name)));
        let fix = match (holder, nearest(name, names.clone())) {
            (Some(holder), _) => format!("did you mean {}?", whole(&format!("{holder}.{name}"))),
            (_, Some(near)) => format!("did you mean {}?", whole(near)),
            _ if parent.is_closed() && names.clone().next().is_some() => {
                let literal = if path.len() == 1 { "; literal text needs 'single quotes'" } else { "" };
                let within =
                    if depth == 0 { "here".into() } else { format!("in {}", quoted(&path[..depth].join("."))) };
                format!("name a field that exists {within}: {}{literal}", one_of(names))
            }
            _ => "keep the field in the earlier step that removes it, or read it before that step".into(),
        };
        refuse(&format!("no record here has the field {}", whole(name)), &fix);
    }
}
