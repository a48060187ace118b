//! Why a value and its schema disagree, and in which field.

use std::fmt;

use super::MAX_NESTING;
use crate::model::record::MAX_RECORD_BYTES;
use crate::model::value::Value;
use crate::model::wire::Malformed;

/// Boxed, so that the result of a step that went well is one word.
#[derive(Debug)]
pub struct Misfit(Box<Details>);

#[derive(Debug)]
struct Details {
    /// Such as `.items[2].price`.
    path: String,
    why: String,
}

pub type Fit<T = ()> = Result<T, Misfit>;

impl Misfit {
    #[cold]
    pub fn new(why: impl Into<String>) -> Self {
        Self(Box::new(Details { path: String::new(), why: why.into() }))
    }

    #[cold]
    pub fn expected(what: &str, found: &Value<'_>) -> Self {
        match found {
            Value::Null => Self::new(format!("expected {what}, but it is null or missing")),
            _ => Self::new(format!("expected {what}, but found {}", found.describe())),
        }
    }

    #[cold]
    pub fn in_field(mut self, name: &str) -> Self {
        self.0.path.insert_str(0, &format!(".{name}"));
        self
    }

    #[cold]
    pub fn in_element(mut self, index: usize) -> Self {
        self.0.path.insert_str(0, &format!("[{index}]"));
        self
    }
}

impl From<Malformed> for Misfit {
    fn from(_: Malformed) -> Self {
        Self::new("the bytes end too soon, or a number in them is too long")
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 200;
        let Details { path, why } = &*self.0;
        match path.strip_prefix('.').unwrap_or(path) {
            "" => out.write_str(why),
            path if path.len() > SHOWN => write!(out, "field {}...: {why}", &path[..path.floor_char_boundary(SHOWN)]),
            path => write!(out, "field {path}: {why}"),
        }
    }
}

/// Gives the depth inside one more object or array. A few bytes can claim any number of empty values, so this is also
/// where the output's size is held down.
#[inline]
pub fn descend(depth: usize, out: &[u8]) -> Fit<usize> {
    check_size(out)?;
    if depth < MAX_NESTING { Ok(depth + 1) } else { Err(Misfit::new(format!("nesting is deeper than {MAX_NESTING}"))) }
}

#[inline]
pub fn check_size(out: &[u8]) -> Fit {
    if out.len() > MAX_RECORD_BYTES { Err(Misfit::new("it grows past the limit of 16 MiB")) } else { Ok(()) }
}
