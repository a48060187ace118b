//! `[steps.NAME]`: what all types of step share.

use super::names::{Input, Names};
use super::{reshape, stateful, window};
use crate::config::keys::{self, Keys};
use crate::config::{FieldUse, Item, Table};
use crate::format::fields::Fields;
use crate::plan::step::StepKind;

pub struct StepDraft<'a> {
    pub name: &'a str,
    pub item: Item<'a>,
    /// `None` if the type is unknown.
    pub table: Option<Table<'a>>,
    pub inputs: Vec<Input<'a>>,
    pub drop_late: bool,
    pub uses: Vec<FieldUse>,
    /// `None` after an error.
    pub kind: Option<StepKind>,
}

/// What the reader of one type of step works with.
pub struct Reading<'r, 'a> {
    pub table: &'r Table<'a>,
    pub fields: &'r mut Fields,
    pub names: &'r mut Names<'a>,
    pub inputs: &'r mut Vec<Input<'a>>,
}

type Reader = fn(Reading<'_, '_>) -> Option<StepKind>;

static TYPES: [(&str, (&Keys, Reader)); 9] = [
    ("filter", (&keys::FILTER, reshape::filter)),
    ("map", (&keys::MAP, reshape::map)),
    ("explode", (&keys::EXPLODE, reshape::explode)),
    ("lookup", (&keys::LOOKUP, reshape::lookup)),
    ("dedup", (&keys::DEDUP, stateful::dedup)),
    ("window", (&keys::WINDOW, window::read)),
    ("aggregate", (&keys::AGGREGATE, stateful::totals)),
    ("trailing", (&keys::TRAILING, stateful::trailing)),
    ("join", (&keys::JOIN, stateful::join)),
];

pub fn read<'a>(name: &'a str, item: Item<'a>, names: &mut Names<'a>, fields: &mut Fields) -> StepDraft<'a> {
    let mut draft =
        StepDraft { name, item, table: None, inputs: Vec::new(), drop_late: false, uses: Vec::new(), kind: None };
    let typed = draft.item.type_among("step type", &TYPES);
    let Some((table, reader)) = typed.and_then(|(keys, reader)| Some((draft.item.table(keys)?, reader))) else {
        names.has_loose_ends = true;
        return draft;
    };
    if table.accepts("input") {
        draft.inputs = names.inputs(&table);
    }
    if table.accepts("late") {
        let choose = |item: &Item<'_>| item.keyword("value", &[("dead_letter", false), ("drop", true)]);
        draft.drop_late = table.get_or("late", false, choose).unwrap_or(false);
    }
    draft.kind = reader(Reading { table: &table, fields, names, inputs: &mut draft.inputs });
    draft.uses = draft.item.take_uses();
    draft.table = Some(table);
    draft
}

impl StepDraft<'_> {
    /// Whether this type of step has the key. Unlike `kind`, this is known even if the step has errors.
    pub fn accepts(&self, key: &str) -> bool {
        self.table.as_ref().is_some_and(|table| table.accepts(key))
    }
}
