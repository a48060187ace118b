//! `+ - * / %` on numbers, times and intervals, and `-` on objects and arrays.

use super::{EvalError, convert, functions};
use crate::model::decimal::Decimal;
use crate::model::interval::Interval;
use crate::model::moment::{DAY_SECONDS, Moment};
use crate::model::value::Value;

type Computed = Result<Value<'static>, EvalError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    pub fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Computed {
        if let (Value::Int(left), Value::Int(right)) = (left, right)
            && let Some(result) = self.on_integers(*left, *right)
        {
            return Ok(Value::Int(result));
        }
        match (left.as_decimal(), right.as_decimal()) {
            (Some(left), Some(right)) => self.on_decimals(left, right),
            _ => self.on_others(left, right),
        }
    }

    #[inline]
    fn on_integers(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => (left.checked_rem(right)? == 0).then(|| left / right),
            Self::Remainder => left.checked_rem(right),
        }
    }

    fn on_decimals(self, left: Decimal, right: Decimal) -> Computed {
        let result = match self {
            Self::Add => left.plus(right),
            Self::Subtract => left.plus(right.negated()),
            Self::Multiply => left.times(right),
            Self::Divide | Self::Remainder if right.is_zero() => return Err(EvalError::division_by_zero()),
            Self::Divide => left.divided_by(right),
            Self::Remainder => left.remainder(right),
        };
        result.map(Value::from).ok_or_else(EvalError::overflow)
    }

    fn on_others(self, left: &Value<'_>, right: &Value<'_>) -> Computed {
        use Arithmetic::{Add, Divide, Multiply, Subtract};
        use Value::{Date, Int, Interval as Span, LocalTime, Null, Text, Time};
        let holds_time = |value: &Value<'_>| match value {
            Text(text) => Moment::parse(text.trim_ascii().as_bytes()).is_some(),
            other => matches!(other, Time(_) | LocalTime(_) | Date(_)),
        };
        // A date is a text once it is in a record.
        let date = |value: &Value<'_>| match value {
            Text(text) if text.len() == "2026-01-31".len() => Moment::in_text(text),
            Date(date) => Some(*date),
            _ => None,
        };
        let signed = |interval: Interval| match self {
            Subtract => interval.negated().ok_or_else(interval_overflow),
            _ => Ok(interval),
        };
        match (self, left, right) {
            (_, Null, _) | (_, _, Null) => Ok(Null),
            (Subtract, Value::Json(raw), part) => functions::without(raw, part),
            (Add | Subtract, Span(_), other) | (Add | Subtract, other, Span(_))
                if convert::only_interval(other).is_some() =>
            {
                span(convert::interval(left)?.plus(signed(convert::interval(right)?)?))
            }
            (Add | Subtract, time, Span(interval)) | (Add, Span(interval), time) => shift(time, signed(*interval)?),
            (Multiply, Span(interval), factor) | (Multiply, factor, Span(interval)) => {
                span(interval.times(convert::decimal(factor)?))
            }
            (Divide, Span(interval), divisor) => match convert::decimal(divisor)? {
                divisor if divisor.is_zero() => Err(EvalError::division_by_zero()),
                divisor => span(interval.scaled(|part| part.divided_by(divisor))),
            },
            (Add | Subtract, day, Int(days)) | (Add, Int(days), day) if let Some(date) = date(day) => {
                let seconds = days.checked_mul(if self == Add { DAY_SECONDS } else { -DAY_SECONDS });
                seconds
                    .and_then(|seconds| date.plus_seconds(seconds))
                    .map(Date)
                    .ok_or_else(EvalError::time_out_of_range)
            }
            (Subtract, Date(_), _) | (Subtract, _, Date(_))
                if let (Some(left), Some(right)) = (date(left), date(right)) =>
            {
                Ok(Int((left.seconds() - right.seconds()) / DAY_SECONDS))
            }
            (Add, ..) if holds_time(left) => shift(left, convert::interval(right)?),
            (Add, ..) if holds_time(right) => shift(right, convert::interval(left)?),
            (Subtract, ..) if holds_time(left) || holds_time(right) => match convert::moment(right) {
                Ok(right) => {
                    let micros = (convert::moment(left)?.nanos() - right.nanos()) / 1000;
                    Ok(Span(Interval { months: 0, micros: micros as i64 }))
                }
                Err(error) => shift(left, signed(convert::interval(right).map_err(|_| error)?)?),
            },
            _ => {
                let operand = |value| {
                    convert::decimal(value).map_err(|error| error.within(&format!("operator {}", self.symbol())))
                };
                self.on_decimals(operand(left)?, operand(right)?)
            }
        }
    }
}

pub fn negate(value: &Value<'_>) -> Computed {
    match value {
        Value::Null => Ok(Value::Null),
        Value::Interval(interval) => span(interval.negated()),
        Value::Digits(digits) if value.as_decimal().is_none() => {
            Ok(Value::Digits(digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned).into()))
        }
        _ => Ok(convert::decimal(value)?.negated().into()),
    }
}

fn interval_overflow() -> EvalError {
    EvalError::new("the interval is too long")
}

fn span(interval: Option<Interval>) -> Computed {
    interval.map(Value::Interval).ok_or_else(interval_overflow)
}

fn shift(time: &Value<'_>, by: Interval) -> Computed {
    let reading = convert::reading(time)?;
    let start = reading.moment();
    let moved = if by.months == 0 { Some(start) } else { start.plus_months(by.months) };
    let moved = moved.and_then(|moved| Moment::from_nanos(moved.nanos() + i128::from(by.micros) * 1000));
    Ok(reading.moved_to(moved.ok_or_else(EvalError::time_out_of_range)?))
}
