//! A Confluent-compatible schema registry, asked in the background so that no worker waits long for it.

mod api;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::format::decode::Answer;
use crate::format::encode::Subject;
use crate::format::schema::{Layout, Schema};
use crate::plan::Plan;
use crate::plan::settings::Settings;
use crate::plan::sink::Sink;
use crate::worker::schemas::Registry;
use crate::worker::{Failure, Fault};
use api::{Api, Trouble};

/// How long a refusal or a failure stands before the registry is asked again.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Client {
    api: Arc<Api>,
    /// How long a first question is waited for. A transaction may be open meanwhile.
    patience: Duration,
    ids: Arc<Questions<u32, Arc<Schema>>>,
    subjects: Arc<Questions<Subject, Layout>>,
}

/// All workers of a process share the answers.
struct Questions<Q, A> {
    states: Mutex<BTreeMap<Q, State<A>>>,
    answered: Condvar,
}

#[derive(Clone)]
enum State<A> {
    /// With what to say meanwhile, once the wait is over.
    Asking {
        wait_until: Instant,
        why: String,
    },
    Answered(A),
    Failed {
        trouble: Trouble,
        until: Instant,
    },
}

impl Client {
    /// `None` if the file has no `[registry]`. Nothing is asked until a worker needs it.
    pub fn new(settings: &Settings) -> Option<Self> {
        Self::with(settings, true)
    }

    /// The same, but it registers no schema.
    pub fn read_only(settings: &Settings) -> Option<Self> {
        Self::with(settings, false)
    }

    fn with(settings: &Settings, registers: bool) -> Option<Self> {
        fn none<Q, A>() -> Arc<Questions<Q, A>> {
            Arc::new(Questions { states: Mutex::default(), answered: Condvar::new() })
        }
        let patience = Duration::from_millis(settings.transaction_timeout as u64 / 10).min(PAUSE);
        Some(Self {
            api: Arc::new(Api::new(settings.registry.as_ref()?, registers)),
            patience,
            ids: none(),
            subjects: none(),
        })
    }

    fn ask<Q, A>(
        &self,
        all: &Arc<Questions<Q, A>>,
        question: &Q,
        fetch: fn(&Api, &Q) -> Result<A, Trouble>,
    ) -> Result<A, Trouble>
    where
        Q: Ord + Clone + Send + 'static,
        A: Clone + Send + 'static,
    {
        let (mut states, now) = (all.states.lock(), Instant::now());
        let asking = match states.get(question) {
            Some(State::Failed { trouble: Trouble::Down { why, .. }, until }) if *until <= now => {
                Some((now, why.clone()))
            }
            Some(State::Failed { until, .. }) if *until > now => None,
            Some(State::Asking { .. } | State::Answered(_)) => None,
            _ => Some((now + self.patience, "the schema registry has not answered yet".into())),
        };
        if let Some((wait_until, why)) = asking {
            states.retain(|_, state| !matches!(state, State::Failed { until, .. } if *until + PAUSE < now));
            let (api, shared, own) = (self.api.clone(), all.clone(), question.clone());
            let thread = std::thread::Builder::new().name("registry".into());
            let started =
                thread.spawn(move || shared.settle(catch_unwind(AssertUnwindSafe(|| fetch(&api, &own))).ok(), own));
            started
                .map_err(|error| Trouble::down(format!("cannot start a thread to ask the schema registry: {error}")))?;
            states.insert(question.clone(), State::Asking { wait_until, why });
        }
        loop {
            match states.get(question).cloned() {
                Some(State::Answered(answer)) => return Ok(answer),
                Some(State::Failed { trouble, .. }) => return Err(trouble),
                Some(State::Asking { wait_until, why }) => {
                    let left = wait_until.checked_duration_since(Instant::now()).ok_or_else(|| Trouble::down(why))?;
                    all.answered.wait_for(&mut states, left);
                }
                None => return Err(Trouble::down("the schema registry is asked again")),
            }
        }
    }
}

impl<Q: Ord, A> Questions<Q, A> {
    /// There is no outcome if compiling the schema panicked.
    fn settle(&self, outcome: Option<Result<A, Trouble>>, question: Q) {
        let state = match outcome.unwrap_or_else(|| Err(Trouble::Refused("has a schema that semel cannot read".into())))
        {
            Ok(answer) => State::Answered(answer),
            Err(trouble) => {
                let pause =
                    if let Trouble::Down { retry_after, .. } = trouble { retry_after.max(PAUSE) } else { PAUSE };
                State::Failed { trouble, until: Instant::now() + pause }
            }
        };
        self.states.lock().insert(question, state);
        self.answered.notify_all();
    }
}

impl Registry for Client {
    fn schema(&self, id: u32) -> Result<Answer, Fault> {
        match self.ask(&self.ids, &id, |api, id| api.schema(*id)) {
            Ok(schema) => Ok(Answer::Known(schema)),
            Err(Trouble::Refused(why)) => Ok(Answer::Unusable(why)),
            Err(Trouble::Down { why, .. }) => Err(Fault::Retry(why)),
        }
    }

    fn layout(&self, subject: &Subject) -> Result<Layout, Fault> {
        self.ask(&self.subjects, subject, Api::layout).map_err(|trouble| match trouble {
            Trouble::Down { why, .. } => Fault::Retry(why),
            Trouble::Refused(why) => Fault::unfit(unfit(subject, &why)),
        })
    }
}

fn unfit(subject: &Subject, why: &str) -> String {
    let fix = match subject.files.is_empty() {
        true => "register a schema under it, name another subject, or give the sink a schema file to register",
        false => "change the schema file, or the subject's compatibility setting",
    };
    format!("the subject {:?} {why}\n  fix: {fix}", subject.name)
}

/// Checks that the registry answers, and has each subject that a sink takes its schema from. It registers nothing.
pub fn probe(plan: &Plan) -> Result<(), Failure> {
    let Some(settings) = &plan.settings.registry else { return Ok(()) };
    let api = Api::new(settings, false);
    // Not to know an id is an answer too, and no other call is open to every user.
    if let Err(Trouble::Down { why, .. }) = api.schema(1) {
        return Err(Failure::Unfit(why));
    }
    let taken = plan.sinks.iter().flat_map(Sink::subjects).filter(|(subject, _)| subject.files.is_empty());
    let faults = taken.filter_map(|(subject, _)| match api.layout(subject).err()? {
        Trouble::Down { why, .. } => Some(why),
        Trouble::Refused(why) => Some(unfit(subject, &why)),
    });
    faults.reduce(|first, next| format!("{first}\n{next}")).map_or(Ok(()), |why| Err(Failure::Unfit(why)))
}
