//! Expressions and the names of fields.

use super::all;
use crate::config::wording::quoted;
use crate::config::{Item, Table};
use crate::expr::{CompileError, Expr};
use crate::format::fields::Fields;
use crate::model::value::Value;
use crate::plan::step::FieldPath;

/// Well inside the nesting that a record may have.
const MAX_PATH_PARTS: usize = 64;

pub fn compiled<T>(item: &Item<'_>, compile: impl FnOnce(&str) -> Result<T, CompileError>) -> Option<T> {
    item.parse("a valid expression", |text| compile(text).map_err(|error| (error.what, error.fix)))
}

pub fn expression(item: &Item<'_>, fields: &mut Fields) -> Option<Expr> {
    let expr = compiled(item, |text| Expr::compile(text, fields))?;
    item.note_reads(expr.reads());
    Some(expr.written_as(item.written()))
}

/// Also takes `expr AS name`.
pub fn named(item: &Item<'_>, fields: &mut Fields) -> Option<(Option<String>, Expr)> {
    compiled(item, |text| Expr::compile_named(text, fields)).inspect(|(_, expr)| item.note_reads(expr.reads()))
}

/// An expression that must give `wanted`. A constant that does not would make every record a dead letter.
pub fn giving(
    item: &Item<'_>,
    (wanted, example): (&str, &str),
    fits: impl FnOnce(&Value<'_>) -> bool,
    fields: &mut Fields,
) -> Option<Expr> {
    let expr = expression(item, fields)?;
    if expr.constant().is_none_or(fits) {
        return Some(expr);
    }
    let what = format!("{} is a constant, and never {wanted}", item.shown());
    item.refuse(what, format!("write an expression such as \"{example}\"; what is in 'single quotes' is literal text"))
}

pub fn condition(item: &Item<'_>, fields: &mut Fields) -> Option<Expr> {
    giving(item, ("true or false", "amount > 0"), |value| matches!(value, Value::Bool(_)), fields)
}

pub fn required(table: &Table<'_>, key: &str, example: &str, fields: &mut Fields) -> Option<Expr> {
    expression(&table.require(key, example)?, fields)
}

/// One expression, or a list of them.
pub fn required_list(table: &Table<'_>, key: &str, example: &str, fields: &mut Fields) -> Option<Vec<Expr>> {
    let list = table.require(key, example)?;
    let exprs = all(list.at_least_one("expression")?.iter().map(|item| expression(item, fields)))?;
    if exprs.iter().all(|expr| matches!(expr.constant(), Some(Value::Text(_)))) {
        list.warn(
            "this is literal text, and so the same for every record",
            "to name a field, remove the 'single quotes'",
        );
    }
    Some(exprs)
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
