//! Groups, and the aggregates over each.

use std::collections::{BTreeMap, BTreeSet};

use super::Event;
use crate::model::Field;
use crate::model::pipeline::{Extra, Grouping};

pub fn groups<'e>(keys: &[&str], events: Vec<&'e Event>) -> impl Iterator<Item = Vec<&'e Event>> + use<'e> {
    let mut groups: BTreeMap<Vec<&Field>, Vec<&Event>> = BTreeMap::new();
    for event in events {
        groups.entry(keys.iter().map(|key| event.row.get(key)).collect()).or_default().push(event);
    }
    groups.into_values()
}

/// A group's fields and aggregates.
pub fn summary(grouping: Grouping, events: &[&Event]) -> Vec<(&'static str, Field)> {
    let mut fields: Vec<_> = grouping.keys.iter().map(|&key| (key, events[0].row.get(key).clone())).collect();
    fields.extend(aggregates(grouping, events));
    fields
}

pub fn aggregates(grouping: Grouping, events: &[&Event]) -> Vec<(&'static str, Field)> {
    let numbers = |name| events.iter().filter_map(move |event| event.row.get(name).int());
    let users = match grouping.distinct {
        true => Some(numbers("u").collect::<BTreeSet<_>>().len() as i64),
        false => numbers("u").max(),
    };
    let mut fields = vec![("n", Field::Int(events.len() as i64)), ("v", sum(numbers("v")).into()), ("u", users.into())];
    fields.extend(grouping.extra.into_iter().flat_map(|extra| ["x", "y"].into_iter().zip(extras(extra, events))));
    fields
}

fn sum(numbers: impl IntoIterator<Item = i64>) -> Option<i64> {
    numbers.into_iter().reduce(|sum, number| sum + number)
}

fn extras(extra: Extra, events: &[&Event]) -> [Field; 2] {
    let field = |event: &Event, name| event.row.get(name).int();
    let mut ordered: Vec<_> =
        events.iter().map(|event| (event.place(), field(event, "v"), field(event, "u"))).collect();
    ordered.sort_unstable();
    let with_nulls = || ordered.iter().map(|(_, v, _)| *v);
    let values = || with_nulls().flatten();
    let distinct = || values().collect::<BTreeSet<_>>();
    match extra {
        Extra::Ends => [values().next().into(), values().next_back().into()],
        Extra::By => [-1, 1].map(|sign| {
            let candidates = ordered.iter().filter_map(|(_, v, u)| Some((sign * (*u)?, *v)));
            candidates.min_by_key(|(by, _)| *by).and_then(|(_, v)| v).into()
        }),
        Extra::Arrays => {
            let highest = with_nulls().find(Option::is_none).into_iter().chain(distinct().into_iter().rev().map(Some));
            [
                Field::List(with_nulls().take(3).map(Field::from).collect()),
                Field::List(highest.take(4).map(Field::from).collect()),
            ]
        }
        Extra::Text => {
            let large: Vec<_> = values().filter(|v| *v > 11).map(|v| v.to_string()).collect();
            [if large.is_empty() { Field::Null } else { Field::Text(large.join("/").into()) }, sum(distinct()).into()]
        }
        Extra::Spread => {
            // The variance times the square of the count, which is a whole number.
            let (count, squares) = (values().count() as i64, values().map(|v| v * v).sum::<i64>());
            let spread = sum(values()).map(|sum| count * squares - sum * sum);
            [spread.into(), spread.filter(|_| count > 1).into()]
        }
    }
}
