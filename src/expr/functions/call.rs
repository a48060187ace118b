//! How a function gets at its arguments.

use std::borrow::Cow;

use super::Prepared;
use crate::expr::eval::Scope;
use crate::expr::node::Node;
use crate::expr::{EvalError, convert};
use crate::model::decimal::Decimal;
use crate::model::moment::Moment;
use crate::model::value::Value;

pub type Outcome<'a> = Result<Value<'a>, Stop>;

/// Why a function ends early.
pub enum Stop {
    /// The result is NULL, mostly because an argument is. So `?` gives a function SQL's usual treatment of NULL.
    Null,
    /// The function's name is put before this error.
    Failed(EvalError),
    ArgumentFailed(EvalError),
}

impl From<EvalError> for Stop {
    fn from(error: EvalError) -> Self {
        Self::Failed(error)
    }
}

pub fn fail<T>(message: impl Into<String>) -> Result<T, Stop> {
    Err(EvalError::new(message).into())
}

/// The error for an argument that must be one of a few words.
pub fn expected<T>(wanted: &str, found: &str) -> Result<T, Stop> {
    Err(EvalError::expected(wanted, &Value::Text(found.into())).into())
}

/// Arguments are evaluated when they are asked for.
pub struct Call<'a, 'scope> {
    pub args: &'a [Node],
    pub prepared: &'a Prepared,
    pub scope: &'scope Scope<'a>,
}

impl<'a> Call<'a, '_> {
    pub fn has(&self, index: usize) -> bool {
        index < self.args.len()
    }

    /// An argument that may be NULL. At compile time, one that is not a constant stops the function.
    pub fn nullable(&self, index: usize) -> Outcome<'a> {
        let arg = &self.args[index];
        if matches!(self.scope, Scope::Constant) && arg.as_literal().is_none() {
            return Err(Stop::Null);
        }
        arg.eval(self.scope).map_err(Stop::ArgumentFailed)
    }

    /// The arguments from `first` on, any of which may be NULL.
    pub fn rest(&self, first: usize) -> impl Iterator<Item = Outcome<'a>> {
        (first..self.args.len()).map(|index| self.nullable(index))
    }

    pub fn value(&self, index: usize) -> Outcome<'a> {
        match self.nullable(index)? {
            Value::Null => Err(Stop::Null),
            value => Ok(value),
        }
    }

    /// An argument that is meant to be JSON. As in PostgreSQL, a quoted constant is parsed.
    pub fn json(&self, index: usize) -> Outcome<'a> {
        Ok(self.json_constant(index, b"{}").map_or(self.value(index)?, |raw| Value::Json(raw.into())))
    }

    /// The object or the array in an argument that is a quoted constant, read as the type of `other`.
    pub fn json_constant(&self, index: usize, other: &[u8]) -> Option<Vec<u8>> {
        let Value::Text(text) = self.args[index].as_literal()? else { return None };
        convert::json_beside(text, other)
    }

    pub fn text(&self, index: usize) -> Result<Cow<'a, str>, Stop> {
        Ok(convert::text(self.value(index)?)?)
    }

    pub fn text_or(&self, index: usize, default: &'a str) -> Result<Cow<'a, str>, Stop> {
        if self.has(index) { self.text(index) } else { Ok(Cow::Borrowed(default)) }
    }

    pub fn bytes(&self, index: usize) -> Result<Cow<'a, [u8]>, Stop> {
        Ok(convert::bytes(self.value(index)?))
    }

    pub fn integer(&self, index: usize) -> Result<i64, Stop> {
        Ok(convert::integer(&self.value(index)?)?)
    }

    pub fn decimal(&self, index: usize) -> Result<Decimal, Stop> {
        Ok(convert::decimal(&self.value(index)?)?)
    }

    pub fn float(&self, index: usize) -> Result<f64, Stop> {
        Ok(convert::float(&self.value(index)?)?)
    }

    pub fn moment(&self, index: usize) -> Result<Moment, Stop> {
        Ok(convert::moment(&self.value(index)?)?)
    }

    pub fn array(&self, index: usize) -> Result<Cow<'a, [u8]>, Stop> {
        Ok(convert::array(self.value(index)?)?)
    }
}

/// Appends to a result, unless that makes it too large.
pub fn append(out: &mut String, more: &str) -> Result<(), EvalError> {
    EvalError::check_size(out.len() + more.len())?;
    out.push_str(more);
    Ok(())
}
