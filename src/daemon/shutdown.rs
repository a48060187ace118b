//! How the process comes to its end: by a signal, a failure or the end of its work, and always within a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use crate::worker::{Board, Failure};

/// What is not committed by then is simply done again by the next owner.
const DEADLINE: Duration = Duration::from_secs(8);

pub type Exit = fn(Result<(), Failure>) -> !;

pub struct Shutdown {
    exit: Exit,
    board: Arc<Board>,
    /// Set once the end has been asked for. The first failure stands.
    outcome: Mutex<Option<Result<(), Failure>>>,
    /// Whether there are workers, which may have something to commit.
    working: AtomicBool,
}

impl Shutdown {
    pub fn on_signals(board: Arc<Board>, exit: Exit) -> Result<Arc<Self>, Failure> {
        let shutdown = Arc::new(Self { exit, board, outcome: Mutex::new(None), working: AtomicBool::new(false) });
        let listen = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let _inside = runtime.enter();
            let signals = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            drop(_inside);
            Ok((runtime, signals))
        };
        let (runtime, (mut terminate, mut interrupt)) =
            listen().map_err(|error: std::io::Error| Failure::Failed(format!("cannot listen for signals: {error}")))?;
        let own = shutdown.clone();
        std::thread::spawn(move || {
            let mut next =
                || runtime.block_on(async { tokio::select!(_ = terminate.recv() => {}, _ = interrupt.recv() => {}) });
            next();
            if own.working.load(Ordering::SeqCst) {
                tracing::info!("stopping after a last commit");
                own.begin(Ok(()));
                next();
            }
            own.exit();
        });
        Ok(shutdown)
    }

    pub fn set_working(&self, working: bool) {
        self.working.store(working, Ordering::SeqCst);
    }

    /// Tells the workers to commit and stop.
    pub fn begin(self: &Arc<Self>, outcome: Result<(), Failure>) {
        let mut stored = self.outcome.lock();
        if stored.is_none() {
            let own = self.clone();
            std::thread::spawn(move || {
                std::thread::sleep(DEADLINE);
                tracing::warn!("the last commit did not finish in time; the next start does that work again");
                own.exit();
            });
        }
        if !matches!(*stored, Some(Err(_))) {
            *stored = Some(outcome);
        }
        self.board.update(|orders| orders.stop = true);
    }

    pub fn has_begun(&self) -> bool {
        self.outcome.lock().is_some()
    }

    /// Lets workers run again, unless the end has been asked for.
    pub fn resume(&self) -> bool {
        let outcome = self.outcome.lock();
        self.board.update(|orders| orders.stop = outcome.is_some());
        outcome.is_none()
    }

    pub fn outcome(&self) -> Result<(), Failure> {
        self.outcome.lock().clone().unwrap_or(Ok(()))
    }

    fn exit(&self) -> ! {
        (self.exit)(self.outcome())
    }
}
