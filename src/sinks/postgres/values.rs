//! From a JSON value to the text that PostgreSQL reads for a type. For most types that is the value's own text.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::geometry::Figure;
use crate::format::misfit::{Fit, Misfit};
use crate::format::{debezium, logical};
use crate::model::moment::{DAY_SECONDS, Moment};
use crate::model::value::Value;
use crate::model::{json, number, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Numeric,
    /// `money`, where `lc_monetary` has a decimal comma. PostgreSQL would read 19.90 as 1,990 there.
    MoneyWithComma,
    Json,
    Hstore,
    Bytes,
    /// With the number of digits that a value must have, which is 0 for `varbit`.
    Bits(usize),
    Figure(Figure),
    Date,
    /// `timestamp`.
    LocalTime,
    /// `timestamptz`.
    Instant,
    Other,
}

impl Kind {
    /// By the name in the catalog, since a type of an extension has no fixed OID.
    pub fn of_type(name: &str, length: usize, money_has_comma: bool) -> Self {
        match name {
            "int2" | "int4" | "int8" => Self::Integer,
            "numeric" => Self::Numeric,
            "money" if money_has_comma => Self::MoneyWithComma,
            "json" | "jsonb" => Self::Json,
            "hstore" => Self::Hstore,
            "bytea" => Self::Bytes,
            "bit" => Self::Bits(length),
            "varbit" => Self::Bits(0),
            "point" => Self::Figure(Figure::Point),
            "line" => Self::Figure(Figure::Line),
            "circle" => Self::Figure(Figure::Circle),
            "lseg" => Self::Figure(Figure::Segment),
            "box" => Self::Figure(Figure::Box),
            "path" => Self::Figure(Figure::Path),
            "polygon" => Self::Figure(Figure::Polygon),
            "date" => Self::Date,
            "timestamp" => Self::LocalTime,
            "timestamptz" => Self::Instant,
            _ => Self::Other,
        }
    }
}

/// Appends the text for a value that is not null.
#[inline]
pub fn write(kind: Kind, raw: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    match (kind, raw.first()) {
        (Kind::Bytes, _) => write_bytes(&Value::from_json(raw), out)?,
        (Kind::Bits(length), _) => write_bits(length, &Value::from_json(raw), out)?,
        (Kind::Date | Kind::LocalTime | Kind::Instant, _) => {
            write_time(kind, &Value::from_json(raw), out).map_err(|misfit| misfit.to_string())?
        }
        (Kind::MoneyWithComma, _) if let Some(amount) = number::from_text(&Value::from_json(raw).to_text()) => {
            out.extend_from_slice(amount.to_text().replace('.', ",").as_bytes())
        }
        (Kind::Hstore, Some(b'{')) => write_hstore(raw, out)?,
        (Kind::Figure(figure), Some(b'{')) => out.extend_from_slice(figure.text(raw)?.as_bytes()),
        (_, Some(b'{')) if let Some(document) = debezium::unboxed(raw) => out.extend(storable(&document)?),
        (Kind::Json, _) => out.extend_from_slice(raw),
        // Debezium spells them so under decimal.handling.mode=string.
        (Kind::Numeric, _) if raw == br#""POSITIVE_INFINITY""# => out.extend_from_slice(b"Infinity"),
        (Kind::Numeric, _) if raw == br#""NEGATIVE_INFINITY""# => out.extend_from_slice(b"-Infinity"),
        (_, Some(b'"')) => {
            let text = json::read_string(raw);
            // Only an escape can make a NUL, and an escape always shortens the text.
            out.extend_from_slice(if text.len() + 2 < raw.len() { storable(&text)? } else { text.as_bytes() });
        }
        // Arithmetic gives 3.00 and some producers 3e2, which PostgreSQL reads only as 3 and 300.
        (Kind::Integer, _) if !raw.iter().all(u8::is_ascii_digit) => match Value::from_json(raw).as_decimal() {
            Some(number) => number.trimmed().write(out),
            None => out.extend_from_slice(raw),
        },
        _ => out.extend_from_slice(raw),
    }
    Ok(())
}

fn storable(text: &str) -> Result<&[u8], String> {
    match text.contains('\0') {
        true => Err("the text holds a NUL character, which PostgreSQL cannot store".into()),
        false => Ok(text.as_bytes()),
    }
}

