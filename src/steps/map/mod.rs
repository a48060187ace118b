//! `map`: a new value for each record.

mod operator;

use std::collections::BTreeSet;

use super::event_time::{NewTimeKey, TimeKeys};
use super::operator::{Context, StepOperator};
use super::spec::{Produces, Properties, StepSpec, StepType, TimeUse, Timing, overlaps, spares};
use super::table::{Column, Flow, Inputs, TableShape};
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, optional, or_empty};
use crate::config::wording::quoted;
use crate::config::{FieldPath, Item, KnownFields, Mistake, Table, all, split_path};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "map",
    keys: &Keys {
        title: "a map step",
        parts: &[TypeKey::ROWS, InputKey::ROWS, MapKeys::ROWS, NewTimeKey::ROWS, TimeKeys::ROWS],
    },
    read,
};

keys! {
    struct MapKeys {
        /// Builds a new record from a table of fields and expressions.
        select: Option<Vec<(FieldPath, Expr)>> = optional("none", select),
        /// An expression that becomes the whole record. It cannot go with `select`.
        value: Option<Expr> = optional("none", |item| item.expression()),
        /// A table of fields to add or replace.
        set: Vec<(FieldPath, Expr)> = or_empty("none", assignments),
        /// A list of fields to remove.
        drop: Vec<FieldPath> = or_empty("none", |item| all(item.one_or_many().iter().map(Item::field_path))),
    }
}

pub struct Map {
    pub base: MapBase,
    pub set: Vec<(FieldPath, Expr)>,
    pub drop: Vec<FieldPath>,
}

pub enum MapBase {
    Input,
    Select(Vec<(FieldPath, Expr)>),
    Value(Expr),
}

fn read(table: &Table<'_>) -> Option<Box<dyn StepSpec>> {
    if !MapKeys::ROWS.iter().chain(NewTimeKey::ROWS).any(|row| table.mentions(row.name())) {
        return table.item.refuse("this map changes nothing", "add select, value, set, drop or event_time");
    }
    let keys = MapKeys::read(table);
    if let (Some(_), Some(item)) = (table.get("select"), table.get("value")) {
        return item.refuse("value cannot go with select: each makes the whole record", "keep one of the two");
    }
    let base = keys.select?.map(MapBase::Select).or(keys.value?.map(MapBase::Value)).unwrap_or(MapBase::Input);
    Some(Box::new(Map { base, set: keys.set?, drop: keys.drop? }))
}

fn select(item: &Item<'_>) -> Option<Vec<(FieldPath, Expr)>> {
    if item.is_table() && item.children().is_empty() {
        return item.refuse("no field is selected", "name one, such as select = { id = \"order.id\" }");
    }
    assignments(item)
}

fn assignments(item: &Item<'_>) -> Option<Vec<(FieldPath, Expr)>> {
    let mut taken = BTreeSet::new();
    all(item.leaves()?.into_iter().map(|(name, item)| {
        let value = item.expression();
        let path = split_path(&name).map_err(|(what, fix)| item.error(what, fix)).ok()?;
        if let Some(other) = overlap(&taken, &path) {
            let what = format!("{} clashes with {}", quoted(&name), quoted(&other.join(".")));
            return item.refuse(what, "write either a field or the fields inside it, and each only once");
        }
        taken.insert(path.clone());
        Some((path, value?))
    }))
}

/// A path in `taken` that is `path`, holds it or lies inside it.
fn overlap<'t>(taken: &'t BTreeSet<FieldPath>, path: &FieldPath) -> Option<&'t FieldPath> {
    let outer = (1..path.len()).find_map(|length| taken.get(&path[..length]));
    outer.or_else(|| taken.range(path.clone()..).next().filter(|next| next.starts_with(path)))
}

impl Map {
    fn assignments(&self) -> impl Iterator<Item = &(FieldPath, Expr)> {
        let selected = if let MapBase::Select(selected) = &self.base { &selected[..] } else { &[] };
        let is_changed = |path: &FieldPath| self.changed().any(|other| overlaps(other, path));
        let kept = selected.iter().filter(move |(path, _)| !is_changed(path));
        kept.chain(self.set.iter().filter(|(path, _)| !self.drop.iter().any(|other| overlaps(other, path))))
    }

    fn changed(&self) -> impl Iterator<Item = &FieldPath> {
        self.set.iter().map(|(path, _)| path).chain(&self.drop)
    }

    /// Where the result has a value of the input, if it does.
    fn follow(&self, column: &Column) -> Option<Column> {
        let is_kept = match column {
            Column::Field(path) => {
                matches!(self.base, MapBase::Input) && !self.changed().any(|other| overlaps(other, path))
            }
            Column::KafkaKey => true,
            Column::Computed(expr) => self.preserves(expr),
        };
        let copy = self.assignments().find(|(_, expr)| Column::of(expr) == *column);
        is_kept.then(|| column.clone()).or(copy.map(|(path, _)| Column::Field(path.clone())))
    }
}

impl StepSpec for Map {
    fn connect(&mut self, inputs: Inputs<'_>) -> Result<Flow, Mistake> {
        Ok(Flow::passing(inputs.input.map(|table| {
            let assigned =
                self.assignments().filter(|(_, expr)| table.is_stable(&Column::of(expr))).map(|(path, _)| path);
            let kept = table.stable_fields().filter(|path| {
                let column = Column::Field(path.to_vec());
                self.follow(&column) == Some(column)
            });
            TableShape {
                key: table.key.as_ref().and_then(|key| key.iter().map(|column| self.follow(column)).collect()),
                stable: kept.chain(assigned).cloned().collect(),
                ..table.clone()
            }
        })))
    }

    fn properties(&self) -> Properties {
        Properties {
            state: None,
            produces: Produces::OneForEach,
            revisions: None,
            aggregates: false,
            event_time: TimeUse::Ignored,
            depends_on: Timing::Nothing,
            passes_tombstones: true,
        }
    }

    fn fields(&self, input: KnownFields, _: KnownFields) -> KnownFields {
        let (mut known, selected) = match &self.base {
            MapBase::Input => (input.clone(), &[][..]),
            MapBase::Select(selected) => (KnownFields::exactly([]), &selected[..]),
            MapBase::Value(value) => (input.of(value), &[][..]),
        };
        selected.iter().chain(&self.set).for_each(|(path, value)| known.set(path, input.of(value)));
        self.drop.iter().for_each(|path| known.remove(path));
        known
    }

    fn preserves(&self, partitioned_by: &Expr) -> bool {
        let reads = partitioned_by.reads();
        let is_kept = |root: &[String]| match &self.base {
            MapBase::Input => true,
            MapBase::Select(select) => {
                select.iter().any(|(to, from)| to == root && from.as_path().as_ref() == Some(to))
            }
            MapBase::Value(_) => false,
        };
        !reads.whole_value
            && reads.paths.iter().all(|path| is_kept(&path[..1]))
            && spares(partitioned_by, self.changed())
    }

    fn build<'p>(&'p self, _: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Transform(Box::new(operator::MapOperator::new(self)))
    }
}
