//! Functions that go through the elements of an array.

use super::call::{Call, Outcome};
use super::json::array_of;
use super::{Function, function};
use crate::expr::arithmetic::Arithmetic;
use crate::expr::convert;
use crate::expr::eval::Scope;
use crate::model::json;
use crate::model::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function(&["transform"], "array, x -> value", |call| {
        let array = call.array(0)?;
        array_of(json::elements(&array).map(|element| apply(call, element)))
    }),
    function(&["filter"], "array, x -> condition", |call| {
        let array = call.array(0)?;
        array_of(json::elements(&array).filter_map(|element| {
            match call.args[1].truth(&Scope::Lambda { element, outer: call.scope }) {
                Ok(truth) => (truth == Some(true)).then(|| Ok(Value::from_json(element))),
                Err(error) => Some(Err(error.into())),
            }
        }))
    }),
    function(&["array_sum"], "array[, x -> number]", |call| {
        json::elements(&call.array(0)?).try_fold(Value::Int(0), |total, element| {
            match if call.has(1) { apply(call, element)? } else { Value::from_json(element) } {
                Value::Null => Ok(total),
                term => Ok(Arithmetic::Add.apply(&total, &convert::number(&term)?)?),
            }
        })
    }),
    function(&["SLICE"], "array, first, last", |call| {
        let array = call.array(0)?;
        let length = json::elements(&array).count() as i64;
        let position = |index| call.integer(index).map(|at| if at < 0 { at + length } else { at });
        let positions = position(1)?..=position(2)?;
        let kept = (0..).zip(json::elements(&array)).filter(|(at, _)| positions.contains(at));
        array_of(kept.map(|(_, element)| Ok(Value::from_json(element))))
    }),
];

/// The value of the lambda in the second argument.
fn apply(call: &Call<'_, '_>, element: &[u8]) -> Outcome<'static> {
    let scope = Scope::Lambda { element, outer: call.scope };
    Ok(call.args[1].eval(&scope)?.into_owned())
}
