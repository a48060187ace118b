//! A task: one stage on one partition of its topic.

mod operate;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::batch::Stop;
use super::counts::Counts;
use super::dead_letter::Reason;
use super::graph::Graph;
use super::inbox::{self, Inbox};
use super::node::Work;
use super::rows::{FirstTry, Replay, SinkRow};
use super::shuffle::{self, Entry, Header};
use super::source::{self, Decoders, Unread};
use super::{Env, Layout, tables};
use crate::expr::Row;
use crate::format::fields::Slots;
use crate::model::event_time::Watermark;
use crate::model::record::Record;
use crate::model::wire::{Malformed, Reader};
use crate::plan::step::Lookup;
use crate::plan::{Plan, Role, SinkId, Source, StageId};
use crate::state::Store;
use crate::step::{Output, Shipment, lookup};

/// How many entries of a shuffle message are decoded before the first is processed.
const LOOKAHEAD: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub stage: StageId,
    pub partition: i32,
}

impl TaskId {
    /// Such as `clicks/3`.
    pub fn name(self, plan: &Plan) -> String {
        format!("{}/{}", plan.stages[self.stage].name, self.partition)
    }
}

/// Where to resume: a message and, since one on a shuffle topic packs many, an entry within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub offset: i64,
    pub entry: u32,
}

/// All that a task knows beside its stores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub next: Position,
    pub watermark: Watermark,
    /// The watermark of each task of each upstream stage.
    pub upstream: BTreeMap<String, Vec<Watermark>>,
    /// Set for an added partition until its watermark has reached the others'.
    pub catching_up: bool,
    /// By `sources.NAME`, `steps.NAME` or `sinks.NAME`.
    pub counts: BTreeMap<String, Counts>,
}

impl Progress {
    /// That of a task that has never run.
    pub fn first(layout: &Layout, id: TaskId, offset: i64) -> Self {
        let catching_up = layout.first_widths.get(id.stage).is_some_and(|&width| id.partition >= width);
        Self { next: Position { offset, entry: 0 }, catching_up, ..Self::default() }
    }
}

enum Input<'p> {
    Source { source: &'p Source, decoders: Box<Decoders>, slots: Slots, tables: Vec<&'p Lookup>, warned: Warned },
    Shuffle(Box<Inbox<'p>>),
}

/// The warnings about its source that a task has given.
#[derive(Default)]
struct Warned {
    assumed_utc: bool,
    keyless_row: bool,
}

pub struct Task<'p> {
    plan: &'p Plan,
    id: TaskId,
    input: Input<'p>,
    graph: Graph<'p>,
    next: Position,
    watermark: Watermark,
    catching_up: bool,
    /// The task takes nothing from here on.
    pub stop_before: Option<Position>,
    /// The task has given nothing since its restore, and gives no results either until this is cleared.
    pub is_paused: bool,
}

impl<'p> Task<'p> {
    /// The stores that a stage's tasks have, each with the fingerprint of what decides how it is read.
    pub fn store_names(plan: &'p Plan, stage: StageId) -> Vec<(&'p str, &'p str)> {
        let steps = plan.stateful_steps(&plan.stages[stage]);
        let parts = (stage >= plan.sources.len()).then_some((inbox::PARTS, ""));
        steps.map(|step| (&*step.name, &*step.fingerprint)).chain(parts).collect()
    }

