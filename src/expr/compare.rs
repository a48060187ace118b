//! The comparison operators.

use std::cmp::Ordering;

use super::{EvalError, convert};
use crate::model::moment::Moment;
use crate::model::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }

    /// `None` if either side is NULL.
    #[inline]
    pub fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Result<Option<bool>, EvalError> {
        let order = match (left, right) {
            (Value::Int(left), Value::Int(right)) => left.cmp(right),
            (Value::Text(left), Value::Text(right)) => order_texts(left, right),
            (Value::Decimal(left), Value::Int(right)) => left.compare((*right).into()),
            (Value::Null, _) | (_, Value::Null) => return Ok(None),
            _ => order(left, right)?,
        };
        Ok(Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }))
    }
}

/// A time is a text once it is in a record, so two texts that both hold times compare as those.
#[inline]
fn order_texts(left: &str, right: &str) -> Ordering {
    match Moment::in_text(left).and_then(|left| Some((left, Moment::in_text(right)?))) {
        Some((left, right)) => left.cmp(&right),
        None => left.cmp(right),
    }
}

/// Orders two values, neither of them NULL. A text takes the type of the other side.
pub fn order(left: &Value<'_>, right: &Value<'_>) -> Result<Ordering, EvalError> {
    use Value::{Bool, Bytes, Date, Interval, Json, LocalTime, Text, Time};
    let converted = || match (left, right) {
        (Text(left), Text(right)) => Ok(order_texts(left, right)),
        (Text(_) | Bytes(_), Text(_) | Bytes(_)) => {
            Ok(convert::bytes(left.borrowed()).cmp(&convert::bytes(right.borrowed())))
        }
        (Json(_), Json(_)) => Ok(left.total_cmp(right)),
        (Json(raw), Text(text)) if let Some(other) = convert::json_beside(text, raw) => {
            Ok(left.total_cmp(&Json(other.into())))
        }
        (Text(_), Json(_)) => order(right, left).map(Ordering::reverse),
        (Time(_) | LocalTime(_) | Date(_), _) | (_, Time(_) | LocalTime(_) | Date(_)) => {
            Ok(convert::moment(left)?.cmp(&convert::moment(right)?))
        }
        (Interval(_), _) | (_, Interval(_)) => {
            Ok(convert::interval(left)?.length().cmp(&convert::interval(right)?.length()))
        }
        (Bool(_), _) | (_, Bool(_)) => Ok(convert::boolean(left)?.cmp(&convert::boolean(right)?)),
        _ => Ok(convert::number(left)?.total_cmp(&convert::number(right)?)),
    };
    converted()
        .map_err(|_: EvalError| EvalError::new(format!("cannot compare {} with {}", left.describe(), right.describe())))
}
