//! The rows that one transaction holds for sinks outside Kafka.

use std::collections::BTreeMap;

use super::shuffle::{self, Entry};
use super::{Position, TaskId};
use crate::model::record::Record;
use crate::model::wire::{Put, Reader};
use crate::plan::SinkId;

#[derive(Clone, Copy, Debug)]
pub struct SinkRow<'a> {
    /// What the sink's expressions gave, in a layout of that kind of sink.
    pub payload: &'a [u8],
    /// The record as it reached the sink.
    pub record: Record<'a>,
    /// The input that its task was at. In an outbox, each row has its own, and the same one on every replay.
    pub position: Position,
}

#[derive(Default)]
pub struct Rows {
    /// The task at work, and its input.
    pub(super) at: (TaskId, Position),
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
        shuffle::put_shipment(packed, payload, Some(record));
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
            let Ok(Entry::Shipment(payload, Some(record))) = Entry::decode(&mut reader) else { return None };
            Some(SinkRow { payload, record, position })
        })
        .collect()
    }
}
