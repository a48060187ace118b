//! The last minutes of one process, for the charts of the page. Taking a point asks nothing of Kafka.

use std::collections::VecDeque;

use serde::Serialize;

use crate::model::event_time::WallTime;
use crate::plan::Plan;
use crate::worker::shared::OffsetsSnapshot;
use crate::worker::status::Totals;

/// The milliseconds between two points.
pub const STEP: u64 = 2_000;
const POINTS: usize = 150;

#[derive(Default)]
pub struct History {
    pub points: VecDeque<Point>,
    /// The time, the records read and written, the commits, and their milliseconds.
    last: Option<(WallTime, [u64; 4])>,
}

#[derive(Serialize)]
pub struct Point {
    at: i64,
    lag: i64,
    /// `read` and `written` are in records a second.
    read: f64,
    written: f64,
    /// The mean, if there was a commit.
    commit_ms: Option<f64>,
}

impl History {
    pub fn add(&mut self, plan: &Plan, snapshot: &OffsetsSnapshot, totals: &Totals, now: WallTime) {
        let of = |kind| totals.counts.iter().filter(move |(key, _)| key.starts_with(kind)).map(|(_, counts)| counts);
        let (read, written) =
            (of("sources.").map(|counts| counts.taken).sum(), of("sinks.").map(|counts| counts.out).sum());
        let sums = [read, written, totals.commits.iter().sum(), totals.commit_millis];
        let Some((then, before)) = self.last.replace((now, sums)) else { return };
        let [read, written, commits, millis] =
            std::array::from_fn(|index| sums[index].saturating_sub(before[index]) as f64);
        let sources = snapshot.tasks.iter().filter(|(id, _)| id.stage < plan.sources.len());
        let lag = sources.filter_map(|(_, offsets)| Some((offsets.end - offsets.next()?).max(0))).sum();
        let seconds = now.since(then).max(1) as f64 / 1_000.0;
        if self.points.len() == POINTS {
            self.points.pop_front();
        }
        let commit_ms = (commits > 0.0).then(|| millis / commits);
        self.points.push_back(Point { at: now.0, lag, read: read / seconds, written: written / seconds, commit_ms });
    }
}