    /// A store that is not given starts empty. [`Self::resume`] must be called before the first message.
    pub fn new(
        plan: &'p Plan,
        layout: &Layout,
        id: TaskId,
        progress: &Progress,
        mut stores: BTreeMap<String, Store>,
    ) -> Self {
        let mut watermark = progress.watermark;
        let input = match plan.sources.get(id.stage) {
            Some(source) => {
                let tables = tables::lookups(plan, id.stage).map(|(_, lookup)| lookup).collect();
                Input::Source {
                    source,
                    decoders: Box::default(),
                    slots: Slots::default(),
                    tables,
                    warned: Warned::default(),
                }
            }
            None => {
                let inbox = Inbox::new(
                    plan,
                    layout,
                    id.stage,
                    &progress.upstream,
                    stores.remove(inbox::PARTS).unwrap_or_default(),
                );
                watermark = watermark.max(inbox.lowest());
                Input::Shuffle(Box::new(inbox))
            }
        };
        let graph = Graph::new(plan, layout, id, progress, &mut stores);
        Self {
            plan,
            id,
            input,
            graph,
            next: progress.next,
            watermark,
            catching_up: progress.catching_up,
            stop_before: None,
            is_paused: false,
        }
    }

    /// Processes the next message of the task's partition. Its time, watermark and formats need not be set.
    /// If this leaves a schema wanted in `env`, the message was not taken, and must be given again.
    #[inline]
    pub fn process(&mut self, message: Record<'_>, env: &mut Env) {
        let offset = message.origin.offset;
        if offset < self.next.offset {
            return;
        }
        self.skip_to(offset);
        if self.is_stopped() {
            return;
        }
        env.batch.rows.at = (self.id, self.next);
        let done = match self.input {
            Input::Source { .. } => self.read_source(message, env) && !self.note_halt(env),
            Input::Shuffle(_) => {
                self.read_shuffle(message.value.unwrap_or_default(), env).unwrap_or_else(|Malformed| {
                    let why = match message.value.and_then(<[u8]>::first) {
                        Some(&version) if version > shuffle::VERSION => {
                            "was written by a newer semel, or by something else"
                        }
                        _ => "was not written by this pipeline",
                    };
                    let (topic, partition) = (message.origin.topic, message.origin.partition);
                    env.batch.stop =
                        Some(Stop::Malformed(format!("topic {topic}, partition {partition}, offset {offset} {why}")));
                    false
                })
            }
        };
        if done {
            self.next = Position { offset: offset + 1, entry: 0 };
        }
    }

    /// Processes a shuffle message that has skipped the topic, and so has no offset.
    pub fn take_shortcut(&mut self, message: &[u8], env: &mut Env) {
        let next = self.next;
        assert_eq!(next.entry, 0, "a task that stopped inside a message has yet to catch up with its topic");
        env.batch.rows.at = (self.id, next);
        if self.read_shuffle(message, env).is_err() {
            self.graph.at(0, env).1.malformed();
        }
        self.next = next;
    }

    /// Says whether the message was taken.
    #[inline]
    fn read_source(&mut self, message: Record<'_>, env: &mut Env) -> bool {
        let Input::Source { source, decoders, slots, tables, warned } = &mut self.input else { return true };
        let (_, mut out) = self.graph.at(0, env);
        let mut record = Record { watermark: self.watermark, ..message };
        let (schemas, now) = (&mut out.env.schemas, out.env.now);
        let outcome = source::read((source, &self.plan.fields), &mut record, (decoders, slots), schemas, now);
        out.head.counts.taken += u64::from(!matches!(outcome, Err(Unread::SchemaWanted)));
        let reading = match outcome {
            Ok(reading) => reading,
            Err(Unread::SchemaWanted) => return false,
            Err(Unread::Bad(reason, error)) => {
                out.set_aside(&record, reason, &error);
                return true;
            }
        };
        let name = &source.name;
        if reading.assumed_utc && !std::mem::replace(&mut warned.assumed_utc, true) {
            let warning = format!("source {name} has times with no offset, read as UTC; set `time_zone` to be sure");
            out.env.batch.warnings.push(warning);
        }
        let row = Row { record: &record, slots };
        for table in tables.iter().filter(|_| record.value.is_some()) {
            match lookup::table_key(table, row) {
                Err(error) => out.reject(&record, &error),
                Ok(None) if table.table_key.is_none() && !std::mem::replace(&mut warned.keyless_row, true) => {
                    let warning = format!("table {name} has rows with no Kafka key, which no lookup finds");
                    out.env.batch.warnings.push(format!("{warning}; set `table_key` on the lookup"));
                }
                Ok(_) => {}
            }
        }
        out.pass(row);
        self.raise(reading.watermark, env);
        true
    }

