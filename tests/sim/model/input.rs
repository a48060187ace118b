//! Random records: out of order, repeated, with null fields, and now and then broken.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::pipeline::{POISON, Pipeline};
use super::{Field, Place, Row, pick};

#[derive(Clone)]
pub struct Input {
    /// Offsets have gaps, where markers and aborted records lie.
    pub offset: i64,
    /// `None` if the text is not JSON.
    pub row: Option<Row>,
    pub text: String,
}

struct Partition {
    place: Place,
    /// How far its clock is behind the others'.
    lag: i64,
    highest: i64,
    records: Vec<Input>,
}

impl Partition {
    fn push(&mut self, rng: &mut Rng, row: Option<Row>) {
        let offset = self.records.last().map_or(0, |last| last.offset + 1) + pick(rng, &[0, 0, 0, 0, 0, 0, 1, 3]);
        self.highest = self.highest.max(row.as_ref().and_then(|row| row.get("t").int()).unwrap_or(i64::MIN));
        let text = row.as_ref().map_or_else(|| format!("{{\"broken\":{offset}"), Row::to_string);
        self.records.push(Input { offset, row, text });
    }
}

fn sometimes_null(rng: &mut Rng, one_in: u8, number: i64) -> Field {
    (rng.u8(..one_in) > 0).then_some(number).into()
}

pub fn random(rng: &mut Rng, pipeline: &Pipeline, records: usize) -> BTreeMap<Place, Vec<Input>> {
    let (unit, keys, disorder) = (pipeline.unit, pick(rng, &[2, 5, 30]), pick(rng, &[1, 4, 25]));
    let places =
        (pipeline.widths.iter().enumerate()).flat_map(|(source, &width)| (0..width).map(move |at| (source, at)));
    let mut partitions: Vec<_> = places
        .map(|place| Partition { place, lag: pick(rng, &[0, 0, 2, 30]), highest: i64::MIN, records: Vec::new() })
        .collect();
    // The last partition may stay empty.
    let busy = (partitions.len() - usize::from(rng.u8(..6) == 0)).max(1);
    let (mut now, jitter) = (pick(rng, &[-60, 0, 10_000]), pick(rng, &[1, 1, unit]));
    for serial in 0..records as i64 {
        now += pick(rng, &[0, 0, 0, 1, 1, 1, 2]) + if rng.u8(..80) == 0 { 50 } else { 0 };
        let [own, other] = [rng.usize(..busy), rng.usize(..busy)];
        let behind = if rng.u8(..3) == 0 { rng.i64(0..=disorder) } else { 0 };
        let time = (now - partitions[own].lag - behind) * unit + rng.i64(0..jitter);
        let on_time = |at: usize| time + pipeline.out_of_orderness >= partitions[at].highest;
        let is_copied = pipeline.copies && on_time(own) && on_time(other) && rng.u8(..4) == 0;
        let id = if is_copied { -1 - serial } else { serial / 8 + rng.i64(0..6) };
        let [k, v, u] = [keys, 20, 6].map(|most| rng.i64(0..most));
        let v = match rng.u8(..100) {
            0 | 1 => Field::Text("x".into()),
            2 => Field::Int(POISON),
            _ => sometimes_null(rng, 20, v - 5),
        };
        let row = Row(vec![
            ("t", if is_copied { Field::Int(time) } else { sometimes_null(rng, 100, time) }),
            ("p", Field::Int(own as i64)),
            ("id", sometimes_null(rng, 50, id)),
            ("k", sometimes_null(rng, 20, k)),
            ("v", v),
            ("u", sometimes_null(rng, 30, u)),
            ("items", Field::List((0..rng.usize(..3)).map(|_| Field::Int(rng.i64(0..9))).collect())),
        ]);
        if is_copied {
            partitions[other].push(rng, Some(row.clone()));
        }
        let row = (is_copied || rng.u8(..100) > 0).then_some(row);
        partitions[own].push(rng, row);
    }
    if pipeline.has_table() {
        let mut table = Partition { place: (pipeline.widths.len(), 0), lag: 0, highest: 0, records: Vec::new() };
        for serial in 0..keys {
            let row = Row(vec![("k", Field::Int(rng.i64(0..keys))), ("serial", Field::Int(serial))]);
            table.push(rng, Some(row));
        }
        partitions.push(table);
    }
    partitions.into_iter().map(|partition| (partition.place, partition.records)).collect()
}
