//! `explode`: one record for each element of an array.

use super::result::{edit, json_of};
use super::{Output, StepError, Transform};
use crate::expr::{EvalError, Row};
use crate::format::edit::Edits;
use crate::model::json;
use crate::model::record::Format;
use crate::model::value::Value;
use crate::plan::step;

pub struct Explode<'p> {
    plan: &'p step::Explode,
    /// Two edits, so that `as` may name the array itself, and so that a long array is passed over only once.
    remove: Edits,
    insert: Edits,
    wrapped: Vec<u8>,
    parent: Vec<u8>,
    value: Vec<u8>,
}

impl<'p> Explode<'p> {
    pub fn new(plan: &'p step::Explode) -> Self {
        let (mut remove, mut insert) = (Edits::default(), Edits::default());
        plan.remove.iter().for_each(|path| remove.remove(path));
        insert.set(&plan.into, 0);
        Self { plan, remove, insert, wrapped: Vec::new(), parent: Vec::new(), value: Vec::new() }
    }
}

impl Transform for Explode<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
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
        for element in elements {
            // Only the parent can make this fail, so it fails for the first element or for none.
            edit(&self.insert, &self.parent, element, &[element.len()], &mut self.value)?;
            out.emit(&row.record.with_value(&self.value, Format::Json));
        }
        Ok(())
    }
}
