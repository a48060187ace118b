//! Keeps both sides' rows, and finds the pairs that each change touches.

use super::pairs::{PairChanges, RowVersions, StoredRow};
use super::pre_shuffle::Place;
use crate::model::event_time::Watermark;
use crate::model::value::Value;
use crate::model::wire::{Malformed, Put, Reader};
use crate::state::{Store, after_prefix};
use crate::steps::join::Join;
use crate::steps::operator::{KeyedOperator, Output, ShuffleRecord, StepError};
use crate::steps::view::View;

/// For each side: join key, row key → [`StoredRow`].
const ROWS: [u8; 2] = *b"LR";
/// How many partners are copied at a time.
const PAGE: usize = 128;
/// The most memory that stays with the page between records, since `state_memory` does not count it.
const KEPT_PAGE_BYTES: usize = 256 << 10;

pub struct TableJoinOperator<'p> {
    plan: &'p Join,
    pairs: PairChanges<'p>,
    watermark: Watermark,
    buffers: [Vec<u8>; 5],
}

/// What starts the keys of one side's rows with a join key.
fn prefix(side: usize, join_key: &[u8]) -> Vec<u8> {
    let mut prefix = Vec::with_capacity(join_key.len() + 4);
    prefix.push(ROWS[side]);
    prefix.put_bytes(join_key);
    prefix
}

/// Whether any other row has the side and the join key of the one at `own`. Rows are often deleted oldest first, and
/// stay on disk for a while, so the search starts at that row.
fn has_sibling(prefix: &[u8], own: &[u8], store: &Store) -> bool {
    let has_any = |from: &[u8], to: &[u8]| !store.keys(from, to, 1).is_empty();
    has_any(&[own, &[0]].concat(), &after_prefix(prefix)) || has_any(prefix, own)
}

fn put(plan: &Join, key: &[u8], row: StoredRow<'_>, buffer: &mut Vec<u8>, store: &mut Store) {
    row.encode(buffer);
    store.put(key, buffer, plan.retention.map(|_| row.stamp()));
}

impl<'p> TableJoinOperator<'p> {
    pub fn new(plan: &'p Join) -> Self {
        Self { plan, pairs: PairChanges::new(plan), watermark: Watermark::NONE, buffers: Default::default() }
    }
}

impl KeyedOperator for TableJoinOperator<'_> {
    /// The cursor is the key of the next partner. The row itself is stored only after the last.
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let (plan, place) = (self.plan, Place::decode(received.payload)?);
        let (side, other, cause) = (place.side, 1 - place.side, (place.join_key, place.watermark));
        let ([key, old, new, page, buffer], own_prefix) = (&mut self.buffers, prefix(side, place.join_key));
        // This is the second of the two keys that were prefetched.
        store.prefetch_next();
        key.clone_from(&own_prefix);
        key.extend_from_slice(place.row_key);
        // Equal records are still two records.
        while place.is_fact && store.get(key).is_some() {
            Value::Null.write_key(key);
        }
        let old = store.get(key).map(|row| row.value.clone_into(old)).map(|()| StoredRow::decode(old)).transpose()?;
        let new = received.record.map(|record| StoredRow::new(record, new));
        let mut own = RowVersions { key: &key[own_prefix.len()..], old, new };
        if old.is_none() && new.is_none() {
            return Ok(());
        }

        let leaves_none = new.is_none() && plan.keep_unmatched[other] && !has_sibling(&own_prefix, key, store);
        let partners = prefix(other, place.join_key);
        let (mut from, end) = (received.cursor.unwrap_or(&partners).to_vec(), after_prefix(&partners));
        let (mut has_partner, mut has_begun) = (received.cursor.is_some(), false);
        let mut may_have_more = !place.is_null;
        while may_have_more {
            let mut count = 0;
            page.clear();
            store.scan(&from, &end, |row| {
                page.put_bytes(row.key);
                page.put_bytes(row.value);
                count += 1;
                count < PAGE
            });
            let (mut rows, mut last) = (Reader(page), &[][..]);
            while !rows.is_empty() {
                let (partner_key, stored) = (rows.bytes()?, rows.bytes()?);
                last = partner_key;
                if std::mem::replace(&mut has_begun, true) && out.is_full(store) && out.must_suspend() {
                    return Err(StepError::OutputFull(partner_key.into()));
                }
                has_partner = true;
                let (row_key, was) = (&partner_key[partners.len()..], StoredRow::decode(stored)?);
                // What is added comes before what it replaces, so that a sink keyed by the partner deletes nothing.
                let unmatched_at = leaves_none.then_some(place.watermark);
                if new.is_some() {
                    self.pairs.give(cause, (side, own), Some((row_key, was)), out)?;
                }
                if was.unmatched_at.is_some() != unmatched_at.is_some() {
                    let mut now = was;
                    now.unmatched_at = unmatched_at;
                    let versions = RowVersions { key: row_key, old: Some(was), new: Some(now) };
                    self.pairs.give(cause, (other, versions), None, out)?;
                    put(plan, partner_key, now, buffer, store);
                }
                if new.is_none() {
                    self.pairs.give(cause, (side, own), Some((row_key, was)), out)?;
                }
            }
            may_have_more = count == PAGE;
            if may_have_more {
                from = [last, &[0][..]].concat();
            }
        }
        page.clear();
        page.shrink_to(KEPT_PAGE_BYTES);

        if let Some(new) = own.new.as_mut().filter(|_| plan.keep_unmatched[side] && !has_partner) {
            new.unmatched_at = Some(place.watermark);
        }
        if plan.keep_unmatched[side] {
            self.pairs.give(cause, (side, own), None, out)?;
        }
        match own.new {
            Some(new) => put(plan, key, new, buffer, store),
            None => store.delete(key),
        }
        Ok(())
    }

    fn prefetch(&self, payload: &[u8], store: &mut Store) {
        let join_key = Place::decode(payload).map(|place| place.join_key).unwrap_or_default();
        ROWS.into_iter().for_each(|side| store.queue_prefetch(&[side, join_key.len() as u8], join_key));
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, _: &mut dyn Output) -> Result<bool, Malformed> {
        if let Some(retention) = self.plan.retention {
            store.expire_through(watermark.behind(retention).0);
        }
        self.watermark = watermark;
        Ok(true)
    }

    fn show(&mut self, store: &mut Store, view: &mut View<'_>) -> Result<(), Malformed> {
        ROWS.into_iter().enumerate().try_for_each(|(side, tag)| {
            view.each_row(tag, store, |view, [key, row], _| {
                StoredRow::decode(row)?.half()?.show(side, Reader(key).bytes()?, view)
            })
        })
    }

    fn output_watermark(&self) -> Watermark {
        self.watermark
    }
}
