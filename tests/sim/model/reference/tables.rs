//! The rows that a table has in the end. Every other step takes those as if they were all that had ever come.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::aggregates::groups;
use super::{Event, Expected};
use crate::model::pipeline::{SOURCES, Top};
use crate::model::{Field, Job};

/// The last change to each row, unless that or a later truncate deleted it.
pub fn rows(job: &Job, source: usize, expected: &mut Expected) -> Vec<Event> {
    let mut changes = BTreeMap::new();
    for (&(_, partition), inputs) in job.input.range((source, 0)..(source + 1, 0)) {
        for input in inputs {
            let Some(row) = input.row.clone() else {
                expected.set_aside("decode", SOURCES[source], &input.text);
                continue;
            };
            let (time, timestamp) = (row.get("t").int().unwrap(), input.timestamp);
            let (serial, origin) = (row.get("s").int(), (SOURCES[source], partition, input.offset));
            changes.entry(serial).or_insert(Event {
                row,
                time,
                watermark: time,
                released: time,
                origin,
                element: Vec::new(),
                timestamp,
            });
        }
    }
    let mut rows = BTreeMap::new();
    for change in changes.into_values() {
        match change.row.get("id").int() {
            None => rows.clear(),
            Some(id) if *change.row.get("gone") == Field::Null => _ = rows.insert(id, change),
            Some(id) => _ = rows.remove(&id),
        }
    }
    rows.into_values().collect()
}

pub fn top(top: Top, events: Vec<&Event>) -> Vec<Event> {
    let mut out = Vec::new();
    for mut group in groups(top.keys, events) {
        group.sort_by_cached_key(|event| {
            (Reverse(event.row.get("v").int()), (!top.has_ties).then(|| event.row.to_string()), event.place())
        });
        out.extend(group.iter().zip(1..=top.limit).map(|(event, rank)| event.with([("rank", Field::Int(rank))])));
    }
    out
}
