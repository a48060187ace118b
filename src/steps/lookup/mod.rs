//! `lookup`: each record with the newest row of a table.

pub mod operator;

use super::operator::{Context, StepOperator};
use super::spec::{Produces, Properties, StepSpec, StepType, TimeUse, Timing, spares};
use crate::config::keys::{Declared, InputKey, Keys, TypeKey, keys, link, optional, required};
use crate::config::{FieldPath, KnownFields, Port};
use crate::expr::Expr;

pub const TYPE: StepType = StepType {
    name: "lookup",
    keys: &Keys { title: "a lookup step", parts: &[TypeKey::ROWS, InputKey::ROWS, LookupKeys::ROWS] },
    read: |table| {
        let keys = LookupKeys::read(table);
        Some(Box::new(Lookup { table_key: keys.table_key?, on: keys.on?, into: keys.r#as? }))
    },
};

keys! {
    struct LookupKeys {
        /// The source that holds the rows. The newest row for a key wins, and a tombstone deletes it.
        _table: String = link(Port::Table),
        /// An expression over a row. Set it for `semel try`, whose lines have no key. It should not change for a Kafka
        /// key: the row stays under its old value too, until the topic is compacted and read again.
        table_key: Option<Expr> = optional("the row's Kafka key", |item| item.expression()).over(Port::Table),
        /// An expression over the record, to match with `table_key`.
        on: Expr = required("\"customer_id\"", |item| item.expression()),
        /// The field that gets the row, or null if there is none.
        r#as: FieldPath = required("\"customer\"", |item| item.field_path()),
    }
}

pub struct Lookup {
    /// `None` takes the row's Kafka key.
    pub table_key: Option<Expr>,
    pub on: Expr,
    pub into: FieldPath,
}

impl StepSpec for Lookup {
    fn properties(&self) -> Properties {
        Properties {
            state: None,
            produces: Produces::OneForEach,
            revisions: None,
            aggregates: false,
            event_time: TimeUse::Ignored,
            depends_on: Timing::Table,
            passes_tombstones: false,
        }
    }

    fn fields(&self, mut known: KnownFields, _: KnownFields) -> KnownFields {
        known.set(&self.into, KnownFields::default());
        known
    }

    fn preserves(&self, partitioned_by: &Expr) -> bool {
        spares(partitioned_by, [&self.into])
    }

    fn build<'p>(&'p self, context: &Context<'p>) -> StepOperator<'p> {
        StepOperator::Transform(Box::new(operator::LookupOperator::new(context, self)))
    }
}
