//! `aggregate`: running totals.

mod operator;

use super::grouping::{Grouping, GroupingKeys};
use super::operator::{Context, StepOperator};
use super::spec::{Properties, Revisions, StepSpec, StepType, TimeUse, Timing};
use crate::config::KnownFields;
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, optional};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "aggregate",
    keys: &Keys {
        title: "an aggregate step",
        parts: &[TypeKey::ROWS, InputKey::ROWS, GroupingKeys::ROWS, TotalsKeys::ROWS],
    },
    read: |table| {
        let (grouping, keys) = (Grouping::read(table, &[]), TotalsKeys::read(table));
        Some(Box::new(Totals { grouping: grouping?, retention: keys.retention? }))
    },
};

keys! {
    struct TotalsKeys {
        /// How long after its newest record a group is forgotten.
        retention: Option<i64> = optional("for ever", |item| item.positive_duration()),
    }
}

pub struct Totals {
    pub grouping: Grouping,
    pub retention: Option<i64>,
}

impl StepSpec for Totals {
    fn properties(&self) -> Properties {
        Properties {
            state: self.grouping.state("aggregate"),
            produces: self.grouping.produces(&[]),
            revisions: Some(Revisions { cause: "they are running totals", are_numbered: false }),
            aggregates: true,
            event_time: TimeUse::Ignored,
            depends_on: if self.retention.is_some() { Timing::Expiry } else { Timing::Nothing },
            passes_tombstones: false,
        }
    }

    fn fields(&self, input: KnownFields, _: KnownFields) -> KnownFields {
        self.grouping.fields(&input, &[])
    }

    fn preserves(&self, partitioned_by: &Expr) -> bool {
        self.grouping.preserves(partitioned_by)
    }

    fn build<'p>(&'p self, context: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Keyed(
            Box::new(operator::TotalsPreShuffle::new(self)),
            Box::new(operator::TotalsOperator::new(context.name, self)),
        )
    }
}
