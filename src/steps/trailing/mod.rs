//! `trailing`: each record, with aggregates over its group's recent records.

mod operator;

use super::grouping::{Grouping, GroupingKeys};
use super::operator::{Context, StepOperator};
use super::spec::{LateKey, Produces, Properties, StepSpec, StepType, TimeUse, Timing};
use crate::config::KnownFields;
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, required};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "trailing",
    keys: &Keys {
        title: "a trailing step",
        parts: &[TypeKey::ROWS, InputKey::ROWS, TrailingKeys::ROWS, GroupingKeys::ROWS, LateKey::ROWS],
    },
    read: |table| {
        let (keys, grouping) = (TrailingKeys::read(table), Grouping::read(table, &[]));
        Some(Box::new(Trailing { size: keys.size?, grouping: grouping? }))
    },
};

keys! {
    struct TrailingKeys {
        /// How far back to look. A record exactly this much older is left out.
        size: i64 = required("\"10m\"", |item| item.positive_duration()),
    }
}

pub struct Trailing {
    pub size: i64,
    pub grouping: Grouping,
}

impl StepSpec for Trailing {
    fn properties(&self) -> Properties {
        Properties {
            state: self.grouping.state(&format!("trailing; size {}ms", self.size)),
            produces: Produces::OneForEach,
            revisions: None,
            aggregates: true,
            event_time: TimeUse::JudgesLateness,
            depends_on: Timing::ReadOrder,
            passes_tombstones: false,
        }
    }

    fn fields(&self, mut known: KnownFields, _: KnownFields) -> KnownFields {
        self.grouping.aggregates.names().for_each(|name| known.set(&[name.into()], KnownFields::default()));
        known
    }

    fn preserves(&self, partitioned_by: &Expr) -> bool {
        let reads = partitioned_by.reads();
        !self.grouping.aggregates.names().any(|name| reads.sees(name))
    }

    fn build<'p>(&'p self, _: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Keyed(
            Box::new(operator::TrailingPreShuffle::new(self)),
            Box::new(operator::TrailingOperator::new(self)),
        )
    }
}
