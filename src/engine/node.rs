//! One source, step or sink within a task: what it does with a record, and with a watermark.

use super::emitter::{Emitter, Head};
use super::kafka_sink::Encoder;
use super::outbox::Outbox;
use super::shuffle::Entry;
use super::{Env, outside};
use crate::expr::Row;
use crate::model::event_time::Watermark;
use crate::model::record::{Origin, Record};
use crate::plan::Side;
use crate::state::Store;
use crate::step::{Back, Front, Output, Shipment, Shipper, StepError, Transform};

/// How many times a byte of changed state counts against a transaction's size. Beside its changes, a commit
/// holds up to twice as many bytes of other rows, which it copies to shorten the changelog.
const STATE_WEIGHT: usize = 2;

pub struct Node<'p> {
    pub head: Head<'p>,
    pub work: Work<'p>,
    /// Whether a tombstone goes on to its readers, or is skipped.
    pub passes_tombstones: bool,
    /// The lowest watermark among its inputs, and its own.
    pub input: Watermark,
    pub output: Watermark,
}

pub enum Work<'p> {
    /// The task itself feeds a source's readers.
    Source,
    Transform(Box<dyn Transform + 'p>),
    Send {
        front: Box<dyn Front + 'p>,
        outbox: Outbox<'p>,
        catching_up: bool,
    },
    Receive(Keeper<'p>),
    InPlace(Box<dyn Front + 'p>, Keeper<'p>),
    KafkaSink(Encoder<'p>),
    /// Puts records in a sink's outbox. The sink's expressions are evaluated when they are taken out.
    Enqueue(Outbox<'p>),
    Outside(outside::Encoder<'p>),
}

/// The back half of a step, with its state.
pub struct Keeper<'p> {
    pub back: Box<dyn Back + 'p>,
    pub store: Store,
    pub watermark: Watermark,
    /// Whether work that is due at `watermark` was left for a later transaction.
    pub behind: bool,
}

impl Keeper<'_> {
    pub fn foresee(&mut self, entries: &[Entry<'_>]) {
        for entry in entries {
            if let Entry::Shipment(payload, _) = entry {
                self.back.foresee(payload, &mut self.store);
            }
        }
        self.store.expect_no_more();
    }

    #[inline]
    pub fn receive(&mut self, shipment: Shipment<'_>, out: &mut Emitter<'_, '_>) {
        self.store.warm_next();
        let before = self.store.changed_bytes();
        if let Err(error) = self.back.receive(shipment, &mut self.store, out) {
            let origin = Origin { topic: out.head.name, partition: -1, offset: -1 };
            let note = br#"{"semel":"records of an added partition that were already combined"}"#;
            out.refuse_for_good(
                shipment.record.unwrap_or(&Record { value: Some(note), origin, ..Record::default() }),
                error,
            );
        }
        out.env.batch.charge(STATE_WEIGHT * self.store.changed_bytes().saturating_sub(before));
    }

    #[inline]
    fn advance(&mut self, watermark: Watermark, commit: bool, out: &mut Emitter<'_, '_>) {
        if !(commit || self.behind || watermark > self.watermark) {
            return;
        }
        self.watermark = self.watermark.max(watermark);
        let outcome = self.back.advance(self.watermark, &mut self.store, out).and_then(|done| {
            self.behind = !done;
            if commit { self.back.flush(&mut self.store, out) } else { Ok(()) }
        });
        if outcome.is_err() {
            out.malformed();
        }
    }
}

/// Ships through a shuffle topic.
struct Remote<'a, 'p> {
    outbox: &'a mut Outbox<'p>,
    env: &'a mut Env,
    watermark: Watermark,
    catching_up: bool,
}

impl Shipper for Remote<'_, '_> {
    #[inline]
    fn ship(&mut self, route: u64, payload: &[u8], record: Option<&Record<'_>>) {
        self.outbox.ship(route, payload, record, &mut self.env.batch);
    }

    fn promise(&mut self) {
        self.outbox.promised = self.watermark;
    }

    fn would_close(&self, end: i64) -> bool {
        self.outbox.promised.0 < end && end <= self.watermark.0
    }

    fn is_catching_up(&self) -> bool {
        self.catching_up
    }
}

/// Ships straight to a back half in the same task.
struct Direct<'a, 'b, 'p> {
    keeper: &'a mut Keeper<'p>,
    out: &'a mut Emitter<'b, 'p>,
    watermark: Watermark,
}

impl Shipper for Direct<'_, '_, '_> {
    fn ship(&mut self, _: u64, payload: &[u8], record: Option<&Record<'_>>) {
        self.keeper.receive(Shipment { payload, record }, self.out);
    }

    fn promise(&mut self) {
        self.keeper.advance(self.watermark, false, self.out);
    }

    fn would_close(&self, end: i64) -> bool {
        self.keeper.watermark.0 < end && end <= self.watermark.0
    }

    fn is_catching_up(&self) -> bool {
        false
    }
}

/// Lets the watermark through, unless records are held and no commit is near.
#[inline]
fn release(front: &mut dyn Front, commit: bool, shipper: &mut dyn Shipper) {
    if commit {
        front.flush(shipper);
    }
    if !front.is_holding() {
        shipper.promise();
    }
}

impl<'p> Node<'p> {
    pub fn take(&mut self, side: Side, row: Row<'_>, rest: &mut [Node<'p>], env: &mut Env) {
        self.head.counts.taken += 1;
        let (out, watermark) = (&mut Emitter { head: &mut self.head, rest, env }, self.input);
        let outcome: Result<(), StepError> = match &mut self.work {
            Work::KafkaSink(encoder) => {
                return match encoder.write(row, out.env) {
                    Ok(()) => out.head.counts.out += 1,
                    Err((reason, error)) => out.set_aside(row.record, reason, &error),
                };
            }
            _ if row.record.value.is_none() && !outside::takes_tombstone(out.head, row.record) => {
                return if self.passes_tombstones { out.pass(row) } else { out.head.counts.tombstones += 1 };
            }
            Work::Enqueue(outbox) => return outbox.enqueue(row.record, &mut out.env.batch),
            Work::Outside(encoder) => return encoder.take(row, out),
            Work::Transform(step) => step.apply(row, out),
            Work::Send { front, outbox, catching_up } => {
                front.take(side, row, &mut Remote { outbox, env: out.env, watermark, catching_up: *catching_up })
            }
            Work::InPlace(front, keeper) => front.take(side, row, &mut Direct { keeper, out, watermark }),
            Work::Source | Work::Receive(_) => unreachable!("no edge points to the first node of a stage"),
        };
        if let Err(error) = outcome {
            out.head.side = side;
            out.refuse(row, error);
        }
    }

    /// Moves the node's watermark, and does what that makes due. Before a `commit`, it also gives all that it holds.
    #[inline]
    pub fn advance(&mut self, watermark: Watermark, commit: bool, rest: &mut [Node<'p>], env: &mut Env) {
        self.input = watermark;
        let out = &mut Emitter { head: &mut self.head, rest, env };
        self.output = match &mut self.work {
            Work::Send { front, outbox, catching_up } => {
                release(
                    &mut **front,
                    commit,
                    &mut Remote { outbox, env: out.env, watermark, catching_up: *catching_up },
                );
                if commit {
                    outbox.seal(&mut out.env.batch);
                }
                watermark
            }
            Work::Receive(keeper) => {
                keeper.advance(watermark, commit, out);
                keeper.back.promise()
            }
            Work::InPlace(front, keeper) => {
                release(&mut **front, commit, &mut Direct { keeper, out, watermark });
                keeper.advance(keeper.watermark, commit, out);
                keeper.back.promise()
            }
            Work::Enqueue(outbox) => {
                // Nothing past an outbox waits for a watermark, but a drain looks for the end of time in every stage.
                if commit {
                    if watermark == Watermark::END {
                        outbox.promised = watermark;
                    }
                    outbox.seal(&mut out.env.batch);
                }
                watermark
            }
            Work::Source | Work::Transform(_) | Work::KafkaSink(_) | Work::Outside(_) => watermark,
        };
    }

    pub fn keeper(&self) -> Option<&Keeper<'p>> {
        match &self.work {
            Work::Receive(keeper) | Work::InPlace(_, keeper) => Some(keeper),
            _ => None,
        }
    }

    pub fn store(&mut self) -> Option<(&'p str, &mut Store)> {
        match &mut self.work {
            Work::Receive(keeper) | Work::InPlace(_, keeper) => Some((self.head.name, &mut keeper.store)),
            _ => None,
        }
    }
}
