//! Text with `{{ expression }}` in it.

use regex::Regex;

use super::{Item, Mistake};
use crate::expr::{EvalError, Expr, Row};

/// No name of a topic or a table is longer.
const MAX_VALUE_BYTES: usize = 255;

pub enum Piece {
    Text(String),
    Value(Expr),
}

impl Item<'_> {
    /// The pieces of a text that is a part of this value. The first and the last are text.
    pub fn pieces(&self, mut text: &str) -> Result<Vec<Piece>, Mistake> {
        let (mut pieces, written) = (Vec::new(), self.written());
        // The text around them is never shown, since a URL may hold a login.
        let mut as_written = written.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.trim()));
        while let Some((before, rest)) = text.split_once("{{") {
            let unclosed = || ("a {{ is not closed".into(), "end the expression with }}".into());
            let (inside, after) = rest.split_once("}}").ok_or_else(unclosed)?;
            let value = self.embedded_expression(inside.trim(), Some(as_written.next().unwrap_or("${…}")))?;
            pieces.extend([Piece::Text(before.into()), Piece::Value(value)]);
            text = after;
        }
        pieces.push(Piece::Text(text.into()));
        Ok(pieces)
    }
}

/// The text with a letter in place of each expression.
pub fn sample(pieces: &[Piece]) -> String {
    pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" }).collect()
}

/// The name of a topic or a table, which each record chooses for itself.
pub struct Route {
    pieces: Vec<Piece>,
    /// Every name that it can give. `None` if it has no letter or digit of its own, and so can give nearly any.
    names: Option<Regex>,
}

/// Why a record gives no name.
pub enum Unrouted {
    Failed(EvalError),
    Unfit(String),
}

impl Route {
    pub fn new(pieces: Vec<Piece>) -> Self {
        let parts = pieces.iter().map(|piece| match piece {
            Piece::Text(text) => regex::escape(text),
            Piece::Value(_) => ".+".into(),
        });
        let has_own_text = |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(char::is_alphanumeric));
        let names = Regex::new(&format!("^{}$", parts.collect::<String>())).ok();
        Self { names: names.filter(|_| pieces.iter().any(has_own_text)), pieces }
    }

    /// Whether its own text shows that this is one of its names.
    pub fn claims(&self, name: &str) -> bool {
        self.names.as_ref().is_some_and(|names| names.is_match(name))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.pieces.iter().filter_map(|piece| if let Piece::Value(expr) = piece { Some(expr) } else { None })
    }

    /// Replaces `name` with the one for a record.
    pub fn fill(&self, row: Row<'_>, name: &mut String) -> Result<(), Unrouted> {
        name.clear();
        for piece in &self.pieces {
            let expr = match piece {
                Piece::Text(text) => {
                    name.push_str(text);
                    continue;
                }
                Piece::Value(expr) => expr,
            };
            let value = expr.eval(row).map_err(Unrouted::Failed)?;
            let why = match (!value.is_null()).then(|| value.to_text()).as_deref() {
                None | Some("") => "is null or empty",
                Some(text) if text.len() > MAX_VALUE_BYTES => "is too long",
                Some(text) if text.contains(char::is_control) => "holds a control character",
                Some(text) => {
                    name.push_str(text);
                    continue;
                }
            };
            return Err(Unrouted::Unfit(format!("`{}` {why}, so it cannot be part of a name", expr.text())));
        }
        Ok(())
    }
}
