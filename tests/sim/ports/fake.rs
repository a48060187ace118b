//! The fake broker, with no faults.

use std::cell::RefCell;

use super::{Backend, TASKS, offset};
use crate::compile;
use crate::fake::broker::Broker;
use crate::fake::client::{FakeClients, connect};
use crate::fake::fetcher::FakeFetcher;
use crate::fake::group::Generation;
use crate::fake::member::FakeMember;
use crate::fake::producer::FakeProducer;
use crate::fake::{Point, Scheduler};
use semel::plan::Plan;

pub struct Fake {
    plan: Plan,
    broker: RefCell<Broker>,
}

impl Fake {
    pub fn new(transaction_timeout: i64) -> Self {
        let text = "name = 'p'\nsources.a.topic = 'in'\nsinks.out = { type = 'kafka', input = 'a', topic = 'out' }";
        let broker = Broker::new(fastrand::Rng::with_seed(1), TASKS.to_vec(), 1_000, transaction_timeout);
        Self { plan: compile(text), broker: broker.into() }
    }
}

impl Scheduler for Fake {
    fn fails_at(&self, _: Point) -> bool {
        false
    }

    fn wait(&self, millis: i64) {
        let broker = &mut *self.broker.borrow_mut();
        broker.tick(broker.now + millis);
    }
}

impl Backend for Fake {
    type Generation = Generation;
    type Group<'a> = FakeMember<'a>;
    type Fetcher<'a> = FakeFetcher<'a>;
    type Producer<'a> = FakeProducer<'a>;

    fn open(&self, name: &str) -> FakeClients<'_> {
        connect(&self.plan, &self.broker, self, name)
    }

    fn expel(&self, _: &FakeClients<'_>, name: &str) {
        self.broker.borrow_mut().group.expel(name);
    }

    fn hold_offset(&self, held: i64, meanwhile: impl FnOnce()) {
        let txn = self.broker.borrow_mut().begin("");
        self.broker.borrow_mut().add_offsets(txn, &[(TASKS[0], offset(held))]);
        meanwhile();
        self.broker.borrow_mut().decide(txn, true);
    }

    fn wait_for<T>(&self, what: &str, mut found: impl FnMut() -> Option<T>) -> T {
        let ask = |_| {
            self.wait(10);
            found()
        };
        (0..1_000).find_map(ask).unwrap_or_else(|| panic!("waited in vain for {what}"))
    }
}
