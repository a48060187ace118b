//! Joins, as a loop over every pair.

use super::{Context, Event, Flow};
use crate::model::pipeline::{Join, TableJoin};
use crate::model::{Field, Row};

fn pair(context: &Context<'_>, halves: [Option<&Event>; 2], time: i64) -> Event {
    let names = context.job.pipeline.steps[context.id].inputs.iter().map(|input| input.name());
    let fields = halves.map(|half| half.map_or(Field::Null, |half| Field::object(&half.row)));
    let Event { origin, timestamp, .. } = *halves[0].or(halves[1]).unwrap();
    let element = halves.iter().flatten().flat_map(|half| half.element.clone()).collect();
    Event { row: Row(names.zip(fields).collect()), time, watermark: time, released: time, origin, element, timestamp }
}

pub fn within_reach(context: &Context<'_>, join: Join, sides: &[Vec<&Event>]) -> Flow {
    let Join { before, after, outer, lateness, time } = join;
    let matches = |left: &Event, right: &Event| {
        (left.time - before..=left.time + after).contains(&right.time)
            && left.row.get("k").int().is_some_and(|k| right.row.get("k").int() == Some(k))
    };
    let is_over =
        |event: &Event, reach| event.time + reach + lateness < context.watermark || *event.row.get("k") == Field::Null;
    let mut out = Vec::new();
    for &left in &sides[0] {
        let pairs = out.len();
        for &right in sides[1].iter().filter(|right| matches(left, right)) {
            let time = time.map_or(left.time.max(right.time), |side| [left, right][side].time);
            out.push(pair(context, [Some(left), Some(right)], time));
        }
        if outer > 0 && out.len() == pairs && is_over(left, after) {
            out.push(pair(context, [Some(left), None], left.time));
        }
    }
    for &right in sides[1].iter().filter(|right| outer > 1 && is_over(right, before)) {
        if !sides[0].iter().any(|left| matches(left, right)) {
            out.push(pair(context, [None, Some(right)], right.time));
        }
    }
    Flow(out, context.watermark - before.max(after) - lateness)
}

pub fn of_tables(context: &Context<'_>, join: TableJoin, sides: &[Vec<&Event>]) -> Vec<Event> {
    let matches = |left: &Event, right: &Event| {
        left.row.get("k").int().is_some_and(|k| right.row.get(if join.foreign { "id" } else { "k" }).int() == Some(k))
    };
    let mut pairs = Vec::new();
    for &left in &sides[0] {
        let count = pairs.len();
        pairs.extend(sides[1].iter().filter(|right| matches(left, right)).map(|&right| [Some(left), Some(right)]));
        pairs.extend((join.outer > 0 && pairs.len() == count).then_some([Some(left), None]));
    }
    let alone = sides[1].iter().filter(|right| join.outer > 1 && !sides[0].iter().any(|left| matches(left, right)));
    pairs.extend(alone.map(|&right| [None, Some(right)]));
    pairs.into_iter().map(|halves| pair(context, halves, 0)).collect()
}

pub fn flatten(sides: [&str; 2], keeps_id: bool, pairs: Vec<&Event>) -> Vec<Event> {
    let flat = |event: &Event| {
        let [left, right] = sides.map(|side| event.row.get(side));
        let either = |name| if *left.get(name) == Field::Null { right.get(name) } else { left.get(name) }.clone();
        let mut fields = vec![("k", either("k")), ("v", either("v")), ("u", right.get("u").clone())];
        fields.extend(keeps_id.then(|| ("id", left.get("id").clone())));
        Event { row: Row(fields), ..event.clone() }
    };
    pairs.into_iter().map(flat).collect()
}
