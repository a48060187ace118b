//! `filter`: the records for which a condition is true.

use crate::expr::{Expr, Row};
use crate::model::notice::Notice;
use crate::steps::change::ChangeWriter;
use crate::steps::operator::{Output, RowChange, StepError, Transform};

pub struct FilterOperator<'p> {
    condition: &'p Expr,
    changes: ChangeWriter,
}

impl<'p> FilterOperator<'p> {
    pub fn new(condition: &'p Expr) -> Self {
        Self { condition, changes: ChangeWriter::default() }
    }
}

impl Transform for FilterOperator<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
        if self.condition.test(row)? {
            out.pass(row);
        } else {
            out.count_filtered();
        }
        Ok(())
    }

    fn apply_change(&mut self, change: RowChange<'_>, _: Option<&[u8]>, out: &mut dyn Output) -> Result<(), StepError> {
        let old = change.old.filter(|&old| self.condition.test(old).unwrap_or(false)).map(|old| old.record);
        match (old, change.new) {
            (_, Some(new)) if self.condition.test(new)? => {
                out.pass(Row { record: &self.changes.attach(change.key, old, new.record), slots: new.slots });
            }
            (Some(old), _) => self.changes.delete(change.key, old, change.watermark, out),
            (None, _) => out.count_filtered(),
        }
        Ok(())
    }

    fn inspect(&self, row: Row<'_>, _: &mut dyn Output) -> Vec<Notice> {
        self.condition.inspect(row).into_iter().collect()
    }
}
