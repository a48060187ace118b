//! Answers the status server. Kafka is asked only when someone asks here, on a thread and a client of its own.

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::SystemClock;
use crate::http::StatusSource;
use crate::kafka::{Cluster, KafkaProbe};
use crate::model::event_time::WallTime;
use crate::model::redact;
use crate::plan::Plan;
use crate::status::Snapshot;
use crate::status::facts::Facts;
use crate::status::history::History;
use crate::status::process::Process;
use crate::status::trend::Trend;
use crate::worker::Board;
use crate::worker::ports::Clock;

/// However many ask, a look is shared for this long.
const FRESH: Duration = Duration::from_millis(500);
/// How long a request waits for a new look. It is well within Prometheus's usual limit.
const PATIENCE: Duration = Duration::from_secs(5);
/// What has not been renewed for this many milliseconds means that Kafka does not answer.
const STALE: i64 = 15_000;
/// The longest that an answer is put off for a second look, in milliseconds. A later request has this look to go by.
const LONGEST_PAUSE: i64 = 3_000;

pub struct Monitor {
    plan: &'static Plan,
    board: Arc<Board>,
    clock: SystemClock,
    started: WallTime,
    history: Mutex<History>,
    looks: Mutex<Looks>,
    changed: Condvar,
    looker: Once,
    own: Weak<Self>,
}

#[derive(Default)]
struct Looks {
    /// Whether a look has been asked for, and whether with records.
    wanted: Option<bool>,
    /// When the last look ended, without and with records.
    ended: [Option<Instant>; 2],
    facts: Option<Arc<Facts>>,
    error: Option<String>,
}

impl Monitor {
    pub(super) fn new(plan: &'static Plan, board: Arc<Board>, clock: SystemClock) -> Arc<Self> {
        Arc::new_cyclic(|own| Self {
            plan,
            board,
            started: clock.now(),
            clock,
            history: Mutex::default(),
            looks: Mutex::default(),
            changed: Condvar::new(),
            looker: Once::new(),
            own: own.clone(),
        })
    }

    /// Says whether the look is wanted with records.
    fn wait_to_be_asked(&self) -> bool {
        let mut looks = self.looks.lock();
        self.changed.wait_while(&mut looks, |looks| looks.wanted.is_none());
        looks.wanted == Some(true)
    }

    fn look_when_asked(&self) -> ! {
        let (mut probe, mut trend) = (None, Trend::default());
        loop {
            let records = self.wait_to_be_asked();
            let connected = probe.take().map_or_else(|| Cluster::connect(self.plan).map(KafkaProbe::new), Ok);
            let found = connected.map_err(|fault| fault.to_string()).and_then(|connected| {
                let found = trend.look(self.plan, probe.insert(connected), records, |millis| {
                    self.clock.sleep(millis.min(LONGEST_PAUSE))
                });
                found.map_err(|failure| failure.to_string())
            });
            crate::crash_point!("status-read");
            let mut looks = self.looks.lock();
            looks.error = found.map(|facts| looks.facts = Some(Arc::new(facts))).err();
            looks.ended[..=usize::from(records)].fill(Some(Instant::now()));
            looks.wanted.take_if(|wanted| *wanted <= records);
            self.changed.notify_all();
        }
    }
}

impl StatusSource for Monitor {
    fn snapshot(&self, records: bool) -> Snapshot {
        self.looker.call_once(|| {
            let own = self.own.upgrade().expect("it is in use");
            std::thread::spawn(move || own.look_when_asked());
        });
        let (asked, mut looks) = (Instant::now(), self.looks.lock());
        let is_old = |looks: &mut Looks| looks.ended[usize::from(records)].is_none_or(|ended| ended + FRESH < asked);
        if is_old(&mut looks) {
            looks.wanted = looks.wanted.max(Some(records));
            self.changed.notify_all();
            // While Kafka is known to be away, the answer is not worth waiting for.
            let patience = if looks.error.is_some() { PATIENCE / 5 } else { PATIENCE };
            self.changed.wait_while_for(&mut looks, is_old, patience);
        }
        let (facts, error) = (looks.facts.clone(), looks.error.clone());
        drop(looks);
        let is_stale = facts.as_ref().is_none_or(|facts| self.clock.now().since(facts.taken) > STALE);
        let error = error.or_else(|| is_stale.then(|| "a request has had no answer yet".into()));
        let kafka_error = error.map(|error| redact::credentials(&error).into());
        Snapshot::new(self.plan, facts.as_deref(), Some(Process { kafka_error, ..self.process() }))
    }

    fn process(&self) -> Process {
        let orders = self.board.orders();
        let blocker = match &orders.survey {
            _ if orders.stop => Some("the process is stopping"),
            survey if survey.tasks.is_empty() => Some("the process is checking the cluster"),
            survey if self.clock.ticks() - survey.taken > STALE => Some("Kafka does not answer"),
            _ => None,
        };
        let expected = orders.survey.tasks.keys().copied().filter(|id| !orders.owned_elsewhere.contains(id));
        Process::new(self.plan, &self.board.reports.all(), blocker, [self.started, self.clock.now()])
            .expecting(self.plan, expected)
    }

    fn sample(&self) {
        self.history.lock().add(self.plan, &self.board.orders().survey, &self.process().totals, self.clock.now());
    }

    fn history(&self) -> String {
        serde_json::to_string(&self.history.lock().points).expect("points are plain data")
    }
}
