//! Steps that take each record alone.

use super::Event;
use crate::model::pipeline::FAN;
use crate::model::{Field, Job};

pub fn filter(events: Vec<&Event>) -> Vec<Event> {
    events.into_iter().filter(|event| event.row.get("v").int().is_some_and(|v| v % 3 != 0)).cloned().collect()
}

pub fn increment(event: &Event) -> Vec<Event> {
    let mut event = event.with([("v", event.row.get("v").int().map(|v| v + 1).into())]);
    event.row.remove("t");
    vec![event]
}

pub fn explode(event: &Event) -> Vec<Event> {
    let Field::List(items) = event.row.get("items") else { unreachable!("it would be a bad record") };
    let mut rest = event.clone();
    rest.row.remove("items");
    elements(&rest, items)
}

pub fn fan(event: &Event) -> Vec<Event> {
    elements(event, &FAN.map(Field::Int))
}

fn elements(event: &Event, items: &[Field]) -> Vec<Event> {
    let element = |(index, item): (usize, &Field)| {
        let mut event = event.with([("v", item.clone())]);
        event.element.push(index);
        event
    };
    items.iter().enumerate().map(element).collect()
}

pub fn lookup(job: &Job, as_of: bool, events: Vec<&Event>) -> Vec<Event> {
    let partitions = job.input.range((job.pipeline.widths.len(), 0)..);
    let mut rows: Vec<_> = partitions.flat_map(|(_, inputs)| inputs).flat_map(|input| &input.row).collect();
    let time = |row: &crate::model::Row| if as_of { row.get("t").int().unwrap() } else { i64::MIN };
    rows.sort_by_key(|row| time(row));
    let find = |event: &Event| {
        let row = rows.iter().rfind(|row| row.get("k") == event.row.get("k") && time(row) <= event.time);
        event.with([("row", row.map_or(Field::Null, |row| Field::object(row)))])
    };
    events.into_iter().map(find).collect()
}
