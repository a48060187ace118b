//! `dedup`: the first record with each id.

mod operator;

use super::operator::{Context, StepOperator};
use super::spec::{LateKey, Produces, Properties, State, StepSpec, StepType, TimeUse, Timing, canonical, list};
use super::table::{Demand, Flow, Inputs, ReadsAs, TableShape};
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, optional, required};
use crate::config::{KnownFields, Mistake};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "dedup",
    keys: &Keys { title: "a dedup step", parts: &[TypeKey::ROWS, InputKey::ROWS, DedupKeys::ROWS, LateKey::ROWS] },
    read: |table| {
        let keys = DedupKeys::read(table);
        Some(Box::new(Dedup { id: keys.id?, retention: keys.retention?, version: keys.version? }))
    },
};

keys! {
    struct DedupKeys {
        /// An expression or a list. The first record with each id passes. A null id is a bad record.
        id: Vec<Expr> = required("\"order_id\"", |item| item.key_expressions()),
        /// A record is a repeat if one with its id has passed, and their event times are less than this far apart. A
        /// record that is this far behind the watermark is late.
        retention: i64 = required("\"24h\"", |item| item.positive_duration()),
        /// An expression. A repeat also passes if its version is higher than that of the last one kept. The result is
        /// then a [table](tables.md), keyed by the id.
        version: Option<Expr> = optional("none", |item| item.expression()),
    }
}

pub struct Dedup {
    pub id: Vec<Expr>,
    pub retention: i64,
    pub version: Option<Expr>,
}

impl StepSpec for Dedup {
    fn connect(&mut self, _: Inputs<'_>) -> Result<Flow, Mistake> {
        let table = || TableShape { retention: Some(2 * self.retention), ..TableShape::keyed_by(&self.id) };
        Ok(Flow { reads: ReadsAs::Versions, gives: self.version.is_some().then(table) })
    }

    fn properties(&self) -> Properties {
        let fingerprint = format!("dedup; id {}; version {}", list(&self.id), list(&self.version));
        Properties {
            state: Some(State { key_settings: &["id"], keyed_by: canonical(&self.id), fingerprint }),
            produces: Produces::Subset,
            revisions: None,
            aggregates: false,
            event_time: TimeUse::JudgesLateness,
            depends_on: Timing::FirstCopy,
            passes_tombstones: true,
        }
    }

    fn fields(&self, input: KnownFields, _: KnownFields) -> KnownFields {
        input
    }

    fn preserves(&self, _: &Expr) -> bool {
        true
    }

    fn build<'p>(&'p self, context: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Keyed(
            Box::new(operator::DedupPreShuffle::new(self, context.salt, context.demand > Demand::Versions)),
            Box::new(operator::DedupOperator::new(self, context.salt, context.demand)),
        )
    }
}
