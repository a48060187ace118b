//! Writes a commit's rows to the outside sinks, in an order that keeps the foreign keys between their tables.
//!
//! A row waits for the earlier rows of its sink's parents, and a delete for the earlier rows of its sink's children.
//! Everything else goes as soon as it can, so rows with no deletes among them take one write for each sink and task.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::engine::rows::{Rows, SinkRow};
use crate::engine::{Position, TaskId};
use crate::plan::SinkId;

/// For each sink, what [`super::sink::Sink::parents`] gave.
pub type Parents = BTreeMap<SinkId, Vec<SinkId>>;

/// A total order of rows. Tasks are merged by event time, and the rows of one record are ordered by their tables.
type Rank = (i64, TaskId, Position, isize, SinkId);

struct Queue<'a> {
    sink: SinkId,
    task: TaskId,
    rows: Vec<SinkRow<'a>>,
    ranks: Vec<Rank>,
    written: usize,
}

/// Calls `write` with each stretch of a sink's rows from one task, and with the index of the first among that task's.
pub fn each_write<E>(
    rows: &Rows,
    parents: &Parents,
    mut write: impl FnMut(SinkId, TaskId, &[SinkRow<'_>], usize) -> Result<(), E>,
) -> Result<(), E> {
    let is_parent = |parent: SinkId, child: SinkId| parents.get(&child).is_some_and(|all| all.contains(&parent));
    let sinks: BTreeSet<_> = rows.writers().map(|(sink, _)| sink).collect();
    let mut queues = Vec::new();
    for (sink, task) in rows.writers() {
        match sinks.iter().any(|&other| is_parent(other, sink) || is_parent(sink, other)) {
            true => queues.push(Queue { sink, task, rows: rows.of(sink, task), ranks: Vec::new(), written: 0 }),
            false => write(sink, task, &rows.of(sink, task), 0)?,
        }
    }
    let depths: BTreeMap<_, _> = sinks.iter().map(|&sink| (sink, count_ancestors(parents, sink))).collect();
    rank(&mut queues, &depths);
    queues.sort_by_key(|queue| depths[&queue.sink]);
    // The row of the lowest rank never waits, so each round writes something.
    while queues.iter().any(|queue| queue.written < queue.rows.len()) {
        let children_first = (0..queues.len()).rev().map(|at| (at, true));
        for (at, only_deletes) in children_first.chain((0..queues.len()).map(|at| (at, false))) {
            let stretch = free_rows(&queues, at, only_deletes, &is_parent);
            let queue = &mut queues[at];
            queue.written = stretch.end;
            if !stretch.is_empty() {
                write(queue.sink, queue.task, &queue.rows[stretch.clone()], stretch.start)?;
            }
        }
    }
    Ok(())
}

/// It is the same for all the sinks of a cycle.
fn count_ancestors(parents: &Parents, sink: SinkId) -> isize {
    let (mut seen, mut open) = (BTreeSet::from([sink]), vec![sink]);
    while let Some(child) = open.pop() {
        open.extend(parents.get(&child).into_iter().flatten().filter(|&&parent| seen.insert(parent)));
    }
    seen.len() as isize
}

fn rank(queues: &mut [Queue<'_>], depths: &BTreeMap<SinkId, isize>) {
    let all =
        queues.iter().flat_map(|queue| queue.rows.iter().map(|row| ((queue.task, row.position), row.record.time.0)));
    let mut times: BTreeMap<_, _> = all.collect();
    // Time is made to rise within a task, so that it never goes against the order of a partition.
    let mut latest = BTreeMap::new();
    for ((task, _), time) in &mut times {
        *time = *latest.entry(*task).and_modify(|latest| *latest = i64::max(*latest, *time)).or_insert(*time);
    }
    for Queue { sink, task, rows, ranks, .. } in queues {
        let depth = |row: &SinkRow<'_>| if row.deletes() { -depths[sink] } else { depths[sink] };
        *ranks =
            rows.iter().map(|row| (times[&(*task, row.position)], *task, row.position, depth(row), *sink)).collect();
    }
}

/// The next rows of a queue that wait for no other.
fn free_rows(
    queues: &[Queue<'_>],
    at: usize,
    only_deletes: bool,
    is_parent: &impl Fn(SinkId, SinkId) -> bool,
) -> Range<usize> {
    let Queue { sink, rows, ranks, written, .. } = &queues[at];
    let next_of = |is_related: &dyn Fn(SinkId) -> bool| {
        queues.iter().filter(|other| is_related(other.sink)).filter_map(|other| other.ranks.get(other.written)).min()
    };
    let (parent, child) = (next_of(&|other| is_parent(other, *sink)), next_of(&|other| is_parent(*sink, other)));
    let is_free = |&row: &usize| match rows[row].deletes() {
        true => child.is_none_or(|next| ranks[row] < *next),
        false => !only_deletes && parent.is_none_or(|next| ranks[row] < *next),
    };
    *written..written + (*written..rows.len()).take_while(is_free).count()
}
