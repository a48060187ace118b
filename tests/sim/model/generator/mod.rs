//! Makes random pipelines.

mod tables;

use fastrand::Rng;

use super::pipeline::{
    Changelog, Clock, Extra, Grouping, Join, Kind, Pipeline, Session, Sink, SinkKey, Step, Stream, Target, Trailing,
    WITNESS, Window,
};
use super::{changes, pick};

const HOUR: i64 = 3_600_000;

/// A stream that further steps may read.
#[derive(Clone, Copy)]
struct Open {
    stream: Stream,
    /// Whether it still has each partition's records in their order.
    ordered: bool,
    times: Times,
}

/// What the rules say of the event times of rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Times {
    /// They depend on when commits fell.
    Open,
    /// They are fixed, but rows may tie in event order.
    Fixed,
    Distinct,
}

struct Generator<'r> {
    rng: &'r mut Rng,
    pipeline: Pipeline,
    open: Vec<Open>,
    /// The streams that get a sink.
    unread: Vec<Stream>,
    /// How many more steps may be a [`Kind::Fan`]. Each makes all that follows several times as slow.
    fans: usize,
}

pub fn streams(rng: &mut Rng) -> Pipeline {
    let mut generator = Generator::new(rng);
    for _ in 0..generator.rng.usize(1..=4) {
        generator.add_step();
    }
    generator.add_sinks();
    generator.pipeline
}

pub fn tables(rng: &mut Rng) -> Pipeline {
    use Changelog::{Debezium, Flagged, Tombstones, Versions};
    let changelog = pick(rng, &[None, None, Some(Versions), Some(Tombstones), Some(Flagged), Some(Debezium)]);
    let mut generator = Generator::new(rng);
    let pipeline = &mut generator.pipeline;
    if changelog.is_some() {
        (pipeline.changelog, pipeline.partitioned, pipeline.idleness) = (changelog, false, None);
        pipeline.clock.out_of_orderness = changes::OUT_OF_ORDERNESS * pipeline.unit;
    }
    generator.add_tables();
    generator.pipeline
}

fn clock(rng: &mut Rng, unit: i64) -> Clock {
    Clock { out_of_orderness: unit * pick(rng, &[0, 1, 3, 10]) }
}

