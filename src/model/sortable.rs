//! Values and records as bytes that sort as they do, so that the order of a store's keys can be theirs.
//!
//! No such bytes are the start of others. So several can follow one another, and inverting them reverses their order.

use super::json;
use super::moment::Moment;
use super::number::Written;
use super::record::Record;
use super::value::Value;
use super::wire::Put;

/// Where one key of an `ORDER BY` puts its values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

impl Value<'_> {
    /// Appends bytes in the order of [`Self::total_cmp`], as `direction` turns it. Equal values give equal bytes.
    pub fn write_sortable(&self, direction: Direction, out: &mut Vec<u8>) {
        if self.is_null() {
            return out.push(if direction.nulls_first { 0 } else { 0xff });
        }
        let start = out.len();
        self.write_ascending(out);
        if direction.descending {
            invert(&mut out[start..]);
        }
    }

    fn write_ascending(&self, out: &mut Vec<u8>) {
        // Zero ends an array.
        out.push(self.rank() + 1);
        match self {
            Self::Null => {}
            Self::Bool(truth) => out.push(u8::from(*truth)),
            Self::Int(number) => write_number(itoa::Buffer::new().format(*number), out),
            Self::Decimal(_) | Self::Digits(_) => write_number(&self.to_text(), out),
            Self::Text(_) | Self::Time(_) | Self::LocalTime(_) | Self::Date(_) => write_text(&self.to_text(), out),
            Self::Interval(interval) => write_wide(interval.length(), out),
            Self::Bytes(bytes) => write_bytes(bytes, out),
            Self::Json(raw) if json::is_object(raw) => {
                let mut key = Vec::new();
                self.write_key(&mut key);
                write_bytes(&key, out);
            }
            Self::Json(raw) => {
                json::elements(raw).for_each(|element| Value::from_json(element).write_ascending(out));
                out.push(0);
            }
        }
    }
}

impl Record<'_> {
    /// Appends its place in event order. The first eight bytes are its event time, as [`Put::put_sortable`] has it.
    pub fn write_order(&self, out: &mut Vec<u8>) {
        out.put_sortable(self.time.0);
        write_bytes(self.origin.topic.as_bytes(), out);
        out.extend_from_slice(&(self.origin.partition ^ i32::MIN).to_be_bytes());
        out.put_sortable(self.origin.offset);
        write_bytes(self.element.0, out);
    }
}

/// Reverses the order of what this module wrote.
pub fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// A zero ends them, so the bytes 0 and 1 are each written as two.
fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        match byte {
            0 | 1 => out.extend_from_slice(&[1, byte + 1]),
            _ => out.push(byte),
        }
    }
    out.push(0);
}

/// A text that holds a time sorts as that time is written in UTC, and only then as it is written itself.
fn write_text(text: &str, out: &mut Vec<u8>) {
    if let Some(moment) = Moment::in_text(text) {
        moment.write_local(out);
        out.extend_from_slice(&[0, 1]);
        write_bytes(text.as_bytes(), out);
    } else {
        write_bytes(text.as_bytes(), out);
        out.push(0);
    }
}

/// The sign, the power of ten, and the significant digits.
fn write_number(text: &str, out: &mut Vec<u8>) {
    let Some(number) = Written::parse(text.as_bytes()).filter(|number| number.significant().next().is_some()) else {
        return out.push(1);
    };
    let is_negative = text.starts_with('-');
    out.push(if is_negative { 0 } else { 2 });
    let start = out.len();
    write_wide(number.magnitude(), out);
    out.extend(number.significant().chain([0]));
    if is_negative {
        invert(&mut out[start..]);
    }
}

/// One byte if it is small, and seventeen if not.
fn write_wide(number: i128, out: &mut Vec<u8>) {
    out.push((number.clamp(-127, 127) + 127) as u8);
    if number.unsigned_abs() >= 127 {
        out.extend_from_slice(&(number ^ i128::MIN).to_be_bytes());
    }
}
