//! Counts numbers in buckets whose width grows with their size, so that any percentile is within 1% of the truth.
//!
//! A bucket is a float rounded to six bits of fraction, which is off by at most 1/128. That takes no logarithm, so
//! every platform picks the same one. Decimals span about 250 powers of two, which bounds the number of buckets.

use super::multiset::Sign;
use crate::expr::EvalError;
use crate::model::decimal::{Decimal, Rounding};
use crate::model::number;
use crate::model::value::Value;
use crate::model::wire::{Malformed, Put, Reader};

const DROPPED_BITS: u32 = 52 - 6;
/// Rounding to these adds at most 0.05% to the error.
const SHOWN_DIGITS: usize = 4;

/// Buckets are in the order of the numbers in them, and zero has its own.
#[inline]
pub fn bucket(number: Decimal) -> i32 {
    let size = ((number.abs().to_f64().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as i32;
    if number.mantissa() < 0 { -size } else { size }
}

fn middle(bucket: i32) -> f64 {
    f64::from_bits(u64::from(bucket.unsigned_abs()) << DROPPED_BITS).copysign(bucket.into())
}

/// Each bucket that is not empty, with its count, in order.
#[derive(Clone, Debug, Default)]
pub struct Histogram(Vec<(i32, u64)>);

impl Histogram {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn add(&mut self, bucket: i32, count: u64) {
        match self.0.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(count),
            Err(at) => self.0.insert(at, (bucket, count)),
        }
    }

    pub fn change(&mut self, part: &Self, sign: Sign) {
        for &(bucket, count) in &part.0 {
            match self.0.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
                _ if sign == Sign::Add => self.add(bucket, count),
                Ok(at) if self.0[at].1 > count => self.0[at].1 -= count,
                Ok(at) => _ = self.0.remove(at),
                Err(_) => {}
            }
        }
    }

    /// The number of buckets, then each one's distance from the one before, and its count.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(self.0.len() as u64);
        let mut previous = 0;
        for &(bucket, count) in &self.0 {
            out.put_int(i64::from(bucket) - std::mem::replace(&mut previous, bucket.into()));
            out.put_uint(count);
        }
    }

    pub fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), Malformed> {
        let mut bucket = 0_i32;
        for _ in 0..encoded.uint()? {
            bucket = encoded.int()?.saturating_add(bucket.into()).try_into().map_err(|_| Malformed)?;
            self.add(bucket, encoded.uint()?);
        }
        Ok(())
    }

    /// The least value that at least this fraction of all values are at or below, as in `percentile_disc`.
    pub fn percentile(&self, fraction: Decimal) -> Result<Value<'static>, EvalError> {
        let total: i128 = self.0.iter().map(|(_, count)| i128::from(*count)).sum();
        let rank = Decimal::new(total, 0).and_then(|total| total.times(fraction)?.round(0, Rounding::Ceiling));
        let mut left = rank.ok_or_else(EvalError::overflow)?.mantissa();
        for &(bucket, count) in &self.0 {
            left -= i128::from(count);
            if left <= 0 {
                return number::from_float(middle(bucket), SHOWN_DIGITS)
                    .map(Value::from)
                    .ok_or_else(EvalError::overflow);
            }
        }
        Ok(Value::Null)
    }
}
