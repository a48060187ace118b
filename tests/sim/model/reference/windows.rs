//! Fixed windows, running totals and `trailing`.

use std::collections::BTreeMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::aggregates::{aggregates, groups, summary};
use super::{Context, Event, Flow};
use crate::model::pipeline::{Grouping, STEPS, Trailing, Window};
use crate::model::{Field, Row};

/// The starts of the windows that a record falls in and still counts for.
pub fn open(window: Window, event: &Event) -> impl Iterator<Item = i64> {
    let last = (event.time - window.offset).div_euclid(window.slide) * window.slide + window.offset;
    let starts = (0..).map(move |back| last - back * window.slide);
    starts.take_while(move |start| start + window.size > event.time.max(event.watermark - window.lateness))
}

pub fn result(context: &Context<'_>, grouping: Grouping, span: Range<i64>, events: &[&Event]) -> Event {
    let text = |time| Field::Text(format!("{:.3}", jiff::Timestamp::from_millisecond(time).unwrap()).into());
    let mut fields = vec![("window_start", text(span.start)), ("window_end", text(span.end))];
    fields.extend(summary(grouping, events));
    fields.push(("revision", Field::Int(0)));
    let (time, origin) = (span.end - 1, (STEPS[context.id], -1, -1));
    Event { row: Row(fields), time, watermark: time, released: time, origin, element: Vec::new(), timestamp: time }
}

pub fn fixed(context: &Context<'_>, window: Window, grouping: Grouping, events: Vec<&Event>) -> Flow {
    let mut out = Vec::new();
    for group in groups(grouping.keys, events) {
        let mut windows: BTreeMap<i64, Vec<&Event>> = BTreeMap::new();
        for event in group {
            open(window, event).for_each(|start| windows.entry(start).or_default().push(event));
        }
        for (start, events) in windows {
            let closed = start + window.size <= context.watermark;
            let mut result = result(context, grouping, start..start + window.size, &events);
            result.row.0.extend(window.updates.then_some(("closed", Field::Bool(closed))));
            out.extend((closed || window.updates).then_some(result));
        }
    }
    Flow(out, context.watermark - window.lateness)
}

pub fn totals(retention: Option<i64>, grouping: Grouping, events: Vec<&Event>) -> Vec<Event> {
    let total = |group: Vec<&Event>| {
        let mut counted: Vec<&Event> = Vec::new();
        for event in group {
            if retention.is_some_and(|after| counted.iter().all(|old| old.time + after <= event.watermark)) {
                counted.clear();
            }
            counted.push(event);
        }
        Event { row: Row(summary(grouping, &counted)), ..counted[0].clone() }
    };
    groups(grouping.keys, events).map(total).collect()
}

pub fn trailing(context: &mut Context<'_>, trailing: Trailing, grouping: Grouping, events: Vec<&Event>) -> Flow {
    let mut out = Vec::new();
    for mut group in groups(grouping.keys, events) {
        if trailing.by_arrival {
            group = context.witness.arrivals(group);
        } else {
            // The rules leave ties open, as long as their order is the same in every run.
            group.sort_by_cached_key(|event| (event.place(), xxh3_64(event.row.to_string().as_bytes()) as u32));
            group.retain(|event| event.time < context.watermark || context.is_released);
        }
        for (index, event) in group.iter().enumerate() {
            let is_recent =
                |old: &&Event| old.time <= event.time && trailing.size.is_none_or(|size| event.time - size < old.time);
            let recent = group[..=index].iter().rev().copied().filter(is_recent);
            let recent: Vec<_> = recent.take(trailing.rows.unwrap_or(usize::MAX)).collect();
            let mut fields = aggregates(grouping, &recent);
            let lag = |back: usize| recent.get(back).map_or(Field::Null, |old| old.row.get("u").clone());
            fields.extend(trailing.lag.map(|back| ("lag", lag(back))));
            out.push(event.with(fields));
        }
    }
    Flow(out, context.watermark)
}
