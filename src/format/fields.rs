//! The top-level fields that a pipeline reads, and where they are in one value.

use std::borrow::Cow;

use super::DecodeError;
use super::{Fault, json, scan, validate};
use crate::model::record::Format;
use crate::model::value::Value;

/// The name of the one field that a value in the format `text` or `bytes` has.
const WHOLE_VALUE: &[u8] = b"value";
const BUCKETS: usize = 256;
const NO_SLOT: u32 = u32::MAX;

/// A set of names, each with a slot number.
#[derive(Debug)]
pub struct Fields {
    /// By slot: the name, and the next slot in its bucket.
    names: Vec<(Box<[u8]>, u32)>,
    /// The first slot in each bucket. Most names that nothing reads find an empty one, and cost no comparison.
    buckets: Box<[u32; BUCKETS]>,
}

/// Where each field is in the value that was scanned last.
#[derive(Clone, Debug, Default)]
pub struct Slots {
    spans: Vec<Span>,
    format: Format,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    end: u32,
}

/// No slice has this range.
const MISSING: Span = Span { start: 1, end: 0 };

impl Default for Fields {
    fn default() -> Self {
        Self { names: Vec::new(), buckets: Box::new([NO_SLOT; BUCKETS]) }
    }
}

impl Fields {
    /// The slot of a name, which is added if it is new.
    pub fn slot(&mut self, name: &str) -> usize {
        let name = name.as_bytes();
        self.find(name).unwrap_or_else(|| {
            let slot = self.names.len();
            let next = std::mem::replace(&mut self.buckets[bucket(name)], slot as u32);
            self.names.push((name.into(), next));
            slot
        })
    }

    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<usize> {
        let mut slot = self.buckets[bucket(name)] as usize;
        loop {
            let (known, next) = self.names.get(slot)?;
            if same(known, name) {
                return Some(slot);
            }
            slot = *next as usize;
        }
    }

    /// Validates the whole of a value and notes where its fields are. After an error every field is NULL.
    pub fn scan(&self, value: &[u8], format: Format, slots: &mut Slots) -> Result<(), DecodeError> {
        slots.clear();
        let length = u32::try_from(value.len()).map_err(|_| DecodeError { at: 0, fault: Fault::TooLong })?;
        slots.format = format;
        slots.spans.resize(self.names.len(), MISSING);
        let spans = slots.spans.as_mut_slice();
        let scanned = if format == Format::Json {
            scan::document(value, |member| {
                let slot = if member.name_has_escapes {
                    self.find_escaped(&value[member.name])
                } else {
                    self.find(&value[member.name.start + 1..member.name.end - 1])
                };
                if let Some(slot) = slot {
                    spans[slot] = Span { start: member.value.start as u32, end: member.value.end as u32 };
                }
            })
        } else {
            if let Some(slot) = self.find(WHOLE_VALUE) {
                spans[slot] = Span { start: 0, end: length };
            }
            validate(value, format)
        };
        scanned.inspect_err(|_| slots.clear())
    }

    #[cold]
    fn find_escaped(&self, quoted: &[u8]) -> Option<usize> {
        self.find(json::read_string(quoted).as_bytes())
    }
}

#[inline(always)]
fn bucket(name: &[u8]) -> usize {
    let end = |byte: Option<&u8>| byte.map_or(0, |byte| usize::from(*byte));
    (name.len() * 17 + end(name.first()) * 5 + end(name.last())) % BUCKETS
}

/// Equality, without a call to `memcmp` for the short names that nearly all fields have.
#[inline(always)]
fn same(left: &[u8], right: &[u8]) -> bool {
    fn ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk() && left.last_chunk::<N>() == right.last_chunk()
    }
    left.len() == right.len()
        && match left.len() {
            2..4 => ends::<2>(left, right),
            4..8 => ends::<4>(left, right),
            8..=16 => ends::<8>(left, right),
            _ => left == right,
        }
}

impl Slots {
    /// Makes every field NULL.
    #[inline]
    pub fn clear(&mut self) {
        self.spans.clear();
    }

    /// The JSON text of the field in a slot, if the value is JSON and has that field.
    #[inline(always)]
    pub fn json<'a>(&self, slot: usize, value: &'a [u8]) -> Option<&'a [u8]> {
        let span = self.spans.get(slot).filter(|_| self.format == Format::Json)?;
        value.get(span.start as usize..span.end as usize)
    }

    /// The field in a slot, given the value that was scanned.
    #[inline]
    pub fn get<'a>(&self, slot: usize, value: &'a [u8]) -> Value<'a> {
        match self.spans.get(slot).and_then(|span| value.get(span.start as usize..span.end as usize)) {
            Some(raw) => read(raw, self.format),
            None => Value::Null,
        }
    }
}

/// The value of bytes that are known to be valid in their format.
#[inline]
pub fn read(bytes: &[u8], format: Format) -> Value<'_> {
    match format {
        Format::Json => Value::from_json(bytes),
        Format::Text => Value::Text(
            simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed),
        ),
        Format::Bytes => Value::Bytes(Cow::Borrowed(bytes)),
    }
}
