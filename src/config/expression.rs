//! Expressions and the names of fields.

use super::wording::quoted;
use super::{FieldUse, Item, Mistake};
use crate::expr::aggregate::Aggregates;
use crate::expr::{CompileError, Expr, Reads};
use crate::format::fields::Fields;
use crate::model::value::Value;

/// The parts of a field's name: `a.b` is `["a", "b"]`.
pub type FieldPath = Vec<String>;
type Compiled<T, E = CompileError> = Result<(T, Expr), E>;

/// Well inside the nesting that a record may have.
const MAX_PATH_PARTS: usize = 64;
const EXPECTED: &str = "a valid expression";

impl Item<'_> {
    fn noting_reads<T>(&self, run: impl FnOnce(&mut Fields) -> Result<(Reads, T), CompileError>) -> Result<T, Mistake> {
        let (reads, value) = run(&mut self.document.fields.borrow_mut()).map_err(|error| (error.what, error.fix))?;
        self.document.mentions.borrow_mut().fields.push(FieldUse { span: self.span(), port: self.port, reads });
        Ok(value)
    }

    /// Every `Expr` is compiled here, and is shown as the file has this value, so that no message shows a variable's.
    /// With `part`, the expression is shown by its own text, or as `part` if a variable gave some of that text.
    fn compile<T>(&self, part: Option<&str>, run: impl FnOnce(&mut Fields) -> Compiled<T>) -> Compiled<T, Mistake> {
        let (name, expr) = self.noting_reads(|fields| run(fields).map(|named| (named.1.reads(), named)))?;
        let written = self.written();
        let keeps_text = part.is_some() && (!written.contains("${") || written.contains(expr.text()));
        Ok((name, if keeps_text { expr } else { expr.written_as(part.map_or(written, str::to_owned)) }))
    }

    /// An expression inside this value. Messages show the whole value, unless `part` is the expression as written.
    pub fn embedded_expression(&self, text: &str, part: Option<&str>) -> Result<Expr, Mistake> {
        self.compile(part, |fields| Ok(((), Expr::compile(text, fields)?))).map(|((), expr)| expr)
    }

    pub fn expression(&self) -> Option<Expr> {
        self.parse(EXPECTED, |text| self.embedded_expression(text, None))
    }

    /// Also takes `expr AS name`.
    pub fn named_expression(&self) -> Option<(Option<String>, Expr)> {
        self.parse(EXPECTED, |text| self.compile(Some(&self.written()), |fields| Expr::compile_named(text, fields)))
    }

    pub fn aggregate(&self, name: &str, into: &mut Aggregates) -> Option<()> {
        self.parse(EXPECTED, |text| self.noting_reads(|fields| Ok((into.push(name, text, fields)?, ()))))
    }

    /// An expression that must give `wanted`. A constant that does not would make every record a dead letter.
    pub fn expression_for(&self, wanted: &str, example: &str, fits: impl FnOnce(&Value<'_>) -> bool) -> Option<Expr> {
        self.expression().and_then(|expr| match expr.constant().is_none_or(fits) {
            true => Some(expr),
            false => self.refuse(
                format!("{} is a constant, and never {wanted}", self.shown()),
                format!("write an expression such as \"{example}\"; what is in 'single quotes' is literal text"),
            ),
        })
    }

    pub fn condition(&self) -> Option<Expr> {
        self.expression_for("true or false", "amount > 0", |value| matches!(value, Value::Bool(_)))
    }

    /// One expression or a list, by which records are told apart or matched.
    pub fn key_expressions(&self) -> Option<Vec<Expr>> {
        let exprs = super::all(self.at_least_one("expression")?.iter().map(Item::expression))?;
        if exprs.iter().all(|expr| matches!(expr.constant(), Some(Value::Text(_)))) {
            let fix = "to name a field, remove the 'single quotes'";
            self.warn("this is literal text, and so the same for every record", fix);
        }
        Some(exprs)
    }

    pub fn field_path(&self) -> Option<FieldPath> {
        self.parse("the name of a field", split_path)
    }
}

/// Splits at dots, except inside double quotes.
pub fn split_path(text: &str) -> Result<FieldPath, Mistake> {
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
