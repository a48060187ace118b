//! Follows the fields of records through the graph, and refuses an expression that names one which cannot exist.

use std::collections::HashMap;

use super::Side;
use super::graph::Graph;
use super::read::names::{Input, Producer};
use super::step::{FieldPath, Grouping, MapBase, StepKind};
use crate::config::KnownFields;
use crate::config::wording::{nearest, one_of, quoted};
use crate::config::{FieldUse, Item};
use crate::expr::Expr;
use crate::model::record::Format;

/// A join doubles what is known, so a short file could describe a huge record. Past these numbers of names, at one
/// point and in the whole graph, a record may have any field.
const MAX_NAMES: usize = 4096;
const MAX_NAMES_IN_ALL: usize = 1 << 20;

struct Streams {
    known: HashMap<Producer, KnownFields>,
    names_left: usize,
}

impl Streams {
    fn of(&mut self, producer: Producer) -> KnownFields {
        let Some(known) = self.known.get(&producer).filter(|known| known.size() <= self.names_left.min(MAX_NAMES))
        else {
            return KnownFields::default();
        };
        self.names_left -= known.size();
        known.clone()
    }

    fn union<'i, 'a: 'i>(&mut self, inputs: impl IntoIterator<Item = &'i Input<'a>>) -> KnownFields {
        let mut each = inputs.into_iter().map(|input| input.from);
        let Some(mut all) = each.next().map(|first| self.of(first)) else { return KnownFields::default() };
        for producer in each {
            all = all.union(&self.of(producer));
            if all.size() > MAX_NAMES {
                return KnownFields::default();
            }
        }
        all
    }
}

/// Gives the fields that reach each sink.
pub fn check(root: &Item<'_>, graph: &Graph<'_>, order: &[usize]) -> Vec<KnownFields> {
    // An input that could not be found may bring any field.
    if graph.has_loose_ends {
        return vec![KnownFields::default(); graph.sinks.len()];
    }
    let file = std::cell::LazyCell::new(|| root.written());
    let check = |field: &FieldUse, known: &KnownFields| check_use(root, field, known, &|name| file.contains(name));
    let mut streams = Streams { known: HashMap::new(), names_left: MAX_NAMES_IN_ALL };
    for (id, draft) in graph.sources.iter().enumerate() {
        let known = match draft.source.as_ref().map(|source| source.format) {
            Some(Format::Text | Format::Bytes) => KnownFields::exactly(["value"]),
            Some(Format::Json) | None => KnownFields::default(),
        };
        draft.uses.iter().for_each(|field| check(field, &known));
        streams.known.insert(Producer::Source(id), known);
    }
    for &id in order {
        let step = &graph.steps[id];
        let sides =
            [Side::Left, Side::Right].map(|side| streams.union(step.inputs.iter().filter(|input| input.side == side)));
        for field in &step.uses {
            match (field.span.key.strip_prefix(step.item.key()), &step.kind) {
                (Some(".right_on"), _) => check(field, &sides[1]),
                (Some(".table_key"), Some(StepKind::Lookup(lookup))) => {
                    check(field, &streams.of(Producer::Source(lookup.table)))
                }
                _ => check(field, &sides[0]),
            }
        }
        let late = streams.union(&step.inputs);
        streams.known.insert(Producer::Late(id), late);
        streams.known.extend(step.kind.as_ref().map(|kind| (Producer::Step(id), output(kind, sides))));
    }
    let sinks = graph.sinks.iter().map(|sink| {
        let known = streams.union(&sink.inputs);
        sink.uses.iter().for_each(|field| check(field, &known));
        known
    });
    sinks.collect()
}

