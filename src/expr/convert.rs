//! Takes a value as the type that an operator or a function needs, or says why it is not one.

use std::borrow::Cow;

use super::EvalError;
use crate::format;
use crate::model::decimal::{Decimal, Rounding};
use crate::model::interval::Interval;
use crate::model::moment::Moment;
use crate::model::record::Format;
use crate::model::time::{self, NoTime, Reading};
use crate::model::value::Value;
use crate::model::{json, number};

/// A number of any length, or a text that holds one.
pub fn number<'a>(value: &'a Value<'_>) -> Result<Value<'a>, EvalError> {
    let number = match value {
        Value::Text(text) => number::from_text(text),
        _ => value.is_number().then(|| value.borrowed()),
    };
    number.ok_or_else(|| EvalError::expected("a number", value))
}

#[inline]
pub fn decimal(value: &Value<'_>) -> Result<Decimal, EvalError> {
    value.as_decimal().map_or_else(|| rounded_decimal(value, Rounding::HalfEven), Ok)
}

/// `rounding` applies to a number with more decimal places than a decimal has.
pub fn rounded_decimal(value: &Value<'_>, rounding: Rounding) -> Result<Decimal, EvalError> {
    number(value)?
        .rounded_decimal(rounding)
        .ok_or_else(|| EvalError::new(format!("numeric overflow: {} has more than 38 digits", value.describe())))
}

/// The nearest float, also for a number that is too large or too small for a decimal.
pub fn float(value: &Value<'_>) -> Result<f64, EvalError> {
    let float = number(value)?.to_text().parse::<f64>().ok().filter(|float| float.is_finite());
    float.ok_or_else(EvalError::overflow)
}

pub fn integer(value: &Value<'_>) -> Result<i64, EvalError> {
    match value {
        Value::Int(number) => Ok(*number),
        _ => decimal(value)?.to_i64().ok_or_else(|| EvalError::expected("a whole number of at most 64 bits", value)),
    }
}

