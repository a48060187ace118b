//! Random pipelines with random input, and what they must give. Nothing here uses the engine.
//!
//! Where the rules leave a choice to timing, the reference learns from the run which was made, and checks that it was
//! allowed and that all else follows from it.

mod changes;
mod generator;
mod input;
pub mod pipeline;
mod reference;
mod row;
mod text;
mod verdict;

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::direct::NOW;
pub use input::Input;
use pipeline::{Clock, Kind, Pipeline, Sink, Step, Stream, Target};
pub use row::{Field, Row};

/// A source and a partition of it.
pub type Place = (usize, i32);

/// What each partition's watermark and release were raised to, and before which offsets. They go by the name of the
/// source, or of the step that gives new event times.
pub type Raises = BTreeMap<(String, Place), Vec<(i64, semel::engine::Raise)>>;

/// How far a run has gone once all its input is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// It waits for more.
    Open,
    /// As with `--until-end`.
    Stop,
    Drain,
}

#[derive(Clone)]
pub struct Job {
    pub pipeline: Pipeline,
    pub input: BTreeMap<Place, Vec<Input>>,
}

impl Job {
    pub fn random(rng: &mut Rng, records: usize) -> Self {
        let pipeline = generator::streams(rng);
        Self { input: input::random(rng, &pipeline, records), pipeline }
    }

    pub fn of_tables(rng: &mut Rng, records: usize) -> Self {
        let pipeline = generator::tables(rng);
        Self { input: input::random(rng, &pipeline, records), pipeline }
    }

    /// One source, at most one step and one sink. Each of `partitions` has `records` clean records, whose time and key
    /// come from their offset.
    pub fn plain(
        step: Option<Kind>,
        target: Target,
        partitions: i32,
        records: i64,
        fields: fn(i64) -> [i64; 2],
    ) -> Self {
        let input = if step.is_some() { Stream::Step(0) } else { Stream::Source(0) };
        let pipeline = Pipeline {
            widths: vec![partitions],
            changelog: None,
            unit: 1,
            clock: Clock { out_of_orderness: 0 },
            is_capped: true,
            table_width: 1,
            partitioned: false,
            idleness: None,
            commit_interval: 100,
            shuffle_partitions: 1,
            halts: false,
            steps: Vec::from_iter(step.map(|kind| Step { kind, inputs: vec![Stream::Source(0)], drops_late: false })),
            sinks: vec![Sink { name: "out".into(), input, target, picky: false, key: None }],
        };
        let record = |partition: i32, offset| {
            let [t, k] = fields(offset);
            let fields = [("t", t), ("p", partition.into()), ("id", offset), ("s", offset), ("k", k), ("v", 1)];
            let row = Row(fields.map(|(name, value)| (name, Field::Int(value))).into());
            Input { offset, timestamp: NOW.0, key: None, text: row.to_string(), row: Some(row) }
        };
        let partition = |partition| ((0, partition), (0..records).map(|offset| record(partition, offset)).collect());
        Self { pipeline, input: (0..partitions).map(partition).collect() }
    }

    pub fn keyed_sinks(&self) -> Vec<usize> {
        (0..self.pipeline.sinks.len()).filter(|&sink| self.pipeline.sinks[sink].key.is_some()).collect()
    }

    /// The partition count of each source, the lookup table last.
    pub fn widths(&self) -> Vec<i32> {
        self.pipeline
            .widths
            .iter()
            .copied()
            .chain(self.pipeline.has_table().then_some(self.pipeline.table_width))
            .collect()
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
