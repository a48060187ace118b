//! Functions of numbers.

use super::call::{Call, Outcome, fail};
use super::{Function, function};
use crate::expr::arithmetic::Arithmetic;
use crate::expr::{EvalError, convert};
use crate::model::decimal::{Decimal, MAX_DIGITS, Rounding, power_of_ten};
use crate::model::number;
use crate::model::value::Value;

/// How many digits of a float are always right.
const FLOAT_DIGITS: usize = 15;

pub const FUNCTIONS: &[Function] = &[
    function(&["&"], "left, right", |call| Ok(Value::Int(call.integer(0)? & call.integer(1)?))),
    function(&["|"], "left, right", |call| Ok(Value::Int(call.integer(0)? | call.integer(1)?))),
    function(&["abs"], "number", |call| Ok(call.decimal(0)?.abs().into())),
    function(&["sign"], "number", |call| {
        Ok(Value::Int(convert::number(&call.value(0)?)?.total_cmp(&Value::Int(0)) as i64))
    }),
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
    function(&["atan2"], "y, x", |call| approximate(call.float(0)?.atan2(call.float(1)?))),
];

fn exact(result: Option<Decimal>) -> Outcome<'static> {
    Ok(result.ok_or_else(EvalError::overflow)?.into())
}

fn round<'a>(call: &Call<'a, '_>, rounding: Rounding) -> Outcome<'a> {
    let number = convert::rounded_decimal(&call.value(0)?, rounding)?;
    exact(number.round(if call.has(1) { call.integer(1)? } else { 0 }, rounding))
}

fn approximate(result: f64) -> Outcome<'static> {
    if result.is_nan() || result == f64::NEG_INFINITY {
        return fail("it is not defined for this argument");
    }
    exact(number::from_float(result, FLOAT_DIGITS))
}

fn float<'a>(call: &Call<'a, '_>, compute: fn(f64) -> f64) -> Outcome<'a> {
    approximate(compute(call.float(0)?))
}

fn log<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    if !call.has(1) {
        return float(call, f64::log10);
    }
    let (base, number) = (call.float(0)?, call.float(1)?);
    approximate(if base > 0.0 && base != 1.0 && number > 0.0 { number.log(base) } else { f64::NAN })
}

/// In decimals for a whole exponent, and in floats for any other or where decimals are too short.
fn power<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (base, exponent) = (call.value(0)?, call.value(1)?);
    let (base, exponent) = (convert::number(&base)?, convert::number(&exponent)?);
    if let Some((base, exponent)) = base.as_decimal().zip(exponent.as_decimal().and_then(Decimal::to_i64))
        && let Some(result) = whole_power(base, exponent)
    {
        return Ok(result.into());
    }
    match (convert::float(&base)?, convert::float(&exponent)?) {
        (0.0, ..0.0) => Err(EvalError::division_by_zero().into()),
        (base, exponent) => approximate(base.powf(exponent)),
    }
}

fn whole_power(base: Decimal, exponent: i64) -> Option<Decimal> {
    let raised = (0..u64::BITS).rev().try_fold(Decimal::from(1), |result, bit| {
        let squared = result.times(result)?;
        if exponent.unsigned_abs() >> bit & 1 == 1 { squared.times(base) } else { Some(squared) }
    })?;
    // A divisor that was rounded at its last decimal place may have few digits left.
    let is_short = raised.scale() == MAX_DIGITS && raised.mantissa().abs() < power_of_ten(FLOAT_DIGITS as u32 + 2);
    if exponent < 0 { Decimal::from(1).divided_by(raised).filter(|_| !is_short) } else { Some(raised) }
}
