//! Evaluates the expressions of a sink outside Kafka. What they give is a row's payload, which the sink's adapter
//! reads. A payload is never stored: an outbox holds records, so an edit to a sink applies to those still waiting.

pub mod file;
pub mod http;
pub mod postgres;
#[cfg(test)]
mod tests;

use super::component::Component;
use super::dead_letter::Reason;
use super::env::Env;
use super::rows::SinkRow;
use crate::expr::{EvalError, Row};
use crate::format::fields::Slots;
use crate::model::json::hex_digits;
use crate::model::record::Record;
use crate::plan::sink::SinkKind;
use crate::plan::{Role, SinkId};
use crate::step::value_of;

pub(super) struct Encoder<'p> {
    id: SinkId,
    kind: &'p SinkKind,
    payload: Vec<u8>,
    slots: Slots,
}

/// Why a record makes no row.
struct Bad(Reason, String);

impl From<EvalError> for Bad {
    fn from(error: EvalError) -> Self {
        Self(Reason::Expression, error.to_string())
    }
}

pub(super) fn reads_fields(kind: &SinkKind) -> bool {
    match kind {
        SinkKind::Postgres(sink) => !sink.columns.is_empty() || sink.delete_when.is_some(),
        SinkKind::File(sink) => !sink.partition_by.is_empty(),
        SinkKind::Http(_) | SinkKind::Kafka(_) => true,
    }
}

/// Whether a node is a sink outside Kafka that makes a row of this tombstone.
pub(super) fn takes_tombstone(component: &Component<'_>, record: &Record<'_>) -> bool {
    let (Role::Sink(id) | Role::Enqueue(id, _) | Role::Deliver(id)) = component.edges.role else { return false };
    matches!(&component.plan.sinks[id].kind, SinkKind::Postgres(sink) if postgres::takes_tombstone(sink, record))
}

/// Appends a row as JSON, as `semel try` shows it.
pub fn show(kind: &SinkKind, row: &SinkRow<'_>, out: &mut Vec<u8>) {
    match kind {
        SinkKind::Postgres(_) => postgres::show(row, out),
        _ => value_of(&row.record, out),
    }
}

impl<'p> Encoder<'p> {
    pub(super) fn new(id: SinkId, kind: &'p SinkKind) -> Self {
        Self { id, kind, payload: Vec::new(), slots: Slots::default() }
    }

    #[inline]
    pub(super) fn take(&mut self, row: Row<'_>, component: &mut Component<'_>, env: &mut Env) {
        self.payload.clear();
        let outcome = match self.kind {
            SinkKind::Postgres(sink) => postgres::encode(sink, &component.plan.fields, row, &mut self.payload),
            SinkKind::File(sink) => file::encode(sink, row, &mut self.payload),
            SinkKind::Http(sink) => http::encode(sink, row, &mut self.payload),
            SinkKind::Kafka(_) => unreachable!("a Kafka sink has an encoder of its own"),
        };
        if let Err(Bad(reason, error)) = outcome {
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
        let value = record.value.filter(|_| reads_fields(self.kind));
        match value.map_or(Ok(()), |value| component.plan.fields.scan(value, record.format, &mut slots)) {
            Ok(()) => self.take(Row { record, slots: &slots }, component, env),
            Err(error) => component.set_aside(record, Reason::Decode, &error, env),
        }
        self.slots = slots;
    }
}

fn percent_encode(byte: u8, out: &mut Vec<u8>) {
    out.push(b'%');
    out.extend_from_slice(&hex_digits(byte).map(|digit| digit.to_ascii_uppercase()));
}
