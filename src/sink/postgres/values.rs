//! From a JSON value to the text that PostgreSQL reads for a type. For most types that is the value's own text.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::json;
use crate::model::moment::{DAY_SECONDS, Moment};
use crate::model::time::{Reading, TimeFormat};
use crate::model::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Integer,
    Json,
    Bytes,
    Date,
    /// `timestamp`.
    LocalTime,
    /// `timestamptz`.
    Instant,
    Other,
}

impl Kind {
    /// Built-in types have the same OID on every server.
    pub fn of_type(oid: u32) -> Self {
        match oid {
            20 | 21 | 23 => Self::Integer,
            114 | 3802 => Self::Json,
            17 => Self::Bytes,
            1082 => Self::Date,
            1114 => Self::LocalTime,
            1184 => Self::Instant,
            _ => Self::Other,
        }
    }
}

/// Appends the text for a value that is not null.
#[inline]
pub fn write(kind: Kind, raw: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    match (kind, raw.first()) {
        (Kind::Integer | Kind::Other, Some(b'"')) => {
            let text = json::read_string(raw);
            // Only an escape can make a NUL, and an escape always shortens the text.
            if text.len() + 2 < raw.len() && text.contains('\0') {
                return Err("the text holds a NUL character, which PostgreSQL cannot store".into());
            }
            out.extend_from_slice(text.as_bytes());
        }
        // Arithmetic gives 3.00 and some producers 3e2, which PostgreSQL reads only as 3 and 300.
        (Kind::Integer, _) if !raw.iter().all(u8::is_ascii_digit) => match Value::from_json(raw).as_decimal() {
            Some(number) => number.trimmed().write(out),
            None => out.extend_from_slice(raw),
        },
        (Kind::Integer | Kind::Json | Kind::Other, _) => out.extend_from_slice(raw),
        (Kind::Bytes, _) => write_bytes(&Value::from_json(raw), out)?,
        (Kind::Date | Kind::LocalTime | Kind::Instant, _) => write_time(kind, &Value::from_json(raw), out)?,
    }
    Ok(())
}

/// Appends a JSON array as an array literal. Text is taken to be such a literal already.
pub fn write_array(kind: Kind, raw: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    if !json::is_array(raw) {
        return write(Kind::Other, raw, out);
    }
    let mut text = Vec::new();
    out.push(b'{');
    for (index, element) in json::elements(raw).enumerate() {
        out.extend((index > 0).then_some(b','));
        if element == b"null" {
            out.extend_from_slice(b"NULL");
        } else if json::is_array(element) && kind != Kind::Json {
            write_array(kind, element, out)?;
        } else {
            text.clear();
            write(kind, element, &mut text)?;
            out.push(b'"');
            for &byte in &text {
                out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                out.push(byte);
            }
            out.push(b'"');
        }
    }
    out.push(b'}');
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
fn write_time(kind: Kind, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
    let moment = match value {
        Value::Text(text) if matches!(&**text, "infinity" | "-infinity") => {
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        }
        Value::Text(text) if kind == Kind::Date => Moment::parse(text.trim_ascii().as_bytes()).map(|(local, _)| local),
        Value::Int(days) if kind == Kind::Date => days.checked_mul(DAY_SECONDS).and_then(|at| Moment::new(at, 0)),
        _ if kind == Kind::Date => None,
        _ => TimeFormat::Auto.read(value).ok().map(|(Reading::Instant(moment) | Reading::Local(moment))| moment),
    };
    let number = if kind == Kind::Date { "a number of days since 1970" } else { "an epoch number" };
    let moment = moment.ok_or_else(|| format!("{} is neither RFC 3339 nor {number}", value.describe()))?;
    match kind {
        Kind::Date => moment.write_date(out),
        _ => moment.write_local(out),
    }
    out.extend((kind == Kind::Instant).then_some(b'Z'));
    Ok(())
}
