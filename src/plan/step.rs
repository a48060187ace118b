//! What each step does, with its expressions compiled.

use std::any::Any;

use super::SourceId;
pub use crate::config::FieldPath;
use crate::expr::{Expr, Reads};
pub use crate::steps::aggregate::Totals;
pub use crate::steps::dedup::Dedup;
pub use crate::steps::explode::Explode;
use crate::steps::filter::Filter;
pub use crate::steps::grouping::Grouping;
pub use crate::steps::join::Join;
pub use crate::steps::lookup::Lookup;
pub use crate::steps::map::{Map, MapBase};
use crate::steps::spec::{Properties, StepSpec};
pub use crate::steps::trailing::Trailing;
pub use crate::steps::window::{CalendarUnit, Session, Shape, Window};

pub struct Step {
    pub name: String,
    /// Its `type` in the file.
    pub type_name: &'static str,
    pub kind: StepKind,
    pub properties: Properties,
    /// The source whose rows it looks up.
    pub table: Option<SourceId>,
    /// What each of its expressions reads.
    pub reads: Vec<Reads>,
    /// Whether late records are only counted. Otherwise they go to the readers of `STEP.late`, or to the dead letters.
    pub drop_late: bool,
    /// For a stateful step, a digest of all that decides how its stored state is read and where it lives.
    /// It is kept in every checkpoint, and state with another fingerprint is refused.
    pub fingerprint: String,
}

impl Step {
    /// Whether the step needs all records with one key in one task.
    pub fn is_stateful(&self) -> bool {
        self.properties.state.is_some()
    }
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
    pub(super) fn new(spec: Box<dyn StepSpec>, table: Option<SourceId>) -> Self {
        fn from<T: Any>(spec: Box<dyn Any>, wrap: impl FnOnce(T) -> StepKind) -> Result<StepKind, Box<dyn Any>> {
            spec.downcast().map(|spec| wrap(*spec))
        }
        from(spec, |Filter(condition)| Self::Filter(condition))
            .or_else(|spec| from(spec, Self::Map))
            .or_else(|spec| from(spec, Self::Explode))
            .or_else(|spec| from(spec, |own| Self::Lookup(Lookup { table: table.expect("it was checked"), ..own })))
            .or_else(|spec| from(spec, Self::Dedup))
            .or_else(|spec| from(spec, Self::Window))
            .or_else(|spec| from(spec, Self::Session))
            .or_else(|spec| from(spec, Self::Totals))
            .or_else(|spec| from(spec, Self::Trailing))
            .or_else(|spec| from(spec, Self::Join))
            .expect("every spec has a kind")
    }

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
