//! Random changes to the rows of a table, as a changelog topic has them.
//!
//! A row lives for a stretch of time shorter than `out_of_orderness`, so no change is too late for a window.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::input::{Partition, sometimes_null};
use super::pipeline::{Changelog, Kind, Pipeline};
use super::{Field, Row, pick};
use crate::direct::NOW;

/// In units of time.
pub const OUT_OF_ORDERNESS: i64 = 40;

pub fn random(rng: &mut Rng, pipeline: &Pipeline, changelog: Changelog, source: usize, count: i64) -> Vec<Partition> {
    let mut partitions: Vec<_> = (0..pipeline.widths[source]).map(|at| Partition::new((source, at), 0)).collect();
    let (keys, mut seats) = (pick(rng, &[3, 8, 25]), BTreeMap::new());
    let has_window = pipeline.has(|kind| matches!(kind, Kind::Window(..)));
    for serial in 0..count {
        let (id, time) = (serial / 6 + rng.i64(0..8), (serial / 2 - rng.i64(0..5)) * pipeline.unit);
        let own = if changelog == Changelog::Versions { rng.usize(..) } else { id as usize } % partitions.len();
        let (partition, timestamp) = (&mut partitions[own], NOW.0 - count + serial);
        let is_gone = changelog != Changelog::Versions && rng.u8(..5) == 0;
        let mut row = Row(vec![("s", Field::Int(serial)), ("t", Field::Int(time)), ("id", Field::Int(id))]);
        match rng.u8(..150) {
            0 => {
                partition.push(rng, None, timestamp);
                continue;
            }
            1 if changelog == Changelog::Debezium && !has_window => {
                row.remove("id");
                seats.clear();
            }
            2..10 if changelog == Changelog::Debezium && !partition.records.is_empty() => {
                let again = partition.records[rng.usize(..partition.records.len())].clone();
                partition.push_again(rng, again, timestamp);
                continue;
            }
            _ if is_gone => {
                seats.remove(&id);
                row.set("gone", Field::Bool(true));
            }
            _ => {
                if !seats.contains_key(&id) || rng.u8(..3) == 0 {
                    let free = (rng.i64(0..10)..).find(|seat| !seats.values().any(|taken| taken == seat));
                    seats.insert(id, free.unwrap());
                }
                let [k, v, u] = [keys, 20, 6].map(|most| rng.i64(0..most));
                row.0.extend([
                    ("seat", Field::Int(seats[&id])),
                    ("p", Field::Int(id % 2)),
                    ("k", sometimes_null(rng, 20, k)),
                    ("v", if rng.u8(..30) == 0 { Field::Text("x".into()) } else { sometimes_null(rng, 20, v - 5) }),
                    ("u", sometimes_null(rng, 30, u)),
                    ("items", Field::List((0..rng.usize(..4)).map(|_| Field::Int(rng.i64(0..9))).collect())),
                ]);
            }
        }
        let (key, text) = (row.get("id").int().map(|id| id.to_string()), message(changelog, &row));
        let input = partition.push(rng, Some(row), timestamp);
        (input.key, input.text) = (key, text);
    }
    partitions
}

/// A row with `gone` is a delete, and one with no `id` a truncate.
fn message(changelog: Changelog, row: &Row) -> String {
    let (is_gone, source) = (*row.get("gone") != Field::Null, row.get("s").int().unwrap() * 8 + 8);
    let source = format!(r#""source":{{"connector":"postgresql","lsn":{source}}}"#);
    match (changelog, row.get("id")) {
        (Changelog::Tombstones, _) if is_gone => String::new(),
        (Changelog::Debezium, Field::Null) => format!(r#"{{"op":"t",{source}}}"#),
        (Changelog::Debezium, id) if is_gone => format!(r#"{{"op":"d","before":{{"id":{id}}},"after":null,{source}}}"#),
        (Changelog::Debezium, _) => format!(r#"{{"op":"u","before":null,"after":{row},{source}}}"#),
        _ => row.to_string(),
    }
}
