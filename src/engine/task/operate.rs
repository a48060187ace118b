//! What a task does after an operator has stepped in: it takes dead letters again, and catches up after an edit.

use super::{Progress, Task};
use crate::engine::dead_letter::Reason;
use crate::engine::env::Env;
use crate::engine::letter::Letter;
use crate::engine::node::Operator;
use crate::engine::rows::Replay;
use crate::engine::source;
use crate::expr::Row;
use crate::format::decode::{Decoder, MissingSchema, Undecoded};
use crate::format::fields::Slots;
use crate::model::event_time::Watermark;
use crate::model::record::{ElementPath, Record};
use crate::steps::operator::Output;

impl Task<'_> {
    /// Gives a dead letter to its component, as if it had just arrived there.
    pub fn replay(&mut self, letter: &Letter<'_>, env: &mut Env) -> Progress {
        assert_eq!(letter.task, self.id, "a dead letter is for one task");
        self.finish_backlog(env);
        let (node, earlier) = (&self.graph.nodes[letter.node], env.batch.rejections.len());
        let is_sink = matches!(node.operator, Operator::KafkaSink(_) | Operator::Enqueue(_) | Operator::Outside(_));
        env.batch.rows.at = (self.id, self.next);
        env.batch.rows.replay = is_sink.then_some(Replay { first_try: letter.first_try });
        let taken = self.feed(letter, env);
        self.keep_deferred(env);
        env.batch.rows.replay = None;
        // A second refusal by the component that set the record aside is no sign of an outage.
        let component = &self.graph.nodes[letter.node].component.id;
        if env.batch.rejections.get(earlier).is_some_and(|rejection| rejection.component == *component) {
            env.batch.rejections.truncate(earlier);
        }
        Progress::new(taken, &env.batch)
    }

    fn feed(&mut self, letter: &Letter<'_>, env: &mut Env) -> Result<(), MissingSchema> {
        if letter.node == 0 {
            return self.read_source(&letter.record, env);
        }
        let (plan, mut slots, [mut key, mut value]) = (self.plan, Slots::default(), <[Decoder; 2]>::default());
        // The record is judged by the watermark that its component has now.
        let mut record = Record {
            watermark: self.graph.nodes[letter.node].input_watermark,
            element: ElementPath(&letter.element),
            ..letter.record
        };
        let [key_source, value_source] = letter.decoders.map(|source| source.map(|id| &plan.sources[id]));
        let schemas = &mut env.schemas;
        let decoded = key_source.map_or(Ok(()), |from| source::decode_key(from, &mut record, &mut key, schemas));
        let decoded = decoded.and_then(|()| match (value_source, record.value) {
            (Some(from), _) => {
                source::decode_value((from, &plan.fields), &mut record, (&mut value, &mut slots), schemas)
            }
            (_, Some(bytes)) => {
                plan.fields.scan(bytes, record.format, &mut slots).map_err(|error| Undecoded::Bad(error.to_string()))
            }
            _ => Ok(()),
        });
        match decoded {
            Ok(()) if letter.is_outgoing => {
                let (_, mut out) = self.graph.at(letter.node, env);
                out.component.counts.taken += 1;
                out.emit(&record);
            }
            Ok(()) => {
                let (node, rest) = self.graph.nodes[letter.node..].split_first_mut().expect("the stage has this node");
                node.take(letter.side, Row { record: &record, slots: &slots }, rest, env);
            }
            Err(Undecoded::NeedsSchema(schema)) => return Err(schema),
            Err(Undecoded::Bad(error)) => {
                // The new letter must lead to the same place as the old one.
                let mut record = Record { element: ElementPath(&letter.element), ..letter.record };
                let reason = if letter.is_outgoing { Reason::EventTime } else { Reason::Decode };
                (record.original.key, record.original.value) =
                    (key_source.and(record.key), value_source.and(record.value));
                let (_, out) = self.graph.at(letter.node, env);
                out.component.counts.taken += 1;
                out.component.side = letter.side;
                out.component.set_aside(&record, reason, &error, out.env);
            }
        }
        Ok(())
    }

    /// An edit has made this task a sender to a step whose watermark was already at `floor`. Until it is there too,
    /// it sends each record whole, so that the step can set aside those that come too late.
    pub fn catch_up_to(&mut self, floor: Watermark) {
        for node in &mut self.graph.nodes {
            if let Operator::Send { sender, .. } = &mut node.operator {
                sender.is_catching_up = self.catching_up || node.input_watermark < floor;
            }
        }
    }
}
