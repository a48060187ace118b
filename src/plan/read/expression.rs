//! Expressions and the names of fields.

use super::all;
use crate::config::wording::quoted;
use crate::config::{Item, Table};
use crate::expr::{CompileError, Expr};
use crate::format::fields::Fields;
use crate::plan::step::FieldPath;

/// Well inside the nesting that a record may have.
const MAX_PATH_PARTS: usize = 64;

pub fn compiled<T>(item: &Item<'_>, compile: impl FnOnce(&str) -> Result<T, CompileError>) -> Option<T> {
    item.parse("a valid expression", |text| compile(text).map_err(|error| (error.what, error.fix)))
}

pub fn expression(item: &Item<'_>, fields: &mut Fields) -> Option<Expr> {
    compiled(item, |text| Expr::compile(text, fields)).map(|expr| expr.written_as(item.written()))
}

pub fn required(table: &Table<'_>, key: &str, example: &str, fields: &mut Fields) -> Option<Expr> {
    expression(&table.require(key, example)?, fields)
}

/// One expression, or a list of them.
pub fn required_list(table: &Table<'_>, key: &str, example: &str, fields: &mut Fields) -> Option<Vec<Expr>> {
    all(table.require(key, example)?.at_least_one("expression")?.iter().map(|item| expression(item, fields)))
}

pub fn field_path(item: &Item<'_>) -> Option<FieldPath> {
    item.parse("the name of a field", split_path)
}

/// Splits at dots, except inside double quotes.
pub fn split_path(text: &str) -> Result<FieldPath, (String, String)> {
    let refuse = |why: &str| {
        let fix = "write a name, or names with dots between; put one that holds a dot or a bracket in double quotes";
        Err((format!("{} is not the name of a field: {why}", quoted(text)), fix.to_owned()))
    };
    let (mut parts, mut part, mut in_quotes) = (Vec::new(), String::new(), false);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '"' if in_quotes && chars.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => in_quotes = !in_quotes,
            '.' if !in_quotes => parts.push(std::mem::take(&mut part)),
            '[' if !in_quotes => return refuse("an element of an array cannot be set or dropped"),
            _ => part.push(c),
        }
    }
    parts.push(part);
    if in_quotes {
        refuse("a quote is not closed")
    } else if parts.iter().any(String::is_empty) {
        refuse("a part of it is empty")
    } else if parts.len() > MAX_PATH_PARTS {
        refuse(&format!("it has more than {MAX_PATH_PARTS} parts"))
    } else {
        Ok(parts)
    }
}
