//! Makes rows for a sink outside Kafka.

use super::component::Component;
use super::dead_letter::Reason;
use super::env::Env;
use super::sink_changes;
use crate::expr::Row;
use crate::format::fields::Slots;
use crate::model::record::Record;
use crate::plan::{Role, SinkId};
use crate::sinks::spec::{Bad, RowEncoder};

pub(super) struct Encoder<'p> {
    id: SinkId,
    sink: &'p dyn RowEncoder,
    payload: Vec<u8>,
    slots: Slots,
}

/// Whether a node is a sink outside Kafka that makes a row of this tombstone.
pub(super) fn takes_tombstone(component: &Component<'_>, record: &Record<'_>) -> bool {
    let (Role::Sink(id) | Role::Enqueue(id, _) | Role::Deliver(id)) = component.edges.role else { return false };
    component.plan.sinks[id].encoder().is_some_and(|sink| sink.takes_tombstone(record))
}

impl<'p> Encoder<'p> {
    pub(super) fn new(id: SinkId, sink: &'p dyn RowEncoder) -> Self {
        Self { id, sink, payload: Vec::new(), slots: Slots::default() }
    }

    #[inline]
    pub(super) fn take(&mut self, row: Row<'_>, component: &mut Component<'_>, env: &mut Env) {
        self.payload.clear();
        if let Err(Bad(reason, error)) = self.sink.encode(&component.plan.fields, row, &mut self.payload) {
            self.payload.clear();
            if let Some(record) = &sink_changes::stale_row(row.record, reason)
                && self.sink.encode(&component.plan.fields, Row { record, slots: row.slots }, &mut self.payload).is_ok()
            {
                let size = env.batch.rows.push(self.id, &self.payload, record);
                env.batch.charge(size);
            }
            self.payload.clear();
            if self.sink.encode_set_aside(row, &mut self.payload) {
                let size = env.batch.rows.push(self.id, &self.payload, row.record);
                env.batch.charge(size);
            }
            return component.set_aside(row.record, reason, &error, env);
        }
        let size = env.batch.rows.push(self.id, &self.payload, row.record);
        env.batch.charge(size);
        component.counts.out += 1;
    }

    /// Takes a record from the sink's outbox.
    pub(super) fn deliver(&mut self, record: &Record<'_>, component: &mut Component<'_>, env: &mut Env) {
        // The sink may have been edited since the tombstone was put in the outbox.
        if record.value.is_none() && !takes_tombstone(component, record) {
            return component.counts.tombstones += 1;
        }
        let mut slots = std::mem::take(&mut self.slots);
        slots.clear();
        let value = record.value.filter(|_| component.plan.sinks[self.id].properties.reads_fields);
        match value.map_or(Ok(()), |value| component.plan.fields.scan(value, record.format, &mut slots)) {
            Ok(()) => self.take(Row { record, slots: &slots }, component, env),
            Err(error) => component.set_aside(record, Reason::Decode, &error, env),
        }
        self.slots = slots;
    }
}
