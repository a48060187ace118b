//! The two stored forms of a value: the key, which is the same for equal values, and the exact form.
//!
//! Each is a tag and what the tag calls for. Keys decide partitions and find state, so their bytes never change.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::decimal::Decimal;
use super::interval::Interval;
use super::json;
use super::moment::Moment;
use super::number::{self, Written};
use super::value::Value;
use super::wire::{Malformed, Put, Reader};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
/// A mantissa that fits 64 bits, then a scale.
const SHORT_DECIMAL: u8 = 4;
const DIGITS: u8 = 5;
const TEXT: u8 = 6;
const BYTES: u8 = 7;
const JSON: u8 = 8;
// Keys hold the rest as text.
const TIME: u8 = 9;
const LOCAL_TIME: u8 = 10;
const DATE: u8 = 11;
const INTERVAL: u8 = 12;

impl<'a> Value<'a> {
    /// Appends bytes that are the same for equal values, and that no other key starts with.
    #[inline]
    pub fn write_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => tagged(TEXT, text.as_bytes(), out),
            Self::Null | Self::Bool(_) | Self::Int(_) | Self::Bytes(_) => self.write_exact(out),
            Self::Decimal(_) | Self::Digits(_) => match self.as_decimal() {
                Some(decimal) => Value::from(decimal.trimmed()).write_exact(out),
                None => with_length(DIGITS, out, |out| write_canonical(self.to_text().as_bytes(), out)),
            },
            Self::Json(raw) => with_length(JSON, out, |out| write_canonical(raw, out)),
            Self::Time(_) | Self::LocalTime(_) | Self::Date(_) | Self::Interval(_) => {
                with_length(TEXT, out, |out| self.write_text(out));
            }
        }
    }

    /// Appends bytes from which [`Self::read_key`] gives the same type and the same digits.
    pub fn write_exact(&self, out: &mut Vec<u8>) {
        let mut pair = |tag, first, second| {
            out.push(tag);
            out.put_int(first);
            out.put_int(second);
        };
        match self {
            Self::Null => out.push(NULL),
            Self::Bool(truth) => out.push(if *truth { TRUE } else { FALSE }),
            Self::Int(number) => {
                out.push(INT);
                out.put_int(*number);
            }
            Self::Decimal(number) => match i64::try_from(number.mantissa()) {
                Ok(mantissa) => pair(SHORT_DECIMAL, mantissa, number.scale().into()),
                Err(_) => with_length(DIGITS, out, |out| number.write(out)),
            },
            Self::Digits(digits) => tagged(DIGITS, digits.as_bytes(), out),
            Self::Text(text) => tagged(TEXT, text.as_bytes(), out),
            Self::Bytes(bytes) => tagged(BYTES, bytes, out),
            Self::Json(raw) => tagged(JSON, raw, out),
            Self::Time(moment) => pair(TIME, moment.seconds(), moment.subsecond().into()),
            Self::LocalTime(moment) => pair(LOCAL_TIME, moment.seconds(), moment.subsecond().into()),
            Self::Date(moment) => pair(DATE, moment.seconds(), 0),
            Self::Interval(interval) => pair(INTERVAL, interval.months.into(), interval.micros),
        }
    }

    /// Reads one value in either form.
    #[inline]
    pub fn read_key(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.byte()? {
            NULL => Self::Null,
            FALSE => Self::Bool(false),
            TRUE => Self::Bool(true),
            INT => Self::Int(reader.int()?),
            SHORT_DECIMAL => Self::Decimal(Decimal::new(reader.int()?.into(), narrow(reader)?).ok_or(Malformed)?),
            DIGITS => {
                let digits = reader.bytes()?;
                Written::parse(digits).ok_or(Malformed)?;
                number::from_json(digits)
            }
            TEXT => Self::Text(Cow::Borrowed(reader.text()?)),
            BYTES => Self::Bytes(Cow::Borrowed(reader.bytes()?)),
            JSON => Self::Json(Cow::Borrowed(reader.bytes()?)),
            TIME => Self::Time(read_moment(reader)?),
            LOCAL_TIME => Self::LocalTime(read_moment(reader)?),
            DATE => Self::Date(read_moment(reader)?),
            INTERVAL => Self::Interval(Interval { months: narrow(reader)?, micros: reader.int()? }),
            _ => return Err(Malformed),
        })
    }
}

/// Appends the key of a valid JSON value if that is a string with no escapes, and says whether it was.
#[inline(always)]
pub fn write_plain_string(raw: &[u8], out: &mut Vec<u8>) -> bool {
    let is_plain = json::is_plain_string(raw);
    if is_plain {
        tagged(TEXT, &raw[1..raw.len() - 1], out);
    }
    is_plain
}

fn narrow<T: TryFrom<i64>>(reader: &mut Reader<'_>) -> Result<T, Malformed> {
    reader.int()?.try_into().map_err(|_| Malformed)
}

fn read_moment(reader: &mut Reader<'_>) -> Result<Moment, Malformed> {
    Moment::new(reader.int()?, narrow(reader)?).ok_or(Malformed)
}

#[inline]
fn tagged(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    out.put_bytes(bytes);
}

/// Like [`tagged`], for bytes whose length is known only once they are written.
fn with_length(tag: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(tag);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    out.put_uint(length as u64);
    out[start..].rotate_left(length);
}

/// JSON with no space, one spelling of each string and number, and the last of each name, in order of name.
fn write_canonical(raw: &[u8], out: &mut Vec<u8>) {
    match raw.first() {
        Some(b'"') => json::write_string(&json::read_string(raw), out),
        Some(b'[') => {
            out.push(b'[');
            for (index, element) in json::elements(raw).enumerate() {
                out.extend((index > 0).then_some(b','));
                write_canonical(element, out);
            }
            out.push(b']');
        }
        Some(b'{') => {
            let mut members = BTreeMap::new();
            members.extend(json::members(raw));
            out.push(b'{');
            for (index, (name, value)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                json::write_string(name, out);
                out.push(b':');
                write_canonical(value, out);
            }
            out.push(b'}');
        }
        _ => match Written::parse(raw) {
            Some(number) => number.write_canonical(out),
            None => out.extend_from_slice(raw),
        },
    }
}
