//! Random pipelines with random input, and what they must give. Nothing here uses the engine.
//!
//! Where the results of a step may depend on timing, the generator keeps to the cases in which they do not: `trailing`
//! and a `retention` on totals group by partition, and copies in two partitions are equal and on time in both.

mod input;
pub mod pipeline;
mod reference;
mod row;
mod text;
mod verdict;

use std::collections::BTreeMap;

use fastrand::Rng;

pub use input::Input;
use pipeline::Pipeline;
pub use row::{Field, Row};

/// A source and a partition of it.
pub type Place = (usize, i32);

/// What idleness raised each partition's watermark to, by the offset that it happened before.
pub type Raises = BTreeMap<Place, BTreeMap<i64, i64>>;

#[derive(Clone)]
pub struct Job {
    pub pipeline: Pipeline,
    pub input: BTreeMap<Place, Vec<Input>>,
}

impl Job {
    pub fn random(rng: &mut Rng, records: usize) -> Self {
        let pipeline = Pipeline::random(rng);
        Self { input: input::random(rng, &pipeline, records), pipeline }
    }

    /// The partition count of each source, the lookup table last.
    pub fn widths(&self) -> Vec<i32> {
        self.pipeline.widths.iter().copied().chain(self.pipeline.has_table().then_some(1)).collect()
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
