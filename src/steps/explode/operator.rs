//! `explode`: one record for each element of an array.

use super::Explode;
use crate::expr::{EvalError, Row};
use crate::format::edit::Edits;
use crate::model::json;
use crate::model::notice::Notice;
use crate::model::record::{ElementPath, Format, Record};
use crate::model::value::Value;
use crate::model::wire::Reader;
use crate::steps::operator::{Output, StepError, Transform, fan_out_cost};
use crate::steps::result::{edit, json_of};

pub struct ExplodeOperator<'p> {
    plan: &'p Explode,
    /// Two edits, so that `as` may name the array itself, and so that a long array is passed over only once.
    remove: Edits,
    insert: Edits,
    wrapped: Vec<u8>,
    parent: Vec<u8>,
    value: Vec<u8>,
    path: Vec<u8>,
}

impl<'p> ExplodeOperator<'p> {
    pub fn new(plan: &'p Explode) -> Self {
        let (mut remove, mut insert) = (Edits::default(), Edits::default());
        plan.remove.iter().for_each(|path| remove.remove(path));
        insert.set(&plan.into, 0);
        let (wrapped, parent, value, path) = Default::default();
        Self { plan, remove, insert, wrapped, parent, value, path }
    }
}

impl Transform for ExplodeOperator<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
        self.resume(row, &[0; 4], out)
    }

    /// The cursor is the index of the next element.
    fn resume(&mut self, row: Row<'_>, cursor: &[u8], out: &mut dyn Output) -> Result<(), StepError> {
        let first = u32::from_be_bytes(Reader(cursor).array()?);
        let array = match self.plan.array.eval(row)? {
            Value::Json(array) if !json::is_object(&array) => array,
            other => {
                let (array, found) = (self.plan.array.text(), other.type_name());
                let fix = if other.is_null() {
                    format!("; to skip such records, filter on {array} IS NOT NULL")
                } else {
                    String::new()
                };
                return Err(EvalError::new(format!("{array} must be an array, but is {found}{fix}")).into());
            }
        };
        edit(&self.remove, json_of(row.record, &mut self.wrapped), &[], &[], &mut self.parent)?;
        let mut elements = json::elements(&array).peekable();
        if elements.peek().is_none() {
            out.count_filtered();
        }
        for (index, element) in (0_u32..).zip(elements).skip(first as usize) {
            if index > first && out.must_suspend() {
                return Err(StepError::OutputFull(index.to_be_bytes().into()));
            }
            // Only the parent can make this fail, so it fails for the first element or for none.
            edit(&self.insert, &self.parent, element, &[element.len()], &mut self.value)?;
            out.charge(fan_out_cost(&self.value));
            row.record.element.0.clone_into(&mut self.path);
            self.path.extend_from_slice(&index.to_be_bytes());
            out.emit_with_value(&Record { element: ElementPath(&self.path), ..*row.record }, &self.value, Format::Json);
        }
        Ok(())
    }

    fn inspect(&self, row: Row<'_>, _: &mut dyn Output) -> Vec<Notice> {
        self.plan.array.inspect(row).into_iter().collect()
    }
}