/// `is_in_file` tells a name that may be shown from one that a variable gave.
fn check_use(root: &Item<'_>, field: &FieldUse, known: &KnownFields, is_in_file: &dyn Fn(&str) -> bool) {
    let mut missing = field.reads.paths.iter().filter_map(|path| Some((path, known.at(path).err()?)));
    let Some((path, (depth, parent))) = missing.next() else { return };
    let always = "so it would always be null";
    if !path[..=depth].iter().all(|name| is_in_file(name)) {
        let what = format!("a field that a variable names cannot exist here, {always}");
        return root.error_at(
            &field.span,
            what,
            "correct the variable; its value is not shown, since it may be a secret",
        );
    }
    let name = &path[depth];
    let names = parent.names().filter(|name| WINDOW_FIELDS.contains(name) || is_in_file(name));
    let inside = |name: &str| quoted(&[&path[..depth], &[name.to_owned()]].concat().join("."));
    let holder =
        names.clone().find(|outer| parent.field(outer).is_some_and(|held| held.names().any(|own| own == name)));
    let fix = match (holder, nearest(name, names.clone())) {
        (Some(holder), _) => format!("did you mean {}?", inside(&format!("{holder}.{name}"))),
        (_, Some(near)) => format!("did you mean {}?", inside(near)),
        _ if parent.is_closed() && names.clone().next().is_some() => {
            let literal = if path.len() == 1 { "; literal text needs 'single quotes'" } else { "" };
            let within = if depth == 0 { "here".into() } else { format!("in {}", quoted(&path[..depth].join("."))) };
            format!("name a field that exists {within}: {}{literal}", one_of(names))
        }
        _ => "keep the field in the earlier step that removes it, or read it before that step".into(),
    };
    root.error_at(&field.span, format!("no record here has the field {}, {always}", inside(name)), fix);
}

const WINDOW_FIELDS: [&str; 5] = ["window_start", "window_end", "revision", "closed", "value"];

fn output(kind: &StepKind, [input, right]: [KnownFields; 2]) -> KnownFields {
    let value = |expr: &Expr| expr.as_path().and_then(|path| input.at(&path).ok()).unwrap_or_default();
    let assign = |known: &mut KnownFields, fields: &[(FieldPath, Expr)]| {
        fields.iter().for_each(|(path, expr)| known.set(path, value(expr)))
    };
    let grouped = |grouping: &Grouping, added: &[&str]| {
        let mut known = KnownFields::exactly(grouping.aggregates.names().chain(added.iter().copied()));
        grouping.keys.iter().for_each(|(name, key)| known.set(std::slice::from_ref(name), value(key)));
        known
    };
    let mut known = input.clone();
    match kind {
        StepKind::Filter(_) | StepKind::Dedup(_) => {}
        StepKind::Map(map) => {
            match &map.base {
                MapBase::Input => {}
                MapBase::Select(fields) => {
                    known = KnownFields::exactly([]);
                    assign(&mut known, fields);
                }
                MapBase::Value(expr) => known = value(expr),
            }
            assign(&mut known, &map.set);
            map.drop.iter().for_each(|path| known.remove(path));
        }
        StepKind::Explode(explode) => {
            explode.remove.iter().for_each(|path| known.remove(path));
            known.set(&explode.into, KnownFields::default());
        }
        StepKind::Lookup(lookup) => known.set(&lookup.into, KnownFields::default()),
        StepKind::Window(window) => {
            known = grouped(&window.grouping, &WINDOW_FIELDS[..3 + usize::from(window.updates)])
        }
        StepKind::Session(session) => known = grouped(&session.grouping, &WINDOW_FIELDS[..3]),
        StepKind::Totals(totals) => known = grouped(&totals.grouping, &[]),
        StepKind::Trailing(trailing) => {
            trailing.grouping.aggregates.names().for_each(|name| known.set(&[name.into()], KnownFields::default()))
        }
        StepKind::Join(join) => {
            known = KnownFields::exactly([]);
            for (name, side) in join.names.iter().zip([input.clone(), right]) {
                known.set(std::slice::from_ref(name), side);
            }
        }
    }
    known
}
