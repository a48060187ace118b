//! The shape of a random pipeline. Every stream has the fields `k`, `v` and `u`, so any step can follow any other.

use fastrand::Rng;

use super::pick;

pub const SOURCES: [&str; 2] = ["in0", "in1"];
pub const STEPS: [&str; 12] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11"];
const HOUR: i64 = 3_600_000;

#[derive(Clone)]
pub struct Pipeline {
    /// The partition count of each source.
    pub widths: Vec<i32>,
    /// The scale of event time, in milliseconds. Most times and spans are multiples, so that they meet at edges.
    pub unit: i64,
    pub out_of_orderness: i64,
    /// Whether sources say that they are partitioned by `p`, so that steps run in place.
    pub partitioned: bool,
    /// Whether some records have a copy in another partition.
    pub copies: bool,
    /// `idle_after` and `advance_when_idle`.
    pub idleness: Option<(i64, bool)>,
    pub commit_interval: i64,
    pub shuffle_partitions: i32,
    /// `on_bad_record = "halt"`.
    pub halts: bool,
    pub steps: Vec<Step>,
    pub sinks: Vec<Sink>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    Source(usize),
    Step(usize),
    Late(usize),
}

#[derive(Clone)]
pub struct Step {
    pub kind: Kind,
    pub inputs: Vec<Stream>,
    pub drops_late: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Filter,
    Increment,
    Explode,
    /// An explode of the constant array [`FAN`], which can follow any step.
    Fan,
    Lookup,
    Dedup {
        retention: i64,
        versioned: bool,
    },
    Window(Window, Grouping),
    Session {
        gap: i64,
        grouping: Grouping,
    },
    Totals {
        retention: Option<i64>,
        grouping: Grouping,
    },
    Trailing {
        size: i64,
        grouping: Grouping,
    },
    /// `outer` counts the sides that come out unmatched.
    Join {
        before: i64,
        after: i64,
        outer: usize,
    },
    /// Makes a plain record of a join's pair, whose sides have these names.
    Flatten([&'static str; 2]),
}

#[derive(Clone, Copy)]
pub struct Window {
    pub size: i64,
    pub slide: i64,
    pub offset: i64,
    pub lateness: i64,
    pub updates: bool,
    /// Written as calendar days in a zone whose offset was fixed in those years.
    pub calendar: bool,
}

#[derive(Clone, Copy)]
pub struct Grouping {
    pub keys: &'static [&'static str],
    pub distinct: bool,
    /// Whether it has `first` and `last`, whose ties go by origin.
    pub ends: bool,
}

#[derive(Clone)]
pub struct Sink {
    pub name: String,
    pub input: Stream,
    pub target: Target,
    /// Whether it refuses the records that [`is_poison`].
    pub picky: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Kafka,
    TwoPhase,
    Files,
    Outbox,
}

pub const FAN: [i64; 4] = [4, 0, 7, 2];
pub const POISON: i64 = 77;

pub fn is_poison(value: &[u8]) -> bool {
    memchr::memmem::find(value, b"\"v\":77,").is_some()
}

/// A stream that further steps may read.
#[derive(Clone, Copy)]
struct Open {
    stream: Stream,
    /// Whether it still has each partition's records in their order.
    ordered: bool,
}

impl Stream {
    /// Its name, less any `.late`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Source(source) => SOURCES[source],
            Self::Step(step) | Self::Late(step) => STEPS[step],
        }
    }
}

impl Kind {
    pub fn revises(self) -> bool {
        match self {
            Self::Window(window, _) => window.lateness > 0 || window.updates,
            kind => matches!(kind, Self::Totals { .. }),
        }
    }

    fn has_late(self) -> bool {
        use Kind::{Dedup, Join, Session, Trailing, Window};
        matches!(self, Dedup { .. } | Window(..) | Session { .. } | Trailing { .. } | Join { .. })
    }
}

impl Pipeline {
    pub fn random(rng: &mut Rng) -> Self {
        let unit = pick(rng, &[1, 1, 1_000, HOUR]);
        let oddity = rng.u8(..5);
        let mut pipeline = Self {
            widths: (0..rng.usize(1..=2)).map(|_| rng.i32(1..=3)).collect(),
            unit,
            out_of_orderness: unit * pick(rng, &[0, 1, 3, 10]),
            partitioned: oddity == 0,
            copies: oddity == 1,
            idleness: (oddity == 2).then(|| (rng.i64(20..300), rng.bool())),
            commit_interval: pick(rng, &[20, 100, 300]),
            shuffle_partitions: rng.i32(1..=3),
            halts: false,
            steps: Vec::new(),
            sinks: Vec::new(),
        };
        let mut open: Vec<_> =
            (0..pipeline.widths.len()).map(|source| Open { stream: Stream::Source(source), ordered: true }).collect();
        let mut unread: Vec<_> = open.iter().map(|open| open.stream).collect();
        for _ in 0..rng.usize(1..=4) {
            pipeline.add_step(rng, &mut open, &mut unread);
        }
        let outside = rng.bool();
        for input in unread {
            let targets = [Target::Kafka, Target::TwoPhase, Target::TwoPhase, Target::Files, Target::Outbox];
            let target = if outside { pick(rng, &targets) } else { Target::Kafka };
            let picky = !pipeline.revises(input) && rng.u8(..if target == Target::Kafka { 16 } else { 2 }) == 0;
            pipeline.sinks.push(Sink { name: format!("out{}", pipeline.sinks.len()), input, target, picky });
        }
        pipeline
    }

