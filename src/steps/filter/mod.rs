//! `filter`: the records for which a condition is true.

mod operator;

use super::operator::{Context, StepOperator};
use super::spec::{Produces, Properties, StepSpec, StepType, TimeUse, Timing};
use super::table::{Column, Deletes, Flow, Inputs, TableShape};
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, required};
use crate::config::{KnownFields, Mistake};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "filter",
    keys: &Keys { title: "a filter step", parts: &[TypeKey::ROWS, InputKey::ROWS, FilterKeys::ROWS] },
    read: |table| Some(Box::new(Filter(FilterKeys::read(table).r#where?))),
};

keys! {
    struct FilterKeys {
        /// Records pass if this expression is true.
        r#where: Expr = required("\"amount > 0\"", |item| item.condition()),
    }
}

pub struct Filter(pub Expr);

impl StepSpec for Filter {
    fn connect(&mut self, inputs: Inputs<'_>) -> Result<Flow, Mistake> {
        Ok(Flow::passing(inputs.input.map(|table| {
            // A condition on the key alone is true of every version of a row, or of none.
            let is_fixed = table.is_stable(&Column::of(&self.0));
            TableShape { deletes: if is_fixed { table.deletes } else { Deletes::ByOldRow }, ..table.clone() }
        })))
    }

    fn properties(&self) -> Properties {
        Properties {
            state: None,
            produces: Produces::Subset,
            revisions: None,
            aggregates: false,
            event_time: TimeUse::Ignored,
            depends_on: Timing::Nothing,
            passes_tombstones: true,
        }
    }

    fn fields(&self, input: KnownFields, _: KnownFields) -> KnownFields {
        input
    }

    fn preserves(&self, _: &Expr) -> bool {
        true
    }

    fn build<'p>(&'p self, _: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Transform(Box::new(operator::FilterOperator::new(&self.0)))
    }
}
