//! What an expression gives, and how it is written and ordered.

use std::borrow::Cow;
use std::cmp::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::decimal::{Decimal, Rounding};
use super::interval::Interval;
use super::json;
use super::moment::Moment;
use super::number::{self, Written};

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Decimal(Decimal),
    /// A JSON number that the two above would not write back as it came: too long, with an exponent, or minus zero.
    Digits(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A valid object or array, with no space around it.
    Json(Cow<'a, [u8]>),
    Time(Moment),
    /// What a clock on a wall shows, in no zone.
    LocalTime(Moment),
    /// Held as its midnight.
    Date(Moment),
    Interval(Interval),
}

impl From<Decimal> for Value<'_> {
    #[inline]
    fn from(decimal: Decimal) -> Self {
        match i64::try_from(decimal.mantissa()) {
            Ok(whole) if decimal.scale() == 0 => Self::Int(whole),
            _ => Self::Decimal(decimal),
        }
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(Cow::Owned(text))
    }
}

impl<'a> Value<'a> {
    /// The value of JSON that is known to be valid.
    #[inline]
    pub fn from_json(raw: &'a [u8]) -> Self {
        let raw = raw.trim_ascii();
        match raw.first() {
            Some(b'"') => Self::Text(json::read_string(raw)),
            Some(b'{' | b'[') => Self::Json(Cow::Borrowed(raw)),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            Some(b'n') | None => Self::Null,
            Some(_) => number::from_json(raw),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int(_) | Self::Decimal(_) | Self::Digits(_))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Int(_) | Self::Decimal(_) | Self::Digits(_) => "number",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Json(raw) if json::is_object(raw) => "object",
            Self::Json(_) => "array",
            Self::Time(_) | Self::LocalTime(_) => "time",
            Self::Date(_) => "date",
            Self::Interval(_) => "interval",
        }
    }

    /// The type and the start of the value, for a message.
    pub fn describe(&self) -> String {
        const SHOWN: usize = 40;
        if matches!(self, Self::Null | Self::Bytes(_) | Self::Json(_)) {
            return self.type_name().to_owned();
        }
        let text = self.to_text();
        let start: String = text.chars().take(SHOWN).collect();
        let more = if start.len() < text.len() { "..." } else { "" };
        match self {
            Self::Text(_) => format!("text {start:?}{more}"),
            _ => format!("{} {start}{more}", self.type_name()),
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Int(number) => Value::Int(number),
            Self::Decimal(number) => Value::Decimal(number),
            Self::Digits(digits) => Value::Digits(Cow::Owned(digits.into_owned())),
            Self::Text(text) => Value::Text(Cow::Owned(text.into_owned())),
            Self::Bytes(bytes) => Value::Bytes(Cow::Owned(bytes.into_owned())),
            Self::Json(raw) => Value::Json(Cow::Owned(raw.into_owned())),
            Self::Time(moment) => Value::Time(moment),
            Self::LocalTime(moment) => Value::LocalTime(moment),
            Self::Date(moment) => Value::Date(moment),
            Self::Interval(interval) => Value::Interval(interval),
        }
    }

    /// A copy that never allocates.
    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Int(number) => Value::Int(*number),
            Self::Digits(digits) => Value::Digits(Cow::Borrowed(digits)),
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Bytes(bytes) => Value::Bytes(Cow::Borrowed(bytes)),
            Self::Json(raw) => Value::Json(Cow::Borrowed(raw)),
            plain => plain.clone(),
        }
    }

    /// How many bytes it holds outside itself.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Digits(text) | Self::Text(text) => text.len(),
            Self::Bytes(bytes) | Self::Json(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// The decimal of a number that fits one. Text is not converted.
    #[inline]
    pub fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Decimal(number) => Some(*number),
            Self::Digits(digits) => Written::parse(digits.as_bytes())?.to_decimal(),
            _ => None,
        }
    }

    /// The same, for computing: a number with more decimal places than a decimal has is rounded.
    #[inline]
    pub fn rounded_decimal(&self, rounding: Rounding) -> Option<Decimal> {
        self.as_decimal().or_else(|| match self {
            Self::Digits(digits) => Written::parse(digits.as_bytes())?.rounded(rounding),
            _ => None,
        })
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => json::write_string(text, out),
            Self::Bytes(bytes) => json::write_string(&BASE64_STANDARD.encode(bytes), out),
            Self::Time(_) | Self::LocalTime(_) | Self::Date(_) | Self::Interval(_) => {
                out.push(b'"');
                self.write_text(out);
                out.push(b'"');
            }
            _ => self.write_text(out),
        }
    }

    /// Text and bytes as they are; anything else as its JSON, without quotes.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(truth) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
            Self::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Decimal(number) => number.write(out),
            Self::Digits(text) | Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) | Self::Json(bytes) => out.extend_from_slice(bytes),
            Self::Time(moment) => {
                moment.write_local(out);
                out.push(b'Z');
            }
            Self::LocalTime(moment) => moment.write_local(out),
            Self::Date(moment) => moment.write_date(out),
            Self::Interval(interval) => interval.write(out),
        }
    }

    /// What [`Self::write_text`] writes. Bytes that are not UTF-8 are replaced.
    pub fn to_text(&self) -> Cow<'_, str> {
        if let Self::Text(text) | Self::Digits(text) = self {
            return Cow::Borrowed(text);
        }
        let mut out = Vec::new();
        self.write_text(&mut out);
        Cow::Owned(String::from_utf8(out).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
    }

    /// Orders null, booleans, numbers, text, intervals, bytes, arrays and objects, in that order.
    ///
    /// A time or a date sorts as its text, so that it keeps its place after a trip through a key or a topic.
    pub fn total_cmp(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Self::Int(left), Value::Int(right)) => left.cmp(right),
            (Self::Text(left), Value::Text(right)) => compare_texts(left, right),
            (Self::Bool(left), Value::Bool(right)) => left.cmp(right),
            (Self::Bytes(left), Value::Bytes(right)) => left.cmp(right),
            (Self::Time(left), Value::Time(right)) => left.cmp(right),
            (Self::Interval(left), Value::Interval(right)) => left.length().cmp(&right.length()),
            _ if self.rank() != other.rank() => self.rank().cmp(&other.rank()),
            (Self::Json(left), Value::Json(right)) => compare_json(left, right),
            _ if self.is_number() => compare_numbers(self, other),
            _ => compare_texts(&self.to_text(), &other.to_text()),
        }
    }

    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Int(_) | Self::Decimal(_) | Self::Digits(_) => 2,
            Self::Text(_) | Self::Time(_) | Self::LocalTime(_) | Self::Date(_) => 3,
            Self::Interval(_) => 4,
            Self::Bytes(_) => 5,
            Self::Json(raw) => 6 + u8::from(json::is_object(raw)),
        }
    }
}

