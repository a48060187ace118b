//! The engine with no worker around it, but with changelogs, so that a test decides when to commit and to restore.

use std::collections::BTreeMap;

use super::{Outputs, SMALL};
use semel::engine::batch::{Message, Topic};
use semel::engine::rows::SinkRow;
use semel::engine::{Layout, Tables, Task, TaskId, dead_letter};
use semel::model::event_time::{WallTime, Watermark};
use semel::model::record::{Origin, Record};
use semel::model::sizes::Sizes;
use semel::offline::{Offline, Results};
use semel::plan::DEAD_LETTERS;
use semel::plan::{Plan, SinkId};
use semel::sinks::postgres;
use semel::state::Store;
use semel::state::changelog::{Chain, Replay};
use semel::steps::value_of;
use semel::worker::Failure;
use semel::worker::checkpoint::Checkpoint;

/// 2026-01-01, which is later than every event time that is meant to be in the past.
pub const NOW: WallTime = WallTime(1_767_225_600_000);

/// Collects results as `semel try` writes them.
pub struct Lines<'p> {
    pub plan: &'p Plan,
    pub outputs: Outputs,
    /// The sinks whose lines are a key, a tab, and a value that is empty for a delete.
    pub keyed: Vec<SinkId>,
}

/// The line of a keyed sink outside Kafka. Its key is an object that has the key's fields.
pub fn keyed_line(row: &SinkRow<'_>) -> String {
    let values = String::from_utf8(postgres::row::values(row, &mut Vec::new()).to_vec()).unwrap();
    format!("{values}\t{}", if row.deletes() { "" } else { &values })
}

impl Lines<'_> {
    pub fn push(&mut self, sink: &str, write: impl FnOnce(&mut Vec<u8>)) {
        let mut line = Vec::new();
        write(&mut line);
        let line = String::from_utf8(line).unwrap();
        match self.outputs.get_mut(sink) {
            Some(lines) => lines.push(line),
            None => drop(self.outputs.insert(sink.into(), vec![line])),
        }
    }
}

impl Results for Lines<'_> {
    fn message(&mut self, message: &Message<'_>) -> Result<(), Failure> {
        let record = Record { value: message.value, format: message.format, ..Record::default() };
        match message.topic {
            Topic::Sink(sink) if self.keyed.contains(&sink) => {
                let parts = [message.key, message.value].map(Option::unwrap_or_default);
                self.push(&self.plan.sinks[sink].name, |line| *line = parts.join(&b'\t'));
            }
            Topic::Sink(sink) => self.push(&self.plan.sinks[sink].name, |line| value_of(&record, line)),
            _ => self.push(DEAD_LETTERS, |line| dead_letter::write_json(message.value, message.headers, line)),
        }
        Ok(())
    }

    fn row(&mut self, sink: SinkId, row: &SinkRow<'_>) -> Result<(), Failure> {
        let own = &self.plan.sinks[sink];
        match own.encoder().filter(|_| own.table.is_some()) {
            _ if self.keyed.contains(&sink) => self.push(&own.name, |line| *line = keyed_line(row).into()),
            Some(encoder) => self.push(&own.name, |line| encoder.show(row, line)),
            None => self.push(&own.name, |line| value_of(&row.record, line)),
        }
        Ok(())
    }
}

#[derive(Default)]
struct Changelog {
    chain: Chain,
    segments: BTreeMap<u64, Vec<u8>>,
}

pub struct Direct<'p> {
    plan: &'p Plan,
    pub offline: Offline<'p>,
    changelogs: BTreeMap<(TaskId, &'p str), Changelog>,
    pub lines: Lines<'p>,
}

impl<'p> Direct<'p> {
    pub fn new(plan: &'p Plan, source_widths: &[i32], shuffle_width: i32, now: WallTime) -> Self {
        let layout = Offline::new(plan, source_widths, shuffle_width, now).layout;
        let layout = Layout { sizes: Sizes { dense_links: layout.sizes.dense_links, ..SMALL }, ..layout };
        let offline = Offline::with_stores(plan, layout, now, Store::default);
        Self {
            plan,
            offline,
            changelogs: BTreeMap::new(),
            lines: Lines { plan, outputs: Outputs::new(), keyed: Vec::new() },
        }
    }

    fn record<'a>(&self, task: TaskId, offset: i64, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Record<'a>
    where
        'p: 'a,
    {
        let origin = Origin { topic: &self.plan.sources[task.stage].topic, partition: task.partition, offset };
        Record { key, value, timestamp: Some(self.offline.env.now.0), origin, ..Record::default() }
    }

    /// Adds a record to the lookup tables, if its source is one. It must be fed too.
    pub fn load(&mut self, task: TaskId, key: Option<&[u8]>, value: Option<&[u8]>) {
        if Tables::sources(self.plan).any(|source| source == task.stage) {
            self.offline.load_table(task.stage, self.record(task, 0, key, value));
        }
    }

    pub fn feed(&mut self, task: TaskId, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.feed_at(task, key, value, self.offline.env.now.0);
    }

    /// Feeds a record that has this Kafka timestamp.
    pub fn feed_at(&mut self, task: TaskId, key: Option<&[u8]>, value: Option<&[u8]>, timestamp: i64) {
        if self.offline.tasks[&task].is_blocked() {
            self.commit();
        }
        let record = self.record(task, self.offline.tasks[&task].next().offset, key, value);
        let record = Record { timestamp: Some(timestamp), ..record };
        self.offline.tasks.get_mut(&task).unwrap().process(&record, &mut self.offline.env);
    }

    /// Takes all that was fed through every stage, and writes the changelogs.
    pub fn commit(&mut self) {
        self.offline.settle(&mut self.lines).unwrap();
        for (&id, task) in &mut self.offline.tasks {
            for (name, store) in task.stores() {
                let log = self.changelogs.entry((id, name)).or_default();
                for segment in log.chain.commit(store, &SMALL) {
                    match segment.bytes {
                        Some(bytes) => log.segments.insert(segment.number, bytes),
                        None => log.segments.remove(&segment.number),
                    };
                }
            }
        }
    }

    /// Commits, and replaces every task with one made from its checkpoint and changelogs alone.
    pub fn restore(&mut self) {
        self.commit();
        for (&id, task) in &mut self.offline.tasks {
            let checkpoint = Checkpoint::decode(&Checkpoint::first(0, "", task.progress()).encode()).unwrap();
            let stores = Task::store_names(self.plan, id.stage).into_iter().map(|(name, _)| {
                let (log, mut store, mut replay) = (&self.changelogs[&(id, name)], Store::default(), Replay::default());
                for (&number, bytes) in &log.segments {
                    replay.apply(&mut store, number, bytes).unwrap();
                }
                assert!(replay.finish(&mut store, &log.chain), "the changelog of {name} is not whole");
                (name.to_owned(), store)
            });
            *task = Task::new(self.plan, &self.offline.layout, id, &checkpoint.progress, stores.collect());
            task.resume(&mut self.offline.env);
        }
    }

    /// Says that the tables of lookups have been fed to their ends.
    pub fn end_tables(&mut self) {
        self.offline.has_whole_table = (0..self.plan.stages.len()).collect();
    }

    /// Closes every window.
    pub fn drain(&mut self) {
        for (_, task) in self.offline.tasks.iter_mut().filter(|(id, _)| id.stage < self.plan.sources.len()) {
            task.raise(Watermark::END, &mut self.offline.env);
        }
        self.commit();
    }
}
