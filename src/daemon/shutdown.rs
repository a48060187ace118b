//! How the process comes to its end: by a signal, a failure or the end of its work, and always within a deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use crate::worker::{Failure, SharedState};

/// What is not committed by then is simply done again by the next owner.
const DEADLINE: Duration = Duration::from_secs(8);

/// The threads, by the start of their names, that use [`Shutdown::catch_panic`] or recover from a panic: a damaged
/// local store is rebuilt, and a request to the schema registry is made again.
const HANDLE_OWN_PANICS: [&str; 5] = ["main", "worker", "registry", "sled", "log flusher"];

fn bug(thread: &str) -> Failure {
    Failure::Failed(format!("{thread} met a bug in semel; nothing is lost"))
}

pub type Exit = fn(Result<(), Failure>) -> !;

pub struct Shutdown {
    exit: Exit,
    shared: Arc<SharedState>,
    /// Set once the end has been asked for. The first failure stands.
    outcome: Mutex<Option<Result<(), Failure>>>,
    /// Whether there are workers, which may have something to commit.
    working: AtomicBool,
}

impl Shutdown {
    pub fn on_signals(shared: Arc<SharedState>, exit: Exit) -> Result<Arc<Self>, Failure> {
        let shutdown = Arc::new(Self { exit, shared, outcome: Mutex::new(None), working: AtomicBool::new(false) });
        let listen = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let _inside = runtime.enter();
            let signals = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            drop(_inside);
            Ok((runtime, signals))
        };
        let (runtime, (mut terminate, mut interrupt)) =
            listen().map_err(|error: std::io::Error| Failure::Failed(format!("cannot listen for signals: {error}")))?;
        shutdown.exit_on_panic();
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

    /// Makes a panic end the process, which would otherwise go on without that thread's work.
    fn exit_on_panic(self: &Arc<Self>) {
        let (own, report) = (self.clone(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            let thread = std::thread::current();
            let name = thread.name().unwrap_or("a thread");
            let is_in_sled = panic.location().is_some_and(|location| location.file().contains("/sled-"));
            if !is_in_sled && !HANDLE_OWN_PANICS.iter().any(|prefix| name.starts_with(prefix)) {
                // The thread that panics may hold a lock that `begin` takes.
                let (own, failure) = (own.clone(), bug(name));
                std::thread::spawn(move || own.begin(Err(failure)));
            }
        }));
    }

    /// Runs the work of a worker or of the main thread. A panic in it becomes the process's failure.
    pub fn catch_panic<T>(self: &Arc<Self>, name: &str, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| self.begin(Err(bug(name)))).ok()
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
        self.shared.update(|directives| directives.stop = true);
    }

    pub fn has_begun(&self) -> bool {
        self.outcome.lock().is_some()
    }

    /// Lets workers run again, unless the end has been asked for.
    pub fn resume(&self) -> bool {
        let outcome = self.outcome.lock();
        self.shared.update(|directives| directives.stop = outcome.is_some());
        outcome.is_none()
    }

    pub fn outcome(&self) -> Result<(), Failure> {
        self.outcome.lock().clone().unwrap_or(Ok(()))
    }

    fn exit(&self) -> ! {
        (self.exit)(self.outcome())
    }
}
