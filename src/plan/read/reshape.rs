//! The steps that keep no state: `filter`, `map`, `explode` and `lookup`.

use std::collections::BTreeSet;

use super::all;
use super::expression::{condition, expression, field_path, giving, required, split_path};
use super::names::Producer;
use super::step::Reading;
use crate::config::Item;
use crate::config::wording::quoted;
use crate::expr::Expr;
use crate::format::fields::Fields;
use crate::model::value::Value;
use crate::plan::step::{Explode, FieldPath, Lookup, Map, MapBase, StepKind};

pub fn filter(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    condition(&table.require("where", "\"amount > 0\"")?, fields).map(StepKind::Filter)
}

pub fn map(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    if !["select", "value", "set", "drop"].iter().any(|key| table.mentions(key)) {
        return table.item.refuse("this map changes nothing", "add select, value, set or drop");
    }
    let select = table.optional("select", |item| {
        if item.is_table() && item.children().is_empty() {
            return item.refuse("no field is selected", "name one, such as select = { id = \"order.id\" }");
        }
        assignments(item, fields)
    });
    let value = table.optional("value", |item| expression(item, fields));
    let set = table.get_or("set", Vec::new(), |item| assignments(item, fields));
    let drop = table.get_or("drop", Vec::new(), |item| all(item.one_or_many().iter().map(field_path)));
    if let (Some(_), Some(item)) = (table.get("select"), table.get("value")) {
        return item.refuse("value cannot go with select: each makes the whole record", "keep one of the two");
    }
    let base = match (select?, value?) {
        (Some(select), _) => MapBase::Select(select),
        (_, Some(value)) => MapBase::Value(value),
        (None, None) => MapBase::Input,
    };
    Some(StepKind::Map(Map { base, set: set?, drop: drop? }))
}

fn assignments(item: &Item<'_>, fields: &mut Fields) -> Option<Vec<(FieldPath, Expr)>> {
    let mut taken = BTreeSet::new();
    all(item.leaves()?.into_iter().map(|(name, item)| {
        let value = expression(&item, fields);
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

pub fn explode(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    let is_array = |value: &Value<'_>| matches!(value, Value::Json(json) if json.starts_with(b"["));
    let array =
        table.require("array", "\"items\"").and_then(|item| giving(&item, ("an array", "items"), is_array, fields));
    let into = table.require("as", "\"item\"").and_then(|item| field_path(&item));
    let array = array?;
    Some(StepKind::Explode(Explode { remove: array.as_path(), array, into: into? }))
}

pub fn lookup(Reading { table, fields, names, .. }: Reading<'_, '_>) -> Option<StepKind> {
    let source = names.required(table, "table").and_then(|(producer, item)| match producer {
        Producer::Source(source) => Some(source),
        _ => item.refuse(
            format!("{} is a step, and a table must be a source", item.shown()),
            "name a source; to pair the records of two streams, use a join",
        ),
    });
    let table_key = table.optional("table_key", |item| expression(item, fields));
    let on = required(table, "on", "\"customer_id\"", fields);
    let into = table.require("as", "\"customer\"").and_then(|item| field_path(&item));
    // A step with an error does not say which table it reads.
    names.has_loose_ends |= source.is_none() || table_key.is_none() || on.is_none() || into.is_none();
    Some(StepKind::Lookup(Lookup { table: source?, table_key: table_key?, on: on?, into: into? }))
}
