//! Gives the messages of one partition of a source to the readers of that source.

use super::node::NodeOutput;
use super::source::{self, Decoders, Unread};
use super::tables;
use crate::expr::Row;
use crate::format::decode::MissingSchema;
use crate::format::fields::Slots;
use crate::model::event_time::Watermark;
use crate::model::notice::Notice;
use crate::model::record::Record;
use crate::plan::{Plan, Source, SourceId};
use crate::steps::lookup::Lookup;
use crate::steps::lookup::key::{keyless_rows, table_key};
use crate::steps::operator::Output;
use crate::steps::source_table::{MessageReader, Reading};

pub struct SourceReader<'p> {
    plan: &'p Plan,
    source: &'p Source,
    decoders: Decoders,
    slots: Slots,
    /// Set for a source with a `changelog`.
    changes: Option<MessageReader<'p>>,
    /// The lookups that load this source, and leave its bad rows to be set aside here.
    lookups: Vec<&'p Lookup>,
    has_noticed_keyless_row: bool,
}

impl<'p> SourceReader<'p> {
    pub fn new(plan: &'p Plan, id: SourceId) -> Self {
        let (source, (decoders, slots)) = (&plan.sources[id], Default::default());
        let changes = source
            .changelog
            .as_ref()
            .map(|changelog| MessageReader::new(changelog, &plan.fields, source.decoding.as_ref()));
        let lookups = tables::loaded_lookups(plan, id).map(|(_, lookup)| lookup).collect();
        Self { plan, source, decoders, slots, changes, lookups, has_noticed_keyless_row: false }
    }

    /// `watermark` is the partition's, just before the message.
    #[inline]
    pub fn read(
        &mut self,
        message: &Record<'_>,
        watermark: Watermark,
        out: &mut NodeOutput<'_, '_>,
    ) -> Result<(), MissingSchema> {
        let mut record = Record { watermark, released: out.component.marks.released, ..*message };
        let (source, now) = ((self.source, &self.plan.fields), out.env.now);
        let (buffers, schemas) = ((&mut self.decoders, &mut self.slots), &mut out.env.schemas);
        let outcome = match self.changes {
            Some(_) => source::decode(source, &mut record, buffers, schemas, now).map(|()| None),
            None => source::read(source, &mut record, buffers, schemas, now),
        };
        out.component.counts.taken += u64::from(!matches!(outcome, Err(Unread::NeedsSchema(_))));
        match outcome {
            Ok(Some(assigned)) => out.component.note_time(assigned, out.env),
            Ok(None) => {}
            Err(Unread::NeedsSchema(schema)) => return Err(schema),
            Err(Unread::Bad(reason, error)) => {
                out.component.set_aside(&record, reason, &error, out.env);
                return Ok(());
            }
        }
        if let Some(changes) = &mut self.changes {
            if out.env.batch.samples.are_wanted() {
                out.env.batch.samples.offer(&out.component.id, &record);
            }
            pass_change(self.source, changes, &record, out);
            return Ok(());
        }
        let row = Row { record: &record, slots: &self.slots };
        for lookup in self.lookups.iter().filter(|_| record.value.is_some()) {
            match table_key(lookup, row) {
                Err(error) => out.reject(&record, &error),
                Ok(None)
                    if lookup.table_key.is_none() && !std::mem::replace(&mut self.has_noticed_keyless_row, true) =>
                {
                    out.notify(keyless_rows(&self.source.name));
                }
                Ok(_) => {}
            }
        }
        out.pass(row);
        Ok(())
    }

    /// Gives `take` a message that has been read before, unless it is bad. Nothing is counted or set aside.
    pub fn read_again(
        &mut self,
        message: Record<'_>,
        env: &mut super::Env,
        take: impl FnOnce(Row<'_>, &mut super::Env),
    ) -> Result<(), MissingSchema> {
        let (mut record, buffers) = (message, (&mut self.decoders, &mut self.slots));
        match source::read((self.source, &self.plan.fields), &mut record, buffers, &mut env.schemas, env.now) {
            Ok(_) => take(Row { record: &record, slots: &self.slots }, env),
            Err(Unread::NeedsSchema(schema)) => return Err(schema),
            Err(Unread::Bad(..)) => env.schemas.refusal = None,
        }
        Ok(())
    }
}

fn pass_change(source: &Source, changes: &mut MessageReader<'_>, message: &Record<'_>, out: &mut NodeOutput<'_, '_>) {
    let mut timer = |row: Row<'_>| {
        let assigned = source.time.assign(row, out.env.now)?;
        out.component.note_time(assigned, out.env);
        Ok(assigned.time)
    };
    let Reading { row, fault, lost_field } = changes.read(message, &mut timer);
    if lost_field {
        let text = "Debezium has inserted a row with its placeholder for a large value, as it does when a primary key \
                    changes, so that field is missing; set REPLICA IDENTITY FULL on the table";
        out.notify(Notice::Text(text.into()));
    }
    match (&row, &fault) {
        (None, None) => out.count_filtered(),
        (_, Some((reason, error))) => out.component.set_aside(message, *reason, error, out.env),
        (Some(_), None) => {}
    }
    if let Some((record, slots)) = &row {
        out.pass(Row { record, slots });
        // What takes a bad row's last version back is counted as set aside.
        out.component.counts.out -= u64::from(fault.is_some());
    }
}