impl<'r> Generator<'r> {
    fn new(rng: &'r mut Rng) -> Self {
        let (unit, oddity) = (pick(rng, &[1, 1, 1_000, HOUR]), rng.u8(..5));
        let pipeline = Pipeline {
            changelog: None,
            widths: (0..rng.usize(1..=2)).map(|_| rng.i32(1..=3)).collect(),
            unit,
            clock: clock(rng, unit),
            is_capped: rng.u8(..4) > 0,
            table_width: rng.i32(1..=2),
            partitioned: oddity == 0,
            idleness: (oddity == 1).then(|| (rng.i64(20..300), rng.bool())),
            commit_interval: pick(rng, &[20, 100, 300]),
            shuffle_partitions: rng.i32(1..=3),
            halts: false,
            steps: Vec::new(),
            sinks: Vec::new(),
        };
        let unread: Vec<_> = (0..pipeline.widths.len()).map(Stream::Source).collect();
        let open = unread.iter().map(|&stream| Open { stream, ordered: true, times: Times::Distinct }).collect();
        let fans = match rng.u8(..32) {
            0 => 2,
            1..4 => 1,
            _ => 0,
        };
        Self { rng, pipeline, open, unread, fans }
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn span(&mut self, units: &[i64]) -> i64 {
        self.pipeline.unit * pick(self.rng, units)
    }

    fn add_sinks(&mut self) {
        let outside = self.rng.bool();
        for input in std::mem::take(&mut self.unread) {
            let targets = [Target::Kafka, Target::TwoPhase, Target::TwoPhase, Target::Files, Target::Outbox];
            let target = if outside { pick(self.rng, &targets) } else { Target::Kafka };
            let picky = !self.pipeline.revises(input) && self.one_in(if target == Target::Kafka { 16 } else { 2 });
            let name = format!("out{}", self.pipeline.sinks.len());
            self.pipeline.sinks.push(Sink { name, input, target, picky, key: None });
        }
    }

    /// Gives the last step a witness.
    fn add_witness(&mut self, key: Option<SinkKey>) {
        let id = self.pipeline.steps.len() - 1;
        let (name, input) = (format!("{WITNESS}{id}"), Stream::Step(id));
        self.pipeline.sinks.push(Sink { name, input, target: Target::Kafka, picky: false, key });
    }

    fn add_step(&mut self) {
        let first = if self.rng.bool() { self.open[self.open.len() - 1] } else { pick(self.rng, &self.open) };
        let other = Some(pick(self.rng, &self.open)).filter(|other| other.stream != first.stream);
        let is_plain = |open: Open| !matches!(open.stream, Stream::Late(_));
        let joins = other.is_some_and(is_plain) && is_plain(first) && self.one_in(3);
        let other = other.filter(|_| joins || self.one_in(3));
        let inputs: Vec<_> = [first].iter().chain(&other).map(|input| input.stream).collect();
        let from_sources = inputs.iter().all(|input| matches!(input, Stream::Source(_)));
        let ordered = !joins && (from_sources || (other.is_none() && first.ordered));
        let times = if from_sources { Times::Distinct } else { other.map_or(first.times, |_| Times::Fixed) };
        let kind = if joins { Kind::Join(self.join()) } else { self.kind(ordered, times) };
        self.unread.retain(|stream| !inputs.contains(stream) || self.rng.u8(..3) == 0);
        let (id, fate) = (self.pipeline.steps.len(), if kind.has_late() { self.rng.u8(..4) } else { 0 });
        let sides = [inputs[0].name(), inputs[inputs.len() - 1].name()];
        self.pipeline.steps.push(Step { kind, inputs, drops_late: fate == 1 });
        if fate == 2 {
            // A session's stragglers wait to be judged, and others pass them.
            self.open.push(Open {
                stream: Stream::Late(id),
                ordered: ordered && !matches!(kind, Kind::Session(..)),
                times,
            });
            self.unread.push(Stream::Late(id));
        }
        if let Kind::Dedup { .. } | Kind::Trailing(Trailing { by_arrival: true, .. }, _) = kind {
            self.add_witness(None);
        }
        if joins {
            self.unread.push(Stream::Step(id));
            let inputs = vec![Stream::Step(id)];
            self.pipeline.steps.push(Step {
                kind: Kind::Flatten { sides, keeps_id: false },
                inputs,
                drops_late: false,
            });
        }
        let stream = Stream::Step(self.pipeline.steps.len() - 1);
        self.unread.push(stream);
        if !self.pipeline.is_table(stream) {
            let is_keyed = kind.has_late() || matches!(kind, Kind::Lookup { as_of: true });
            let is_new = matches!(kind, Kind::Window(..) | Kind::Session(..) | Kind::Join(_));
            self.open.push(Open {
                stream,
                ordered: ordered && !is_keyed,
                times: if is_new { Times::Fixed } else { times },
            });
        }
    }

    fn kind(&mut self, ordered: bool, times: Times) -> Kind {
        if self.fans > 0 && self.rng.bool() {
            self.fans -= 1;
            return Kind::Fan;
        }
        let (span, grouping) = (self.span(&[1, 2, 5, 12, 40]), self.grouping(times));
        let has_clock = ordered && self.pipeline.idleness.is_none() && self.rng.bool();
        let clock = has_clock.then(|| clock(self.rng, self.pipeline.unit));
        match self.rng.u8(..22) {
            0 => Kind::Filter,
            1 | 2 => Kind::Increment(clock),
            3 if ordered => Kind::Explode(clock),
            4 | 5 => Kind::Lookup { as_of: !self.one_in(3) },
            6..9 if ordered => Kind::Dedup { retention: span, versioned: self.rng.bool() },
            9..12 => Kind::Session(self.session(span), grouping),
            12 => Kind::Totals { retention: None, grouping },
            13 if ordered && self.pipeline.widths.len() == 1 => {
                let keys = pick(self.rng, &[&["p"][..], &["p", "k"]]);
                Kind::Totals { retention: Some(span), grouping: Grouping { keys, ..grouping } }
            }
            // After idleness, which of a join's pairs are late for a step that sorts is left to timing.
            14..17 if self.pipeline.idleness.is_none() || !self.pipeline.has(|kind| matches!(kind, Kind::Join(_))) => {
                Kind::Trailing(self.trailing(span, ordered), grouping)
            }
            _ => Kind::Window(self.window(span), grouping),
        }
    }

    fn grouping(&mut self, times: Times) -> Grouping {
        let keys = pick(self.rng, &[&[][..], &["k"], &["k"], &["p", "k"]]);
        let extras = match times {
            Times::Open => &[Extra::Spread][..],
            Times::Fixed => &[Extra::Spread, Extra::Ends, Extra::Ends],
            Times::Distinct => &[Extra::Spread, Extra::Ends, Extra::By, Extra::Arrays, Extra::Text],
        };
        let extra = self.rng.bool().then(|| pick(self.rng, extras));
        Grouping { keys, distinct: self.rng.bool(), extra }
    }

    fn session(&mut self, span: i64) -> Session {
        let gap = span.min(5 * self.pipeline.unit);
        Session { gap, max_length: self.one_in(3).then(|| gap + self.span(&[1, 2, 10])), lateness: 0 }
    }

    fn join(&mut self) -> Join {
        let [before, after] = [(); 2].map(|()| self.span(&[0, 1, 2, 3]));
        let (lateness, time) = (self.span(&[0, 0, 2, 15]), pick(self.rng, &[None, None, Some(0), Some(1)]));
        Join { before, after, outer: self.rng.usize(..3), lateness, time }
    }

    fn trailing(&mut self, span: i64, ordered: bool) -> Trailing {
        if ordered && self.one_in(4) {
            return Trailing { size: Some(span), rows: None, lag: None, by_arrival: true };
        }
        let rows = self.rng.bool().then(|| pick(self.rng, &[1, 2, 3, 20]));
        let size = (rows.is_none() || self.rng.bool()).then_some(span);
        let lag = Some(self.rng.usize(1..4)).filter(|&back| rows.is_none_or(|rows| back < rows) && self.rng.bool());
        Trailing { size, rows, lag, by_arrival: false }
    }

    fn window(&mut self, size: i64) -> Window {
        let (unit, lateness) = (self.pipeline.unit, self.span(&[0, 0, 0, 2, 15]));
        let (updates, calendar) = (self.one_in(6), unit == HOUR && self.one_in(3));
        if calendar {
            return Window { size: 24 * HOUR, slide: 24 * HOUR, offset: -11 * HOUR / 2, lateness, updates, calendar };
        }
        let units = size / unit;
        let slide = if self.rng.bool() { size } else { unit * self.rng.i64((units / 5).max(1)..=units) };
        Window { size, slide, offset: self.span(&[0, 0, 1, -3]), lateness, updates, calendar }
    }
}
