//! `dedup`: the first record with each id.
//!
//! An id is stored as a keyed 128-bit hash, stamped with its record's time. The row's value is the version, if any.

use siphasher::sip128::SipHasher13;

use super::Dedup;
use crate::expr::{EvalError, Expr, Row};
use crate::model::event_time::Watermark;
use crate::model::notice::Notice;
use crate::model::value::Value;
use crate::model::wire::{Malformed, Reader};
use crate::state::Store;
use crate::steps::operator::{KeyedOperator, Output, PreShuffle, ShuffleRecord, ShuffleWriter, Side, StepError};

const HASH_BYTES: usize = 16;

/// Whether a record of this time is forgotten at this watermark.
fn has_run_out(plan: &Dedup, time: i64, watermark: Watermark) -> bool {
    time + plan.retention <= watermark.0
}

pub struct DedupPreShuffle<'p> {
    plan: &'p Dedup,
    hasher: SipHasher13,
    payload: Vec<u8>,
}

impl<'p> DedupPreShuffle<'p> {
    pub fn new(plan: &'p Dedup, [k0, k1]: [u64; 2]) -> Self {
        Self { plan, hasher: SipHasher13::new_with_keys(k0, k1), payload: Vec::new() }
    }

    fn write(&mut self, what: &str, expr: &Expr, row: Row<'_>) -> Result<(), EvalError> {
        match expr.write_key(row, &mut self.payload)? {
            true => Err(EvalError::new(format!("the {what}, {}, is null or missing", expr.text()))),
            false => Ok(()),
        }
    }
}

impl PreShuffle for DedupPreShuffle<'_> {
    fn take(&mut self, _: Side, row: Row<'_>, writer: &mut dyn ShuffleWriter) -> Result<(), StepError> {
        self.payload.clear();
        self.plan.id.iter().try_for_each(|id| self.write("id", id, row))?;
        if has_run_out(self.plan, row.record.time.0, row.record.watermark) {
            return Err(StepError::Late);
        }
        let hash = self.hasher.hash(&self.payload);
        self.payload.clear();
        self.payload.extend_from_slice(&hash.as_bytes());
        self.plan.version.iter().try_for_each(|version| self.write("version", version, row))?;
        writer.write(hash.h2, &self.payload, Some(row.record));
        Ok(())
    }

    fn inspect(&self, _: Side, row: Row<'_>) -> Vec<Notice> {
        let ids = self.plan.id.iter().flat_map(|id| id.inspect_key(&format!("the id `{}`", id.text()), row));
        ids.chain(self.plan.version.iter().filter_map(|version| version.inspect_order("`version`", row))).collect()
    }
}

pub struct DedupOperator<'p> {
    plan: &'p Dedup,
    watermark: Watermark,
}

impl<'p> DedupOperator<'p> {
    pub fn new(plan: &'p Dedup) -> Self {
        Self { plan, watermark: Watermark::NONE }
    }
}

fn is_higher(version: &[u8], than: &[u8]) -> Result<bool, Malformed> {
    Ok(!version.is_empty()
        && Value::read_key(&mut Reader(version))?.total_cmp(&Value::read_key(&mut Reader(than))?).is_gt())
}

impl KeyedOperator for DedupOperator<'_> {
    fn receive(
        &mut self,
        received: ShuffleRecord<'_>,
        store: &mut Store,
        out: &mut dyn Output,
    ) -> Result<(), StepError> {
        let (id, version) = received.payload.split_at_checked(HASH_BYTES).ok_or(Malformed)?;
        let record = received.record.ok_or(Malformed)?;
        let mut stamp = record.time.0;
        if store.has_expired(stamp) {
            return Err(StepError::Late);
        }
        if let Some(kept) = store.get(id) {
            let kept_time = kept.stamp.ok_or(Malformed)?;
            if !has_run_out(self.plan, kept_time, record.watermark) && !is_higher(version, kept.value)? {
                out.count_repeated();
                return Ok(());
            }
            // A higher version may be older. Forgetting by its time would let a copy of the lower one pass again.
            stamp = stamp.max(kept_time);
        }
        store.put(id, version, Some(stamp));
        out.emit(record);
        Ok(())
    }

    fn prefetch(&self, payload: &[u8], store: &mut Store) {
        store.queue_prefetch(&[], payload);
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, _: &mut dyn Output) -> Result<bool, Malformed> {
        store.expire_through(watermark.behind(self.plan.retention).0);
        self.watermark = watermark;
        Ok(true)
    }

    fn output_watermark(&self) -> Watermark {
        self.watermark
    }
}
