//! The sinks outside Kafka. Each keeps the contract in [`crate::worker::sink`].

pub mod file;
mod http;
mod names;
pub mod postgres;
mod pulse;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use crate::plan::sink::SinkKind;
use crate::plan::{Plan, SinkId};
use crate::worker::Failure;
use crate::worker::sink::Sink;
use names::Names;

/// Why sinks are probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// `semel check --connect`, which leaves nothing behind.
    Check,
    /// The start of a run, which also creates the ledgers and folders that are missing.
    Start,
}

/// Makes sure that every sink can be written, and names each that cannot, with the fix.
pub fn probe(plan: &Plan, occasion: Occasion) -> Result<(), Failure> {
    let unfit = plan.sinks.iter().filter_map(|sink| {
        let outcome = match &sink.kind {
            SinkKind::Kafka(_) => Ok(()),
            SinkKind::Postgres(config) => postgres::probe(plan, sink, config, occasion),
            SinkKind::File(config) => file::probe(config, occasion),
            SinkKind::Http(config) => http::probe(config, occasion),
        };
        outcome.err().map(|why| format!("sink {}: {why}", sink.name))
    });
    let unfit: Vec<_> = unfit.collect();
    if unfit.is_empty() { postgres::probe_sharing(plan) } else { Err(unfit.join("\n")) }.map_err(Failure::Unfit)
}

/// What the workers of one process share of their sinks.
pub struct Outside<'p> {
    plan: &'p Plan,
    life: u64,
    pools: BTreeMap<SinkId, http::RequestPool>,
    places: OnceLock<postgres::Places>,
}

impl<'p> Outside<'p> {
    /// `life` tells this pipeline from earlier ones of the same name.
    pub fn new(plan: &'p Plan, life: u64) -> Self {
        let pools = plan.sinks.iter().enumerate().filter_map(|(id, sink)| match &sink.kind {
            SinkKind::Http(config) => Some((id, http::RequestPool::start(config))),
            _ => None,
        });
        Self { plan, life, pools: pools.collect(), places: OnceLock::new() }
    }

    /// One worker's instance of each sink. None connects or opens anything until it is used.
    pub fn instances(&self) -> BTreeMap<SinkId, Box<dyn Sink + '_>> {
        let connections = postgres::Connections::new(self.plan, self.life, &self.places);
        let instances = self.plan.sinks.iter().enumerate().filter_map(|(id, sink)| {
            let names = Names { pipeline: &self.plan.name, sink: &sink.name, life: self.life };
            let instance: Box<dyn Sink> = match &sink.kind {
                SinkKind::Kafka(_) => return None,
                SinkKind::Postgres(config) if config.outbox => {
                    Box::new(postgres::Outbox::new(names, config, self.plan.settings.transaction_timeout))
                }
                SinkKind::Postgres(_) => Box::new(postgres::TwoPhase::new(id, connections.clone())),
                SinkKind::File(config) => Box::new(file::Files::new(names, config)),
                SinkKind::Http(config) => Box::new(http::Http::new(names, config, &self.pools[&id])),
            };
            Some((id, instance))
        });
        instances.collect()
    }
}