    /// Says whether it got to the end of the message.
    fn read_shuffle(&mut self, message: &[u8], env: &mut Env) -> Result<bool, Malformed> {
        let mut body = shuffle::unseal(message)?;
        let header = Header::decode(&mut body)?;
        if header.to != self.plan.stages[self.id.stage].name {
            return Err(Malformed);
        }
        if header.more > 0 {
            self.inbox().keep_part(&header, body.0);
            env.batch.charge(body.0.len());
            return Ok(true);
        }
        let whole = (header.part > 0).then(|| self.inbox().join_parts(&header, body.0));
        let mut body = whole.as_deref().map_or(body, Reader);
        let sender = self.inbox().sender(&header);
        for _ in 0..self.next.entry {
            Entry::decode(&mut body)?;
        }
        let mut entries = Vec::with_capacity(LOOKAHEAD);
        while !body.is_empty() {
            entries.clear();
            while entries.len() < LOOKAHEAD && !body.is_empty() {
                entries.push(Entry::decode(&mut body)?);
            }
            if let Work::Receive(keeper) = &mut self.graph.nodes[0].work {
                keeper.foresee(&entries);
            }
            for entry in &mut entries {
                if self.is_stopped() {
                    return Ok(false);
                }
                env.batch.rows.at.1 = self.next;
                self.read_entry(entry, sender, env)?;
                if self.note_halt(env) {
                    return Ok(false);
                }
                self.next.entry += 1;
            }
        }
        if whole.is_some() {
            self.inbox().drop_parts(&header);
        }
        Ok(true)
    }

    #[inline]
    fn read_entry(
        &mut self,
        entry: &mut Entry<'_>,
        sender: Option<(usize, usize)>,
        env: &mut Env,
    ) -> Result<(), Malformed> {
        match entry {
            Entry::Watermark(heard) => {
                let own = self.watermark;
                if let Some(lowest) = sender.and_then(|sender| self.inbox().hear(sender, *heard, own)) {
                    self.raise(lowest, env);
                }
            }
            Entry::Shipment(payload, record) => {
                // This changes only a record of an added partition, which must be judged by what was promised.
                record.iter_mut().for_each(|record| record.watermark = record.watermark.max(self.watermark));
                match self.graph.at(0, env) {
                    (Work::Receive(keeper), mut out) => {
                        keeper.receive(Shipment { payload, record: record.as_ref() }, &mut out);
                    }
                    (Work::Outside(encoder), mut out) => {
                        let record = record.as_ref().ok_or(Malformed)?;
                        out.env.batch.rows.replay = Replay::decode(payload);
                        encoder.deliver(record, &mut out);
                        out.env.batch.rows.replay = None;
                    }
                    _ => unreachable!("a shuffle leads to a step or a sink"),
                }
            }
        }
        Ok(())
    }

