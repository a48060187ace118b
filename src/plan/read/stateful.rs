//! `dedup`, `aggregate`, `trailing` and `join`, and the grouping that windows share with them.

use std::collections::HashSet;

use super::all;
use super::expression::{compiled, expression, named, required_list};
use super::names::{Input, Producer};
use super::step::Reading;
use crate::config::wording::quoted;
use crate::config::{Item, Table};
use crate::expr::Expr;
use crate::expr::aggregate::Aggregates;
use crate::format::fields::Fields;
use crate::plan::Side;
use crate::plan::step::{Dedup, Grouping, Join, StepKind, Totals, Trailing};

pub fn dedup(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    let id = required_list(table, "id", "\"order_id\"", fields);
    let retention = table.require("retention", "\"24h\"").and_then(|item| item.positive_duration());
    let version = table.optional("version", |item| expression(item, fields));
    Some(StepKind::Dedup(Dedup { id: id?, retention: retention?, version: version? }))
}

pub fn totals(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    let grouping = grouping(table, &[], fields);
    let retention = table.optional("retention", Item::positive_duration);
    Some(StepKind::Totals(Totals { grouping: grouping?, retention: retention? }))
}

pub fn trailing(Reading { table, fields, .. }: Reading<'_, '_>) -> Option<StepKind> {
    let size = table.require("size", "\"10m\"").and_then(|item| item.positive_duration());
    let grouping = grouping(table, &[], fields);
    Some(StepKind::Trailing(Trailing { size: size?, grouping: grouping? }))
}

/// `reserved` are the fields that the step adds to each result.
pub fn grouping(table: &Table<'_>, reserved: &[&str], fields: &mut Fields) -> Option<Grouping> {
    let mut taken = HashSet::new();
    let mut claim = |name: &str, shown: String, item: &Item<'_>, fix: &str| {
        if reserved.contains(&name) {
            item.error(format!("the name {shown} is taken by a field that windows add to their results"), fix);
        } else if !taken.insert(name.to_owned()) {
            item.error(format!("the name {shown} is taken by another field of the result"), fix);
        }
    };
    let keys = table.get_or("group_by", Vec::new(), |list| {
        all(list.one_or_many().iter().map(|item| {
            let (name, key) = group_key(item, fields)?;
            // A name that the file does not spell out came from a variable.
            let shown = if item.written().contains(&name) { quoted(&name) } else { format!("in {}", item.shown()) };
            claim(&name, shown, item, "give it another name, as in \"user.id AS user_id\"");
            Some((name, key))
        }))
    });

    let example = "{ orders = \"count(*)\" }";
    let list = table.require("aggregate", example)?;
    let entries = list.entries()?;
    if entries.is_empty() {
        return list.refuse("there is no aggregate", format!("name one, such as aggregate = {example}"));
    }
    let mut aggregates = Aggregates::default();
    all(entries.iter().map(|(name, item)| {
        claim(name, quoted(name), item, "give the aggregate another name");
        compiled(item, |text| aggregates.push(name, text, fields)).map(|reads| item.note_reads(reads))
    }))?;
    Some(Grouping { keys: keys?, aggregates })
}

fn group_key(item: &Item<'_>, fields: &mut Fields) -> Option<(String, Expr)> {
    let (name, key) = named(item, fields)?;
    match name {
        Some(name) => Some((name, key)),
        None => item.refuse(
            format!("{} has no name to go by in the result", item.shown()),
            format!("add one with AS: {}", quoted(&format!("{} AS name", item.written()))),
        ),
    }
}

pub fn join(Reading { table, fields, names, inputs }: Reading<'_, '_>) -> Option<StepKind> {
    let [left, right] = [("left", Side::Left), ("right", Side::Right)].map(|(key, side)| {
        let (from, item) = names.required(table, key)?;
        let fault = if matches!(from, Producer::Late(_)) {
            Some("is not a plain name")
        } else {
            inputs.iter().any(|input| input.from == from).then_some("is on both sides")
        };
        if let Some(fault) = fault {
            names.has_loose_ends = true;
            return item.refuse(
                format!("{} {fault}, and a pair's two fields are named after the inputs", item.shown()),
                "pass it through a filter or a map, and join that step",
            );
        }
        let name = item.text();
        inputs.push(Input { from, side, item });
        name
    });
    let [left_on, right_on] = ["left_on", "right_on"].map(|key| required_list(table, key, "\"order_id\"", fields));
    let [before, after] = ["before", "after"].map(|key| table.get_or(key, 0, Item::duration));
    let kinds = [("inner", [false, false]), ("left", [true, false]), ("full", [true, true])];
    let keep_unmatched = table.get_or("kind", [false, false], |item| item.keyword("kind of join", &kinds));
    if !table.mentions("before") && !table.mentions("after") {
        table.item.error(
            "the join does not say how far apart in time a pair may be",
            "add before, after or both: after = \"1h\" takes right records up to an hour after the left one",
        );
    }
    let on = [left_on?, right_on?];
    if on[0].len() != on[1].len() {
        let what = format!("the keys differ in length: left_on has {} and right_on has {}", on[0].len(), on[1].len());
        return table.get("right_on")?.refuse(what, "give both sides as many expressions, in the same order");
    }
    let names = [left?, right?];
    Some(StepKind::Join(Join { names, on, before: before?, after: after?, keep_unmatched: keep_unmatched? }))
}
