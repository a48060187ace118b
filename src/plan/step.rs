//! What each step does, with its expressions compiled.

use jiff::tz::TimeZone;

use super::SourceId;
use crate::expr::Expr;
use crate::expr::aggregate::Aggregates;

pub struct Step {
    pub name: String,
    pub kind: StepKind,
    /// Whether late records are only counted. Otherwise they go to the readers of `STEP.late`, or to the dead letters.
    pub drop_late: bool,
    /// For a stateful step, a digest of all that decides how its stored state is read and where it lives.
    /// It is kept in every checkpoint, and state with another fingerprint is refused.
    pub fingerprint: String,
}

pub enum StepKind {
    Filter(Expr),
    Map(Map),
    Explode(Explode),
    Lookup(Lookup),
    Dedup(Dedup),
    Window(Window),
    Session(Session),
    Totals(Totals),
    Trailing(Trailing),
    Join(Join),
}

impl StepKind {
    /// Whether the step needs all records with one key in one task.
    pub fn is_stateful(&self) -> bool {
        !matches!(self, Self::Filter(_) | Self::Map(_) | Self::Explode(_) | Self::Lookup(_))
    }

    /// The step's `type` in the file.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Filter(_) => "filter",
            Self::Map(_) => "map",
            Self::Explode(_) => "explode",
            Self::Lookup(_) => "lookup",
            Self::Dedup(_) => "dedup",
            Self::Window(_) | Self::Session(_) => "window",
            Self::Totals(_) => "aggregate",
            Self::Trailing(_) => "trailing",
            Self::Join(_) => "join",
        }
    }

    pub fn grouping(&self) -> Option<&Grouping> {
        match self {
            Self::Window(Window { grouping, .. })
            | Self::Session(Session { grouping, .. })
            | Self::Totals(Totals { grouping, .. })
            | Self::Trailing(Trailing { grouping, .. }) => Some(grouping),
            _ => None,
        }
    }
}

/// The parts of a field's name: `a.b` is `["a", "b"]`.
pub type FieldPath = Vec<String>;

pub struct Map {
    pub base: MapBase,
    pub set: Vec<(FieldPath, Expr)>,
    pub drop: Vec<FieldPath>,
}

pub enum MapBase {
    Input,
    Select(Vec<(FieldPath, Expr)>),
    Value(Expr),
}

pub struct Explode {
    pub array: Expr,
    /// The field to take out of the parent, where `array` is a plain field.
    pub remove: Option<FieldPath>,
    pub into: FieldPath,
}

pub struct Lookup {
    pub table: SourceId,
    /// `None` takes the row's Kafka key.
    pub table_key: Option<Expr>,
    pub on: Expr,
    pub into: FieldPath,
}

pub struct Dedup {
    pub id: Vec<Expr>,
    pub retention: i64,
    pub version: Option<Expr>,
}

/// `group_by` and `aggregate`, in the order of the file.
pub struct Grouping {
    pub keys: Vec<(String, Expr)>,
    pub aggregates: Aggregates,
}

pub struct Window {
    pub shape: Shape,
    pub grouping: Grouping,
    pub allowed_lateness: i64,
    /// `emit = "updates"`.
    pub updates: bool,
}

pub enum Shape {
    /// A tumbling window has `slide == size`.
    Fixed {
        size: i64,
        slide: i64,
        offset: i64,
    },
    Calendar {
        unit: CalendarUnit,
        zone: TimeZone,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CalendarUnit {
    Day,
    Week,
    Month,
    Year,
}

/// A `window` with a `gap`.
pub struct Session {
    pub gap: i64,
    pub grouping: Grouping,
}

/// The `aggregate` step.
pub struct Totals {
    pub grouping: Grouping,
    pub retention: Option<i64>,
}

pub struct Trailing {
    pub size: i64,
    pub grouping: Grouping,
}

pub struct Join {
    /// The names of the two inputs, left first.
    pub names: [String; 2],
    /// The key of each side, left first. Both have the same length.
    pub on: [Vec<Expr>; 2],
    pub before: i64,
    pub after: i64,
    /// For each side, whether a record with no match comes out.
    pub keep_unmatched: [bool; 2],
}
