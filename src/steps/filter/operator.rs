//! `filter`: the records for which a condition is true.

use crate::expr::{Expr, Row};
use crate::model::notice::Notice;
use crate::steps::operator::{Output, StepError, Transform};

pub struct FilterOperator<'p>(pub &'p Expr);

impl Transform for FilterOperator<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
        if self.0.test(row)? {
            out.pass(row);
        } else {
            out.count_filtered();
        }
        Ok(())
    }

    fn inspect(&self, row: Row<'_>, _: &mut dyn Output) -> Vec<Notice> {
        self.0.inspect(row).into_iter().collect()
    }
}
