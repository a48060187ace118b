//! What makes a record a change to a table.

use super::record::Record;
use super::wire::{Malformed, Put, Reader};

/// The key of the row that a record replaces or deletes, and that row if a later step needs it. It is packed, so that
/// shuffles and the backlog never part the old row from the new one. A stream's records have no bytes here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Change<'a>(pub &'a [u8]);

impl<'a> Change<'a> {
    pub const NONE: Self = Self(&[]);
    /// These mark the two halves of a change once they have parted, on their way to a sink or to the dead letters.
    /// A record that deletes is the old row, or else a tombstone. No packed change is just one of these bytes.
    pub const WRITES: Self = Self(&[0xfe]);
    pub const DELETES: Self = Self(&[0xff]);

    /// `key` is the row's key values in their stored form, one after another.
    pub fn pack(key: &[u8], old: Option<&Record<'_>>, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        buffer.put_bytes(key);
        if let Some(old) = old {
            Record { change: Change::NONE, ..*old }.encode(buffer);
        }
        Self(buffer)
    }

    #[inline]
    pub fn is_some(self) -> bool {
        !self.0.is_empty()
    }

    /// The key, and the old row.
    pub fn unpack(self) -> Result<(&'a [u8], Option<Record<'a>>), Malformed> {
        let mut reader = Reader(self.0);
        let key = reader.bytes()?;
        Ok((key, if reader.is_empty() { None } else { Some(Record::decode(&mut reader)?) }))
    }
}
