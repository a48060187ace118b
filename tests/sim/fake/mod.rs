//! The worker's ports, in memory. They hold what we believe about Kafka, a disk and a database.

pub mod broker;
pub mod cache;
pub mod client;
pub mod fetcher;
pub mod group;
pub mod member;
pub mod producer;
pub mod sink;

/// A place in a call to a port at which anything may happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// Before the group is asked, and before the worker has its answer.
    Poll,
    Polled,
    Fence,
    Offsets,
    StateBounds,
    InputBounds,
    Read,
    Send,
    /// In a commit: before its offsets are sent, before the request to end it, and before the reply to that.
    CommitStart,
    CommitOffsetsSent,
    CommitEnd,
    CommitReply,
    SinkWrite,
    SinkPrepare,
    SinkPrepared,
    SinkCommit,
    SinkSweep,
}

/// The rest of the world, as one worker's ports meet it.
pub trait Scheduler {
    /// Lets the others run, perhaps for very long or for ever. Says whether the call then fails.
    fn fails_at(&self, point: Point) -> bool;
    fn wait(&self, millis: i64);
}
