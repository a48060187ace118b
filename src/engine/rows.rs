//! The rows that one transaction holds for sinks outside Kafka.

use std::collections::BTreeMap;

use super::layout::{Position, TaskId};
use super::shuffle::{self, Entry};
use crate::model::record::Record;
use crate::model::wire::{Put, Reader};
use crate::plan::SinkId;
pub use crate::sinks::spec::{FirstTry, Replay, SinkRow};

impl Replay {
    /// Outboxes hold these bytes, so they are a stored format. A record that is no replay has none.
    #[inline]
    pub(super) fn encode(replay: Option<Self>) -> Vec<u8> {
        replay.map_or_else(Vec::new, |replay| serde_json::to_vec(&replay.first_try).expect("it is plain data"))
    }

    #[inline]
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self { first_try: serde_json::from_slice(bytes).unwrap_or_default() })
    }
}

#[derive(Default)]
pub struct Rows {
    /// The task at work, and its input.
    pub(super) at: (TaskId, Position),
    /// Set while a sink takes one of its own dead letters.
    pub(super) replay: Option<Replay>,
    packed: BTreeMap<(SinkId, TaskId), Vec<u8>>,
}

impl Rows {
    /// Adds a row from the task at work, and gives its size.
    pub(super) fn push(&mut self, sink: SinkId, payload: &[u8], record: &Record<'_>) -> usize {
        let (task, position) = self.at;
        let packed = self.packed.entry((sink, task)).or_default();
        let before = packed.len();
        packed.put_int(position.offset);
        packed.put_uint(position.entry.into());
        packed.put_bytes(&Replay::encode(self.replay));
        shuffle::put_record(packed, payload, Some(record));
        packed.len() - before
    }

    /// Each sink that has rows, with each task that they came from.
    pub fn writers(&self) -> impl Iterator<Item = (SinkId, TaskId)> {
        self.packed.keys().copied()
    }

    /// One task's rows for one sink, in order.
    pub fn of(&self, sink: SinkId, task: TaskId) -> Vec<SinkRow<'_>> {
        let mut reader = Reader(self.packed.get(&(sink, task)).map_or(&[], Vec::as_slice));
        std::iter::from_fn(|| {
            let position = Position { offset: reader.int().ok()?, entry: reader.uint().ok()? as u32 };
            let replay = Replay::decode(reader.bytes().ok()?);
            let Ok(Entry::Record(payload, Some(record))) = Entry::decode(&mut reader) else { return None };
            Some(SinkRow { payload, record, position, replay })
        })
        .collect()
    }
}