/// Byte order, but texts that hold times go in the order of those times: bytes would put `.000Z` after `.000001Z`.
#[inline]
fn compare_texts(left: &str, right: &str) -> Ordering {
    // Among other texts a time sorts as it is written in UTC, which keeps the order transitive.
    let written = |moment: Moment| Value::LocalTime(moment).to_text().into_owned();
    match (Moment::in_text(left), Moment::in_text(right)) {
        (None, None) => left.cmp(right),
        (Some(first), Some(second)) => first.cmp(&second).then_with(|| left.cmp(right)),
        (Some(moment), None) => written(moment).as_str().cmp(right),
        (None, Some(moment)) => left.cmp(&written(moment)),
    }
}

fn compare_numbers(left: &Value<'_>, right: &Value<'_>) -> Ordering {
    if let (Some(left), Some(right)) = (left.as_decimal(), right.as_decimal()) {
        return left.compare(right);
    }
    let (left, right) = (left.to_text(), right.to_text());
    match (Written::parse(left.as_bytes()), Written::parse(right.as_bytes())) {
        (Some(left), Some(right)) => left.compare(&right),
        _ => left.cmp(&right),
    }
}

/// Two arrays element by element, or two objects by their keys.
fn compare_json(left: &[u8], right: &[u8]) -> Ordering {
    if json::is_object(left) {
        let key = |raw| {
            let mut key = Vec::new();
            Value::from_json(raw).write_key(&mut key);
            key
        };
        return key(left).cmp(&key(right));
    }
    let (mut left, mut right) = (json::elements(left), json::elements(right));
    loop {
        match (left.next(), right.next()) {
            (Some(left), Some(right)) => match Value::from_json(left).total_cmp(&Value::from_json(right)) {
                Ordering::Equal => {}
                unequal => return unequal,
            },
            (left, right) => return left.is_some().cmp(&right.is_some()),
        }
    }
}
