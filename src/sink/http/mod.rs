//! The `http` sink: one POST for each record of an outbox, repeated until it is answered.
//!
//! Kafka has committed every record that gets here, and gives it again if this task's progress is not committed.
//! So there is nothing to prepare or undo. What matters is that a repeat carries the same key.

mod couriers;
mod probe;
mod round;

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_128;

use super::names::Names;
use super::pulse::Pulse;
use crate::crash_point;
use crate::engine::Position;
use crate::engine::outside::http::Request;
use crate::engine::rows::SinkRow;
use crate::model::event_time::WallTime;
use crate::model::record::Format;
use crate::model::wire::Put;
use crate::plan::sink::HttpSink;
use crate::worker::Fault;
use crate::worker::sink::{Handle, Owner, Patience, Refusal, Sink};
pub use couriers::Couriers;
use couriers::Post;
pub use probe::probe;
use round::Round;

pub struct Http<'p> {
    names: Names<'p>,
    couriers: &'p Couriers,
    concurrency: usize,
    /// By partition, the rows of its last batch that were answered, each with its refusal if it had one. It outlives
    /// an abort, so that a batch that is slower than the time between rebalances still gets through.
    answered: BTreeMap<i32, BTreeMap<Position, Option<String>>>,
}

impl<'p> Http<'p> {
    pub fn new(names: Names<'p>, config: &'p HttpSink, couriers: &'p Couriers) -> Self {
        Self { names, couriers, concurrency: config.concurrency, answered: BTreeMap::new() }
    }
}

/// A UUID made from the row's place in the outbox, which no replay changes. Receivers remember it, so how it is made
/// can never change. The record is part of it in case the outbox is deleted and its offsets start again.
fn default_key(names: &Names<'_>, owner: Owner<'_>, row: &SinkRow<'_>) -> String {
    let (mut bytes, origin) = (names.task(owner, ':').into_bytes(), row.record.origin);
    for number in [row.position.offset, row.position.entry.into(), origin.partition.into(), origin.offset] {
        bytes.put_int(number);
    }
    bytes.put_optional(row.record.value);
    let hex = format!("{:032x}", xxh3_128(&bytes));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

fn post(names: &Names<'_>, owner: Owner<'_>, row: &SinkRow<'_>) -> Post {
    let request = Request::of(row);
    let own = request.headers.iter().map(|(name, value)| (name.to_vec(), value.unwrap_or_default().to_vec()));
    let mut headers: Vec<_> = own.collect();
    let key = request.idempotency_key.map_or_else(|| default_key(names, owner, row).into_bytes(), <[u8]>::to_vec);
    headers.push((b"Idempotency-Key".into(), key));
    if !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case(b"content-type")) {
        let kind = match row.record.format {
            Format::Text => "text/plain; charset=utf-8",
            Format::Bytes => "application/octet-stream",
            Format::Json => "application/json",
        };
        headers.push((b"Content-Type".into(), kind.into()));
    }
    Post { url: request.url.into(), headers, body: row.record.value.unwrap_or_default().into() }
}

impl Sink for Http<'_> {
    fn write(
        &mut self,
        owner: Owner<'_>,
        rows: &[SinkRow<'_>],
        worker: &mut dyn Patience,
    ) -> Result<Vec<Refusal>, Fault> {
        let Some(first) = rows.first() else { return Ok(Vec::new()) };
        let answered = self.answered.entry(owner.partition).or_default();
        *answered = answered.split_off(&first.position);
        let waiting = rows.iter().enumerate().filter(|(_, row)| !answered.contains_key(&row.position));
        let round = Round::new(self.names.sink, self.couriers, waiting.map(|(index, row)| (index, row.record.key)));
        round.run(
            self.concurrency,
            |index| post(&self.names, owner, &rows[index]),
            |index, refusal| drop(answered.insert(rows[index].position, refusal)),
            &mut Pulse::of(worker),
        )?;
        crash_point!("http-answered");
        Ok(rows.iter().enumerate().filter_map(|(index, row)| Some((index, answered[&row.position].clone()?))).collect())
    }

    fn prepare(&mut self, owners: &[Owner<'_>], _: WallTime, _: bool) -> Result<Vec<Vec<Handle>>, Fault> {
        Ok(vec![Vec::new(); owners.len()])
    }

    fn commit(&mut self, owner: Owner<'_>) -> Result<(), Fault> {
        if owner.handles.is_empty() { Ok(()) } else { Err(self.names.foreign_handle()) }
    }

    fn abort(&mut self) {}

    fn recover(&mut self, _: Owner<'_>) -> Result<(), Fault> {
        Ok(())
    }

    fn is_due(&self, _: Owner<'_>, _: WallTime) -> bool {
        false
    }
}
