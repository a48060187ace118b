//! Functions that choose among their arguments.

use std::cmp::Ordering;

use super::call::{Call, Outcome};
use super::{Function, function};
use crate::expr::compare::{self, Comparison};
use crate::model::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function(&["coalesce", "ifnull"], "value, ...", |call| {
        call.rest(0).find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
    }),
    function(&["nullif"], "value, other", |call| {
        let value = call.value(0)?;
        Ok(if Comparison::Equal.apply(&value, &call.nullable(1)?)? == Some(true) { Value::Null } else { value })
    }),
    function(&["greatest"], "value, ...", |call| extreme(call, Ordering::Greater)),
    function(&["least"], "value, ...", |call| extreme(call, Ordering::Less)),
];

fn extreme<'a>(call: &Call<'a, '_>, wanted: Ordering) -> Outcome<'a> {
    call.rest(0).try_fold(Value::Null, |best, value| {
        let value = value?;
        Ok(if !value.is_null() && (best.is_null() || compare::order(&value, &best)? == wanted) { value } else { best })
    })
}
