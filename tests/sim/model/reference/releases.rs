//! How far the releases of a run have got at each stream. They count only for a `trailing` step in event order.

use std::collections::BTreeMap;

use super::NEVER;
use crate::model::Raises;
use crate::model::pipeline::{Kind, Pipeline, Stream};

#[derive(Clone, Copy)]
struct Release {
    through: i64,
    /// Whether no step on any way to the stream holds releases back.
    is_whole: bool,
}

pub struct Releases<'a> {
    pipeline: &'a Pipeline,
    raises: &'a Raises,
    streams: BTreeMap<Stream, Release>,
}

impl<'a> Releases<'a> {
    pub fn new(pipeline: &'a Pipeline, raises: &'a Raises) -> Self {
        let sources = (0..pipeline.widths.len()).map(Stream::Source);
        Self { pipeline, raises, streams: sources.map(|source| (source, given_by(source, raises))).collect() }
    }

    /// Takes the releases through a step whose inputs have these watermarks. Gives the step's own watermark, and says
    /// whether every release gets to it.
    pub fn pass(&mut self, id: usize, watermarks: Vec<i64>) -> (i64, bool) {
        let step = &self.pipeline.steps[id];
        let inputs: Vec<_> = step.inputs.iter().map(|input| self.streams[input]).collect();
        let reached =
            inputs.iter().zip(&watermarks).map(|(input, watermark)| input.through.max(*watermark)).min().unwrap();
        let through = reached.min(inputs.iter().map(|input| input.through).max().unwrap());
        let common = Release { through, is_whole: inputs.iter().all(|input| input.is_whole) };
        let held = Release { through: -NEVER, is_whole: false };
        let given = match step.kind {
            Kind::Increment(Some(_)) | Kind::Explode(Some(_)) => given_by(Stream::Step(id), self.raises),
            Kind::Window(..) | Kind::Session(..) | Kind::Totals { .. } | Kind::Top(_) => held,
            Kind::Join(join) if join.outer > 0 || join.lateness > 0 || join.time.is_some() => held,
            _ => common,
        };
        let late = if matches!(step.kind, Kind::Session(..)) { held } else { common };
        self.streams.extend([(Stream::Step(id), given), (Stream::Late(id), late)]);
        let sorts = matches!(step.kind, Kind::Trailing(trailing, _) if !trailing.by_arrival);
        (if sorts { reached } else { watermarks.into_iter().min().unwrap() }, common.is_whole)
    }
}

/// What all partitions of a source, or of a step with new event times, have released.
fn given_by(stream: Stream, raises: &Raises) -> Release {
    let partitions = raises.iter().filter(|((name, _), _)| name == stream.name());
    let last = partitions.map(|(_, raises)| raises.iter().map(|(_, raise)| raise.released.0).fold(-NEVER, i64::max));
    Release { through: last.min().unwrap_or(-NEVER), is_whole: true }
}
