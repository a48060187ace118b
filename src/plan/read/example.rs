//! `[[tests]]`.

use super::all;
use crate::config::wording::{quoted, suggest};
use crate::config::{Item, Table, keys};
use crate::model::record::Headers;
use crate::model::time::TimeParser;
use crate::model::value::Value;
use crate::plan::example::{Example, Given};

const MAX_PARTITION: u32 = 1023;
const REASONS: [&str; 5] = ["decode", "event_time", "expression", "late", "sink"];

/// `sources` and `sinks` are their names, in the order of the file.
pub fn read(top: &Table<'_>, sources: &[&str], sinks: &[&str]) -> Vec<Example> {
    let items = top.get("tests").map(|tests| tests.one_or_many()).unwrap_or_default();
    items.iter().filter_map(|item| example(&item.table(&keys::TEST)?, sources, sinks)).collect()
}

fn example(table: &Table<'_>, sources: &[&str], sinks: &[&str]) -> Option<Example> {
    let name = table.require("name", "\"a repeated order counts once\"").and_then(|item| item.text());
    let records = format!("[{{ source = {}, value = {{ id = 1 }} }}]", quoted(sources.first().unwrap_or(&"orders")));
    let given = table.require("given", &records).and_then(|list| {
        all(list.at_least_one("record")?.iter().map(|item| given(&item.table(&keys::GIVEN)?, sources)))
    });
    let expect = table.get_or("expect", Vec::new(), |expect| {
        all(expect.entries()?.into_iter().map(|(name, item)| {
            let values = all(item.one_or_many().iter().map(Item::record_bytes));
            Some((find("sink", name, &quoted(name), &item, sinks)?, values?))
        }))
    });
    let dead_letters = table.get_or("dead_letters", Vec::new(), |list| {
        all(list.one_or_many().iter().map(|item| item.keyword("reason", &REASONS.map(|reason| (reason, reason)))))
    });
    if !table.mentions("expect") && !table.mentions("dead_letters") {
        return table.item.refuse("this test expects nothing", "add expect = { SINK = [values] }, or dead_letters");
    }
    Some(Example { name: name?, given: given?, expect: expect?, dead_letters: dead_letters? })
}

fn given(table: &Table<'_>, sources: &[&str]) -> Option<Given> {
    let source = match sources {
        [_] if !table.mentions("source") => Some(0),
        _ => table
            .require("source", &quoted(sources.first().unwrap_or(&"orders")))
            .and_then(|item| find("source", &item.text()?, &item.shown(), &item, sources)),
    };
    let partition = table.get_or("partition", 0, |item| item.integer(0..=MAX_PARTITION));
    let (key, value) = (table.optional("key", Item::record_bytes), table.optional("value", Item::record_bytes));
    let headers = table.get_or("headers", Vec::new(), |headers| {
        let mut packed = Vec::new();
        all(headers.leaves()?.iter().map(|(name, item)| {
            item.scalar("a string").map(|text| Headers::push(&mut packed, name.as_bytes(), Some(text.as_bytes())))
        }))?;
        Some(packed)
    });
    let timestamp = table.optional("timestamp", |item| {
        let parsed = TimeParser::default().parse(&Value::Text(item.scalar("a time")?.into())).ok();
        let fix = "write one such as \"2026-03-01T00:00:00Z\"";
        parsed.map(|parsed| parsed.time.0).or_else(|| item.refuse(format!("{} is not a time", item.shown()), fix))
    });
    if !table.mentions("key") && !table.mentions("value") {
        return table.item.refuse("this record has no value", "add one, or a key alone for a tombstone");
    }
    Some(Given {
        source: source?,
        partition: partition? as i32,
        key: key?,
        value: value?,
        headers: headers?,
        timestamp: timestamp?,
    })
}

fn find(noun: &str, name: &str, shown: &str, item: &Item<'_>, names: &[&str]) -> Option<usize> {
    let found = names.iter().position(|known| *known == name);
    // With no names at all, that fault has been reported.
    if found.is_none() && !names.is_empty() {
        item.error(format!("no {noun} is named {shown}"), suggest(name, names.iter().copied()));
    }
    found
}
