//! Steps that may depend on the order in which partitions were read.
//!
//! The rules allow any interleaving. So such a step has a sink as its witness, and the reference takes the records in
//! an order that explains what the witness saw, if one that keeps each partition's own order does.

use std::collections::BTreeMap;

use super::aggregates::groups;
use super::{Context, Event};
use crate::Outputs;
use crate::model::pipeline::{Kind, Pipeline, Stream};

pub struct Witness {
    /// For each serial number and `v`, the places at which a step's witness saw it.
    places: BTreeMap<(i64, Option<i64>), Vec<usize>>,
    /// Whether the step leaves `v` as it is, which tells the elements of one record apart.
    shows_v: bool,
}

fn number(line: &str, name: &str) -> Option<i64> {
    line.split_once(&format!("\"{name}\":"))?.1.split([',', '}']).next()?.parse().ok()
}

impl Witness {
    pub fn of(pipeline: &Pipeline, step: usize, outputs: &Outputs) -> Self {
        let sink = pipeline.sinks.iter().find(|sink| sink.input == Stream::Step(step) && sink.is_witness());
        let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let shows_v = matches!(pipeline.steps[step].kind, Kind::Dedup { .. });
        for (place, line) in sink.and_then(|sink| outputs.get(&sink.name)).into_iter().flatten().enumerate() {
            let serial = number(line, "s").unwrap_or_else(|| panic!("{line} has no serial number"));
            places.entry((serial, number(line, "v").filter(|_| shows_v))).or_default().push(place);
        }
        Self { places, shows_v }
    }

    /// Where the witness saw each of these records, which are in their partitions' order.
    pub fn places(&self, events: &[&Event]) -> Vec<Option<usize>> {
        let mut elements = BTreeMap::new();
        let place = |event: &&Event| {
            let serial = (event.row.get("s").int()?, event.row.get("v").int().filter(|_| self.shows_v));
            let element = elements.entry(serial).and_modify(|count| *count += 1).or_insert(0);
            self.places.get(&serial)?.get(*element).copied()
        };
        events.iter().map(place).collect()
    }

    /// The records of one key as they may have arrived. One that was not seen comes as late as its partition allows.
    pub fn arrivals<'e>(&self, events: Vec<&'e Event>) -> Vec<&'e Event> {
        let (mut places, mut next) = (self.places(&events), BTreeMap::new());
        for (event, place) in events.iter().zip(&mut places).rev() {
            let next = next.entry(event.lane()).or_insert(usize::MAX);
            *next = place.unwrap_or(usize::MAX).min(*next);
            *place = Some(*next);
        }
        let mut placed: Vec<_> = places.into_iter().zip(events).collect();
        placed.sort_by_key(|(place, _)| *place);
        placed.into_iter().map(|(_, event)| event).collect()
    }
}

pub fn dedup(context: &Context<'_>, retention: i64, versioned: bool, events: Vec<&Event>) -> Vec<Event> {
    let mut out = Vec::new();
    for copies in groups(context.job.pipeline.id(), events) {
        let is_new = |kept: &[&Event], event: &Event| match kept.last().filter(|_| versioned) {
            // However old a lower version is, it must not replace the row.
            Some(last) => {
                event.row.get("u") > last.row.get("u") || kept.iter().all(|old| event.time >= old.time + retention)
            }
            None => kept.iter().all(|old| (old.time - event.time).abs() >= retention),
        };
        let (arrivals, mut kept) = (context.witness.arrivals(copies), Vec::new());
        let mut pending: Vec<_> = context.witness.places(&arrivals).into_iter().zip(arrivals).collect();
        while !pending.is_empty() {
            // One that was not seen may have come at any moment at which it was next in its partition and a repeat.
            let was_dropped = |&index: &usize| {
                let (place, event) = pending[index];
                let is_next = pending[..index].iter().all(|(_, earlier)| earlier.lane() != event.lane());
                place.is_none() && is_next && !is_new(&kept, event)
            };
            let (_, event) = pending.remove((0..pending.len()).find(was_dropped).unwrap_or(0));
            if is_new(&kept, event) {
                kept.push(event);
            }
        }
        let replaced = if context.job.pipeline.changelog.is_some() { kept.len() - 1 } else { 0 };
        out.extend(kept.into_iter().skip(replaced).cloned());
    }
    out.sort_by(|one, other| (one.origin, &one.element).cmp(&(other.origin, &other.element)));
    out
}
