//! `lookup`: each record with the newest row of a table.

use super::Lookup;
use crate::expr::{EvalError, Expr, Row};
use crate::format::edit::Edits;
use crate::model::notice::Notice;
use crate::model::record::Format;
use crate::model::value::Value;
use crate::model::wire::{Put, Reader};
use crate::state::Store;
use crate::steps::operator::{Context, Output, StepError, StepId, Transform};
use crate::steps::result::{edit, is_ambiguous_key, json_of, value_of};

/// Table key → event time, partition, Kafka key, row.
const ROW: u8 = b'R';
/// Kafka key → table key, so that a tombstone, which has no fields, can find its row.
const OWNER: u8 = b'K';

/// A whole table. It is rebuilt from its topic at each start, so it has no changelog.
#[derive(Default)]
pub struct Table {
    pub store: Store,
}

/// The key that a table's row is found by, or `None` for a null one, which nothing matches.
pub fn table_key(plan: &Lookup, row: Row<'_>) -> Result<Option<Vec<u8>>, EvalError> {
    let mut key = vec![ROW];
    match (&plan.table_key, row.record.key) {
        (Some(expr), _) => match expr.eval(row)? {
            Value::Null => return Ok(None),
            value => value.write_key(&mut key),
        },
        (None, Some(bytes)) if row.record.key_format == Format::Json => {
            Value::from_json(bytes.trim_ascii()).write_key(&mut key)
        }
        (None, Some(bytes)) => key.extend_from_slice(bytes),
        (None, None) => return Ok(None),
    }
    Ok(Some(key))
}

impl Table {
    /// Takes in one record of the table's topic. A bad one is left to the table's own task to set aside.
    pub fn load(&mut self, plan: &Lookup, row: Row<'_>) {
        let record = row.record;
        let Ok(mut key) = table_key(plan, row).or_else(|error| record.value.map_or(Ok(None), |_| Err(error))) else {
            return;
        };
        let owner = record.key.filter(|_| plan.table_key.is_some()).map(|key| [&[OWNER], key].concat());
        if let Some(owner) = owner {
            if record.value.is_none() {
                let last = self.store.get(&owner).map(|entry| entry.value.to_vec());
                key = last.filter(|last| self.head(last).is_some_and(|(.., writer)| writer == record.key)).or(key);
                self.store.delete(&owner);
            } else if let Some(key) = &key {
                self.store.put(&owner, key, None);
            }
        }
        let Some(key) = key else { return };
        if record.value.is_none() {
            return self.store.delete(&key);
        }
        // Offsets order the rows of one partition. Only event time can order those of two.
        let (time, partition) = (record.time.0, i64::from(record.origin.partition));
        if self.head(&key).is_some_and(|(kept, from, _)| from != partition && (kept, from) > (time, partition)) {
            return;
        }
        let mut stored = Vec::new();
        stored.put_int(time);
        stored.put_int(partition);
        stored.put_optional(record.key);
        value_of(record, &mut stored);
        self.store.put(&key, &stored, None);
    }

    fn head(&mut self, key: &[u8]) -> Option<(i64, i64, Option<&[u8]>)> {
        let mut reader = Reader(self.store.get(key)?.value);
        Some((reader.int().ok()?, reader.int().ok()?, reader.optional().ok()?))
    }

    fn row(&mut self, key: &[u8]) -> Option<&[u8]> {
        let mut reader = Reader(self.store.get(key)?.value);
        reader.int().and(reader.int()).and(reader.optional()).ok().map(|_| reader.0)
    }
}

pub struct LookupOperator<'p> {
    step: StepId,
    plan: &'p Lookup,
    /// A Kafka key in text or bytes has no type, so `on` is matched by its text: 42 finds the key `42`.
    by_text: bool,
    insert: Edits,
    key: Vec<u8>,
    wrapped: Vec<u8>,
    value: Vec<u8>,
}

impl<'p> LookupOperator<'p> {
    pub fn new(context: &Context<'_>, plan: &'p Lookup) -> Self {
        let by_text = plan.table_key.is_none() && context.table_key_format != Some(Format::Json);
        let mut insert = Edits::default();
        insert.set(&plan.into, 0);
        Self { step: context.id, plan, by_text, insert, key: Vec::new(), wrapped: Vec::new(), value: Vec::new() }
    }
}

impl Transform for LookupOperator<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
        let on = self.plan.on.eval(row)?;
        self.key.clear();
        self.key.push(ROW);
        if self.by_text {
            // The table may hold the results of a step, whose key for such a text is in quotes.
            if matches!(&on, Value::Text(text) if is_ambiguous_key(text.as_bytes())) {
                on.write_json(&mut self.key);
                if out.table(self.step).row(&self.key).is_none() {
                    self.key.truncate(1);
                }
            }
            if self.key.len() == 1 {
                on.write_text(&mut self.key);
            }
        } else {
            on.write_key(&mut self.key);
        }
        let found = out.table(self.step).row(&self.key).filter(|_| !on.is_null()).unwrap_or(b"null");
        edit(&self.insert, json_of(row.record, &mut self.wrapped), found, &[found.len()], &mut self.value)?;
        out.emit_with_value(row.record, &self.value, Format::Json);
        Ok(())
    }

    fn inspect(&self, row: Row<'_>, out: &mut dyn Output) -> Vec<Notice> {
        // Binary numbers start with zeros, so the first key is the likeliest to be one.
        let Some(first) = out.table(self.step).store.keys(&[ROW], &[ROW + 1], 1).pop() else { return Vec::new() };
        let (on, first) = (&self.plan.on, &first[1..]);
        if !self.by_text {
            let key = format!(
                "the key `{}` = `{}`",
                on.text(),
                self.plan.table_key.as_ref().map_or("kafka_key()", Expr::text)
            );
            return on.inspect_key(&key, row).chain(Notice::key_type(&key, first)).collect();
        }
        let is_binary = first.iter().any(u8::is_ascii_control) || str::from_utf8(first).is_err();
        if !is_binary || matches!(on.eval(row), Ok(Value::Bytes(_) | Value::Null)) {
            return Vec::new();
        }
        let fix = match first.len() {
            size @ (4 | 8) => format!(
                "for the {size}-byte numbers that Java writes, set on = \"decode(lpad(to_hex({}), {}, '0'), 'hex')\"",
                on.text(),
                2 * size
            ),
            _ => "set the table's `key_format`".into(),
        };
        let what = format!("the table's Kafka keys are binary, and `{}` is matched with them as text", on.text());
        vec![Notice::Text(format!("{what}; {fix}, or set `table_key` to a field of the row"))]
    }
}
