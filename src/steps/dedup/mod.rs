//! `dedup`: the first record with each id.

mod operator;

use super::operator::{Context, StepOperator};
use super::spec::{LateKey, Produces, Properties, State, StepSpec, StepType, TimeUse, Timing, canonical, list};
use crate::config::KnownFields;
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, optional, required};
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
        /// A record is a repeat if one with its id has passed whose event time is less than this far from its own. A
        /// record that is this far behind the watermark is late.
        retention: i64 = required("\"24h\"", |item| item.positive_duration()),
        /// An expression. A repeat also passes if its version is higher than that of the last one kept.
        version: Option<Expr> = optional("none", |item| item.expression()),
    }
}

pub struct Dedup {
    pub id: Vec<Expr>,
    pub retention: i64,
    pub version: Option<Expr>,
}

impl StepSpec for Dedup {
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
            Box::new(operator::DedupPreShuffle::new(self, context.salt)),
            Box::new(operator::DedupOperator::new(self)),
        )
    }
}
