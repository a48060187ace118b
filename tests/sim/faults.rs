//! The faults of one history: which kinds it has, how many, and when each strikes.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::fake::Point;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    /// The call fails, before or after it has had its effect.
    Error,
    /// The worker stands still, perhaps past its session and its transaction.
    Freeze,
    /// Its process is killed, and comes back sooner or later with whatever is left of its local store.
    Crash,
    /// Its process gets SIGTERM, and comes back.
    Stop,
    /// The group drops it without a word.
    Expel,
    Rebalance,
    /// A process is added.
    Grow,
    /// Every process is killed, for so long that the group's offsets expire.
    Outage,
    /// The local store is damaged while in use, or fails.
    Disk,
    /// The worker stands still until a script lets it go on.
    Pause,
}

pub struct FaultSchedule {
    kinds: Vec<Injection>,
    /// Calls at this point are struck far more often than the others.
    weak_point: Point,
    one_in: u32,
    pub left: u32,
    pub struck: u32,
    /// What a script has in store for a worker, the next time that it gets to a point.
    pub traps: BTreeMap<String, (Point, Injection)>,
}

impl FaultSchedule {
    pub fn calm() -> Self {
        Self { kinds: Vec::new(), weak_point: Point::Poll, one_in: 1, left: 0, struck: 0, traps: BTreeMap::new() }
    }

    /// Each history has only some kinds, since a mix of all would keep any one from piling up.
    pub fn random(rng: &mut Rng) -> Self {
        use Injection::*;
        use Point::*;
        let all = [
            Error, Error, Freeze, Freeze, Freeze, Freeze, Crash, Crash, Stop, Expel, Expel, Rebalance, Grow, Outage,
            Disk,
        ];
        let points = [
            Poll,
            Polled,
            Fence,
            Offsets,
            StateBounds,
            InputBounds,
            Send,
            CommitStart,
            CommitOffsetsSent,
            CommitEnd,
            CommitReply,
            SinkWrite,
            SinkPrepare,
            SinkPrepared,
            SinkCommit,
            SinkSweep,
        ];
        Self {
            kinds: (0..rng.usize(1..=5)).map(|_| all[rng.usize(..all.len())]).collect(),
            weak_point: points[rng.usize(..points.len())],
            one_in: [100, 300, 1_000][rng.usize(..3)],
            left: rng.u32(1..=12),
            struck: 0,
            traps: BTreeMap::new(),
        }
    }

    pub fn strike(&mut self, worker: &str, point: Point, rng: &mut Rng) -> Option<Injection> {
        if self.traps.get(worker).is_some_and(|(at, _)| *at == point) {
            return self.traps.remove(worker).map(|(_, injection)| injection);
        }
        let weight = match point {
            _ if point == self.weak_point => 30,
            Point::Poll | Point::Polled | Point::Read | Point::StateBounds | Point::InputBounds => 1,
            _ => 4,
        };
        if self.left == 0 || rng.u32(..self.one_in) >= weight {
            return None;
        }
        (self.left, self.struck) = (self.left - 1, self.struck + 1);
        Some(self.kinds[rng.usize(..self.kinds.len())])
    }
}
