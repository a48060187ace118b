//! `CAST`, and the types that it knows.

use std::borrow::Cow;
use std::fmt;

use sqlparser::ast::DataType;

use super::eval::Evaluated;
use super::functions::{decode_hex, slice};
use super::{CompileError, EvalError, convert};
use crate::format;
use crate::model::decimal::{MAX_DIGITS, Rounding, power_of_ten};
use crate::model::record::Format;
use crate::model::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Cut to so many characters.
    Text(Option<u32>),
    Integer {
        bits: u32,
    },
    /// With a precision and a scale.
    Numeric(Option<(u32, u32)>),
    Boolean,
    Timestamp {
        zoned: bool,
    },
    Date,
    Interval,
    Json,
    Bytes,
    Uuid,
}

impl Type {
    pub fn of(sql: &DataType) -> Result<Self, CompileError> {
        let unknown = |name: &str| {
            CompileError::new(
                format!("{name} is not a type that a value can be cast to"),
                "use text, integer, bigint, numeric, numeric(p, s), boolean, timestamp, date, interval, json, bytea or uuid",
            )
        };
        if matches!(sql, DataType::Array(_)) {
            return Err(unknown("an array type"));
        }
        let written = sql.to_string().to_lowercase();
        let (name, sizes) = written.strip_suffix(')').and_then(|open| open.split_once('(')).unwrap_or((&written, ""));
        let sizes = sizes.split_terminator(',').map(|size| size.trim().parse().map_err(|_| unknown(&written)));
        Ok(match (name, sizes.collect::<Result<Vec<u32>, _>>()?.as_slice()) {
            ("text" | "varchar" | "character varying" | "string", []) => Self::Text(None),
            ("varchar" | "character varying", &[length]) => Self::Text(Some(length)),
            ("smallint" | "int2", []) => Self::Integer { bits: 16 },
            ("integer" | "int" | "int4", []) => Self::Integer { bits: 32 },
            ("bigint" | "int8", []) => Self::Integer { bits: 64 },
            ("numeric" | "decimal" | "real" | "float" | "float4" | "float8" | "double" | "double precision", []) => {
                Self::Numeric(None)
            }
            ("numeric" | "decimal", &[precision @ 1..=MAX_DIGITS]) => Self::Numeric(Some((precision, 0))),
            ("numeric" | "decimal", &[precision @ 1..=MAX_DIGITS, scale]) if scale <= precision => {
                Self::Numeric(Some((precision, scale)))
            }
            ("boolean" | "bool", []) => Self::Boolean,
            ("timestamp" | "timestamp without time zone", []) => Self::Timestamp { zoned: false },
            ("timestamptz" | "timestamp with time zone", []) => Self::Timestamp { zoned: true },
            ("date", []) => Self::Date,
            ("interval", []) => Self::Interval,
            ("json" | "jsonb", []) => Self::Json,
            ("bytea" | "bytes", []) => Self::Bytes,
            ("uuid", []) => Self::Uuid,
            _ => return Err(unknown(&written)),
        })
    }

    pub fn cast(self, value: Value<'_>) -> Evaluated<'_> {
        self.convert(value).map_err(|error| error.within(&format!("cast to {self}")))
    }

    fn convert(self, value: Value<'_>) -> Evaluated<'_> {
        Ok(match (self, value) {
            (_, Value::Null) => Value::Null,
            (Self::Text(None), value) => Value::Text(convert::any_text(value)?),
            (Self::Text(Some(length)), value) => slice(convert::any_text(value)?, |text| {
                text.char_indices().nth(length as usize).map_or(text, |(end, _)| &text[..end])
            }),
            (Self::Integer { .. }, Value::Bool(truth)) => Value::Int(truth.into()),
            (Self::Integer { bits }, value) => Value::Int(integer(&value, bits)?),
            (Self::Numeric(None), value) => {
                let number = convert::number(&value)?;
                number.as_decimal().map_or_else(|| number.into_owned(), Value::from)
            }
            (Self::Numeric(Some((precision, scale))), value) => {
                let rounded = convert::decimal(&value)?.round(scale.into(), Rounding::HalfAwayFromZero);
                let fitted = rounded
                    .filter(|rounded| rounded.scale() == scale && rounded.mantissa().abs() < power_of_ten(precision));
                fitted.ok_or_else(|| out_of_range(&value))?.into()
            }
            (Self::Boolean, value) if value.is_number() => Value::Bool(convert::integer(&value)? != 0),
            (Self::Boolean, value) => Value::Bool(convert::boolean(&value)?),
            (Self::Timestamp { zoned: false }, Value::Time(moment)) => Value::LocalTime(moment),
            (Self::Timestamp { zoned: false }, value) => {
                let reading = convert::reading(&value)?;
                reading.moved_to(reading.moment())
            }
            (Self::Timestamp { .. }, value) => Value::Time(convert::moment(&value)?),
            (Self::Date, value) => Value::Date(convert::date(&value)?),
            (Self::Interval, value) => Value::Interval(convert::interval(&value)?),
            (Self::Json, value @ (Value::Text(_) | Value::Bytes(_))) => {
                let raw = convert::bytes(value);
                format::validate(&raw, Format::Json).map_err(|error| EvalError::new(error.to_string()))?;
                match raw {
                    Cow::Borrowed(raw) => Value::from_json(raw),
                    Cow::Owned(raw) => Value::from_json(&raw).into_owned(),
                }
            }
            (Self::Json, value) => value,
            (Self::Bytes, Value::Text(text)) if text.starts_with("\\x") => Value::Bytes(decode_hex(&text[2..])?.into()),
            (Self::Bytes, value) => Value::Bytes(convert::bytes(value)),
            (Self::Uuid, value) => uuid(&value).ok_or_else(|| EvalError::expected("a UUID", &value))?.into(),
        })
    }
}

/// As in PostgreSQL, a number is rounded, but a text must hold a whole number.
fn integer(value: &Value<'_>, bits: u32) -> Result<i64, EvalError> {
    let whole = match value {
        Value::Int(_) | Value::Text(_) => Some(convert::integer(value)?),
        _ => convert::decimal(value)?.round(0, Rounding::HalfAwayFromZero).and_then(|whole| whole.to_i64()),
    };
    whole.filter(|whole| matches!(whole >> (bits - 1), 0 | -1)).ok_or_else(|| out_of_range(value))
}

fn out_of_range(value: &Value<'_>) -> EvalError {
    EvalError::new(format!("{} is out of range", value.describe()))
}

fn uuid(value: &Value<'_>) -> Option<String> {
    let hex = match value {
        Value::Text(text) => text.trim_matches(['{', '}']).replace('-', "").to_ascii_lowercase(),
        Value::Bytes(bytes) if bytes.len() == 16 => hex::encode(bytes),
        _ => return None,
    };
    (hex.len() == 32 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
        .then(|| [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// Part of an expression's canonical text, which never changes.
impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Text(None) => "text",
            Self::Text(Some(length)) => return write!(formatter, "varchar({length})"),
            Self::Integer { bits: 16 } => "smallint",
            Self::Integer { bits: 32 } => "integer",
            Self::Integer { .. } => "bigint",
            Self::Numeric(None) => "numeric",
            Self::Numeric(Some((precision, scale))) => return write!(formatter, "numeric({precision},{scale})"),
            Self::Boolean => "boolean",
            Self::Timestamp { zoned: false } => "timestamp",
            Self::Timestamp { zoned: true } => "timestamptz",
            Self::Date => "date",
            Self::Interval => "interval",
            Self::Json => "json",
            Self::Bytes => "bytea",
            Self::Uuid => "uuid",
        })
    }
}
