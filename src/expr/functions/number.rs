//! Functions of numbers.

use super::call::{Call, Outcome, fail};
use super::{Function, function};
use crate::expr::EvalError;
use crate::expr::arithmetic::Arithmetic;
use crate::model::decimal::{Decimal, Rounding};
use crate::model::number;
use crate::model::value::Value;

/// How many digits of a float are always right.
const FLOAT_DIGITS: usize = 15;

pub const FUNCTIONS: &[Function] = &[
    function(&["&"], "left, right", |call| Ok(Value::Int(call.integer(0)? & call.integer(1)?))),
    function(&["|"], "left, right", |call| Ok(Value::Int(call.integer(0)? | call.integer(1)?))),
    function(&["abs"], "number", |call| Ok(call.decimal(0)?.abs().into())),
    function(&["sign"], "number", |call| Ok(Value::Int(call.decimal(0)?.mantissa().signum() as i64))),
    function(&["round"], "number[, places]", |call| round(call, Rounding::HalfAwayFromZero)),
    function(&["round_even"], "number[, places]", |call| round(call, Rounding::HalfEven)),
    function(&["trunc"], "number[, places]", |call| round(call, Rounding::TowardZero)),
    function(&["floor"], "number", |call| round(call, Rounding::Floor)),
    function(&["ceil", "ceiling"], "number", |call| round(call, Rounding::Ceiling)),
    function(&["trim_scale"], "number", |call| Ok(call.decimal(0)?.trimmed().into())),
    function(&["mod"], "dividend, divisor", |call| Ok(Arithmetic::Remainder.apply(&call.value(0)?, &call.value(1)?)?)),
    function(&["div"], "dividend, divisor", |call| match (call.decimal(0)?, call.decimal(1)?) {
        (_, divisor) if divisor.is_zero() => Err(EvalError::division_by_zero().into()),
        (dividend, divisor) => exact(dividend.whole_quotient(divisor)),
    }),
    function(&["power", "pow"], "base, exponent", power),
    function(&["sqrt"], "number", |call| float(call, f64::sqrt)),
    function(&["exp"], "number", |call| float(call, f64::exp)),
    function(&["ln"], "number", |call| float(call, f64::ln)),
    function(&["log10"], "number", |call| float(call, f64::log10)),
    function(&["log"], "base_or_number[, number]", log),
    function(&["pi"], "", |_| approximate(std::f64::consts::PI)),
    function(&["radians"], "degrees", |call| float(call, f64::to_radians)),
    function(&["degrees"], "radians", |call| float(call, f64::to_degrees)),
    function(&["sin"], "radians", |call| float(call, f64::sin)),
    function(&["cos"], "radians", |call| float(call, f64::cos)),
    function(&["tan"], "radians", |call| float(call, f64::tan)),
    function(&["asin"], "number", |call| float(call, f64::asin)),
    function(&["acos"], "number", |call| float(call, f64::acos)),
    function(&["atan"], "number", |call| float(call, f64::atan)),
    function(&["atan2"], "y, x", |call| approximate(call.decimal(0)?.to_f64().atan2(call.decimal(1)?.to_f64()))),
];

fn exact(result: Option<Decimal>) -> Outcome<'static> {
    Ok(result.ok_or_else(EvalError::overflow)?.into())
}

fn round<'a>(call: &Call<'a, '_>, rounding: Rounding) -> Outcome<'a> {
    exact(call.decimal(0)?.round(if call.has(1) { call.integer(1)? } else { 0 }, rounding))
}

fn approximate(result: f64) -> Outcome<'static> {
    if result.is_nan() || result == f64::NEG_INFINITY {
        return fail("it is not defined for this argument");
    }
    exact(number::from_float(result, FLOAT_DIGITS))
}

fn float<'a>(call: &Call<'a, '_>, compute: fn(f64) -> f64) -> Outcome<'a> {
    approximate(compute(call.decimal(0)?.to_f64()))
}

fn log<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    if !call.has(1) {
        return float(call, f64::log10);
    }
    let (base, number) = (call.decimal(0)?.to_f64(), call.decimal(1)?.to_f64());
    approximate(if base > 0.0 && base != 1.0 && number > 0.0 { number.log(base) } else { f64::NAN })
}

/// In decimals for a whole exponent, and in floats for any other.
fn power<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (base, exponent) = (call.decimal(0)?, call.decimal(1)?);
    if base.is_zero() && exponent.mantissa() < 0 {
        return Err(EvalError::division_by_zero().into());
    }
    let Some(exponent) = exponent.to_i64() else { return approximate(base.to_f64().powf(exponent.to_f64())) };
    let raised = (0..u64::BITS).rev().try_fold(Decimal::from(1), |result, bit| {
        let squared = result.times(result)?;
        if exponent.unsigned_abs() >> bit & 1 == 1 { squared.times(base) } else { Some(squared) }
    });
    exact(if exponent < 0 { raised.and_then(|raised| Decimal::from(1).divided_by(raised)) } else { raised })
}
