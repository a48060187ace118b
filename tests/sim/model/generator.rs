//! Makes random pipelines.

use fastrand::Rng;

use super::pipeline::{
    Clock, Extra, Grouping, Join, Kind, Pipeline, Session, Sink, Step, Stream, Target, Trailing, WITNESS, Window,
};
use super::{is_built, pick};

const HOUR: i64 = 3_600_000;

/// A stream that further steps may read.
#[derive(Clone, Copy)]
struct Open {
    stream: Stream,
    /// Whether it still has each partition's records in their order.
    ordered: bool,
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

pub fn pipeline(rng: &mut Rng) -> Pipeline {
    let (unit, oddity) = (pick(rng, &[1, 1, 1_000, HOUR]), rng.u8(..5));
    let pipeline = Pipeline {
        widths: (0..rng.usize(1..=2)).map(|_| rng.i32(1..=3)).collect(),
        unit,
        clock: clock(rng, unit),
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
    let open = unread.iter().map(|&stream| Open { stream, ordered: true }).collect();
    let fans = match rng.u8(..32) {
        0 => 2,
        1..4 => 1,
        _ => 0,
    };
    let mut generator = Generator { rng, pipeline, open, unread, fans };
    for _ in 0..generator.rng.usize(1..=4) {
        generator.add_step();
    }
    generator.add_sinks();
    generator.pipeline
}

fn clock(rng: &mut Rng, unit: i64) -> Clock {
    Clock { out_of_orderness: unit * pick(rng, &[0, 1, 3, 10]), capped: rng.u8(..4) > 0 || !is_built("clocks") }
}

impl Generator<'_> {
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
            self.pipeline.sinks.push(Sink { name: format!("out{}", self.pipeline.sinks.len()), input, target, picky });
        }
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
        let kind = if joins { Kind::Join(self.join()) } else { self.kind(ordered) };
        self.unread.retain(|stream| !inputs.contains(stream) || self.rng.u8(..3) == 0);
        let (id, fate) = (self.pipeline.steps.len(), if kind.has_late() { self.rng.u8(..4) } else { 0 });
        let names = [inputs[0].name(), inputs[inputs.len() - 1].name()];
        self.pipeline.steps.push(Step { kind, inputs, drops_late: fate == 1 });
        if fate == 2 {
            // A session's stragglers wait to be judged, and others pass them.
            self.open.push(Open { stream: Stream::Late(id), ordered: ordered && !matches!(kind, Kind::Session(..)) });
            self.unread.push(Stream::Late(id));
        }
        if let Kind::Dedup { .. } | Kind::Trailing(Trailing { by_arrival: true, .. }, _) = kind {
            let name = format!("{WITNESS}{id}");
            self.pipeline.sinks.push(Sink { name, input: Stream::Step(id), target: Target::Kafka, picky: false });
        }
        if joins {
            self.unread.push(Stream::Step(id));
            let inputs = vec![Stream::Step(id)];
            self.pipeline.steps.push(Step { kind: Kind::Flatten(names), inputs, drops_late: false });
        }
        let stream = Stream::Step(self.pipeline.steps.len() - 1);
        self.unread.push(stream);
        if !kind.revises() {
            let is_keyed = kind.has_late() || matches!(kind, Kind::Lookup { as_of: true });
            self.open.push(Open { stream, ordered: ordered && !is_keyed });
        }
    }

    fn kind(&mut self, ordered: bool) -> Kind {
        if self.fans > 0 && self.rng.bool() {
            self.fans -= 1;
            return Kind::Fan;
        }
        let span = self.span(&[1, 2, 5, 12, 40]);
        let keys = pick(self.rng, &[&[][..], &["k"], &["k"], &["p", "k"]]);
        let extras = [Extra::Ends, Extra::Ends, Extra::By, Extra::Arrays, Extra::Text, Extra::Spread];
        let extra = self.rng.bool().then(|| pick(self.rng, &extras[..if is_built("aggregates") { 6 } else { 1 }]));
        let grouping = Grouping { keys, distinct: self.rng.bool(), extra };
        let has_clock = ordered && self.pipeline.idleness.is_none() && self.rng.bool() && is_built("retime");
        let clock = has_clock.then(|| clock(self.rng, self.pipeline.unit));
        match self.rng.u8(..22) {
            0 => Kind::Filter,
            1 | 2 => Kind::Increment(clock),
            3 if ordered => Kind::Explode(clock),
            4 | 5 if is_built("lookup") => Kind::Lookup { as_of: !self.one_in(3) },
            6..9 if ordered && is_built("dedup") => Kind::Dedup { retention: span, versioned: self.rng.bool() },
            9..12 if is_built("sessions") => {
                let gap = span.min(5 * self.pipeline.unit);
                let max_length = self.one_in(3).then(|| gap + self.span(&[1, 2, 10]));
                Kind::Session(Session { gap, max_length }, grouping)
            }
            12 => Kind::Totals { retention: None, grouping },
            13 if ordered && self.pipeline.widths.len() == 1 => {
                let keys = pick(self.rng, &[&["p"][..], &["p", "k"]]);
                Kind::Totals { retention: Some(span), grouping: Grouping { keys, ..grouping } }
            }
            14..17 if is_built("trailing") => Kind::Trailing(self.trailing(span, ordered), grouping),
            _ => Kind::Window(self.window(span), grouping),
        }
    }

    fn join(&mut self) -> Join {
        let [before, after] = [(); 2].map(|()| self.span(&[0, 1, 2, 3]));
        let (lateness, time) = (self.span(&[0, 0, 2, 15]), pick(self.rng, &[None, None, Some(0), Some(1)]));
        let (lateness, time) = if is_built("join") { (lateness, time) } else { (0, None) };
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