    fn inbox(&mut self) -> &mut Inbox<'p> {
        let Input::Shuffle(inbox) = &mut self.input else { unreachable!("only a shuffle's task has an inbox") };
        inbox
    }

    /// If what is at `next` has stopped the batch, notes that a replay must stop before it.
    #[inline]
    fn note_halt(&self, env: &mut Env) -> bool {
        if let Some(Stop::Halt { at, .. }) = &mut env.batch.stop {
            at.get_or_insert((self.id, self.next));
        }
        env.batch.stop.is_some()
    }

    /// Notes that there is no message before `offset` that the task has not had.
    #[inline]
    pub fn skip_to(&mut self, offset: i64) {
        let skipped = Position { offset, entry: 0 };
        self.next = self.next.max(self.stop_before.map_or(skipped, |stop| skipped.min(stop)));
    }

    /// Raises the watermark: for a record, for idleness, or to the end of time.
    #[inline]
    pub fn raise(&mut self, watermark: Watermark, env: &mut Env) {
        if watermark > self.watermark {
            self.watermark = watermark;
            self.advance(false, env);
        }
    }

    /// Goes on with work that was due and did not fit in an earlier transaction.
    pub fn resume(&mut self, env: &mut Env) {
        self.advance(false, env);
    }

    /// Gives all that the task holds outside its stores. Every commit starts with this.
    pub fn flush(&mut self, env: &mut Env) {
        self.advance(true, env);
    }

    #[inline]
    fn advance(&mut self, commit: bool, env: &mut Env) {
        env.batch.rows.at = (self.id, self.next);
        if !self.is_paused {
            self.graph.advance(self.watermark, commit, env);
        }
    }

    /// Sets aside a row that an outside sink would not take.
    pub fn refuse(&mut self, sink: SinkId, row: &SinkRow<'_>, error: &str, env: &mut Env) {
        let writes = |role| role == Role::Sink(sink) || role == Role::Deliver(sink);
        let index = self.graph.nodes.iter().position(|node| writes(node.head.edges.role));
        let (_, mut out) = self.graph.at(index.expect("the row came from this task"), env);
        out.head.counts.out -= 1;
        let here = FirstTry { partition: self.id.partition, position: row.position };
        let first_try = row.replay.and_then(|replay| replay.first_try).or(Some(here));
        out.env.batch.rows.replay = Some(Replay { first_try });
        out.set_aside(&row.record, Reason::Sink, &error);
        env.batch.rows.replay = None;
        if let Some(Stop::Halt { at, .. }) = &mut env.batch.stop {
            at.get_or_insert((self.id, row.position));
        }
    }

    /// For each step that waits for the watermark, the one at which something next comes out.
    pub fn next_due(&self) -> BTreeMap<String, i64> {
        let due = self.graph.nodes.iter().filter_map(|node| Some((node.head.name, node.keeper()?.back.next_due()?)));
        due.map(|(name, due)| (name.to_owned(), due)).collect()
    }

    /// Whether [`Self::resume`] has work to do.
    pub fn is_behind(&self) -> bool {
        !self.is_paused && self.graph.nodes.iter().any(|node| node.keeper().is_some_and(|keeper| keeper.behind))
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stop_before.is_some_and(|stop| self.next >= stop)
    }

    pub fn next(&self) -> Position {
        self.next
    }

    pub fn watermark(&self) -> Watermark {
        self.watermark
    }

    /// Tells an added partition how far the others have got. Once it is there too, its records can be combined.
    pub fn compare_with_peers(&mut self, highest: Watermark) {
        if self.catching_up && self.watermark > highest {
            self.catching_up = false;
            for node in &mut self.graph.nodes {
                if let Work::Send { catching_up, .. } = &mut node.work {
                    *catching_up = false;
                }
            }
        }
    }

    pub fn progress(&self) -> Progress {
        let upstream = match &self.input {
            Input::Source { .. } => BTreeMap::new(),
            Input::Shuffle(inbox) => inbox.heard(),
        };
        let counts = self.graph.nodes.iter().map(|node| (node.head.counts_key.clone(), node.head.counts)).collect();
        Progress { next: self.next, watermark: self.watermark, upstream, catching_up: self.catching_up, counts }
    }

    pub fn stores(&mut self) -> impl Iterator<Item = (&'p str, &mut Store)> {
        let parts = match &mut self.input {
            Input::Source { .. } => None,
            Input::Shuffle(inbox) => Some((inbox::PARTS, &mut inbox.parts)),
        };
        self.graph.nodes.iter_mut().filter_map(|node| node.store()).chain(parts)
    }
}
