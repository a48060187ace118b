//! What every part of a worker may consult.

use super::pipeline::Pipeline;
use super::ports::Clock;
use super::shared::SharedState;
use super::status::{Call, Reporter};

#[derive(Clone)]
pub struct Context<'p> {
    /// The worker's name in the log and the status.
    pub name: String,
    pub pipeline: &'p Pipeline<'p>,
    pub clock: &'p dyn Clock,
    pub shared: &'p SharedState,
    pub reporter: Reporter,
}

impl Context<'_> {
    /// Shows in the status what the worker is about to wait for.
    pub fn enter(&self, call: Option<Call>) {
        self.reporter.enter(call, self.clock.now());
    }
}
