//! What a source's task asks of the tasks that hold its rows, and how that reaches them.

use super::Changelog;
use super::version::LogPosition;
use crate::expr::Row;
use crate::model::notice::Notice;
use crate::model::record::Record;
use crate::model::wire::{Malformed, Put, Reader};
use crate::steps::operator::{PreShuffle, RowChange, ShuffleWriter, Side, StepError, route};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    // For the task that owns the row.
    Put,
    Delete,
    /// Deletes a row that a change has left behind, and gives nothing if there is none.
    TakeBack,
    Tombstone,
    // For every task, since any may hold a row of the Kafka key.
    /// The Kafka key has this row, perhaps beside others.
    KeyHas,
    /// The Kafka key's row now has this primary key.
    KeyMoves,
    KeyDelete,
    KeyTombstone,
    // For every task.
    Truncate,
}

/// In the order of their stored numbers.
const VERBS: [Verb; 9] = [
    Verb::Put,
    Verb::Delete,
    Verb::TakeBack,
    Verb::Tombstone,
    Verb::KeyHas,
    Verb::KeyMoves,
    Verb::KeyDelete,
    Verb::KeyTombstone,
    Verb::Truncate,
];

#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub verb: Verb,
    /// The row's key. Empty if the message does not tell it.
    pub key: &'a [u8],
    /// A hash of the Kafka key, where only stored state can tell which rows that has. Otherwise empty.
    pub kafka_key: &'a [u8],
    pub log: LogPosition<'a>,
}

impl<'a> Command<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.verb as u8);
        out.put_bytes(self.key);
        out.put_bytes(self.kafka_key);
        self.log.encode(out);
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let verb = *VERBS.get(usize::from(reader.byte()?)).ok_or(Malformed)?;
        Ok(Self { verb, key: reader.bytes()?, kafka_key: reader.bytes()?, log: LogPosition::decode(reader)? })
    }
}

/// Sends on the commands that a record carries in place of a row's key.
pub struct Router<'p> {
    changelog: &'p Changelog,
}

impl<'p> Router<'p> {
    pub fn new(changelog: &'p Changelog) -> Self {
        Self { changelog }
    }
}

impl PreShuffle for Router<'_> {
    fn take(&mut self, _: Side, _: Row<'_>, _: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        unreachable!("the source gives only changes, and dead letters go back to the source")
    }

    fn take_change(&mut self, _: Side, change: RowChange<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        let record = *change.new.ok_or(Malformed)?.record;
        let Record { timestamp, time, watermark, origin, .. } = record;
        let bare = Record { timestamp, time, watermark, origin, ..Record::default() };
        let mut commands = Reader(change.key);
        while !commands.is_empty() {
            let rest = commands.0;
            let command = Command::decode(&mut commands)?;
            let payload = &rest[..rest.len() - commands.0.len()];
            match command.verb {
                Verb::Put | Verb::Delete | Verb::Tombstone => writer.write(route(command.key), payload, Some(&record)),
                Verb::TakeBack => writer.write(route(command.key), payload, Some(&bare)),
                _ => writer.broadcast(payload, Some(&bare)),
            }
        }
        Ok(())
    }

    fn inspect(&self, _: Side, row: Row<'_>) -> Vec<Notice> {
        let parts = self.changelog.primary_key.iter();
        parts.flat_map(|part| part.inspect_key(&format!("the primary key `{}`", part.text()), row)).collect()
    }
}
