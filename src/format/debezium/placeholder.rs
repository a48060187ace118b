//! Knows an `unchanged_value` in each of the forms that Debezium gives it, which follow the column's type.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};

use crate::format::logical::{self, Count};
use crate::model::json;

pub struct Placeholder<'p> {
    text: &'p str,
    base64: String,
    uuid: String,
    /// The JSON of each of its bytes, as an element of `integer[]` or `bigint[]`, and as one of `date[]`.
    lists: [Vec<Vec<u8>>; 2],
}

impl<'p> Placeholder<'p> {
    pub fn new(text: &'p str) -> Self {
        // Java's `UUID.nameUUIDFromBytes` gives version 3.
        let mut digest: [u8; 16] = Md5::digest(text).into();
        (digest[6], digest[8]) = (digest[6] & 0x0f | 0x30, digest[8] & 0x3f | 0x80);
        let mut uuid = Vec::new();
        logical::write_uuid(digest, &mut uuid);
        let numbers = text.bytes().map(|byte| i64::from(byte.cast_signed()));
        let dates = numbers.clone().map(|days| {
            let mut date = Vec::new();
            Count::Date.write(days, &mut date);
            date
        });
        let lists = [numbers.map(|number| number.to_string().into()).collect(), dates.collect()];
        Self { text, base64: BASE64_STANDARD.encode(text), uuid: json::read_string(&uuid).into(), lists }
    }

    /// The placeholder of a binary column is base64.
    #[inline]
    pub fn matches(&self, raw: &[u8], may_be_binary: bool) -> bool {
        match raw.first() {
            Some(b'"') => self.is_string(raw) || (may_be_binary && json::string_equals(raw, &self.base64)),
            Some(b'[') => self.is_array(raw, may_be_binary),
            // That of `hstore`.
            Some(b'{') => {
                only(json::raw_members(raw)).is_some_and(|(key, value)| self.is_string(key) && self.is_string(value))
            }
            _ => false,
        }
    }

    #[inline]
    fn is_string(&self, raw: &[u8]) -> bool {
        raw.starts_with(b"\"") && json::string_equals(raw, self.text)
    }

    fn is_array(&self, raw: &[u8], may_be_binary: bool) -> bool {
        match only(json::elements(raw)) {
            Some(text @ [b'"', ..]) if self.matches(text, may_be_binary) || json::string_equals(text, &self.uuid) => {
                true
            }
            _ => self.lists.iter().any(|list| !list.is_empty() && json::elements(raw).eq(list)),
        }
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
