//! What is known of a Kafka key that does not show its row's primary key.
//!
//! Debezium's update may change such a primary key without naming the old one, and its delete may lack it. So under
//! `K` and the Kafka key's hash is the last change, whether the key has had two rows at once, and its row's key. Any
//! task may hold that row, so every task keeps this. For an upsert source it holds only the last tombstone.

use xxhash_rust::xxh3::xxh3_64;

use super::command::{Command, Verb};
use super::version::{LastChange, Verdict, Version};
use crate::model::wire::{Malformed, Reader};
use crate::state::Store;

pub const KAFKA_KEY: u8 = b'K';

pub struct KafkaKey<'a> {
    pub last: LastChange<'a>,
    /// Then it only chooses a partition, and says nothing of which row a change is for.
    is_shared: bool,
    row: &'a [u8],
}

impl<'a> KafkaKey<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        Ok(Self { last: LastChange::decode(&mut reader)?, is_shared: reader.byte()? != 0, row: reader.0 })
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.last.encode(&mut bytes);
        bytes.push(self.is_shared.into());
        bytes.extend_from_slice(self.row);
        bytes
    }
}

fn place(command: &Command<'_>) -> Vec<u8> {
    [&[KAFKA_KEY], command.kafka_key].concat()
}

pub fn is_known(command: &Command<'_>, store: &mut Store) -> bool {
    store.get(&place(command)).is_some()
}

/// Whether the Kafka key shows that a command for one row is not to be carried out. A row's own last change cannot
/// show that a replayed row is out of date if that row was never stored. And in a delete, Debezium fills the columns
/// that the log lacks with zeros and empty texts, which may be another row's primary key.
pub fn overrules(command: &Command<'_>, version: &Version<'_>, store: &mut Store) -> Result<bool, Malformed> {
    if command.kafka_key.is_empty() {
        return Ok(false);
    }
    let known = store.get(&place(command)).map(|entry| KafkaKey::decode(entry.value)).transpose()?;
    Ok(known.filter(|known| !known.is_shared && known.row != command.key).is_some_and(|known| match command.verb {
        Verb::Put => version.compare(&known.last.version).is_lt(),
        _ => !known.row.is_empty(),
    }))
}

/// Notes what has become of a Kafka key's row. Gives the key of a row that it no longer has.
pub fn follow(command: &Command<'_>, version: Version<'_>, store: &mut Store) -> Result<Option<Vec<u8>>, Malformed> {
    let place = place(command);
    let known = store.get(&place).map(|entry| KafkaKey::decode(entry.value)).transpose()?;
    let (last, has_row) =
        (known.as_ref().map(|known| known.last), matches!(command.verb, Verb::KeyHas | Verb::KeyMoves));
    let verdict = match command.verb {
        Verb::KeyTombstone => LastChange::judge_tombstone(last, version),
        _ => LastChange::judge(last, version, has_row.then(|| xxh3_64(command.key))),
    };
    let (is_shared, row) = known.map_or((false, &[][..]), |known| (known.is_shared, known.row));
    let (new, left) = match verdict {
        Verdict::Drop(None) => return Ok(None),
        _ if is_shared => return Ok(None),
        Verdict::Drop(Some(last)) => (KafkaKey { last, is_shared, row }, None),
        Verdict::Apply(new) => {
            let had_other = last.is_some_and(|last| last.digest.is_some()) && (!has_row || row != command.key);
            let is_shared = had_other && command.verb == Verb::KeyHas;
            let left = (had_other && !is_shared).then(|| row.to_vec());
            (KafkaKey { last: new, is_shared, row: if has_row { command.key } else { row } }, left)
        }
    };
    let bytes = new.encode();
    store.put(&place, &bytes, None);
    Ok(left)
}
