//! Gets the schemas that the engine wants. While the registry cannot answer, the worker commits what it has and reads
//! nothing more.

use super::Worker;
use super::fault::Fault;
use super::ports::{Feed, Log};
use crate::engine::Env;
use crate::format::decode::Answer;
use crate::format::encode::Subject;
use crate::format::schema::Layout;
use crate::plan::Plan;
use crate::plan::sink::Sink;

/// How often ids that the registry did not know are forgotten, in milliseconds.
const FORGET_INTERVAL: i64 = 1_000;

/// A schema registry. Each call returns soon, with `Retry` if there is no answer yet.
pub trait Registry: Sync {
    fn schema(&self, id: u32) -> Result<Answer, Fault>;
    fn layout(&self, subject: &Subject) -> Result<Layout, Fault>;
}

fn present(registry: Option<&dyn Registry>) -> Result<&dyn Registry, Fault> {
    registry.ok_or_else(|| Fault::unfit("the pipeline needs a schema registry, and its file has no [registry]"))
}

/// Fetches the schema that is wanted, if any, and says whether there was one.
pub fn fetch(registry: Option<&dyn Registry>, env: &mut Env) -> Result<bool, Fault> {
    let Some(id) = env.schemas.wanted else { return Ok(false) };
    env.schemas.learn(id, present(registry)?.schema(id)?);
    Ok(true)
}

/// Settles which schema each sink writes with.
pub fn settle(registry: Option<&dyn Registry>, plan: &Plan) -> Result<(), Fault> {
    let subjects = plan.sinks.iter().flat_map(Sink::subjects);
    for (subject, settled) in subjects.filter(|(_, settled)| settled.get().is_none()) {
        let layout = present(registry)?.layout(subject)?;
        settled.get_or_init(|| layout);
    }
    Ok(())
}

impl<'p, L: Log> Worker<'p, L> {
    pub fn with_registry(self, registry: Option<&'p dyn Registry>) -> Self {
        Self { registry, ..self }
    }

    /// No task may start before this has worked, since one may have results to give at once.
    pub(super) fn settle_subjects(&self) -> Result<(), Fault> {
        settle(self.registry, self.pipeline.plan)
    }

    /// Has the log go back to each message that was not taken, given by its offset and the id of its schema.
    pub(super) fn read_again(&mut self, untaken: &[(Feed, i64, u32)]) -> Result<(), Fault> {
        for &(feed, offset, id) in untaken {
            self.env.schemas.wanted = Some(id);
            self.log.stop_reading(feed);
            if let Err(fault) = self.log.start_reading(feed, offset) {
                // A table outlives an abort, and must not go on with a gap in it.
                let abort = self.loader.is_some().then(|| self.drop_tables(&fault.to_string()));
                return Err(abort.filter(|_| !matches!(fault, Fault::Fatal(_))).unwrap_or(fault.no_retry()));
            }
        }
        Ok(())
    }

    pub(super) fn await_schema(&mut self) -> Result<(), Fault> {
        if self.clock.ticks() >= self.forgot + FORGET_INTERVAL {
            self.forgot = self.clock.ticks();
            self.env.schemas.forget_refusals();
        }
        if fetch(self.registry, &mut self.env)? && self.complaint.take().is_some() {
            tracing::info!("{} has its answer from the schema registry, and goes on", self.name);
        }
        Ok(())
    }
}
