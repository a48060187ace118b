//! What can go wrong: once, with an expression's text, or with each record.

use std::fmt;

use crate::model::record::MAX_RECORD_BYTES;
use crate::model::value::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    pub what: String,
    pub fix: String,
}

impl CompileError {
    pub(super) fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), fix: fix.into() }
    }

    pub(super) fn unsupported(what: &str) -> Self {
        Self::new(format!("{what} is not supported in an expression"), "see docs/expressions.md for what is")
    }

    pub(super) fn too_deep() -> Self {
        Self::new("the expression is nested too deeply", "compute parts of it in an earlier map step")
    }
}

/// One pointer wide, so that a result is no larger than its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvalError(Box<Message>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Message(String);

impl EvalError {
    #[cold]
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Message(message.into())))
    }

    #[cold]
    pub(super) fn expected(wanted: &str, found: &Value<'_>) -> Self {
        Self::new(format!("expected {wanted}, but found {}", found.describe()))
    }

    #[cold]
    pub(super) fn overflow() -> Self {
        Self::new("numeric overflow: the result has more than 38 digits")
    }

    #[cold]
    pub(super) fn division_by_zero() -> Self {
        Self::new("division by zero")
    }

    #[cold]
    pub(super) fn time_out_of_range() -> Self {
        Self::new("the time is outside the years 0 to 9999")
    }

    /// Names the function or the column that failed.
    #[cold]
    pub(super) fn within(self, place: &str) -> Self {
        Self::new(format!("{place}: {self}"))
    }

    /// Called before a value grows, so that one record cannot ask for gigabytes.
    #[inline]
    pub(super) fn check_size(bytes: usize) -> Result<(), Self> {
        match bytes <= MAX_RECORD_BYTES {
            true => Ok(()),
            false => Err(Self::new(format!("the result is larger than {} MiB", MAX_RECORD_BYTES >> 20))),
        }
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.0)
    }
}

impl std::error::Error for EvalError {}
