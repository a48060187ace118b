//! Sends one batch: decides which rows are in flight, which back off, and when the receiver is having an outage.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::pool::{Outcome, Post, RequestPool};
use crate::engine::Position;
use crate::engine::rows::SinkRow;
use crate::sinks::heartbeat::{self, Heartbeat};
use crate::worker::Fault;
use crate::worker::hold::RefusalRun;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A row that has failed for this long holds its task, which shows the offset and the cause in the status.
const LONGEST_FAILURE: Duration = Duration::from_secs(10);
/// How long a 409 is taken to mean that a request which was never answered is still at work.
const LONGEST_CONFLICT: Duration = Duration::from_secs(60);
/// How often a row is sent again before a 409 or a denial makes it a dead letter.
const CONFIRMATIONS: u32 = 3;
/// A denial is far more often an outage than a bad record, so it counts as this many refusals.
const DENIAL_WEIGHT: u64 = 10;
/// After this many denials, a row is bad if the receiver has accepted the last row of the batch.
const DENIALS_OF_A_BAD_ROW: u32 = 5;
/// How many rows from the end of the batch are tried during a run of refusals, to see whether the run is all there is.
const PROBES: u32 = 3;

/// What is known of one row. It outlives an abort.
#[derive(Default)]
pub struct Delivery {
    /// `Err` holds the reason for a dead letter.
    verdict: Option<Result<(), String>>,
    denials: u32,
    /// The requests that may still be at work in the receiver.
    unanswered: u32,
}

/// How the worker wants the refusals of one batch treated.
pub struct Terms {
    /// How many of the first rows a user has released from any hold.
    pub released: usize,
    /// Whether a refused row stops the pipeline.
    pub halts: bool,
    /// How long an earlier owner's request for one of the rows may still be at work.
    pub handover: Duration,
}

pub enum Ending {
    /// The index and the reason of each row that was refused. All the others were accepted.
    Settled(Vec<(usize, String)>),
    /// The first row that is still to be delivered, and the receiver's latest complaint.
    Outage(Position, String),
}

/// The rows of one Kafka key, which are sent one after another. A row with no key is a chain of its own.
type Chain = VecDeque<usize>;

/// A chain that is being sent. A chain that backs off keeps its lane, so a receiver that is down gets few requests.
#[derive(Default)]
struct Lane {
    chain: Chain,
    /// When the request that is in flight was sent.
    in_flight: Option<Instant>,
    /// These four are about the chain's first row.
    retries: u32,
    first_failure: Option<Instant>,
    not_before: Option<Instant>,
    /// The row was denied, and the receiver then accepted a newer request.
    is_suspect: bool,
}

pub struct Round<'a> {
    sink: &'a str,
    pool: &'a RequestPool,
    rows: &'a [SinkRow<'a>],
    deliveries: &'a mut BTreeMap<Position, Delivery>,
    terms: Terms,
    waiting: VecDeque<Chain>,
    /// The chains that were denied, each with the time of the denial, and those that are to be tried again.
    denied: Vec<(Chain, Instant)>,
    suspects: Vec<Chain>,
    run: RefusalRun,
    /// The refusals of the current run. They are not remembered, so that the rows are sent again after a hold.
    recent: BTreeMap<usize, String>,
    probes_left: u32,
    complaint: String,
}

