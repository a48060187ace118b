//! Watermark alignment. A source's task is compared with its peers, the tasks that feed the same steps, to tell when
//! it is idle and when it is too far ahead.

use std::collections::VecDeque;

use super::shared::OffsetsSnapshot;
use crate::engine::TaskId;
use crate::model::event_time::Watermark;
use crate::model::sizes::Sizes;
use crate::plan::Source;

/// How many samples a task may be ahead of one on the same worker, and of one that is known only from snapshots.
const LOCAL_LEAD: usize = 16;
const REMOTE_LEAD: usize = 128;

pub struct WatermarkAlignment {
    /// The tick of the last record, or of the task's start here.
    last_record: i64,
    /// While idle, the snapshot that last found it so, and whether every peer was idle too.
    idle: Option<(i64, bool)>,
    /// Newest first.
    samples: VecDeque<Watermark>,
    records: u32,
    records_per_sample: u32,
    paused: bool,
}

/// Another task whose watermark meets this one's.
#[derive(Clone, Copy)]
pub struct Peer {
    pub watermark: Watermark,
    pub idle: bool,
    pub has_backlog: bool,
    /// Whether the peer is on this worker, so that the other fields are current.
    pub is_local: bool,
}

impl WatermarkAlignment {
    pub fn new(ticks: i64, sizes: &Sizes) -> Self {
        let records_per_sample = sizes.records_per_sample;
        Self { last_record: ticks, idle: None, samples: VecDeque::new(), records: 0, records_per_sample, paused: false }
    }

    #[inline]
    pub fn note_record(&mut self, ticks: i64, watermark: Watermark) {
        self.last_record = ticks;
        self.idle = None;
        self.records += 1;
        if self.records == self.records_per_sample {
            self.records = 0;
            self.samples.truncate(REMOTE_LEAD);
            self.samples.push_front(watermark);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.idle.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Decides from a new snapshot whether the task is idle. If so, gives what its watermark is raised to.
    pub fn judge_idleness(
        &mut self,
        source: &Source,
        (id, next, own): (TaskId, i64, Watermark),
        snapshot: &OffsetsSnapshot,
        peers: &[Peer],
    ) -> Option<Watermark> {
        // Only an end offset that was read after the quiet time counts. A worker that was frozen or cut off has heard
        // nothing either, and an open transaction can hide a backlog.
        let quiet = source.idle_after.is_some_and(|after| snapshot.taken >= self.last_record + after);
        let was_idle = self.idle.take();
        if !quiet || snapshot.tasks.get(&id)?.end > next {
            return None;
        }
        let peers = peers.iter().filter(|peer| peer.watermark != Watermark::END);
        let lowest_busy = peers.clone().filter(|peer| !peer.idle).map(|peer| peer.watermark).min();
        self.idle = Some((snapshot.taken, lowest_busy.is_none()));
        let by_clock = match was_idle {
            Some((since, true)) if source.advance_when_idle && own != Watermark::NONE => {
                Watermark(own.0.saturating_add(snapshot.taken - since))
            }
            _ => own,
        };
        lowest_busy.or_else(|| peers.map(|peer| peer.watermark).chain([by_clock]).max())
    }

    /// Pauses a task whose recent records were all ahead of a peer with a backlog, since they would only pile up in
    /// state. The lead is counted in records, because that is what takes memory, however dense event time is.
    /// The task that is furthest behind never pauses, and no task waits for a peer with nothing to read.
    pub fn judge_lead(&mut self, peers: &[Peer]) {
        self.paused = peers.iter().filter(|peer| peer.has_backlog).any(|peer| {
            let lead = if peer.is_local { LOCAL_LEAD } else { REMOTE_LEAD };
            self.samples.get(if self.paused { lead / 4 } else { lead }).is_some_and(|&then| then > peer.watermark)
        });
    }
}
