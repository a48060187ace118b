//! The shape of a random pipeline. Every stream has the fields `k`, `v` and `u`, so any step can follow any other.

pub const SOURCES: [&str; 2] = ["in0", "in1"];
pub const STEPS: [&str; 12] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11"];
pub const WITNESS: &str = "witness";

#[derive(Clone)]
pub struct Pipeline {
    /// The partition count of each source.
    pub widths: Vec<i32>,
    /// Set if their records are changes to rows.
    pub changelog: Option<Changelog>,
    /// The scale of event time, in milliseconds. Most times and spans are multiples, so that they meet at edges.
    pub unit: i64,
    pub clock: Clock,
    /// `cap_watermark`.
    pub is_capped: bool,
    /// The partition count of the lookup table, if a step needs it.
    pub table_width: i32,
    /// Whether sources say that they are partitioned by `p`, so that steps run in place.
    pub partitioned: bool,
    /// `idle_after` and `advance_when_idle`.
    pub idleness: Option<(i64, bool)>,
    pub commit_interval: i64,
    pub shuffle_partitions: i32,
    /// `on_bad_record = "halt"`.
    pub halts: bool,
    pub steps: Vec<Step>,
    pub sinks: Vec<Sink>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Changelog {
    /// Upserts by Kafka key.
    Tombstones,
    /// Upserts with `primary_key` and `delete_when`.
    Flagged,
    Debezium,
    /// A plain source, which a `dedup` with `version` makes a table of.
    Versions,
}

/// How event times move a watermark.
#[derive(Clone, Copy)]
pub struct Clock {
    pub out_of_orderness: i64,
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
    /// With a clock, these two give their records a new event time.
    Increment(Option<Clock>),
    Explode(Option<Clock>),
    /// An explode of the constant array [`FAN`], which can follow any step.
    Fan,
    Lookup {
        as_of: bool,
    },
    Dedup {
        retention: i64,
        versioned: bool,
    },
    Window(Window, Grouping),
    Session(Session, Grouping),
    Totals {
        retention: Option<i64>,
        grouping: Grouping,
    },
    Trailing(Trailing, Grouping),
    Join(Join),
    /// Makes a plain record of a join's pair, whose sides have these names.
    Flatten {
        sides: [&'static str; 2],
        keeps_id: bool,
    },
    TableJoin(TableJoin),
    Top(Top),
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
pub struct Session {
    pub gap: i64,
    pub max_length: Option<i64>,
    pub lateness: i64,
}

#[derive(Clone, Copy)]
pub struct Trailing {
    pub size: Option<i64>,
    pub rows: Option<usize>,
    /// How many records its `lag` looks back.
    pub lag: Option<usize>,
    pub by_arrival: bool,
}

#[derive(Clone, Copy)]
pub struct Join {
    pub before: i64,
    pub after: i64,
    /// How many sides come out unmatched.
    pub outer: usize,
    pub lateness: i64,
    /// The side whose time a pair has, or else the later.
    pub time: Option<usize>,
}

/// A join with no reach.
#[derive(Clone, Copy)]
pub struct TableJoin {
    pub outer: usize,
    /// Whether the left's `k` is matched with the right's `id`, and not with its `k`.
    pub foreign: bool,
}

#[derive(Clone, Copy)]
pub struct Top {
    pub keys: &'static [&'static str],
    pub limit: i64,
    /// Whether rows with one `v` are left to event order. If not, they go by their text.
    pub has_ties: bool,
}

#[derive(Clone, Copy)]
pub struct Grouping {
    pub keys: &'static [&'static str],
    pub distinct: bool,
    pub extra: Option<Extra>,
}

/// Two more aggregates, `x` and `y`, beside the three that every grouping has.
#[derive(Clone, Copy)]
pub enum Extra {
    Ends,
    By,
    Arrays,
    Text,
    Spread,
}

#[derive(Clone)]
pub struct Sink {
    pub name: String,
    pub input: Stream,
    pub target: Target,
    /// Whether it refuses the records that [`is_poison`].
    pub picky: bool,
    /// Set if only its last word for each key counts.
    pub key: Option<SinkKey>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SinkKey {
    /// The Kafka key that semel gives a row.
    Own,
    /// The same, and the row's window, since that key may name only the group.
    OwnAndWindow,
    Field(&'static str),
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
            Self::Session(session, _) => session.lateness > 0,
            kind => matches!(kind, Self::Totals { .. }),
        }
    }

    pub fn has_late(self) -> bool {
        use Kind::{Dedup, Join, Session, Trailing, Window};
        matches!(self, Dedup { .. } | Window(..) | Session(..) | Trailing(..) | Join(_))
    }
}

impl Sink {
    /// Whether it is there to show the reference in which order records reached a step.
    pub fn is_witness(&self) -> bool {
        self.name.starts_with(WITNESS)
    }
}

impl Pipeline {
    pub fn revises(&self, stream: Stream) -> bool {
        matches!(stream, Stream::Step(step) if self.steps[step].kind.revises())
    }

    pub fn is_table(&self, stream: Stream) -> bool {
        let Stream::Step(id) = stream else {
            return matches!(stream, Stream::Source(_))
                && self.changelog.is_some_and(|kind| kind != Changelog::Versions);
        };
        let Step { kind, inputs, .. } = &self.steps[id];
        match *kind {
            Kind::Filter
            | Kind::Increment(_)
            | Kind::Explode(_)
            | Kind::Fan
            | Kind::Lookup { .. }
            | Kind::Flatten { .. } => inputs.iter().all(|&input| self.is_table(input)),
            Kind::Dedup { versioned, .. } => versioned,
            Kind::Top(top) => {
                top.keys != ["window_start"] || !matches!(inputs[..], [input] if self.is_final_windows(input))
            }
            Kind::TableJoin(_) => true,
            kind => kind.revises(),
        }
    }

    fn is_final_windows(&self, stream: Stream) -> bool {
        let Stream::Step(id) = stream else { return false };
        match self.steps[id].kind {
            _ if self.is_table(stream) => false,
            Kind::Session(..) => false,
            Kind::Window(..) => true,
            _ => self.is_final_windows(self.steps[id].inputs[0]),
        }
    }

    pub fn has(&self, is_kind: impl Fn(Kind) -> bool) -> bool {
        self.steps.iter().any(|step| is_kind(step.kind))
    }

    pub fn has_table(&self) -> bool {
        self.has(|kind| matches!(kind, Kind::Lookup { .. }))
    }

    pub fn is_read(&self, stream: Stream) -> bool {
        self.steps.iter().any(|step| step.inputs.contains(&stream))
            || self.sinks.iter().any(|sink| sink.input == stream)
    }

    pub fn sources_of(&self, step: usize) -> Vec<usize> {
        let of = |input: &Stream| match *input {
            Stream::Source(source) => vec![source],
            Stream::Step(step) | Stream::Late(step) => self.sources_of(step),
        };
        self.steps[step].inputs.iter().flat_map(of).collect()
    }

    /// The fields that `dedup` tells copies by. With `p` it can run in place.
    pub fn id(&self) -> &'static [&'static str] {
        if self.partitioned { &["p", "id"] } else { &["id"] }
    }

    pub fn max_ahead(&self) -> i64 {
        40 * self.unit
    }
}
