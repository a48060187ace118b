//! Loads the lookup tables to their ends, and then follows them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::fault::Fault;
use super::ports::{Event, Feed, Log, Shelf};
use super::{Pipeline, memory};
use crate::engine::{Env, Tables, TaskId};
use crate::plan::Plan;
use crate::state::Store;

pub struct Loader {
    shelf: Box<dyn Shelf>,
    feeds: Vec<Feed>,
    /// The partitions that have not been read to the end that they had when loading began.
    ends: BTreeMap<TaskId, i64>,
}

impl Loader {
    pub fn begin(
        pipeline: &Pipeline<'_>,
        mut shelf: Box<dyn Shelf>,
        log: &mut impl Log,
        env: &mut Env,
    ) -> Result<Self, Fault> {
        let tasks: Vec<_> =
            Tables::sources(pipeline.plan).flat_map(|source| pipeline.layout.tasks_of(source)).collect();
        let feeds: Vec<_> = tasks.iter().copied().map(Feed::Table).collect();
        let bounds = log.bounds(&feeds)?;
        let tables = shelf.wipe().and_then(|()| Tables::new(pipeline.plan, || Store::on_disk(shelf.disk(), &[])));
        env.tables = tables.map_err(|error| Fault::local(&error))?;
        let mut ends = BTreeMap::new();
        for (task, bounds) in tasks.into_iter().zip(bounds) {
            log.start_reading(Feed::Table(task), bounds.start)?;
            ends.extend((bounds.start < bounds.end).then_some((task, bounds.end)));
        }
        Ok(Self { shelf, feeds, ends })
    }

    pub fn is_loaded(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn take(&mut self, plan: &Plan, task: TaskId, event: Event<'_>, env: &mut Env) {
        let next = match event {
            Event::End(offset) => offset,
            Event::Message(message) => {
                env.tables.load(plan, task.stage, message, &mut env.schemas, env.now);
                message.origin.offset + i64::from(env.schemas.wanted.is_none())
            }
        };
        if self.ends.get(&task).is_some_and(|&end| next >= end) {
            self.ends.remove(&task);
        }
    }

    pub fn spill(&mut self, table: usize, env: &mut Env) -> io::Result<()> {
        let store = env.tables.stores().nth(table).expect("a table of this plan");
        let budget = memory::merge_budget(store.hot_bytes());
        store.spill().and_then(|()| store.tidy(None, budget))?;
        self.shelf.keep_files(&env.tables.stores().flat_map(|store| store.files_in_use()).collect::<BTreeSet<_>>())
    }

    pub fn stop(self, log: &mut impl Log) {
        self.feeds.into_iter().for_each(|feed| log.stop_reading(feed));
    }
}
