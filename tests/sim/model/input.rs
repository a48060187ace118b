//! Random records: out of order, repeated, with null fields, and now and then broken.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fastrand::Rng;

use super::pipeline::{POISON, Pipeline};
use super::{Field, Place, Row, changes, pick};
use crate::direct::NOW;

#[derive(Clone)]
pub struct Input {
    /// Offsets have gaps, where markers and aborted records lie.
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    /// `None` if the text is not JSON.
    pub row: Option<Row>,
    /// Empty for a tombstone.
    pub text: String,
}

impl Input {
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref().map(str::as_bytes)
    }

    pub fn value(&self) -> Option<&[u8]> {
        Some(self.text.as_bytes()).filter(|text| !text.is_empty())
    }
}

pub(super) struct Partition {
    place: Place,
    /// How far its clock is behind the others'.
    lag: i64,
    pub records: Vec<Input>,
}

impl Partition {
    pub fn new(place: Place, lag: i64) -> Self {
        Self { place, lag, records: Vec::new() }
    }

    pub fn push(&mut self, rng: &mut Rng, row: Option<Row>, timestamp: i64) -> &mut Input {
        let text = row.as_ref().map_or_else(|| format!("{{\"broken\":{}", self.records.len()), Row::to_string);
        self.push_again(rng, Input { offset: 0, timestamp, key: None, row, text }, timestamp);
        self.records.last_mut().unwrap()
    }

    pub fn push_again(&mut self, rng: &mut Rng, input: Input, timestamp: i64) {
        let offset = self.records.last().map_or(0, |last| last.offset + 1) + pick(rng, &[0, 0, 0, 0, 0, 0, 1, 3]);
        self.records.push(Input { offset, timestamp, ..input });
    }
}

pub fn sometimes_null(rng: &mut Rng, one_in: u8, number: i64) -> Field {
    (rng.u8(..one_in) > 0).then_some(number).into()
}

pub fn random(rng: &mut Rng, pipeline: &Pipeline, records: usize) -> BTreeMap<Place, Vec<Input>> {
    let (sources, keys) = (pipeline.widths.len(), pick(rng, &[2, 5, 30]));
    let (mut partitions, units) = match pipeline.changelog {
        Some(changelog) => {
            let count = (records / sources) as i64;
            (
                (0..sources).flat_map(|source| changes::random(rng, pipeline, changelog, source, count)).collect(),
                0..=count / 2,
            )
        }
        None => facts(rng, pipeline, keys, records),
    };
    if pipeline.has_table() {
        partitions.extend(table(rng, pipeline, keys, units));
    }
    partitions.into_iter().map(|partition| (partition.place, partition.records)).collect()
}

/// The partitions of plain sources, and the units of time that their records span.
fn facts(rng: &mut Rng, pipeline: &Pipeline, keys: i64, records: usize) -> (Vec<Partition>, RangeInclusive<i64>) {
    let (unit, disorder) = (pipeline.unit, pick(rng, &[1, 4, 25]));
    let places =
        (pipeline.widths.iter().enumerate()).flat_map(|(source, &width)| (0..width).map(move |at| (source, at)));
    let mut partitions: Vec<_> = places.map(|place| Partition::new(place, pick(rng, &[0, 0, 2, 30]))).collect();
    // The last partition may stay empty.
    let busy = (partitions.len() - usize::from(rng.u8(..6) == 0)).max(1);
    let (start, jitter) = (pick(rng, &[-60, 0, 10_000]), pick(rng, &[1, 1, unit]));
    // Otherwise all records reach Kafka long after their time, as in a backfill.
    let is_live = start > 0;
    let mut now = start;
    for serial in 0..records as i64 {
        now += pick(rng, &[0, 0, 0, 1, 1, 1, 2]) + if rng.u8(..80) == 0 { 50 } else { 0 };
        let own = rng.usize(..busy);
        let sent = (now - partitions[own].lag) * unit;
        let [time, other_time] = [(); 2].map(|()| {
            let behind = match rng.u8(..30) {
                0 if is_live => -pick(rng, &[3, 39, 40, 41]),
                0..10 => rng.i64(0..=disorder),
                _ => 0,
            };
            sent - behind * unit + rng.i64(0..jitter)
        });
        let [id, k, v, u] = [6, keys, 20, 6].map(|most| rng.i64(0..most));
        let v = match rng.u8(..100) {
            0 | 1 => Field::Text("x".into()),
            2 => Field::Int(POISON),
            _ => sometimes_null(rng, 20, v - 5),
        };
        let row = Row(vec![
            ("s", Field::Int(serial)),
            ("t", sometimes_null(rng, 100, time)),
            ("w", sometimes_null(rng, 100, other_time)),
            ("p", Field::Int(own as i64)),
            ("id", sometimes_null(rng, 50, serial / 8 + id)),
            ("k", sometimes_null(rng, 20, k)),
            ("v", v),
            ("u", sometimes_null(rng, 30, u)),
            ("items", Field::List((0..rng.usize(..3)).map(|_| Field::Int(rng.i64(0..9))).collect())),
        ]);
        let row = (rng.u8(..100) > 0).then_some(row);
        partitions[own].push(rng, row, if is_live { sent } else { NOW.0 });
    }
    (partitions, start..=now)
}

/// A lookup's table, whose rows are in no order of time, and are spread over the partitions by key.
fn table(rng: &mut Rng, pipeline: &Pipeline, keys: i64, units: RangeInclusive<i64>) -> Vec<Partition> {
    let partition = |at| Partition::new((pipeline.widths.len(), at), 0);
    let mut partitions: Vec<_> = (0..pipeline.table_width).map(partition).collect();
    let times: Vec<_> = (0..pick(rng, &[1, keys, 40])).map(|_| rng.i64(units.clone()) * pipeline.unit).collect();
    for (serial, time) in (0..).zip(times) {
        let k = rng.i64(0..keys);
        let row = Row([("k", k), ("t", time), ("serial", serial)].map(|(name, int)| (name, Field::Int(int))).into());
        partitions[k as usize % pipeline.table_width as usize].push(rng, Some(row), NOW.0);
    }
    partitions
}
