//! The copy of a lookup table's rows in the state topic of its source, by which rows outlive their own topic.
//!
//! The source's own task copies each row as it was read, under its Kafka key, so compaction keeps the last of each key
//! and a tombstone removes it. A compacted source is copied too, since its policy can change while semel is stopped.

use xxhash_rust::xxh3::xxh3_128;

use crate::engine::batch::{Message, Topic};
use crate::engine::{Env, TaskId};
use crate::format::decode::MissingSchema;
use crate::model::record::{Headers, Origin, Record};
use crate::model::wire::{Malformed, Put, Reader};
use crate::plan::Plan;

const VERSION: u8 = 1;
/// A row may be larger than a message of the state topic, and is then copied in parts.
const PART_BYTES: usize = 512 << 10;
const MAX_KEY_BYTES: usize = 256 << 10;
/// The starts of state keys: a row by its Kafka key, a row by a hash of its table keys, and an earlier part of either.
const BY_KEY: &[u8] = b"row/";
const BY_HASH: &str = "row-hash/";
const PART: &str = "row-part/";

/// Adds the copy of a message to the batch, unless no lookup would keep it. Gives the number of messages added.
pub fn write(plan: &Plan, task: TaskId, message: Record<'_>, env: &mut Env) -> Result<i64, MissingSchema> {
    let Some(mut table_keys) = env.tables.keys_of(plan, task.stage, message, &mut env.schemas, env.now)? else {
        return Ok(0);
    };
    let mut push = |key: &[u8], value: Option<&[u8]>| {
        env.batch.push(&Message::internal(Topic::State(task.stage), task.partition, Some(key), value));
    };
    let key = match message.key.filter(|key| key.len() <= MAX_KEY_BYTES) {
        Some(key) => [BY_KEY, key].concat(),
        None => {
            table_keys.put_optional(message.key);
            format!("{BY_HASH}{:032x}", xxh3_128(&table_keys)).into_bytes()
        }
    };
    if message.value.is_none() && key.starts_with(BY_KEY) {
        push(&key, None);
        return Ok(1);
    }
    let mut row = Vec::with_capacity(message.size() + 32);
    row.put_int(message.timestamp.unwrap_or(-1));
    row.put_optional(message.key);
    row.put_optional(message.value);
    row.put_bytes(message.headers.0);
    let parts = row.chunks(PART_BYTES).len();
    for (more, part) in (0..parts).rev().zip(row.chunks(PART_BYTES)) {
        let mut value = vec![VERSION];
        value.put_int(message.origin.offset);
        value.put_uint(row.len() as u64);
        value.extend_from_slice(part);
        match more {
            0 => push(&key, Some(&value)),
            _ => push(&[format!("{PART}{more}/").as_bytes(), &key].concat(), Some(&value)),
        }
    }
    Ok(parts as i64)
}

/// Turns the messages of one state partition back into rows.
#[derive(Default)]
pub struct CopyReader {
    /// The source offset of the row that is being put together, and its earlier parts.
    offset: i64,
    /// The Kafka timestamp of the last row.
    timestamp: Option<i64>,
    parts: Vec<u8>,
    row: Vec<u8>,
}

impl CopyReader {
    /// The row that a message completes, as `topic` had it. A tombstone has lost its offset and timestamp, and
    /// gets those of the row before it.
    pub fn read<'a>(&'a mut self, topic: &'a str, message: Record<'a>) -> Option<Record<'a>> {
        let (key, origin) = (message.key?, Origin { topic, offset: self.offset, ..message.origin });
        let is_part = key.starts_with(PART.as_bytes());
        if !(is_part || key.starts_with(BY_KEY) || key.starts_with(BY_HASH.as_bytes())) {
            return None;
        }
        let Some(value) = message.value else {
            return Some(Record {
                key: Some(key.strip_prefix(BY_KEY)?),
                origin,
                timestamp: self.timestamp,
                ..Record::default()
            });
        };
        let mut value = Reader(value.strip_prefix(&[VERSION])?);
        let (offset, length) = (value.int().ok()?, value.uint().ok()?);
        if std::mem::replace(&mut self.offset, offset) != offset {
            self.parts.clear();
        }
        if is_part {
            self.parts.extend_from_slice(value.0);
            return None;
        }
        self.row = [&self.parts, value.0].concat();
        // Parts are missing only where compaction has replaced them with those of a later row.
        let row = decode(&self.row, Origin { offset, ..origin }).ok().filter(|_| self.row.len() as u64 == length)?;
        self.timestamp = row.timestamp;
        Some(row)
    }
}

fn decode<'a>(row: &'a [u8], origin: Origin<'a>) -> Result<Record<'a>, Malformed> {
    let mut row = Reader(row);
    Ok(Record {
        timestamp: Some(row.int()?).filter(|&timestamp| timestamp >= 0),
        key: row.optional()?,
        value: row.optional()?,
        headers: Headers(row.bytes()?),
        origin,
        ..Record::default()
    })
}
