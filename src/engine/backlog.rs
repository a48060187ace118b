//! The work that a task has begun and that did not fit in a transaction.
//!
//! Records go through a task's nodes depth first. Once a step suspends, each call further up the stack adds what it
//! had left to do, so the backlog is in the order in which the work would have run. Results are therefore the same
//! wherever transactions end. A task takes no input while it has a backlog, and that bounds the backlog's size.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::event_time::Watermark;
use crate::model::wire::Malformed;
use crate::state::Store;

/// The name of the backlog's store. No step can have it.
pub const STORE: &str = ".backlog";
/// The key of the list of all the work, as JSON. The bytes of each entry have a row of their own, written only once.
const INDEX: &[u8] = b"index";

/// In the order in which one node must do them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// To give the changed results that a commit had no room for.
    Flush,
    /// To take a shuffle entry, as a keyed operator.
    ShuffleRecord,
    /// To take a record on the left side, or the only one.
    Record,
    RightRecord,
    /// To read a shuffle message that skipped its topic.
    Message,
}

#[derive(Serialize, Deserialize)]
pub struct Deferred {
    /// The node's component, since an edit may change the node's index.
    pub component: String,
    #[serde(skip)]
    pub node: usize,
    pub work: Work,
    /// The node's watermark stays here until the work is done, or the work's records would be late.
    pub watermark: Watermark,
    /// Where the step is to go on, if it has begun.
    pub cursor: Option<Vec<u8>>,
    /// The key of the row that holds `bytes`, once there is one.
    pub row: Option<u64>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

pub type Queue = VecDeque<Deferred>;

/// Adds work to a queue. What a keyed step held for the commit is older than the records that wait at that step, so
/// it goes before them, and after the results that the step has already given.
pub fn defer(queue: &mut Queue, new: Deferred) {
    let follows = |old: &Deferred| old.node < new.node || (old.node == new.node && old.work > new.work);
    let place = if new.work <= Work::ShuffleRecord { queue.iter().position(follows) } else { None };
    if new.work != Work::Flush || !queue.iter().any(|old| (old.node, old.work) == (new.node, new.work)) {
        queue.insert(place.unwrap_or(queue.len()), new);
    }
}

pub struct Backlog {
    pub queue: Queue,
    /// Changed only by [`Self::save`], so a task that keeps no other state can work while a commit is in flight.
    pub store: Store,
    rows: BTreeSet<u64>,
}

impl Backlog {
    pub fn new(store: Store) -> Self {
        Self { store, queue: Queue::new(), rows: BTreeSet::new() }
    }

    /// Reads the store after a restore. `find` gives the index of a component's node.
    pub fn load(&mut self, find: impl Fn(&str) -> Option<usize>) -> Result<(), Malformed> {
        let Some(index) = self.store.get(INDEX) else { return Ok(()) };
        let mut queue: Queue = serde_json::from_slice(index.value).map_err(|_| Malformed)?;
        for deferred in &mut queue {
            let row = deferred.row.ok_or(Malformed)?;
            deferred.node = find(&deferred.component).ok_or(Malformed)?;
            deferred.bytes = self.store.get(&row.to_be_bytes()).ok_or(Malformed)?.value.to_vec();
            self.rows.insert(row);
        }
        self.queue = queue;
        Ok(())
    }

    pub fn save(&mut self) {
        if self.queue.is_empty() && self.rows.is_empty() {
            return;
        }
        let unsaved = self.queue.iter_mut().filter(|deferred| deferred.row.is_none());
        for (row, deferred) in (self.rows.last().map_or(0, |last| last + 1)..).zip(unsaved) {
            self.store.put(&row.to_be_bytes(), &deferred.bytes, None);
            deferred.row = Some(row);
        }
        let rows = self.queue.iter().filter_map(|deferred| deferred.row).collect();
        for done in self.rows.difference(&rows) {
            self.store.delete(&done.to_be_bytes());
        }
        self.rows = rows;
        match self.queue.is_empty() {
            true => self.store.delete(INDEX),
            false => self.store.put(INDEX, &serde_json::to_vec(&self.queue).expect("the queue is plain data"), None),
        }
    }
}