    pub fn revises(&self, stream: Stream) -> bool {
        matches!(stream, Stream::Step(step) if self.steps[step].kind.revises())
    }

    pub fn has_table(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.kind, Kind::Lookup))
    }

    /// `unread` are the streams that get a sink.
    fn add_step(&mut self, rng: &mut Rng, open: &mut Vec<Open>, unread: &mut Vec<Stream>) {
        let first = if rng.bool() { open[open.len() - 1] } else { pick(rng, open) };
        let other = Some(pick(rng, open)).filter(|other| other.stream != first.stream);
        let is_plain = |open: Open| !matches!(open.stream, Stream::Late(_));
        let joins = other.is_some_and(is_plain) && is_plain(first) && rng.u8(..3) == 0;
        let inputs: Vec<_> = [first].into_iter().chain(other.filter(|_| joins || rng.u8(..3) == 0)).collect();
        let from_sources = inputs.iter().all(|input| matches!(input.stream, Stream::Source(_)));
        let ordered = from_sources || (inputs.len() == 1 && first.ordered);
        let kind = if joins {
            Kind::Join { before: self.unit * rng.i64(0..4), after: self.unit * rng.i64(0..4), outer: rng.usize(..3) }
        } else {
            self.random_kind(rng, ordered)
        };
        let inputs: Vec<_> = inputs.iter().map(|input| input.stream).collect();
        unread.retain(|stream| !inputs.contains(stream) || rng.u8(..3) == 0);
        let (id, fate) = (self.steps.len(), if kind.has_late() { rng.u8(..4) } else { 0 });
        let names = [inputs[0].name(), inputs[inputs.len() - 1].name()];
        self.steps.push(Step { kind, inputs, drops_late: fate == 1 });
        if fate == 2 {
            open.push(Open { stream: Stream::Late(id), ordered: ordered && !joins });
            unread.push(Stream::Late(id));
        }
        if joins {
            unread.push(Stream::Step(id));
            self.steps.push(Step { kind: Kind::Flatten(names), inputs: vec![Stream::Step(id)], drops_late: false });
        }
        let stream = Stream::Step(self.steps.len() - 1);
        unread.push(stream);
        if !kind.revises() {
            open.push(Open { stream, ordered: ordered && !kind.has_late() });
        }
    }

    fn random_kind(&self, rng: &mut Rng, ordered: bool) -> Kind {
        let span = self.unit * pick(rng, &[1, 2, 5, 12, 40]);
        let keys = pick(rng, &[&[][..], &["k"], &["k"], &["p", "k"]]);
        let grouping = Grouping { keys, distinct: rng.bool(), ends: !self.copies && rng.bool() };
        let by_partition = Grouping { keys: pick(rng, &[&["p"][..], &["p", "k"]]), ..grouping };
        let in_order = ordered && !self.copies;
        match rng.u8(..19) {
            0 => Kind::Filter,
            1 => Kind::Increment,
            2 if ordered => Kind::Explode,
            3 => Kind::Lookup,
            4..7 if ordered => Kind::Dedup { retention: span, versioned: rng.bool() },
            7 | 8 => Kind::Session { gap: span.min(5 * self.unit), grouping },
            9 => Kind::Totals { retention: None, grouping },
            10 if in_order => Kind::Totals { retention: Some(span), grouping: by_partition },
            11 if in_order => Kind::Trailing { size: span, grouping: by_partition },
            16.. if self.steps.iter().filter(|step| matches!(step.kind, Kind::Fan)).count() < 2 => Kind::Fan,
            _ => Kind::Window(self.random_window(rng, span), grouping),
        }
    }

    fn random_window(&self, rng: &mut Rng, size: i64) -> Window {
        let lateness = self.unit * pick(rng, &[0, 0, 0, 2, 15]);
        let (updates, calendar) = (rng.u8(..6) == 0, self.unit == HOUR && rng.u8(..3) == 0);
        if calendar {
            return Window { size: 24 * HOUR, slide: 24 * HOUR, offset: -11 * HOUR / 2, lateness, updates, calendar };
        }
        let units = size / self.unit;
        let slide = if rng.bool() { size } else { self.unit * rng.i64((units / 5).max(1)..=units) };
        Window { size, slide, offset: self.unit * pick(rng, &[0, 0, 1, -3]), lateness, updates, calendar }
    }
}
