//! What each step must give, worked out in the plainest way from all of its input at once.

use std::collections::{BTreeMap, BTreeSet};

use super::pipeline::{FAN, Grouping, Kind, SOURCES, STEPS, Stream, Window, is_poison};
use super::{Field, Job, Raises, Row};

/// Far from any event time, and safe to add to.
const NEVER: i64 = i64::MAX / 2;

#[derive(Clone)]
struct Event {
    row: Row,
    time: i64,
    /// What its partition had promised just before it.
    watermark: i64,
    origin: (&'static str, i32, i64),
    /// Its index in each array that was exploded to make it.
    element: Vec<usize>,
}

/// All the records of a stream, and its watermark after the last.
#[derive(Clone)]
struct Flow(Vec<Event>, i64);

#[derive(Default)]
pub struct Expected {
    /// For each sink, its values. Of results that are revised, the last, with revision 0.
    pub sinks: Vec<Vec<String>>,
    /// Reason, component and value.
    pub dead_letters: Vec<[String; 3]>,
}

impl Expected {
    fn set_aside(&mut self, reason: &str, component: &str, value: &impl ToString) {
        self.dead_letters.push([reason.into(), component.into(), value.to_string()]);
    }
}

/// Unless `drained`, what the input's own watermarks leave open stays open.
pub fn expected(job: &Job, raises: &Raises, drained: bool) -> Expected {
    let (pipeline, mut expected, mut flows) = (&job.pipeline, Expected::default(), BTreeMap::new());
    for source in 0..pipeline.widths.len() {
        let Flow(events, watermark) = read(job, source, raises, &mut expected);
        flows.insert(Stream::Source(source), Flow(events, if drained { NEVER } else { watermark }));
    }
    for (id, step) in pipeline.steps.iter().enumerate() {
        let (mut sides, mut late) = (Vec::new(), Vec::new());
        for input in &step.inputs {
            let mut taken = Vec::new();
            for event in &flows[input].0 {
                match fate(step.kind, event) {
                    Fate::Taken => taken.push(event),
                    Fate::Late => late.push(event.clone()),
                    Fate::Bad => expected.set_aside("expression", STEPS[id], &event.row),
                }
            }
            sides.push(taken);
        }
        let watermark = step.inputs.iter().map(|input| flows[input].1).min().unwrap();
        let flow = apply(job, id, &sides, watermark);
        let mut read =
            pipeline.steps.iter().flat_map(|step| &step.inputs).chain(pipeline.sinks.iter().map(|s| &s.input));
        if !step.drops_late && !read.any(|input| *input == Stream::Late(id)) {
            late.iter().for_each(|event| expected.set_aside("late", STEPS[id], &event.row));
        }
        flows.extend([(Stream::Step(id), flow), (Stream::Late(id), Flow(late, watermark))]);
    }
    for sink in &pipeline.sinks {
        let values = flows[&sink.input].0.iter().map(|event| event.row.to_string());
        let (refused, taken): (Vec<_>, _) = values.partition(|value| sink.picky && is_poison(value.as_bytes()));
        refused.iter().for_each(|value| expected.set_aside("sink", &sink.name, value));
        expected.sinks.push(taken);
    }
    expected
}

fn read(job: &Job, source: usize, raises: &Raises, expected: &mut Expected) -> Flow {
    let (name, mut flow) = (SOURCES[source], Flow(Vec::new(), NEVER));
    for partition in 0..job.pipeline.widths[source] {
        let mut watermark = -NEVER;
        for input in &job.input[&(source, partition)] {
            let raised = raises.get(&(source, partition)).and_then(|raises| raises.range(..=input.offset).next_back());
            watermark = watermark.max(raised.map_or(-NEVER, |(_, raised)| *raised));
            match input.row.as_ref().map(|row| (row, row.get("t").int())) {
                None => expected.set_aside("decode", name, &input.text),
                Some((_, None)) => expected.set_aside("event_time", name, &input.text),
                Some((row, Some(time))) => {
                    flow.0.push(Event {
                        row: row.clone(),
                        time,
                        watermark,
                        origin: (name, partition, input.offset),
                        element: Vec::new(),
                    });
                    watermark = watermark.max(time - job.pipeline.out_of_orderness);
                }
            }
        }
        flow.1 = flow.1.min(watermark);
    }
    flow
}

enum Fate {
    Taken,
    Late,
    Bad,
}

fn fate(kind: Kind, event: &Event) -> Fate {
    let is_null = |name| *event.row.get(name) == Field::Null;
    let (is_behind, is_text) = (event.time < event.watermark, matches!(event.row.get("v"), Field::Text(_)));
    let (is_late, is_bad) = match kind {
        Kind::Filter | Kind::Increment | Kind::Totals { .. } => (false, is_text),
        Kind::Explode => (false, is_null("items")),
        Kind::Fan | Kind::Lookup | Kind::Flatten(_) => (false, false),
        Kind::Dedup { .. } if is_null("id") => (false, true),
        Kind::Dedup { retention, versioned } => (event.time + retention <= event.watermark, versioned && is_null("u")),
        Kind::Window(window, _) => (open_windows(window, event).next().is_none(), is_text),
        Kind::Session { .. } | Kind::Trailing { .. } => (is_behind, is_text),
        Kind::Join { .. } => (is_behind, false),
    };
    match (is_late, is_bad) {
        (true, _) => Fate::Late,
        (false, true) => Fate::Bad,
        (false, false) => Fate::Taken,
    }
}

/// The starts of the windows that a record falls in and still counts for.
fn open_windows(window: Window, event: &Event) -> impl Iterator<Item = i64> {
    let last = (event.time - window.offset).div_euclid(window.slide) * window.slide + window.offset;
    let starts = (0..).map(move |back| last - back * window.slide);
    starts.take_while(move |start| start + window.size > event.time.max(event.watermark - window.lateness))
}

fn apply(job: &Job, id: usize, sides: &[Vec<&Event>], watermark: i64) -> Flow {
    let (step, events) = (&job.pipeline.steps[id], sides.concat());
    let changed = |event: &Event, change: &dyn Fn(&mut Row)| {
        let mut event = event.clone();
        change(&mut event.row);
        event
    };
    let mut out = Vec::new();
    match step.kind {
        Kind::Filter => {
            out.extend(events.into_iter().filter(|event| event.row.get("v").int().is_some_and(|v| v % 3 != 0)).cloned())
        }
        Kind::Increment => out.extend(events.iter().map(|event| {
            changed(event, &|row| {
                row.set("v", row.get("v").int().map(|v| v + 1).into());
                row.0.retain(|(name, _)| *name != "t");
            })
        })),
        Kind::Explode | Kind::Fan => {
            for event in events {
                let is_fan = matches!(step.kind, Kind::Fan);
                let items = match event.row.get("items") {
                    _ if is_fan => &FAN.map(Field::Int)[..],
                    Field::List(items) => items,
                    _ => unreachable!("it would be a bad record"),
                };
                for (index, item) in items.iter().enumerate() {
                    let mut event = event.clone();
                    event.row.0.retain(|(name, _)| is_fan || *name != "items");
                    event.row.set("v", item.clone());
                    event.element.push(index);
                    out.push(event);
                }
            }
        }
        Kind::Lookup => {
            let rows = job.input[&(job.pipeline.widths.len(), 0)].iter().flat_map(|input| &input.row);
            let table: BTreeMap<_, _> = rows.map(|row| (row.get("k"), Field::object(row))).collect();
            let find = |row: &mut Row| row.set("row", table.get(row.get("k")).cloned().unwrap_or(Field::Null));
            out.extend(events.iter().map(|event| changed(event, &find)));
        }
        Kind::Flatten([left, right]) => out.extend(events.iter().map(|event| {
            let [left, right] = [left, right].map(|side| event.row.get(side));
            let either = |name| if *left.get(name) == Field::Null { right.get(name) } else { left.get(name) }.clone();
            Event {
                row: Row(vec![("k", either("k")), ("v", either("v")), ("u", right.get("u").clone())]),
                ..(*event).clone()
            }
        })),
        Kind::Dedup { retention, versioned } => {
            let mut kept = BTreeMap::new();
            for event in events {
                let (id, version) = ((event.row.get("p"), event.row.get("id")), event.row.get("u"));
                let known = kept.get(&id).copied().filter(|(time, _)| time + retention > event.watermark);
                if known.is_none_or(|(_, last)| versioned && version > last) {
                    kept.insert(id, (known.map_or(event.time, |(time, _)| event.time.max(time)), version));
                    out.push(event.clone());
                }
            }
        }
        Kind::Window(window, grouping) => {
            for group in groups(grouping, events) {
                let mut windows: BTreeMap<i64, Vec<&Event>> = BTreeMap::new();
                for event in group {
                    open_windows(window, event).for_each(|start| windows.entry(start).or_default().push(event));
                }
                for (start, events) in windows {
                    let (mut result, closed) = result(id, grouping, start, start + window.size, &events, watermark);
                    result.row.0.extend(window.updates.then_some(("closed", Field::Bool(closed))));
                    out.extend((closed || window.updates).then_some(result));
                }
            }
            return Flow(out, watermark - window.lateness);
        }
        Kind::Session { gap, grouping } => {
            for mut group in groups(grouping, events) {
                group.sort_by_key(|event| event.time);
                for events in group.chunk_by(|one, next| next.time - one.time <= gap) {
                    let end = events[events.len() - 1].time + gap;
                    let (result, closed) = result(id, grouping, events[0].time, end, events, watermark - 1);
                    out.extend(closed.then_some(result));
                }
            }
            return Flow(out, watermark - 1);
        }
        Kind::Totals { retention, grouping } => {
            for group in groups(grouping, events) {
                let mut counted: Vec<&Event> = Vec::new();
                for event in group {
                    if retention.is_some_and(|after| counted.iter().all(|old| old.time + after <= event.watermark)) {
                        counted.clear();
                    }
                    counted.push(event);
                }
                out.push(Event { row: Row(summary(grouping, &counted)), ..counted[0].clone() });
            }
        }
        Kind::Trailing { size, grouping } => {
            for group in groups(grouping, events) {
                for (index, event) in group.iter().enumerate() {
                    let is_recent = |old: &&Event| event.time - size < old.time && old.time <= event.time;
                    let recent: Vec<_> = group[..=index].iter().copied().filter(is_recent).collect();
                    let fields = summary(grouping, &recent);
                    out.push(changed(event, &|row| fields.iter().for_each(|(name, new)| row.set(name, new.clone()))));
                }
            }
        }
        Kind::Join { before, after, outer } => {
            let names = [step.inputs[0].name(), step.inputs[1].name()];
            let mut give = |pair: [Option<&Event>; 2]| {
                let fields = pair.map(|half| half.map_or(Field::Null, |half| Field::object(&half.row)));
                let time = pair.iter().flatten().map(|half| half.time).max().unwrap();
                let (row, origin) = (Row(names.into_iter().zip(fields).collect()), pair[0].or(pair[1]).unwrap().origin);
                let element = pair.iter().flatten().flat_map(|half| half.element.clone()).collect();
                out.push(Event { row, time, watermark: time, origin, element });
            };
            let matches = |left: &Event, right: &Event| {
                (left.time - before..=left.time + after).contains(&right.time)
                    && left.row.get("k").int().is_some_and(|k| right.row.get("k").int() == Some(k))
            };
            let is_over = |event: &Event, reach| event.time + reach < watermark || *event.row.get("k") == Field::Null;
            for &left in &sides[0] {
                let partners: Vec<_> = sides[1].iter().filter(|right| matches(left, right)).collect();
                partners.iter().for_each(|right| give([Some(left), Some(right)]));
                if outer > 0 && partners.is_empty() && is_over(left, after) {
                    give([Some(left), None]);
                }
            }
            for &right in sides[1].iter().filter(|right| outer > 1 && is_over(right, before)) {
                if !sides[0].iter().any(|left| matches(left, right)) {
                    give([None, Some(right)]);
                }
            }
            return Flow(out, watermark - before.max(after));
        }
    }
    Flow(out, watermark)
}

fn groups(grouping: Grouping, events: Vec<&Event>) -> impl Iterator<Item = Vec<&Event>> {
    let mut groups: BTreeMap<Vec<&Field>, Vec<&Event>> = BTreeMap::new();
    for event in events {
        groups.entry(grouping.keys.iter().map(|key| event.row.get(key)).collect()).or_default().push(event);
    }
    groups.into_values()
}

/// A group's fields and aggregates.
fn summary(grouping: Grouping, events: &[&Event]) -> Vec<(&'static str, Field)> {
    let mut fields: Vec<_> = grouping.keys.iter().map(|&key| (key, events[0].row.get(key).clone())).collect();
    let values =
        events.iter().filter_map(|event| Some((event.time, event.origin, &event.element, event.row.get("v").int()?)));
    let users: BTreeSet<_> = events.iter().filter_map(|event| event.row.get("u").int()).collect();
    fields.push(("n", Field::Int(events.len() as i64)));
    fields.push(("v", values.clone().map(|(.., v)| v).reduce(|sum, v| sum + v).into()));
    fields.push(("u", if grouping.distinct { Some(users.len() as i64) } else { users.last().copied() }.into()));
    if grouping.ends {
        fields.push(("first", values.clone().min().map(|(.., v)| v).into()));
        fields.push(("last", values.max().map(|(.., v)| v).into()));
    }
    fields
}

/// A window's result, and whether the window has closed.
fn result(id: usize, grouping: Grouping, start: i64, end: i64, events: &[&Event], watermark: i64) -> (Event, bool) {
    let text = |time| Field::Text(format!("{:.3}", jiff::Timestamp::from_millisecond(time).unwrap()).into());
    let mut fields = vec![("window_start", text(start)), ("window_end", text(end))];
    fields.extend(summary(grouping, events));
    fields.push(("revision", Field::Int(0)));
    (
        Event { row: Row(fields), time: end - 1, watermark: end - 1, origin: (STEPS[id], -1, -1), element: Vec::new() },
        end <= watermark,
    )
}
