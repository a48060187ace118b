//! A JSON object whose fields keep their order, and that knows only the few types that the generator uses.

use std::fmt::{self, Display};
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Null,
    Int(i64),
    Bool(bool),
    Text(Rc<str>),
    List(Rc<[Field]>),
    Object(Rc<str>, Rc<Row>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row(pub Vec<(&'static str, Field)>);

impl From<Option<i64>> for Field {
    fn from(number: Option<i64>) -> Self {
        number.map_or(Self::Null, Self::Int)
    }
}

impl Field {
    pub fn object(row: &Row) -> Self {
        Self::Object(row.to_string().into(), row.clone().into())
    }

    pub fn int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub fn get(&self, name: &str) -> &Self {
        if let Self::Object(_, row) = self { row.get(name) } else { &Self::Null }
    }
}

impl Row {
    pub fn get(&self, name: &str) -> &Field {
        self.0.iter().find(|(known, _)| *known == name).map_or(&Field::Null, |(_, field)| field)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(known, _)| *known != name);
    }

    pub fn set(&mut self, name: &'static str, field: Field) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = field,
            None => self.0.push((name, field)),
        }
    }
}

impl Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => out.write_str("null"),
            Self::Int(number) => out.write_str(itoa::Buffer::new().format(*number)),
            Self::Bool(truth) => truth.fmt(out),
            Self::Text(text) => write!(out, "\"{text}\""),
            Self::List(items) => write!(out, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(",")),
            Self::Object(text, _) => out.write_str(text),
        }
    }
}

impl Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, field)) in self.0.iter().enumerate() {
            [if index == 0 { "{\"" } else { ",\"" }, name, "\":"]
                .into_iter()
                .try_for_each(|part| out.write_str(part))?;
            field.fmt(out)?;
        }
        out.write_str("}")
    }
}
