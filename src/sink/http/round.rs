//! Gets one batch answered: what is in flight, what waits for its turn, and what backs off.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::couriers::{Answer, Couriers, Post};
use crate::sink::pulse::{self, Pulse};
use crate::worker::Fault;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

pub struct Round<'a> {
    sink: &'a str,
    couriers: &'a Couriers,
    /// The rows of each Kafka key, which are sent one after another. A row with no key is a chain of its own.
    chains: VecDeque<VecDeque<usize>>,
}

/// A chain that is being sent. One that backs off keeps its lane, so a receiver that is down gets few requests.
#[derive(Default)]
struct Lane {
    chain: VecDeque<usize>,
    failures: u32,
    in_flight: bool,
    not_before: Option<Instant>,
}

impl<'a> Round<'a> {
    /// Takes the index and the Kafka key of each row.
    pub fn new<'r>(
        sink: &'a str,
        couriers: &'a Couriers,
        rows: impl Iterator<Item = (usize, Option<&'r [u8]>)>,
    ) -> Self {
        let (mut chains, mut by_key) = (VecDeque::new(), HashMap::new());
        for (index, key) in rows {
            let chain = key.map_or(chains.len(), |key| *by_key.entry(key).or_insert(chains.len()));
            if chain == chains.len() {
                chains.push_back(VecDeque::new());
            }
            chains[chain].push_back(index);
        }
        Self { sink, couriers, chains }
    }

    /// Calls `settle` for each row once it is taken or refused. Only the worker can make it give up.
    pub fn run(
        mut self,
        concurrency: usize,
        post: impl Fn(usize) -> Post,
        mut settle: impl FnMut(usize, Option<String>),
        pulse: &mut Pulse<'_>,
    ) -> Result<(), Fault> {
        let (reply, answers) = channel();
        let reply = Arc::new(reply);
        let mut lanes: Vec<_> = std::iter::repeat_with(Lane::default).take(concurrency).collect();
        loop {
            let (now, paused_until) = (Instant::now(), self.couriers.paused_until());
            let mut wake = now + pulse::INTERVAL;
            for (number, lane) in lanes.iter_mut().enumerate().filter(|(_, lane)| !lane.in_flight) {
                if lane.chain.is_empty() {
                    lane.chain = self.chains.pop_front().unwrap_or_default();
                }
                match (lane.chain.front(), lane.not_before.max(paused_until)) {
                    (None, _) => {}
                    (Some(_), Some(later)) if later > now => wake = wake.min(later),
                    (Some(&index), _) => {
                        self.couriers.send(post(index), number, &reply);
                        lane.in_flight = true;
                    }
                }
            }
            if lanes.iter().all(|lane| lane.chain.is_empty()) {
                return Ok(());
            }
            if let Ok((number, answer)) = answers.recv_timeout(wake - now) {
                let lane = &mut lanes[number];
                lane.in_flight = false;
                match answer {
                    Answer::Final(refusal) => {
                        (lane.failures, lane.not_before) = (0, None);
                        settle(lane.chain.pop_front().expect("it was in flight"), refusal);
                    }
                    Answer::Again(why) => {
                        let longest = LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << lane.failures.min(10)));
                        lane.not_before = Some(Instant::now() + longest.mul_f64(0.5 + fastrand::f64() / 2.0));
                        lane.failures += 1;
                        if self.couriers.may_complain() {
                            tracing::warn!("sink {} is waiting, and will try again: {why}", self.sink);
                        }
                    }
                    Answer::NotSent => {}
                }
            }
            pulse.beat()?;
        }
    }
}
