//! How steps write the records that they make.

use super::cell::Cell;
use super::grouping::Grouping;
use super::operator::{Output, StepError};
use crate::expr::EvalError;
use crate::format::{self, edit::Edits};
use crate::model::event_time::{EventTime, Watermark};
use crate::model::json;
use crate::model::record::{Format, Origin, Record};
use crate::model::time::write_time;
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

/// What a window adds to its group's fields and aggregates.
#[derive(Clone, Copy)]
pub struct WindowFields {
    pub start: i64,
    pub end: i64,
    pub revision: u64,
    pub closed: Option<bool>,
}

/// Writes the results of a step that groups.
pub struct Results<'p> {
    step: &'p str,
    grouping: &'p Grouping,
    key: Vec<u8>,
    value: Vec<u8>,
}

fn name(name: &str, out: &mut Vec<u8>) {
    if out.len() > 1 {
        out.push(b',');
    }
    json::write_string(name, out);
    out.push(b':');
}

impl<'p> Results<'p> {
    pub fn new(step: &'p str, grouping: &'p Grouping) -> Self {
        Self { step, grouping, key: Vec::new(), value: Vec::new() }
    }

    pub fn window(
        &mut self,
        window: WindowFields,
        group: &[u8],
        cell: &Cell<'_>,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        self.write(Some(window), EventTime(window.end - 1), group, cell, out)
    }

    pub fn write(
        &mut self,
        window: Option<WindowFields>,
        time: EventTime,
        group: &[u8],
        cell: &Cell<'_>,
        out: &mut dyn Output,
    ) -> Result<(), Malformed> {
        let value = &mut self.value;
        value.clear();
        value.push(b'{');
        for (field, time) in
            window.iter().flat_map(|window| [("window_start", window.start), ("window_end", window.end)])
        {
            name(field, value);
            value.push(b'"');
            write_time(EventTime(time), value);
            value.push(b'"');
        }
        let mut keys = Reader(group);
        for (field, _) in &self.grouping.keys {
            name(field, value);
            Value::read_key(&mut keys)?.write_json(value);
        }
        let computed = cell.finish(|field, result| {
            name(field, value);
            result.write_json(value);
        });
        if let Some(window) = window {
            name("revision", value);
            value.extend_from_slice(itoa::Buffer::new().format(window.revision).as_bytes());
            if let Some(closed) = window.closed {
                name("closed", value);
                Value::Bool(closed).write_json(value);
            }
        }
        value.push(b'}');
        let key_format = group_key(group, self.grouping.keys.len(), &mut self.key)?;
        let record = Record {
            key: (!self.grouping.keys.is_empty()).then_some(&self.key),
            key_format,
            value: Some(value),
            time,
            // A step's results are never late for the next step.
            watermark: Watermark(time.0),
            // A place in a shuffle topic would depend on timing, and so would every tie that it settled.
            origin: Origin { topic: self.step, partition: -1, offset: -1 },
            ..Record::default()
        };
        match computed {
            Ok(()) => out.emit(&record),
            Err(error) => out.reject(&record, &error),
        }
        Ok(())
    }
}
