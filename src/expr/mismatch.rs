//! Finds values whose types give an answer that the user may not expect, where no other answer is right for all.

use super::cast::Type;
use super::compare::Comparison;
use super::eval::Scope;
use super::node::{Node, Op};
use super::{Expr, Row};
use crate::model::notice::Notice;
use crate::model::number;
use crate::model::value::Value;
use crate::model::wire::Reader;

pub(super) fn text_order(what: &str) -> Notice {
    let fix = "cast with ::numeric to order by value, or with ::text to keep this order";
    Notice::Text(format!("{what} orders text that holds numbers as text, in which 9 comes after 10; {fix}"))
}

impl Notice {
    /// Notes the type of a key in its stored form, in which times are text. NULL has no type.
    pub fn key_type(key: &str, stored: &[u8]) -> Option<Self> {
        let value = Value::read_key(&mut Reader(stored)).ok().filter(|value| !value.is_null())?;
        Some(Self::KeyType { key: key.into(), type_name: value.type_name().into() })
    }
}

impl Node {
    /// Whether the value is text that holds a number, and no cast says that text is meant.
    pub(super) fn is_numeric_text(&self, row: Row<'_>) -> bool {
        !matches!(self.op, Op::Cast(Type::Text(_)) | Op::TryCast(Type::Text(_)))
            && matches!(self.eval(&Scope::Row(row)), Ok(Value::Text(text)) if number::from_text(&text).is_some())
    }

    /// Whether a comparison anywhere in the tree orders two such texts.
    pub(super) fn orders_numeric_texts(&self, row: Row<'_>) -> bool {
        let orders = match &self.op {
            Op::Compare(comparison) => !matches!(comparison, Comparison::Equal | Comparison::NotEqual),
            Op::Between => true,
            Op::Call(function, ..) => ["greatest", "least"].contains(&function.name()),
            _ => false,
        };
        (orders && self.args.iter().filter(|arg| arg.is_numeric_text(row)).count() > 1)
            || self.args.iter().any(|arg| arg.orders_numeric_texts(row))
    }

    pub(super) fn key_type(&self, key: &str, row: Row<'_>) -> Option<Notice> {
        let mut stored = Vec::new();
        self.eval(&Scope::Row(row)).ok()?.write_key(&mut stored);
        Notice::key_type(key, &stored)
    }
}

impl Expr {
    pub fn inspect(&self, row: Row<'_>) -> Option<Notice> {
        self.root.orders_numeric_texts(row).then(|| text_order(&format!("`{}`", self.text)))
    }

    /// For an expression whose values are ordered among themselves. `what` names that use of it.
    pub fn inspect_order(&self, what: &str, row: Row<'_>) -> Option<Notice> {
        self.root.is_numeric_text(row).then(|| text_order(what)).or_else(|| self.inspect(row))
    }

    /// For an expression whose values are matched with each other. `key` names that use of it.
    pub fn inspect_key(&self, key: &str, row: Row<'_>) -> impl Iterator<Item = Notice> + use<> {
        self.root.key_type(key, row).into_iter().chain(self.inspect(row))
    }
}
