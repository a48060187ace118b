//! Keeps a worker's state within its share of `state_memory`.

use super::Worker;
use super::fault::Fault;
use super::ports::Log;
use crate::engine::TaskId;
use crate::state::Store;

/// How much of a merge of runs to do after `written` bytes of new state. Merging must outpace writing, or runs pile
/// up; it must not take all at once, or a commit would wait for it.
pub fn merge_budget(written: usize) -> usize {
    (4 * written).max(1 << 20)
}

enum Holder {
    Owned(TaskId, String),
    Restoring(TaskId, String),
    Table(usize),
}

impl<L: Log> Worker<'_, L> {
    /// Spills the largest stores until the rest fit. Those with uncommitted changes wait for their commit.
    pub(super) fn fit_memory(&mut self) -> Result<(), Fault> {
        loop {
            let (mut hot, mut indexes, mut largest) = (0, 0, (0, None));
            let mut weigh = |store: &Store, holder: &dyn Fn() -> Holder| {
                hot += store.hot_bytes();
                indexes += store.index_bytes();
                if store.hot_bytes() > largest.0 {
                    largest = (store.hot_bytes(), (store.changed_bytes() == 0).then(holder));
                }
            };
            for (&id, owned) in &mut self.owned {
                owned.task.stores().for_each(|(name, store)| weigh(store, &|| Holder::Owned(id, name.into())));
            }
            for (&id, restore) in &self.restoring {
                restore.stores().for_each(|(name, store)| weigh(store, &|| Holder::Restoring(id, name.into())));
            }
            self.env.tables.stores().enumerate().for_each(|(table, store)| weigh(store, &|| Holder::Table(table)));
            // Filters and indexes cannot be spilled. However large they grow, some room is left for hot rows.
            if hot <= self.memory.saturating_sub(indexes).max(self.memory / 2)
                || largest.0 <= Store::default().hot_bytes()
            {
                return Ok(());
            }
            match largest.1 {
                Some(Holder::Owned(id, name)) => self.owned.get_mut(&id).expect("just seen").spill(&name)?,
                Some(Holder::Restoring(id, name)) => self.restoring.get_mut(&id).expect("just seen").spill(&name)?,
                Some(Holder::Table(table)) => {
                    let spilled = self.loader.as_mut().expect("tables have a loader").spill(table, &mut self.env);
                    spilled.map_err(|error| self.drop_tables(&error.to_string()))?;
                }
                None => return Ok(()),
            }
            // An empty page or two may be all that is left of it.
            if largest.0 < 16 << 10 {
                return Ok(());
            }
        }
    }
}
