//! One row of state, and the encoding that memory, disk and the changelog share.

use crate::model::wire::{Malformed, Put, Reader};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    /// Empty for a deletion.
    pub value: &'a [u8],
    /// The row expires when the store's horizon reaches this event time. Expiry is never written down.
    pub stamp: Option<i64>,
    pub deleted: bool,
}

impl<'a> Entry<'a> {
    pub(super) fn deletion(key: &'a [u8]) -> Self {
        Self { key, value: &[], stamp: None, deleted: true }
    }

    #[inline]
    pub(super) fn is_live(&self, horizon: i64) -> bool {
        !self.deleted && self.stamp.is_none_or(|stamp| stamp > horizon)
    }

    #[inline]
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(self.key);
        if self.deleted {
            return out.push(0);
        }
        out.put_uint((((self.value.len() as u64) << 1) | u64::from(self.stamp.is_some())) + 1);
        if let Some(stamp) = self.stamp {
            out.put_int(stamp);
        }
        out.extend_from_slice(self.value);
    }

    #[inline(always)]
    pub(super) fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let key = reader.bytes()?;
        let Some(tag) = reader.uint()?.checked_sub(1) else { return Ok(Self::deletion(key)) };
        let stamp = if tag & 1 == 1 { Some(reader.int()?) } else { None };
        Ok(Self { key, value: reader.take((tag >> 1) as usize)?, stamp, deleted: false })
    }
}
