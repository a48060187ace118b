//! What each `type` of step does to records.
//!
//! A step that keeps no state is a [`Transform`]. One that does has two halves. Its [`Front`] runs where a record
//! arrives: it judges lateness, evaluates every expression, and ships what matters. Its [`Back`] runs where the key
//! lives, and holds the state. Between them lies a shuffle topic, or nothing if the step runs in place.

mod cell;
mod combiner;
mod dedup;
mod explode;
mod filter;
mod join;
pub mod lookup;
mod map;
mod result;
mod session;
mod timers;
mod totals;
mod trailing;
mod window;

use std::fmt::Display;

use crate::expr::{EvalError, Row};
use crate::model::event_time::Watermark;
use crate::model::record::Record;
use crate::model::wire::Malformed;
use crate::plan::step::StepKind;
use crate::plan::{Plan, Side, StepId};
use crate::state::Store;
pub use result::{json_of, value_of};

/// Why a record went no further. Whichever it is, the record has changed no state.
#[derive(Debug)]
pub enum StepError {
    Late,
    Bad(EvalError),
    /// Stored state or a shipment could not be read. That is not the record's fault, and it stops the pipeline.
    Malformed,
}

impl From<EvalError> for StepError {
    fn from(error: EvalError) -> Self {
        Self::Bad(error)
    }
}

impl From<Malformed> for StepError {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// Where a step puts its results.
pub trait Output {
    /// Sends on a record whose fields are already found.
    fn pass(&mut self, row: Row<'_>);
    /// Sends on a record whose fields are not.
    fn emit(&mut self, record: &Record<'_>);
    /// Sets aside a result that could not be computed.
    fn reject(&mut self, record: &Record<'_>, error: &dyn Display);
    fn count_filtered(&mut self);
    fn count_repeated(&mut self);
    /// Whether the transaction is as large as it should get. Work that can wait for the next one must.
    fn is_full(&self) -> bool;
    fn table(&mut self, step: StepId) -> &mut lookup::Table;
}

/// Where a front half puts what its back half needs.
pub trait Shipper {
    /// Equal `route`s reach the same task.
    fn ship(&mut self, route: u64, payload: &[u8], record: Option<&Record<'_>>);
    /// Lets the back half's watermark catch up with this half's. Everything taken so far must have been shipped.
    fn promise(&mut self);
    /// Whether [`Self::promise`] would close a window with this end, which the last promise left open.
    fn would_close(&self, end: i64) -> bool;
    /// Whether the back half may already be past this task's watermark, as for a partition that was just added.
    /// It must then get each record too, to set aside those that come too late.
    fn is_catching_up(&self) -> bool;
}

pub trait Transform {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError>;
}

pub trait Front {
    fn take(&mut self, side: Side, row: Row<'_>, shipper: &mut dyn Shipper) -> Result<(), StepError>;

    /// Whether records were taken that are not shipped yet. The watermark waits behind them.
    fn is_holding(&self) -> bool {
        false
    }

    fn flush(&mut self, _shipper: &mut dyn Shipper) {}
}

/// Whatever must outlive a commit goes in the store. A back half's own fields are scratch space and hints.
pub trait Back {
    fn receive(&mut self, shipment: Shipment<'_>, store: &mut Store, out: &mut dyn Output) -> Result<(), StepError>;

    /// Tells the store which rows a shipment that is about to come will use.
    fn foresee(&self, _payload: &[u8], _store: &mut Store) {}

    /// Does what is due at `watermark`, and says whether it got through all of it before the transaction was full.
    /// It is called before the first shipment, whenever the watermark moves, and before each commit.
    fn advance(&mut self, watermark: Watermark, store: &mut Store, out: &mut dyn Output) -> Result<bool, Malformed>;

    /// Gives the results that wait for a commit.
    fn flush(&mut self, _store: &mut Store, _out: &mut dyn Output) -> Result<(), Malformed> {
        Ok(())
    }

    /// The outgoing watermark: no result still to come is behind it.
    fn promise(&self) -> Watermark;

    /// The watermark at which something may next come out.
    fn next_due(&self) -> Option<i64> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Shipment<'a> {
    pub payload: &'a [u8],
    pub record: Option<&'a Record<'a>>,
}

pub fn transform(plan: &Plan, step: StepId) -> Option<Box<dyn Transform + '_>> {
    Some(match &plan.steps[step].kind {
        StepKind::Filter(condition) => Box::new(filter::Filter(condition)),
        StepKind::Map(map) => Box::new(map::Map::new(map)),
        StepKind::Explode(explode) => Box::new(explode::Explode::new(explode)),
        StepKind::Lookup(lookup) => Box::new(lookup::Lookup::new(plan, step, lookup)),
        _ => return None,
    })
}

/// The two halves of a stateful step. `salt` keys the hash that ids are stored as.
pub fn halves(plan: &Plan, step: StepId, salt: [u64; 2]) -> Option<(Box<dyn Front + '_>, Box<dyn Back + '_>)> {
    let name = &plan.steps[step].name;
    Some(match &plan.steps[step].kind {
        StepKind::Dedup(plan) => (Box::new(dedup::Ids::new(plan, salt)), Box::new(dedup::Seen::new(plan))),
        StepKind::Window(plan) => (Box::new(window::Assign::new(plan)), Box::new(window::Windows::new(name, plan))),
        StepKind::Session(plan) => (Box::new(session::Bursts::new(plan)), Box::new(session::Sessions::new(name, plan))),
        StepKind::Totals(plan) => (Box::new(totals::Changes::new(plan)), Box::new(totals::Totals::new(name, plan))),
        StepKind::Trailing(plan) => (Box::new(trailing::Each::new(plan)), Box::new(trailing::Trailing::new(plan))),
        StepKind::Join(plan) => (Box::new(join::Keys::new(plan)), Box::new(join::Buffers::new(plan))),
        StepKind::Filter(_) | StepKind::Map(_) | StepKind::Explode(_) | StepKind::Lookup(_) => return None,
    })
}

/// Which task a key belongs to. State is stored by it, so it can never change.
fn route(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}
