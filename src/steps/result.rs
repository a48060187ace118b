//! How steps write the records that they make.

use super::operator::StepError;
use crate::expr::EvalError;
use crate::format::{self, edit::Edits};
use crate::model::json;
use crate::model::record::{Format, Record};
use crate::model::value::Value;
use crate::model::wire::{Malformed, Reader};

/// Appends a record's value as JSON. Text and bytes become a string.
pub fn value_of(record: &Record<'_>, out: &mut Vec<u8>) {
    let bytes = record.value.unwrap_or(b"null");
    match record.format {
        Format::Json => out.extend_from_slice(bytes.trim_ascii()),
        Format::Text => json::write_string(&String::from_utf8_lossy(bytes), out),
        Format::Bytes => Value::Bytes(bytes.into()).write_json(out),
    }
}

/// A record's fields as JSON. Text and bytes have the one field `value`, as expressions see them.
pub fn json_of<'a>(record: &Record<'a>, wrapped: &'a mut Vec<u8>) -> &'a [u8] {
    if record.format == Format::Json {
        return record.value.unwrap_or(b"null");
    }
    wrapped.clear();
    wrapped.extend_from_slice(br#"{"value":"#);
    value_of(record, wrapped);
    wrapped.push(b'}');
    wrapped
}

/// Replaces `out` with `base` edited. The new values lie one after another in `texts`, and stop at `ends`.
pub fn edit(edits: &Edits, base: &[u8], texts: &[u8], ends: &[usize], out: &mut Vec<u8>) -> Result<(), StepError> {
    let text = |index: usize| &texts[index.checked_sub(1).map_or(0, |before| ends[before])..ends[index]];
    out.clear();
    let outcome = if ends.len() <= 16 {
        let few: [&[u8]; 16] = std::array::from_fn(|index| if index < ends.len() { text(index) } else { &[] });
        edits.apply(base, &few[..ends.len()], out)
    } else {
        edits.apply(base, &(0..ends.len()).map(text).collect::<Vec<_>>(), out)
    };
    outcome.map_err(|error| EvalError::new(error).into())
}

/// Whether a text is also the Kafka key of another group: of null, a boolean, a number, an array or an object, or of
/// a text that is put in quotes for this reason.
#[inline]
pub fn is_ambiguous_key(text: &[u8]) -> bool {
    let may_be_json = matches!(text.first(), Some(b'0'..=b'9' | b'-' | b'"' | b'[' | b'{'));
    if !may_be_json || format::validate(text, Format::Json).is_err() {
        return matches!(text, b"null" | b"true" | b"false");
    }
    let (value, mut stored) = (Value::from_json(text), Vec::new());
    if let Value::Text(inner) = &value {
        return is_ambiguous_key(inner.as_bytes());
    }
    value.write_key(&mut stored);
    Value::read_key(&mut Reader(&stored)).is_ok_and(|value| value.to_text().as_bytes() == text)
}

/// Replaces `out` with the Kafka key for a group of `count` values: one as text, several as a JSON array.
pub fn group_key(group: &[u8], count: usize, out: &mut Vec<u8>) -> Result<Format, Malformed> {
    let mut reader = Reader(group);
    out.clear();
    if count == 1 {
        let value = Value::read_key(&mut reader)?;
        match &value {
            Value::Text(text) if is_ambiguous_key(text.as_bytes()) => value.write_json(out),
            _ => value.write_text(out),
        }
        return Ok(if matches!(value, Value::Bytes(_)) { Format::Bytes } else { Format::Text });
    }
    for index in 0..count {
        out.push(if index == 0 { b'[' } else { b',' });
        Value::read_key(&mut reader)?.write_json(out);
    }
    out.push(b']');
    Ok(Format::Json)
}

/// Replaces `out` with the Kafka key for a row of a table, written as that of a group is.
pub fn row_key_text(key: &[u8], out: &mut Vec<u8>) -> Result<Format, Malformed> {
    let (mut reader, mut count) = (Reader(key), 0);
    while !reader.is_empty() {
        Value::read_key(&mut reader)?;
        count += 1;
    }
    group_key(key, count, out)
}