pub fn text(value: Value<'_>) -> Result<Cow<'_, str>, EvalError> {
    match value {
        Value::Text(text) => Ok(text),
        other => Err(EvalError::new(format!("expected text, but found {}; convert it with ::text", other.describe()))),
    }
}

/// Any value as text. Bytes must be UTF-8.
pub fn any_text(value: Value<'_>) -> Result<Cow<'_, str>, EvalError> {
    let text = match value {
        Value::Text(text) | Value::Digits(text) => Some(text),
        other => match bytes(other) {
            Cow::Borrowed(bytes) => std::str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        },
    };
    text.ok_or_else(|| EvalError::new("the bytes are not UTF-8; use encode(bytes, 'hex') to make text of them"))
}

/// Bytes as they are, and any other value as its text.
pub fn bytes(value: Value<'_>) -> Cow<'_, [u8]> {
    match value {
        Value::Bytes(bytes) | Value::Json(bytes) => bytes,
        Value::Text(Cow::Borrowed(text)) => Cow::Borrowed(text.as_bytes()),
        Value::Text(Cow::Owned(text)) => Cow::Owned(text.into_bytes()),
        other => {
            let mut out = Vec::new();
            other.write_text(&mut out);
            Cow::Owned(out)
        }
    }
}

/// A boolean, or one of the words that PostgreSQL takes for one, which may be cut short.
pub fn boolean(value: &Value<'_>) -> Result<bool, EvalError> {
    let among = |text: &str, words: [&str; 4]| {
        let starts = |word: &&str| word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
        !matches!(text, "" | "o" | "O") && words.iter().any(starts)
    };
    match value {
        Value::Bool(truth) => Ok(*truth),
        Value::Text(text) if among(text.trim(), ["true", "yes", "on", "1"]) => Ok(true),
        Value::Text(text) if among(text.trim(), ["false", "no", "off", "0"]) => Ok(false),
        _ => Err(EvalError::expected("true or false", value)),
    }
}

pub fn reading(value: &Value<'_>) -> Result<Reading, EvalError> {
    Reading::of(value).map_err(|why| EvalError::new(why.explain(value)))
}

/// A time, or a text or an epoch number that holds one. With no offset it is taken as UTC.
pub fn moment(value: &Value<'_>) -> Result<Moment, EvalError> {
    reading(value).map(Reading::moment)
}

pub fn date(value: &Value<'_>) -> Result<Moment, EvalError> {
    time::read_date(value).map_err(|why| EvalError::new(why.explain(value)))
}

pub fn interval(value: &Value<'_>) -> Result<Interval, EvalError> {
    let interval = match value {
        Value::Interval(interval) => Some(*interval),
        Value::Text(text) => Interval::parse(text),
        _ => None,
    };
    interval.ok_or_else(|| EvalError::expected("an interval such as INTERVAL '5 minutes'", value))
}

/// An interval, or a text that holds one and no time. An interval is a text once it is in a record.
pub fn only_interval(value: &Value<'_>) -> Option<Interval> {
    match value {
        Value::Interval(interval) => Some(*interval),
        Value::Text(text) if Reading::of(value) == Err(NoTime::Unreadable) => {
            Interval::parse(text).filter(|_| number::from_text(text).is_none())
        }
        _ => None,
    }
}

pub fn array(value: Value<'_>) -> Result<Cow<'_, [u8]>, EvalError> {
    match value {
        Value::Json(raw) if json::is_array(&raw) => Ok(raw),
        // The elements of `'{1,a}'` stay texts, which count as numbers wherever one is needed.
        Value::Text(text) if let Some(raw) = json_beside(&text, br#"[""]"#).filter(|raw| json::is_array(raw)) => {
            Ok(raw.into())
        }
        other => Err(EvalError::expected("an array", &other)),
    }
}

pub fn object(value: Value<'_>) -> Result<Cow<'_, [u8]>, EvalError> {
    match value {
        Value::Json(raw) if json::is_object(&raw) => Ok(raw),
        other => Err(EvalError::expected("an object", &other)),
    }
}

/// The object or the array that a text holds, where it meets `other`. PostgreSQL reads a quoted constant as the type
/// of the other side, so beside an array `'{1,2}'` is an array too.
pub fn json_beside(text: &str, other: &[u8]) -> Option<Vec<u8>> {
    let text = text.trim_ascii();
    let array = || array_literal(text, !json::elements(other).any(|raw| raw.starts_with(b"\"")));
    let is_json = || text.starts_with(['{', '[']) && format::validate(text.as_bytes(), Format::Json).is_ok();
    json::is_array(other).then(array).flatten().or_else(|| is_json().then(|| text.into()))
}

/// PostgreSQL's `{a,"b c",NULL}`, of one dimension, as JSON.
fn array_literal(text: &str, of_numbers: bool) -> Option<Vec<u8>> {
    let (mut rest, mut out) = (text.strip_prefix('{')?.strip_suffix('}')?.trim_ascii(), vec![b'[']);
    while !rest.is_empty() {
        if out.len() > 1 {
            rest = rest.strip_prefix(',')?.trim_ascii_start();
            out.push(b',');
        }
        let element = if let Some(quoted) = rest.strip_prefix('"') {
            let (mut characters, mut element) = (quoted.chars(), String::new());
            while let Some(next) = Some(characters.next()?).filter(|next| *next != '"') {
                element.push(if next == '\\' { characters.next()? } else { next });
            }
            rest = characters.as_str().trim_ascii_start();
            element.into()
        } else {
            let bare;
            (bare, rest) = rest.split_at(rest.find([',', '{', '}', '"']).unwrap_or(rest.len()));
            match bare.trim_ascii_end() {
                "" => return None,
                bare if bare.eq_ignore_ascii_case("null") => Value::Null,
                bare => number::from_text(bare).filter(|_| of_numbers).unwrap_or(Value::Text(bare.into())),
            }
        };
        element.write_json(&mut out);
    }
    out.push(b']');
    Some(out)
}
