//! `dedup`: the first record with each id.
//!
//! An id is stored as a keyed 128-bit hash, stamped with the latest time at which it passed. The row's value is the
//! version, if any. Each earlier time has a row under the hash and its *period*, the time divided by the retention.
//! Two that passed are at least that far apart, so they never share a period.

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

fn is_late(plan: &Dedup, time: i64, watermark: Watermark) -> bool {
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
        if is_late(self.plan, row.record.time.0, row.record.watermark) {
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

    /// Notes that an id passes at `time`, unless that makes it a repeat. Says whether it passes.
    #[inline]
    fn admit(&self, id: &[u8], version: &[u8], time: i64, store: &mut Store) -> Result<bool, Malformed> {
        let Some(kept) = store.get(id) else {
            store.put(id, version, Some(time));
            return Ok(true);
        };
        let (latest, retention) = (kept.stamp.ok_or(Malformed)?, self.plan.retention);
        if self.plan.version.is_some() {
            // However old a lower version is, it must not replace the row.
            let passes = time >= latest + retention || is_higher(version, kept.value)?;
            if passes {
                // A higher version may be older. Forgetting by its time would let a copy of the lower one pass again.
                store.put(id, version, Some(time.max(latest)));
            }
            return Ok(passes);
        }
        let is_near = |other: i64| (time - other).abs() < retention;
        let row = |time: i64| [id, &time.div_euclid(retention).to_be_bytes()].concat();
        let mut has_near_row = |around| store.get(&row(around)).and_then(|row| row.stamp).is_some_and(is_near);
        if is_near(latest) || (time < latest && [-retention, 0, retention].iter().any(|by| has_near_row(time + by))) {
            return Ok(false);
        }
        // A partition that lags may yet bring a copy of the earlier one.
        let earlier = time.min(latest);
        store.put(&row(earlier), &[], Some(earlier));
        store.put(id, &[], Some(time.max(latest)));
        Ok(true)
    }
}

fn is_higher(version: &[u8], than: &[u8]) -> Result<bool, Malformed> {
    Ok(Value::read_key(&mut Reader(version))?.total_cmp(&Value::read_key(&mut Reader(than))?).is_gt())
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
        // Only an added partition can be behind this task. The store's horizon is ahead if the retention was raised.
        if is_late(self.plan, record.time.0, self.watermark) || store.has_expired(record.time.0) {
            return Err(StepError::Late);
        }
        match self.admit(id, version, record.time.0, store)? {
            true => out.emit(record),
            false => out.count_repeated(),
        }
        Ok(())
    }

    fn prefetch(&self, payload: &[u8], store: &mut Store) {
        store.queue_prefetch(&[], payload);
    }

    fn advance(&mut self, watermark: Watermark, store: &mut Store, _: &mut dyn Output) -> Result<bool, Malformed> {
        // A record is taken until it is one retention behind, and may repeat one that is a retention older still.
        store.expire_through(watermark.behind(2 * self.plan.retention).0);
        self.watermark = watermark;
        Ok(true)
    }

    fn output_watermark(&self) -> Watermark {
        self.watermark
    }
}
