//! Event times and watermarks: those of a source, and the new ones that a `map` or an `explode` gives.

use std::collections::BTreeMap;

use super::{Context, Event, Expected, Flow, NEVER};
use crate::model::pipeline::{Clock, Pipeline, SOURCES, STEPS};
use crate::model::{End, Job, Raises};
use semel::engine::Raise;

/// The watermark that a record stands for, or `None` if it is too far ahead.
fn promise(pipeline: &Pipeline, clock: Clock, time: i64, timestamp: i64) -> Option<i64> {
    let trusted = if pipeline.is_capped { time.min(timestamp) } else { time };
    (time <= timestamp + pipeline.max_ahead()).then_some(trusted - clock.out_of_orderness)
}

pub fn read(job: &Job, source: usize, raises: &Raises, expected: &mut Expected) -> Flow {
    let (pipeline, name, mut flow) = (&job.pipeline, SOURCES[source], Flow(Vec::new(), NEVER));
    for partition in 0..pipeline.widths[source] {
        let mut watermark = -NEVER;
        for input in &job.input[&(source, partition)] {
            let raises = raises
                .get(&(name.into(), (source, partition)))
                .into_iter()
                .flatten()
                .filter(|(at, _)| *at <= input.offset);
            let raised = raises.fold(Raise::default(), |highest, (_, raise)| highest.max(*raise));
            let released = raised.released.0;
            watermark = watermark.max(raised.watermark.0);
            let Some(row) = input.row.clone() else {
                expected.set_aside("decode", name, &input.text);
                continue;
            };
            let (time, timestamp) = (row.get("t").int(), input.timestamp);
            let Some((time, next)) = time.zip(time.and_then(|time| promise(pipeline, pipeline.clock, time, timestamp)))
            else {
                expected.set_aside("event_time", name, &input.text);
                continue;
            };
            let origin = (name, partition, input.offset);
            flow.0.push(Event { row, time, watermark, released, origin, element: Vec::new(), timestamp });
            watermark = watermark.max(next);
        }
        flow.1 = flow.1.min(watermark);
    }
    flow
}

/// Takes records through a step that gives what it makes a new time if it has a `clock`.
pub fn retime(
    context: &mut Context<'_>,
    clock: Option<Clock>,
    events: Vec<&Event>,
    step: fn(&Event) -> Vec<Event>,
) -> Flow {
    let Some(clock) = clock else { return Flow(events.into_iter().flat_map(step).collect(), context.watermark) };
    let (pipeline, mut out) = (&context.job.pipeline, Vec::new());
    let sources = pipeline.sources_of(context.id).into_iter();
    let lanes = sources.flat_map(|source| (0..pipeline.widths[source]).map(move |at| (SOURCES[source], at)));
    let mut watermarks: BTreeMap<_, _> = lanes.map(|lane| (lane, -NEVER)).collect();
    for event in events {
        let watermark = watermarks.get_mut(&event.lane()).unwrap();
        for made in step(event) {
            let time = made.row.get("w").int().zip(made.row.get("v").int()).map(|(w, v)| w - v % 4 * pipeline.unit);
            match time.zip(time.and_then(|time| promise(pipeline, clock, time, made.timestamp))) {
                Some((time, next)) => {
                    out.push(Event { time, watermark: *watermark, released: -NEVER, ..made });
                    *watermark = next.max(*watermark);
                }
                None => context.expected.set_aside("event_time", STEPS[context.id], &made.row),
            }
        }
    }
    Flow(out, if context.end == End::Drain { NEVER } else { watermarks.into_values().min().unwrap() })
}
