//! One call of an aggregate function: how it is checked, and what it takes from a record.

use super::{Input, percentile, state};
use crate::expr::eval::Scope;
use crate::expr::mismatch::text_order;
use crate::expr::node::Node;
use crate::expr::{CompileError, EvalError, Reads, Row, convert};
use crate::model::decimal::Decimal;
use crate::model::notice::Notice;
use crate::model::number;
use crate::model::value::Value;

pub const NAMES: [&str; 11] = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "first",
    "last",
    "bool_and",
    "bool_or",
    "approx_count_distinct",
    "approx_percentile",
];

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Count,
    CountDistinct { set: usize },
    Sum,
    Average,
    Min,
    Max,
    First,
    Last,
    BoolAnd,
    BoolOr,
    ApproxCountDistinct,
    ApproxPercentile(Decimal),
}

/// A call as it was written. `count(*)` has no arguments.
pub struct Syntax<'a> {
    pub name: &'a str,
    pub distinct: bool,
    pub args: Vec<Node>,
    pub filter: Option<Node>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub kind: Kind,
    pub canonical: String,
    name: String,
    argument: Option<Node>,
    filter: Option<Node>,
}

/// The different calls in all the columns of a step.
#[derive(Clone, Debug, Default)]
pub struct Calls(pub(super) Vec<Call>);

impl Calls {
    /// The index of a call, which is added unless an equal one is there.
    pub fn add(&mut self, syntax: Syntax<'_>) -> Result<usize, CompileError> {
        let Syntax { name, distinct, mut args, mut filter } = syntax;
        let canonical = format!(
            "{name}({}{}){}",
            if distinct { "distinct " } else { "" },
            args.iter().map(Node::canonical).collect::<Vec<_>>().join(","),
            filter.as_ref().map(|filter| format!("filter({})", filter.canonical())).unwrap_or_default(),
        );
        if let Some(index) = self.0.iter().position(|call| call.canonical == canonical) {
            return Ok(index);
        }
        args.iter_mut().chain(&mut filter).try_for_each(Node::prepare)?;
        let kind = self.kind(name, distinct, &args)?;
        self.0.push(Call { kind, canonical, name: name.to_owned(), argument: args.into_iter().next(), filter });
        Ok(self.0.len() - 1)
    }

    fn kind(&self, name: &str, distinct: bool, args: &[Node]) -> Result<Kind, CompileError> {
        Ok(match (name, args) {
            ("count", [_]) if distinct => Kind::CountDistinct { set: self.distinct_sets() },
            _ if distinct => {
                return Err(CompileError::new(
                    "DISTINCT works only in count(), with one argument",
                    "remove DISTINCT and put a dedup step first; to count pairs, write count(distinct ARRAY[a, b])",
                ));
            }
            ("count", [] | [_]) => Kind::Count,
            ("sum", [_]) => Kind::Sum,
            ("avg", [_]) => Kind::Average,
            ("min", [_]) => Kind::Min,
            ("max", [_]) => Kind::Max,
            ("first", [_]) => Kind::First,
            ("last", [_]) => Kind::Last,
            ("bool_and", [_]) => Kind::BoolAnd,
            ("bool_or", [_]) => Kind::BoolOr,
            ("approx_count_distinct", [_]) => Kind::ApproxCountDistinct,
            ("approx_percentile", _) => Kind::ApproxPercentile(fraction(args).ok_or_else(|| {
                CompileError::new(
                    "approx_percentile() takes a value and a constant from 0 to 1",
                    "write approx_percentile(latency, 0.95) for the 95th percentile",
                )
            })?),
            _ => {
                return Err(CompileError::new(
                    format!("{name}() takes one argument, not {}", args.len()),
                    format!("write {name}(value); greatest() and least() compare the values of one record"),
                ));
            }
        })
    }

    pub(super) fn distinct_sets(&self) -> usize {
        self.0.iter().filter(|call| matches!(call.kind, Kind::CountDistinct { .. })).count()
    }
}

fn fraction(args: &[Node]) -> Option<Decimal> {
    let [_, fraction] = args else { return None };
    let fraction = fraction.as_literal()?.as_decimal()?;
    (fraction.mantissa() >= 0 && fraction.compare(1.into()).is_le()).then_some(fraction)
}

impl Call {
    pub(super) fn add_reads(&self, reads: &mut Reads) {
        // Records of one event time are ordered by where they are in Kafka.
        reads.origin |= matches!(self.kind, Kind::First | Kind::Last);
        self.argument.iter().chain(&self.filter).for_each(|node| reads.add(node));
    }

    pub(super) fn inspect(&self, row: Row<'_>) -> Option<Notice> {
        let what = match self.argument.as_ref().and_then(Node::path) {
            Some(path) => format!("{}({})", self.name, path.join(".")),
            None => format!("the argument of {}()", self.name),
        };
        if self.argument.iter().chain(&self.filter).any(|node| node.orders_numeric_texts(row)) {
            return Some(text_order(&format!("a comparison in {}()", self.name)));
        }
        let argument = self.argument.as_ref()?;
        match self.kind {
            Kind::Min | Kind::Max => argument.is_numeric_text(row).then(|| text_order(&what)),
            Kind::CountDistinct { .. } | Kind::ApproxCountDistinct => argument.key_type(&what, row),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn read(&self, row: Row<'_>, bytes: &mut Vec<u8>) -> Result<Input, EvalError> {
        let scope = Scope::Row(row);
        if let Some(filter) = &self.filter
            && filter.truth(&scope)? != Some(true)
        {
            return Ok(Input::Skip);
        }
        let Some(argument) = &self.argument else { return Ok(Input::Count) };
        if let (Kind::Sum | Kind::Average, Some(whole)) = (self.kind, argument.json(row).and_then(number::natural)) {
            return Ok(Input::Number(whole.into()));
        }
        self.take(&argument.eval(&scope)?, row, bytes).map_err(|error| error.within(&self.name))
    }

    #[inline]
    fn take(&self, value: &Value<'_>, row: Row<'_>, bytes: &mut Vec<u8>) -> Result<Input, EvalError> {
        let start = bytes.len();
        Ok(match self.kind {
            _ if value.is_null() => Input::Skip,
            Kind::Count => Input::Count,
            Kind::Sum | Kind::Average => Input::Number(convert::decimal(value)?),
            Kind::BoolAnd | Kind::BoolOr if !matches!(value, Value::Bool(_)) => {
                return Err(EvalError::expected("true or false", value));
            }
            Kind::Min | Kind::Max | Kind::BoolAnd | Kind::BoolOr | Kind::First | Kind::Last => {
                let timed = matches!(self.kind, Kind::First | Kind::Last).then_some(row.record);
                state::write_candidate(timed, value, bytes);
                Input::Candidate(start..bytes.len())
            }
            Kind::CountDistinct { set } => {
                value.write_key(bytes);
                Input::Member { set, key: start..bytes.len() }
            }
            Kind::ApproxCountDistinct => {
                value.write_key(bytes);
                Input::Hash(xxhash_rust::xxh3::xxh3_64(&bytes[start..]))
            }
            Kind::ApproxPercentile(_) => Input::Bucket(percentile::bucket(convert::decimal(value)?)),
        })
    }
}