/// Appends a JSON array as an array literal. Text is taken to be such a literal already.
pub fn write_array(kind: Kind, raw: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    if !json::is_array(raw) {
        return write(Kind::Other, raw, out);
    }
    let separator = if kind == Kind::Figure(Figure::Box) { b';' } else { b',' };
    let mut text = Vec::new();
    out.push(b'{');
    for (index, element) in json::elements(raw).enumerate() {
        out.extend((index > 0).then_some(separator));
        if json::is_array(element) && kind != Kind::Json {
            write_array(kind, element, out)?;
        } else {
            write_quoted(kind, element, &mut text, out)?;
        }
    }
    out.push(b'}');
    Ok(())
}

/// Appends an element of an array, or a key or a value of an `hstore`.
fn write_quoted(kind: Kind, raw: &[u8], scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), String> {
    if raw == b"null" {
        out.extend_from_slice(b"NULL");
        return Ok(());
    }
    scratch.clear();
    write(kind, raw, scratch)?;
    out.push(b'"');
    for &byte in &*scratch {
        out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        out.push(byte);
    }
    out.push(b'"');
    Ok(())
}

fn write_hstore(object: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let mut text = Vec::new();
    for (index, (key, value)) in json::raw_members(object).enumerate() {
        out.extend((index > 0).then_some(b','));
        write_quoted(Kind::Other, key, &mut text, out)?;
        out.extend_from_slice(b"=>");
        write_quoted(Kind::Other, value, &mut text, out)?;
    }
    Ok(())
}

/// Debezium sends one bit as a boolean, and more without their leading zeros.
fn write_bits(length: usize, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
    let digits = if let Value::Bool(bit) = value { ["0", "1"][usize::from(*bit)].into() } else { value.to_text() };
    if matches!(value, Value::Text(_)) && digits.bytes().all(|digit| matches!(digit, b'0' | b'1')) {
        out.resize(out.len() + length.saturating_sub(digits.len()), b'0');
    }
    out.extend_from_slice(storable(&digits)?);
    Ok(())
}

fn write_bytes(value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
    let unfit = || format!("{} is neither base64 nor \\x and hex digits", value.describe());
    let Value::Text(text) = value else { return Err(unfit()) };
    out.extend_from_slice(b"\\x");
    match text.strip_prefix("\\x") {
        Some(hex) if hex.bytes().all(|digit| digit.is_ascii_hexdigit()) => out.extend_from_slice(hex.as_bytes()),
        _ => out.extend(BASE64_STANDARD.decode(&**text).map_err(|_| unfit())?.into_iter().flat_map(json::hex_digits)),
    }
    Ok(())
}

/// Left to itself, PostgreSQL would drop an offset, read `01/02/2026` by a setting, and take `now` from its clock.
fn write_time(kind: Kind, value: &Value<'_>, out: &mut Vec<u8>) -> Fit {
    if let Value::Text(text) = value
        && matches!(&**text, "infinity" | "-infinity")
    {
        out.extend_from_slice(text.as_bytes());
        return Ok(());
    }
    let (moment, years) = logical::in_any_year(value, if kind == Kind::Date { date } else { logical::time })?;
    let start = out.len();
    match kind {
        Kind::Date => moment.write_date(out),
        _ => moment.write_local(out),
    }
    out.extend((kind == Kind::Instant).then_some(b'Z'));
    // PostgreSQL counts from 1 AD back to 1 BC, which is the year 0 of ISO 8601.
    if years != 0 || out[start..].starts_with(b"0000") {
        let year = moment.date().0 + years;
        out.splice(start..start + 4, format!("{:04}", if year > 0 { year } else { 1 - year }).into_bytes());
        out.extend_from_slice(if year > 0 { b"" } else { b" BC" });
    }
    Ok(())
}

/// A number counts days, as Debezium's and Avro's do. In a text it would pass for a time in 1970, unless it is a date.
fn date(value: &Value<'_>) -> Fit<Moment> {
    let date = match value {
        Value::Int(days) => days.checked_mul(DAY_SECONDS).and_then(|at| Moment::new(at, 0)),
        Value::Text(text)
            if (text.len() == 8 && text.bytes().all(|digit| digit.is_ascii_digit()))
                || number::from_text(text).is_none() =>
        {
            // Debezium's time.precision.mode=isostring ends a date with a Z.
            time::read_date(&Value::Text(text.trim_end_matches('Z').into())).ok()
        }
        _ => None,
    };
    date.ok_or_else(|| {
        let fix = "for another layout use to_date(x, 'YYYYMMDD'), and for an epoch number to_timestamp(x, 'epoch_ms')";
        Misfit::new(format!("{} is neither ISO 8601 nor a number of days since 1970; {fix}", value.describe()))
    })
}
