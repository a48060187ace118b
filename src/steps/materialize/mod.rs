//! The step that keeps the rows of a `lookup`'s result, where a later step needs the old version of each.
//!
//! A lookup cannot make that version again, since its table may have changed meanwhile. No file names this step: the
//! planner adds it.

mod operator;

use super::operator::{Context, StepOperator};
use super::spec::{Produces, Properties, State, StepSpec, TimeUse, Timing};
use super::table::{Flow, Inputs};
use crate::config::{KnownFields, Mistake};
use crate::expr::Expr;

pub const TYPE_NAME: &str = "rows";

#[derive(Default)]
pub struct Materialize {
    retention: Option<i64>,
}

impl StepSpec for Materialize {
    fn connect(&mut self, inputs: Inputs<'_>) -> Result<Flow, Mistake> {
        self.retention = inputs.input.and_then(|table| table.retention);
        Ok(Flow::passing(inputs.input.cloned()))
    }

    fn properties(&self) -> Properties {
        Properties {
            state: Some(State { key_settings: &[], keyed_by: Vec::new(), fingerprint: TYPE_NAME.into() }),
            produces: Produces::Subset,
            revisions: None,
            aggregates: false,
            event_time: TimeUse::Ignored,
            depends_on: Timing::Nothing,
            passes_tombstones: false,
        }
    }

    fn fields(&self, input: KnownFields, _: KnownFields) -> KnownFields {
        input
    }

    fn preserves(&self, _: &Expr) -> bool {
        true
    }

    fn build<'p>(&'p self, _: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Keyed(Box::new(operator::ByRowKey::default()), Box::new(operator::Rows::new(self.retention)))
    }
}