impl<'a> Round<'a> {
    pub fn new(
        (sink, pool): (&'a str, &'a RequestPool),
        rows: &'a [SinkRow<'a>],
        deliveries: &'a mut BTreeMap<Position, Delivery>,
        terms: Terms,
    ) -> Self {
        let (mut waiting, mut by_key) = (VecDeque::new(), HashMap::new());
        for (index, row) in rows.iter().enumerate() {
            if deliveries.entry(row.position).or_default().verdict.is_none() {
                let chain = row.record.key.map_or(waiting.len(), |key| *by_key.entry(key).or_insert(waiting.len()));
                if chain == waiting.len() {
                    waiting.push_back(Chain::new());
                }
                waiting[chain].push_back(index);
            }
        }
        let (denied, suspects, run, recent, complaint) = Default::default();
        let probes_left = PROBES;
        Self { sink, pool, rows, deliveries, terms, waiting, denied, suspects, run, recent, probes_left, complaint }
    }

    pub fn run(
        mut self,
        concurrency: usize,
        post: impl Fn(&SinkRow<'_>) -> Post,
        heartbeat: &mut Heartbeat<'_>,
    ) -> Result<Ending, Fault> {
        let (reply, outcomes) = channel();
        let reply = Arc::new(reply);
        let mut lanes: Vec<_> = std::iter::repeat_with(Lane::default).take(concurrency).collect();
        loop {
            let (now, paused_until) = (Instant::now(), self.pool.paused_until());
            let mut wake = now + heartbeat::INTERVAL;
            for (number, lane) in lanes.iter_mut().enumerate().filter(|(_, lane)| lane.in_flight.is_none()) {
                if self.has_given_up() {
                    break;
                }
                if lane.chain.is_empty() {
                    *lane = self.next_lane();
                }
                match (lane.chain.front(), lane.not_before.max(paused_until)) {
                    (None, _) => {}
                    (Some(_), Some(later)) if later > now => wake = wake.min(later),
                    (Some(&index), _) => {
                        self.pool.send(post(&self.rows[index]), number, &reply);
                        self.delivery(index).unanswered += 1;
                        self.probes_left -= u32::from(self.run.is_outage() && lane.retries == 0);
                        lane.in_flight = Some(now);
                    }
                }
            }
            if lanes.iter().all(|lane| lane.in_flight.is_none() && (lane.chain.is_empty() || self.has_given_up())) {
                return Ok(self.end());
            }
            if let Ok((number, outcome)) = outcomes.recv_timeout(wake - now) {
                self.note(&mut lanes[number], outcome);
            }
            heartbeat.beat()?;
        }
    }

    fn has_given_up(&self) -> bool {
        self.run.is_outage() && self.probes_left == 0
    }

    fn delivery(&mut self, index: usize) -> &mut Delivery {
        self.deliveries.get_mut(&self.rows[index].position).expect("every row has one")
    }

    fn next_lane(&mut self) -> Lane {
        if let Some(chain) = self.suspects.pop() {
            return Lane { chain, is_suspect: true, ..Lane::default() };
        }
        let chain = if self.run.is_outage() { self.waiting.pop_back() } else { self.waiting.pop_front() };
        Lane { chain: chain.unwrap_or_default(), ..Lane::default() }
    }

    fn note(&mut self, lane: &mut Lane, outcome: Outcome) {
        let (index, sent) = (lane.chain[0], lane.in_flight.take().expect("it was in flight"));
        let (is_released, failing_for) = (index < self.terms.released, lane.first_failure.map(|first| first.elapsed()));
        let ends_well = self.delivery(self.rows.len() - 1).verdict == Some(Ok(()));
        let delivery = self.delivery(index);
        delivery.unanswered -= u32::from(!matches!(outcome, Outcome::Failed(_)));
        let is_suspect = lane.is_suspect || (ends_well && delivery.denials >= DENIALS_OF_A_BAD_ROW);
        let conflict_lasts = if delivery.unanswered > 0 { LONGEST_CONFLICT } else { self.terms.handover };
        let is_confirmed = lane.retries >= CONFIRMATIONS;
        match outcome {
            Outcome::NotSent => {}
            Outcome::Accepted => self.accept(lane, sent),
            Outcome::Conflict(why) if !is_confirmed || failing_for < Some(conflict_lasts) => self.retry(lane, &why),
            Outcome::Failed(why) if failing_for < Some(LONGEST_FAILURE) => self.retry(lane, &why),
            Outcome::Failed(why) if !is_released => {
                (self.complaint, self.probes_left, *lane) = (why, 0, Lane::default());
                self.run = RefusalRun::OUTAGE;
            }
            Outcome::Denied(why) if !is_released && !is_suspect => {
                self.delivery(index).denials += 1;
                self.denied.push((std::mem::take(lane).chain, Instant::now()));
                self.run.note_refused(DENIAL_WEIGHT);
                self.complaint = why;
            }
            Outcome::Denied(why) if !is_released && !is_confirmed => self.retry(lane, &why),
            Outcome::Refused(why) | Outcome::Conflict(why) | Outcome::Denied(why) | Outcome::Failed(why) => {
                // A replayed dead letter has been refused before, so a second refusal is no sign of an outage.
                let is_expected = is_released || self.rows[index].replay.is_some();
                self.run.note_refused(u64::from(!is_expected && !self.terms.halts));
                self.complaint.clone_from(&why);
                self.recent.insert(index, why);
                lane.advance();
            }
        }
    }

    fn accept(&mut self, lane: &mut Lane, sent: Instant) {
        self.delivery(lane.chain[0]).verdict = Some(Ok(()));
        lane.advance();
        self.run.note_accepted(1);
        self.probes_left = PROBES;
        // Only a request that was sent after a denial shows that the receiver has not begun to deny everything.
        self.suspects.extend(self.denied.extract_if(.., |(_, at)| *at <= sent).map(|(chain, _)| chain));
        if self.run.is_empty() {
            for (index, why) in std::mem::take(&mut self.recent) {
                self.delivery(index).verdict = Some(Err(why));
            }
        }
    }

    fn retry(&self, lane: &mut Lane, why: &str) {
        let (now, longest) = (Instant::now(), LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << lane.retries.min(10))));
        lane.not_before = Some(now + longest.mul_f64(0.5 + fastrand::f64() / 2.0));
        lane.first_failure.get_or_insert(now);
        lane.retries += 1;
        if self.pool.may_warn() {
            tracing::warn!("sink {} is waiting, and will try again: {}", self.sink, crate::model::redact::values(why));
        }
    }

    fn end(mut self) -> Ending {
        let verdicts = || self.rows.iter().map(|row| &self.deliveries[&row.position].verdict).enumerate();
        let mut open = verdicts().filter(|(_, verdict)| verdict.is_none()).map(|(index, _)| index).peekable();
        if let Some(&first) = open.peek()
            && open.any(|index| !self.recent.contains_key(&index))
        {
            return Ending::Outage(self.rows[first].position, self.complaint);
        }
        self.recent.extend(verdicts().filter_map(|(index, verdict)| Some((index, verdict.clone()?.err()?))));
        Ending::Settled(self.recent.into_iter().collect())
    }
}

impl Lane {
    /// Goes on to the next row of the chain.
    fn advance(&mut self) {
        self.chain.pop_front();
        *self = Self { chain: std::mem::take(&mut self.chain), ..Self::default() };
    }
}
