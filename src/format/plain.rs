//! The plain types that every schema language has: how each is written as JSON, and taken back from it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::misfit::{Fit, Misfit};
use crate::model::value::Value;
use crate::model::{json, number};

/// The name of a field or a symbol.
#[derive(Debug)]
pub struct Name {
    pub text: String,
    pub quoted: Vec<u8>,
}

impl Name {
    pub fn new(text: &str) -> Self {
        let mut quoted = Vec::new();
        json::write_string(text, &mut quoted);
        Self { text: text.into(), quoted }
    }

    /// Starts a member. Each is followed by a comma, which [`close`] takes back.
    #[inline]
    pub fn open(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.quoted);
        out.push(b':');
    }
}

/// Ends an object or an array in which a comma follows every item.
#[inline]
pub fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

#[inline]
pub fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The fewest digits that give the same float back. JSON has no number for the three special values.
pub fn write_float<F: Into<f64> + Copy + serde::Serialize>(float: F, out: &mut Vec<u8>) {
    match float.into() {
        f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
        f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
        wide if wide.is_nan() => out.extend_from_slice(b"\"NaN\""),
        _ => serde_json::to_writer(out, &float).expect("a buffer takes any finite number"),
    }
}

#[inline]
pub fn write_text(bytes: &[u8], out: &mut Vec<u8>) -> Fit {
    if bytes.is_ascii() && json::find_special(bytes, 0) == bytes.len() {
        out.reserve(bytes.len() + 2);
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
        return Ok(());
    }
    json::write_string(simdutf8::basic::from_utf8(bytes).map_err(|_| Misfit::new("a string is not UTF-8"))?, out);
    Ok(())
}

pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len() + 1;
    out.resize(start + bytes.len().div_ceil(3) * 4 + 1, b'"');
    BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("the room was made above");
}

/// A whole number in the range of `T`. As in expressions, a text that holds one counts.
pub fn integer<T: TryFrom<i128>>(value: &Value<'_>) -> Fit<T> {
    let decimal = match value {
        Value::Text(text) => number::from_text(text).and_then(|number| number.as_decimal()),
        _ => value.as_decimal(),
    };
    let whole = decimal.map(|decimal| decimal.trimmed()).filter(|decimal| decimal.scale() == 0);
    T::try_from(whole.ok_or_else(|| Misfit::expected("a whole number", value))?.mantissa()).map_err(|_| {
        Misfit::new(format!("{} is out of the range of its {}-bit type", value.describe(), 8 * size_of::<T>()))
    })
}

/// The nearest float. A number too large for one does not become infinity.
pub fn float<F: std::str::FromStr + Into<f64> + Copy>(value: &Value<'_>) -> Fit<F> {
    let text = Some(value.to_text()).filter(|_| value.is_number() || matches!(value, Value::Text(_)));
    let is_special = matches!(text.as_deref(), Some("NaN" | "Infinity" | "-Infinity"));
    let float =
        text.and_then(|text| text.trim().parse::<F>().ok()).filter(|float| is_special || (*float).into().is_finite());
    float.ok_or_else(|| Misfit::expected(&format!("a number that fits a {}-bit float", 8 * size_of::<F>()), value))
}

pub fn boolean(value: &Value<'_>) -> Fit<bool> {
    if let Value::Bool(truth) = value { Ok(*truth) } else { Err(Misfit::expected("true or false", value)) }
}

pub fn text<'a>(value: &'a Value<'_>) -> Fit<&'a str> {
    if let Value::Text(text) = value { Ok(text) } else { Err(Misfit::expected("text", value)) }
}

pub fn bytes(value: &Value<'_>) -> Fit<Vec<u8>> {
    let bytes = text(value).ok().and_then(|text| BASE64_STANDARD.decode(text).ok());
    bytes.ok_or_else(|| Misfit::expected("bytes, as base64", value))
}

pub fn elements(raw: &[u8]) -> Fit<impl Iterator<Item = (usize, &[u8])>> {
    match json::is_array(raw) {
        true => Ok(json::elements(raw).enumerate()),
        false => Err(Misfit::expected("an array", &Value::from_json(raw))),
    }
}

pub fn members(raw: &[u8]) -> Fit<impl Iterator<Item = (Cow<'_, str>, &[u8])>> {
    match json::is_object(raw) {
        true => Ok(json::members(raw)),
        false => Err(Misfit::expected("an object", &Value::from_json(raw))),
    }
}

/// The members of an object, in the order of a schema's fields. One that has no field would be lost, so it is refused
/// unless it is null.
pub fn arrange<'a, F>(raw: &'a [u8], fields: &[F], is_named: impl Fn(&F, &str) -> bool) -> Fit<Vec<Option<&'a [u8]>>> {
    let (mut found, mut next) = (vec![None; fields.len()], 0);
    for (name, value) in members(raw)? {
        // Members mostly come in the schema's order.
        match (next..fields.len()).chain(0..next).find(|&index| is_named(&fields[index], &name)) {
            Some(index) => (found[index], next) = (Some(value), index + 1),
            None if value == b"null" => {}
            None => {
                let why = "the schema has no such field; add it there, or drop it in a map step";
                return Err(Misfit::new(why).in_field(&name));
            }
        }
    }
    Ok(found)
}
