//! How the rest of semel reaches `file` sinks.

use super::{Files, listing, probe, spec};
use crate::plan::{Plan, SinkId};
use crate::sinks::connector::{Connector, Contents, Writers, probe_each};
use crate::sinks::names::Names;
use crate::worker::sink::Sink;

pub const CONNECTOR: Connector = Connector {
    sink_type: spec::TYPE,
    probe: |plan, occasion| probe_each(plan, |_, config| probe::probe(config, occasion)),
    start: |plan, life| Some(Box::new(Shared { plan, life })),
    read_back: |plan, sink| listing::read_back(plan, sink).map(Contents::Lines),
};

struct Shared<'p> {
    plan: &'p Plan,
    life: u64,
}

impl Writers for Shared<'_> {
    fn open(&self) -> Vec<(SinkId, Box<dyn Sink + '_>)> {
        self.plan
            .sinks_of()
            .map(|(id, config)| (id, Box::new(Files::new(Names::of(self.plan, id, self.life), config)) as _))
            .collect()
    }
}
