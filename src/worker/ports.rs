//! All that a worker knows of the world: three Kafka clients, a local cache and a clock. Outside sinks are in
//! [`super::sink`], and the schema registry is in [`super::schemas`].

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use super::fault::Fault;
use crate::engine::TaskId;
use crate::engine::batch::{Message, Topic};
use crate::engine::limits::Limits;
use crate::model::event_time::WallTime;
use crate::model::record::Record;
use crate::state::disk::Disk;

/// A partition that a worker can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Input(TaskId),
    State(TaskId),
    /// A source's partition, read by the table loader whoever owns its task.
    Table(TaskId),
    /// The state partition of such a task, read for its copy of the table's rows.
    TableCopy(TaskId),
}

impl Feed {
    pub fn partition(self) -> (Topic, i32) {
        match self {
            Self::Input(task) | Self::Table(task) => (Topic::Input(task.stage), task.partition),
            Self::State(task) | Self::TableCopy(task) => (Topic::State(task.stage), task.partition),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// A committed message.
    Message(&'a Record<'a>),
    /// Every committed message before this offset has been given. An open transaction may hide more.
    End(i64),
}

pub enum Change {
    /// There is a new generation, in which the worker's tasks are exactly these. Generations in between go untold, so
    /// another worker may have had any of them meanwhile.
    Assigned(Vec<TaskId>),
    /// The group waits for [`Group::rejoin`] before it begins the next generation.
    Rebalancing,
    /// The group has dropped the worker, and others may have its tasks. It too must be answered by [`Group::rejoin`].
    Lost,
}

/// A task's offset in the consumer group, and the text stored beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupOffset {
    pub offset: i64,
    pub metadata: String,
}

/// A partition's first offset, and its true high watermark, which is past any open transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub start: i64,
    pub end: i64,
}

/// The offset after the last record that was read from a partition, and the epoch of the leader that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LastRead {
    pub end: i64,
    pub leader_epoch: i32,
}

pub struct Clients<G, F, P> {
    pub group: G,
    pub fetcher: F,
    pub producer: P,
}

/// A static member of the pipeline's consumer group. It reads nothing.
pub trait Group {
    /// Names this member and one generation of the group. The broker refuses a commit that names an old one.
    type Generation;

    /// Keeps the membership alive, and reports what the group has decided.
    fn poll(&mut self) -> Result<Option<Change>, Fault>;
    fn rejoin(&mut self);
    /// The generation of the last assignment, unless it is known to be over.
    fn generation(&self) -> Option<Self::Generation>;
    /// The group's offsets once no transaction that holds any of them is in flight. Until then, `Retry`.
    fn stable_offsets(&mut self, tasks: &[TaskId]) -> Result<Vec<Option<GroupOffset>>, Fault>;
}

/// Reads committed messages from the partitions that the worker names.
pub trait Fetcher {
    fn bounds(&mut self, feeds: &[Feed]) -> Result<Vec<Bounds>, Fault>;

    /// Makes reading a source's partition fail if it was truncated: fatally, if that was before `committed`.
    fn guard_source(&mut self, task: TaskId, committed: i64, last_read: Option<LastRead>);
    /// What [`Self::guard_source`] needs in order to cover all that has been read so far.
    fn last_read(&self, task: TaskId) -> Option<LastRead>;

    fn start(&mut self, feed: Feed, offset: i64) -> Result<(), Fault>;
    fn stop(&mut self, feed: Feed);
    /// Gives some events to `each`, in order for each feed, for as long as it returns true.
    /// Waits up to `wait` milliseconds if there are none.
    fn read(&mut self, wait: i64, each: impl FnMut(Feed, Event<'_>) -> bool) -> Result<(), Fault>;
    /// As [`Self::read`], but only for `feeds`, which are sorted, and for no longer than `goes_on`.
    fn read_while(
        &mut self,
        goes_on: &dyn Fn() -> bool,
        feeds: &[Feed],
        each: impl FnMut(Feed, Event<'_>) -> bool,
    ) -> Result<(), Fault>;

    /// Gives `each` the committed dead letters in a range of one partition, in order, and maybe some after it.
    fn dead_letters(&mut self, partition: i32, range: Bounds, each: impl FnMut(Record<'_>)) -> Result<(), Fault>;
}

/// A transactional producer with a stable id. After any error, [`Self::init`] must come before the next message.
pub trait TxnProducer {
    type Generation;

    /// Fences every earlier producer with this id, which ends any transaction that one left open.
    fn init(&mut self) -> Result<(), Fault>;
    /// Asks the cluster again what its topics will take, and these that records have chosen.
    fn limits(&mut self, routes: &[&str]) -> Result<Limits, Fault>;

    /// Adds a message to the transaction, which begins with the first.
    fn send(&mut self, message: &Message<'_>) -> Result<(), Fault>;
    /// Waits until the broker has taken every message so far.
    fn flush(&mut self) -> Result<(), Fault>;

    /// Starts to commit the transaction with these offsets. [`Self::await_commit`] must come before any other write.
    fn begin_commit(&mut self, offsets: Vec<(TaskId, GroupOffset)>, generation: Self::Generation) -> Result<(), Fault>;
    fn is_commit_pending(&self) -> bool;
    /// After an error **the outcome is unknown**, and only a recovery can tell it.
    fn await_commit(&mut self) -> Result<(), Fault>;
}

/// The local store: a copy of committed state, which may be stale, damaged or gone at any time.
pub trait Cache: Sync {
    /// Opens the part that has this name. Whoever had it open before can no longer change it.
    fn open(&self, name: &str) -> Box<dyn TaskStore>;
}

/// One task's part of the local store.
pub trait TaskStore: Send {
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;
    /// Sets and deletes keys, atomically.
    fn apply(&mut self, changes: &[(String, Option<Vec<u8>>)]) -> io::Result<()>;
    fn disk(&self) -> Box<dyn Disk>;
    /// Deletes the files of [`Self::disk`] that are not named here.
    fn keep_files(&mut self, files: &BTreeSet<u64>) -> io::Result<()>;
    fn wipe(&mut self) -> io::Result<()>;
}

pub trait Clock {
    fn now(&self) -> WallTime;
    /// Milliseconds on a clock that is never set, and that the whole process shares.
    fn ticks(&self) -> i64;
    fn sleep(&self, millis: i64);
}
