//! A real worker on a stack of its own, which stands still at any call to a port for as long as the world likes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::direct::NOW;
use super::fake::cache::FakeCache;
use super::fake::log::FakeLog;
use super::fake::sink::FakeSink;
use super::fake::{Point, Scheduler};
use super::faults::Injection;
use super::files::FaultySink;
use super::model::pipeline::Target;
use super::world::Scene;
use semel::model::event_time::WallTime;
use semel::sink::Outside;
use semel::worker::ports::{Clock, Log};
use semel::worker::sink::Sink;
use semel::worker::{Board, Fault, Parts, Pipeline, Worker};

/// Why a worker has stopped running for now.
pub enum Pause {
    Wait(i64),
    Struck(Injection, Point),
}

thread_local! {
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub struct Thread {
    pub name: String,
    pub wakes_at: i64,
    coroutine: Option<Coroutine<(), Pause, ()>>,
}

struct WorkerScheduler<'a> {
    name: &'a str,
    scene: &'a Scene,
    yielder: &'a Yielder<(), Pause>,
}

impl Scheduler for WorkerScheduler<'_> {
    fn fails_at(&self, point: Point) -> bool {
        let (strike, delay) = {
            let rng = &mut self.scene.broker.borrow_mut().rng;
            (self.scene.faults.borrow_mut().strike(self.name, point, rng), rng.i64(-24..4))
        };
        match strike {
            Some(strike) => self.yielder.suspend(Pause::Struck(strike, point)),
            None if delay >= 0 => self.wait(delay),
            None => {}
        }
        strike == Some(Injection::Error)
    }

    fn wait(&self, millis: i64) {
        self.yielder.suspend(Pause::Wait(millis));
    }
}

/// A clock is shared among threads, so it cannot suspend one. It notes a sleep, which is taken after the step.
struct FakeClock<'a> {
    now: &'a AtomicI64,
    owed: AtomicI64,
}

impl Clock for FakeClock<'_> {
    fn now(&self) -> WallTime {
        NOW.plus(self.ticks())
    }

    fn ticks(&self) -> i64 {
        self.now.load(Relaxed)
    }

    fn sleep(&self, millis: i64) {
        self.owed.fetch_add(millis, Relaxed);
    }
}

impl Thread {
    pub fn spawn(name: String, scene: Rc<Scene>, cache: FakeCache, board: Arc<Board>) -> Self {
        let stack = SPARE_STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| DefaultStack::new(2 << 20).unwrap());
        let own_name = name.clone();
        let run = move |yielder: &Yielder<(), Pause>, ()| {
            work(&WorkerScheduler { name: &own_name, scene: &scene, yielder }, &cache, &board)
        };
        Self { name, wakes_at: 0, coroutine: Some(Coroutine::with_stack(stack, run)) }
    }

    /// `None` once the worker has stopped.
    pub fn resume(&mut self) -> Option<Pause> {
        match self.coroutine.as_mut().unwrap().resume(()) {
            CoroutineResult::Yield(pause) => Some(pause),
            CoroutineResult::Return(()) => None,
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        let mut coroutine = self.coroutine.take().unwrap();
        coroutine.force_unwind();
        SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
    }
}

fn work(scheduler: &WorkerScheduler<'_>, cache: &FakeCache, board: &Board) {
    let WorkerScheduler { name, scene, .. } = *scheduler;
    let pipeline = Pipeline { plan: &scene.plan, layout: scene.layout.clone(), control: scene.control.clone() };
    let clock = FakeClock { now: &scene.now, owed: AtomicI64::new(0) };
    let outside = Outside::new(&scene.plan, scene.control.life());
    let (mut log, mut sinks) = (FakeLog::new(&scene.plan, &scene.broker, scheduler, name), BTreeMap::new());
    for (id, shape) in scene.job.pipeline.sinks.iter().enumerate() {
        if shape.target == Target::Files && scene.folder.is_some() {
            sinks
                .insert(id, Box::new(FaultySink(outside.instances().remove(&id).unwrap(), scheduler)) as Box<dyn Sink>);
        } else if shape.target != Target::Kafka {
            let mut sink = FakeSink::new(shape, &scene.databases[id], scheduler);
            sink.bug = scene.broker.borrow().bug;
            sinks.insert(id, Box::new(sink));
        } else if shape.picky {
            log.picky.insert(id);
        }
    }
    let (limits, memory) = (log.limits().unwrap(), scene.memory);
    let parts =
        Parts { name: name.into(), pipeline: &pipeline, log, sinks, cache, clock: &clock, board, limits, memory };
    let mut worker = Worker::new(parts);
    while !board.orders().stop {
        worker.run_once().unwrap_or_else(|failure| panic!("{name} gave up: {failure}"));
        if let owed @ 1.. = clock.owed.swap(0, Relaxed) {
            scheduler.wait(owed);
        }
    }
    if let Err(Fault::Fatal(failure)) = worker.close() {
        panic!("{name} gave up while closing: {failure}");
    }
}
