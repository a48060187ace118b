//! What each step must give, worked out in the plainest way from all of its input at once.

mod aggregates;
mod arrival;
mod join;
mod per_record;
mod releases;
mod sessions;
mod tables;
mod watermarks;
mod windows;

use std::collections::BTreeMap;

use super::pipeline::{Kind, STEPS, Stream, is_poison};
use super::{End, Field, Job, Raises, Row};
use crate::Outputs;
use arrival::Witness;
use releases::Releases;

/// Far from any event time, and safe to add to.
const NEVER: i64 = i64::MAX / 2;

#[derive(Clone)]
struct Event {
    row: Row,
    time: i64,
    /// What its partition had promised just before it.
    watermark: i64,
    /// How far its partition had let steps that sort give up what they hold.
    released: i64,
    origin: (&'static str, i32, i64),
    /// Its index in each array that was exploded to make it.
    element: Vec<usize>,
    /// The Kafka timestamp of the record that it came from.
    timestamp: i64,
}

impl Event {
    /// Its place in event order.
    fn place(&self) -> impl Ord + Copy {
        (self.time, self.origin, &self.element)
    }

    fn lane(&self) -> (&'static str, i32) {
        (self.origin.0, self.origin.1)
    }

    fn with(&self, fields: impl IntoIterator<Item = (&'static str, Field)>) -> Self {
        let mut event = self.clone();
        fields.into_iter().for_each(|(name, field)| event.row.set(name, field));
        event
    }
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

/// What the reference of one step has beside its records.
struct Context<'a> {
    job: &'a Job,
    id: usize,
    end: End,
    /// The lowest of its inputs'. For a step that sorts, a release counts as one.
    watermark: i64,
    /// Whether a step that sorts must have given up all that it holds.
    is_released: bool,
    witness: Witness,
    late: Vec<Event>,
    expected: &'a mut Expected,
}

/// `outputs` are read only for the choices that the rules leave to timing.
pub fn expected(job: &Job, raises: &Raises, end: End, outputs: &Outputs) -> Expected {
    let (pipeline, mut expected, mut flows) = (&job.pipeline, Expected::default(), BTreeMap::new());
    for source in 0..pipeline.widths.len() {
        let Flow(events, watermark) = match pipeline.is_table(Stream::Source(source)) {
            true => Flow(tables::rows(job, source, &mut expected), -NEVER),
            false => watermarks::read(job, source, raises, &mut expected),
        };
        flows.insert(Stream::Source(source), Flow(events, if end == End::Drain { NEVER } else { watermark }));
    }
    let mut releases = Releases::new(pipeline, raises);
    for (id, step) in pipeline.steps.iter().enumerate() {
        let (watermark, is_reached) = releases.pass(id, step.inputs.iter().map(|input| flows[input].1).collect());
        let is_released = is_reached && end == End::Stop;
        let witness = Witness::of(pipeline, id, outputs);
        let mut context =
            Context { job, id, end, watermark, is_released, witness, late: Vec::new(), expected: &mut expected };
        let sides: Vec<_> = step.inputs.iter().map(|input| admit(&mut context, &flows[input].0)).collect();
        let flow = apply(&mut context, &sides);
        let late = context.late;
        if !step.drops_late && !pipeline.is_read(Stream::Late(id)) {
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

/// Sets aside the records that are late or bad whatever the others are, and gives the rest.
fn admit<'e>(context: &mut Context<'_>, events: &'e [Event]) -> Vec<&'e Event> {
    let mut taken = Vec::new();
    for event in events {
        let is_null = |name| *event.row.get(name) == Field::Null;
        let is_text = matches!(event.row.get("v"), Field::Text(_));
        let behind = event.watermark - event.time;
        let (is_late, is_bad) = match context.job.pipeline.steps[context.id].kind {
            Kind::Filter | Kind::Increment(_) | Kind::Totals { .. } | Kind::Top(_) => (false, is_text),
            Kind::Explode(_) => (false, is_null("items")),
            Kind::Fan | Kind::Lookup { .. } | Kind::Flatten { .. } | Kind::TableJoin(_) => (false, false),
            Kind::Dedup { .. } if is_null("id") => (false, true),
            Kind::Dedup { retention, versioned } => (behind >= retention, versioned && is_null("u")),
            Kind::Window(window, _) => (windows::open(window, event).next().is_none(), is_text),
            Kind::Session(session, _) => (behind >= session.gap + session.lateness, is_text),
            Kind::Trailing(step, _) => (behind > 0 || (!step.by_arrival && event.time < event.released), is_text),
            Kind::Join(join) => (behind > join.lateness, false),
        };
        match (is_late, is_bad) {
            (true, _) => context.late.push(event.clone()),
            (false, true) => context.expected.set_aside("expression", STEPS[context.id], &event.row),
            (false, false) => taken.push(event),
        }
    }
    taken
}

fn apply(context: &mut Context<'_>, sides: &[Vec<&Event>]) -> Flow {
    let (events, watermark) = (sides.concat(), context.watermark);
    match context.job.pipeline.steps[context.id].kind {
        Kind::Filter => Flow(per_record::filter(events), watermark),
        Kind::Increment(clock) => watermarks::retime(context, clock, events, per_record::increment),
        Kind::Explode(clock) => watermarks::retime(context, clock, events, per_record::explode),
        Kind::Fan => Flow(events.into_iter().flat_map(per_record::fan).collect(), watermark),
        Kind::Lookup { as_of } => Flow(per_record::lookup(context.job, as_of, events), watermark),
        Kind::Flatten { sides, keeps_id } => Flow(join::flatten(sides, keeps_id, events), watermark),
        Kind::TableJoin(join) => Flow(join::of_tables(context, join, sides), watermark),
        Kind::Top(top) => Flow(tables::top(top, events), watermark),
        Kind::Dedup { retention, versioned } => Flow(arrival::dedup(context, retention, versioned, events), watermark),
        Kind::Window(window, grouping) => windows::fixed(context, window, grouping, events),
        Kind::Session(session, grouping) => sessions::sessions(context, session, grouping, events),
        Kind::Totals { retention, grouping } => Flow(windows::totals(retention, grouping, events), watermark),
        Kind::Trailing(trailing, grouping) => windows::trailing(context, trailing, grouping, events),
        Kind::Join(join) => join::within_reach(context, join, sides),
    }
}
