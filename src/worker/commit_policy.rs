//! When a transaction ends: how long it gathers work, and how large it may get.

use super::fault::Fault;
use super::pipeline::Pipeline;

const LEAST_BYTES: usize = 16 << 10;

/// All times are ticks.
pub struct CommitPolicy {
    interval: i64,
    timeout: i64,
    most_bytes: usize,
    /// When the last commit began, and how long it took.
    began: i64,
    took: i64,
    /// What a commit takes however little it holds.
    floor: i64,
    /// How many bytes the last commit's flush added.
    flushed: usize,
}

impl CommitPolicy {
    pub fn new(pipeline: &Pipeline<'_>, ticks: i64) -> Self {
        let (settings, most_bytes) = (&pipeline.plan.settings, pipeline.layout.sizes.transaction_bytes);
        let (interval, timeout) = (settings.commit_interval, settings.transaction_timeout);
        Self { interval, timeout, most_bytes, began: ticks - interval, took: 0, floor: 0, flushed: 0 }
    }

    /// Nothing is known at first of how fast an outside sink is.
    pub fn first_limit(&self, has_outside_sinks: bool) -> usize {
        if has_outside_sinks { self.most_bytes.min(4 * LEAST_BYTES) } else { self.most_bytes }
    }

    /// While input is waiting, at least as long is spent on it as on the last commit. Otherwise a broker that takes
    /// longer than the interval would leave each transaction a single read.
    pub fn due(&self, is_busy: bool) -> i64 {
        let worked = self.began + self.took + self.took.min(self.timeout / 8);
        (self.began + self.interval).max(if is_busy { worked } else { i64::MIN })
    }

    pub fn note_flush(&mut self, bytes: usize) {
        self.flushed = bytes;
    }

    /// At what size a transaction ends. That is early if steps keep much of their work for the flush. Half again past
    /// the limit, a shuffle's messages would go through its topic, and the senders would wait until those were read.
    pub fn room_before_flush(&self, limit: usize) -> usize {
        (limit + limit / 4).saturating_sub(self.flushed).clamp(limit.div_ceil(4), limit)
    }

    pub fn begin_commit(&mut self, ticks: i64) {
        self.began = ticks;
    }

    /// How long the current commit has taken.
    pub fn elapsed(&self, ticks: i64) -> i64 {
        (ticks - self.began).max(0)
    }

    /// Notes the end of a commit of `bytes`, and gives the next limit, such that a slow sink never makes a
    /// transaction time out. Only the time that size adds counts, since a smaller one would not hurry a slow broker.
    pub fn end_commit(&mut self, ticks: i64, bytes: usize, limit: usize) -> usize {
        self.took = ticks - self.began;
        self.floor = if bytes <= 2 * LEAST_BYTES { self.took } else { self.floor.min(self.took) };
        let (added, room) = (self.took - self.floor, self.timeout / 8);
        if added > room || self.took > self.timeout / 2 {
            Self::halved(bytes.max(LEAST_BYTES).min(limit))
        } else if added < room / 2 && self.took < self.timeout / 4 && bytes >= limit {
            (limit * 2).min(self.most_bytes)
        } else {
            limit
        }
    }

    /// The limit after a fault.
    pub fn limit_after(&self, fault: &Fault, limit: usize) -> usize {
        match fault {
            // A transaction that was too large to finish in time would fail in the same way for ever.
            Fault::Abort(_) | Fault::Refused(_) => Self::halved(limit),
            // A held task tries again with a small batch, which costs its sink little.
            Fault::Held => limit.min(self.first_limit(true)),
            Fault::Retry(_) | Fault::Halting | Fault::Fatal(_) => limit,
        }
    }

    fn halved(limit: usize) -> usize {
        (limit / 2).max(LEAST_BYTES).min(limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST_BYTES: usize = 16 << 20;

    fn policy() -> CommitPolicy {
        CommitPolicy { interval: 100, timeout: 10_000, most_bytes: MOST_BYTES, began: 0, took: 0, floor: 0, flushed: 0 }
    }

    /// The limit after many full commits that each take `time` of their size.
    fn settled(first: usize, time: impl Fn(usize) -> i64) -> usize {
        let mut policy = policy();
        (0..100).fold(first, |limit, _| policy.end_commit(time(limit), limit, limit))
    }

    #[test]
    fn a_slow_sink_makes_transactions_small_and_a_slow_broker_does_not() {
        assert_eq!(settled(MOST_BYTES, |_| 1_800), MOST_BYTES);
        assert_eq!(settled(MOST_BYTES, |bytes| bytes as i64 / 1_000), 1 << 20);
        assert_eq!(settled(4 * LEAST_BYTES, |bytes| bytes as i64 / 4), LEAST_BYTES);
    }

    #[test]
    fn a_slow_commit_puts_the_next_off_only_while_input_is_waiting() {
        let mut policy = policy();
        policy.end_commit(300, 0, MOST_BYTES);
        assert_eq!((policy.due(false), policy.due(true)), (100, 600));
    }

    #[test]
    fn a_transaction_leaves_room_for_a_large_flush_and_still_takes_input() {
        let mut policy = policy();
        let rooms = [0, 250, 750, 5_000].map(|flushed| {
            policy.note_flush(flushed);
            policy.room_before_flush(1_000)
        });
        assert_eq!(rooms, [1_000, 1_000, 500, 250]);
    }
}
