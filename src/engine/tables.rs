//! The tables of the `lookup` steps. Each driver holds every table whole.

use std::collections::BTreeMap;

use super::source::{self, Decoders, Unread};
use crate::expr::Row;
use crate::format::decode::{MissingSchema, Schemas};
use crate::format::fields::Slots;
use crate::model::event_time::WallTime;
use crate::model::record::Record;
use crate::model::wire::Put;
use crate::plan::{Plan, SourceId, StepId};
use crate::state::Store;
use crate::steps::lookup::Lookup;
use crate::steps::lookup::operator::{Table, table_key};

#[derive(Default)]
pub struct Tables {
    by_step: BTreeMap<StepId, Table>,
    decoders: Decoders,
    slots: Slots,
}

/// The lookups whose table is `source`.
pub(super) fn lookups(plan: &Plan, source: SourceId) -> impl Iterator<Item = (StepId, &Lookup)> {
    let readers = plan.steps.iter().enumerate().filter(move |(_, step)| step.table == Some(source));
    readers.map(|(id, step)| (id, step.downcast().expect("only a lookup has a table")))
}

fn is_row<T>(read: Result<T, Unread>) -> Result<bool, MissingSchema> {
    match read {
        Err(Unread::NeedsSchema(schema)) => Err(schema),
        read => Ok(read.is_ok()),
    }
}

impl Tables {
    /// The sources that are tables.
    pub fn sources(plan: &Plan) -> impl Iterator<Item = SourceId> {
        (0..plan.sources.len()).filter(|&source| lookups(plan, source).next().is_some())
    }

    /// Empty tables, each in a store from `store`.
    pub fn new<E>(plan: &Plan, mut store: impl FnMut() -> Result<Store, E>) -> Result<Self, E> {
        let steps = Self::sources(plan).flat_map(|source| lookups(plan, source));
        let by_step = steps.map(|(step, _)| Ok((step, Table { store: store()? }))).collect::<Result<_, E>>()?;
        Ok(Self { by_step, ..Self::default() })
    }

    /// Takes in a message from a table's topic. A bad one is left to that source's own task to set aside, once.
    pub fn load(
        &mut self,
        plan: &Plan,
        source: SourceId,
        message: Record<'_>,
        schemas: &mut Schemas,
        now: WallTime,
    ) -> Result<(), MissingSchema> {
        let (mut record, buffers) = (message, (&mut self.decoders, &mut self.slots));
        if is_row(source::read((&plan.sources[source], &plan.fields), &mut record, buffers, schemas, now))? {
            for (step, lookup) in lookups(plan, source) {
                let table = self.by_step.entry(step).or_default();
                table.load(lookup, Row { record: &record, slots: &self.slots });
                table.store.discard_changes();
            }
        }
        Ok(())
    }

    /// The keys under which the lookups keep a message from a table's topic, packed. `None` if no lookup would keep it.
    pub fn keys_of(
        &mut self,
        plan: &Plan,
        source: SourceId,
        message: Record<'_>,
        schemas: &mut Schemas,
        now: WallTime,
    ) -> Result<Option<Vec<u8>>, MissingSchema> {
        let (mut record, buffers) = (message, (&mut self.decoders, &mut self.slots));
        if !is_row(source::read((&plan.sources[source], &plan.fields), &mut record, buffers, schemas, now))? {
            return Ok(None);
        }
        let (row, mut keys) = (Row { record: &record, slots: &self.slots }, Vec::new());
        for key in lookups(plan, source).filter_map(|(_, lookup)| table_key(lookup, row).ok()?) {
            keys.put_bytes(&key);
        }
        Ok((!keys.is_empty() || record.value.is_none()).then_some(keys))
    }

    pub fn stores(&mut self) -> impl Iterator<Item = &mut Store> {
        self.by_step.values_mut().map(|table| &mut table.store)
    }

    pub(super) fn get(&mut self, step: StepId) -> &mut Table {
        self.by_step.entry(step).or_default()
    }
}
