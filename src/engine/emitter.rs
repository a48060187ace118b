//! Carries what one node gives to the nodes that read it, and what it refuses to the dead letters.

use std::fmt::Display;

use super::batch::{Rejection, Stop};
use super::counts::Counts;
use super::dead_letter::{self, Reason};
use super::node::Node;
use super::{Env, TaskId};
use crate::expr::Row;
use crate::format::decode::SchemaRefusal;
use crate::format::fields::Slots;
use crate::model::event_time::{EventTime, Watermark};
use crate::model::record::{MAX_RECORD_BYTES, Record};
use crate::plan::{self, Edge, Plan, Side, StepId};
use crate::step::lookup::Table;
use crate::step::{Output, StepError};

/// What every node has, whatever its work.
pub struct Head<'p> {
    pub plan: &'p Plan,
    pub edges: &'p plan::Node,
    pub task: TaskId,
    /// The side of the last record that it refused.
    pub side: Side,
    pub index: usize,
    /// The source, step or sink, as users name it, and as its counts are kept.
    pub name: &'p str,
    pub counts_key: String,
    pub counts: Counts,
    pub drop_late: bool,
    /// Whether any reader evaluates an expression, so that new values must be scanned.
    pub readers_read_fields: bool,
    pub slots: Slots,
}

pub struct Emitter<'a, 'p> {
    pub head: &'a mut Head<'p>,
    /// The nodes after this one.
    pub rest: &'a mut [Node<'p>],
    pub env: &'a mut Env,
}

#[inline]
fn forward(edges: &[Edge], from: usize, rest: &mut [Node<'_>], row: Row<'_>, env: &mut Env) {
    for edge in edges {
        let (node, rest) = rest[edge.to - from - 1..].split_first_mut().expect("an edge points to a later node");
        node.take(edge.side, row, rest, env);
    }
}

impl Emitter<'_, '_> {
    /// Sets a bad record aside, or halts.
    #[cold]
    pub fn set_aside(&mut self, record: &Record<'_>, reason: Reason, error: &dyn Display) {
        self.put_aside(record, true, reason, error);
    }

    /// Only a record that `is_input` can be fed in again.
    #[cold]
    fn put_aside(&mut self, record: &Record<'_>, is_input: bool, reason: Reason, error: &dyn Display) {
        self.head.counts.set_aside += 1;
        if !self.head.plan.halt {
            let why = error.to_string();
            dead_letter::write(record, (self.head, is_input), reason, &why, self.env);
            return self.note_rejection(reason, why);
        }
        let (origin, name, reason) = (record.origin, self.head.name, reason.name());
        let which = match origin.partition {
            0.. => format!("topic {}, partition {}, offset {}", origin.topic, origin.partition, origin.offset),
            _ => format!("a result of {} at {}", origin.topic, record.time),
        };
        let why = format!("bad record in {name} ({reason}): {which}: {error}");
        self.env.batch.stop.get_or_insert(Stop::Halt { why, at: None });
    }

    fn note_rejection(&mut self, reason: Reason, why: String) {
        let schema = self.env.schemas.refusal.take().filter(|_| reason == Reason::Decode);
        let (head, batch) = (&*self.head, &mut self.env.batch);
        // A replayed dead letter has been refused before, so a second refusal is no sign of an outage.
        if (reason == Reason::Sink || schema.is_some()) && batch.rows.replay.is_none() {
            batch.rejections.push(Rejection {
                task: head.task,
                position: batch.rows.at.1,
                component: head.counts_key.clone(),
                passed: head.counts.out,
                why,
                is_outage: schema == Some(SchemaRefusal::Uncompilable),
            });
        }
    }

    /// Deals with a record that the front of a step, or a whole stateless one, would not take.
    #[cold]
    pub fn refuse(&mut self, row: Row<'_>, error: StepError) {
        match error {
            StepError::Late if !self.head.edges.late.is_empty() => {
                self.head.counts.late += 1;
                forward(&self.head.edges.late, self.head.index, self.rest, row, self.env);
            }
            error => self.refuse_for_good(row.record, error),
        }
    }

    /// The same, where the readers of `STEP.late` are out of reach.
    #[cold]
    pub fn refuse_for_good(&mut self, record: &Record<'_>, error: StepError) {
        match error {
            StepError::Late => {
                self.head.counts.late += 1;
                if !self.head.drop_late {
                    let mut error = format!("the event time {} came too late", record.time);
                    if record.watermark != Watermark::NONE && record.watermark != Watermark::END {
                        error += &format!(": the watermark was already {}", EventTime(record.watermark.0));
                    }
                    dead_letter::write(record, (self.head, true), Reason::Late, &error, self.env);
                }
            }
            StepError::Bad(error) => self.set_aside(record, Reason::Expression, &error),
            StepError::Malformed => self.malformed(),
        }
    }

    #[cold]
    pub fn malformed(&mut self) {
        let why = format!("the stored state of {}, or a message for it, cannot be read", self.head.name);
        self.env.batch.stop.get_or_insert(Stop::Malformed(why));
    }
}

impl Output for Emitter<'_, '_> {
    #[inline]
    fn pass(&mut self, row: Row<'_>) {
        self.head.counts.out += 1;
        forward(&self.head.edges.out, self.head.index, self.rest, row, self.env);
    }

    #[inline]
    fn emit(&mut self, record: &Record<'_>) {
        if record.size() > MAX_RECORD_BYTES {
            return self
                .reject(record, &format_args!("the result has {} bytes, and the limit is 16 MiB", record.size()));
        }
        let head = &mut *self.head;
        if let Some(value) = record.value.filter(|_| head.readers_read_fields)
            && let Err(error) = head.plan.fields.scan(value, record.format, &mut head.slots)
        {
            return self.reject(record, &error);
        }
        head.counts.out += 1;
        forward(&head.edges.out, head.index, self.rest, Row { record, slots: &head.slots }, self.env);
    }

    fn reject(&mut self, record: &Record<'_>, error: &dyn Display) {
        self.put_aside(record, false, Reason::Expression, error);
    }

    fn count_filtered(&mut self) {
        self.head.counts.filtered += 1;
    }

    fn count_repeated(&mut self) {
        self.head.counts.repeated += 1;
    }

    fn is_full(&self) -> bool {
        self.env.batch.is_full()
    }

    fn table(&mut self, step: StepId) -> &mut Table {
        self.env.tables.get(step)
    }
}
