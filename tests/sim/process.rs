//! A process: its workers, its state folder, and what the daemon does for them.

use std::rc::Rc;
use std::sync::Arc;

use super::fake::cache::FakeCache;
use super::thread::Thread;
use super::world::Scene;
use semel::engine::batch::Topic;
use semel::worker::Board;
use semel::worker::board::{Standing, Survey};
use semel::worker::checkpoint::Note;
use semel::worker::control::Run;
use semel::worker::finish::{self, Finish};

#[derive(Default)]
pub struct Process {
    pub instance: u32,
    pub workers: usize,
    pub cache: FakeCache,
    pub board: Arc<Board>,
    /// Empty while it is down.
    pub threads: Vec<Thread>,
    /// When it next surveys or, while it is down, starts.
    pub wakes_at: i64,
    finish: Finish,
}

impl Process {
    pub fn new(instance: u32, workers: usize, starts_at: i64) -> Self {
        Self { instance, workers, wakes_at: starts_at, ..Self::default() }
    }

    pub fn start(&mut self, scene: &Rc<Scene>) {
        (self.board, self.finish) = Default::default();
        let names = (0..self.workers).map(|worker| format!("{}.{worker}", self.instance));
        self.threads =
            names.map(|name| Thread::spawn(name, scene.clone(), self.cache.clone(), self.board.clone())).collect();
    }

    /// Tells the workers where every task stands, and says whether the process would now exit.
    pub fn survey(&mut self, scene: &Scene, run: Option<&Run>) -> bool {
        let broker = &mut *scene.broker.borrow_mut();
        let tasks = scene.layout.tasks().map(|task| {
            let committed = broker.offsets.get(&task).and_then(|offset| Some((offset.offset, Note::of(offset)?)));
            (task, Standing { committed, end: broker.partition((Topic::Input(task.stage), task.partition)).bounds.end })
        });
        let survey = Survey { tasks: tasks.collect(), taken: broker.now };
        let mut is_done = false;
        self.board.update(|orders| {
            if orders.run.as_ref() != run {
                (orders.run, self.finish) = (run.cloned(), Finish::default());
            }
            orders.survey = survey;
            let is_ending = run.is_some() || orders.halted.is_some();
            let is_through = is_ending && self.finish.is_through(&scene.plan, &scene.layout, orders);
            orders.closing = is_through && orders.halted.is_none();
            is_done = is_through && (orders.halted.is_some() || finish::is_closed(orders));
        });
        is_done
    }
}
