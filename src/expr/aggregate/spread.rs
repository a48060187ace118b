//! Variance and standard deviation, from exact sums. Floats would make them depend on the order of records.

use num_bigint::BigInt;

use super::multiset::Sign;
use crate::expr::{EvalError, convert};
use crate::model::decimal::{Decimal, MAX_DIGITS, QUOTIENT_DIGITS};
use crate::model::value::Value;
use crate::model::wire::{Malformed, Put, Reader};

/// The decimal places that are computed beyond the terms' own, which is enough for 28 digits at any count.
const EXTRA_PLACES: u32 = 50;
/// More than the squares of 2^64 terms can take.
const MAX_SUM_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Measure {
    /// Of a sample, and not of a whole population.
    pub sample: bool,
    /// The standard deviation, and not the variance.
    pub root: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Spread {
    count: u64,
    /// The greatest scale of any term. That of the squares is twice this.
    scale: u32,
    sum: BigInt,
    squares: BigInt,
}

fn ten_to(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl Spread {
    pub fn add(&mut self, term: Decimal) {
        let sum = BigInt::from(term.mantissa());
        self.include(Self { count: 1, scale: term.scale(), squares: &sum * &sum, sum });
    }

    /// A scale that is left behind changes no digit of the result.
    pub fn change(&mut self, terms: &Self, sign: Sign) {
        if sign == Sign::Add {
            return self.include(terms.clone());
        }
        self.include(Self { count: 0, scale: terms.scale, sum: -&terms.sum, squares: -&terms.squares });
        sign.apply(&mut self.count, terms.count);
    }

    fn include(&mut self, mut other: Self) {
        if other.scale > self.scale {
            std::mem::swap(self, &mut other);
        }
        if let places @ 1.. = self.scale - other.scale {
            other.sum *= ten_to(places);
            other.squares *= ten_to(2 * places);
        }
        self.count = self.count.saturating_add(other.count);
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// The count, the scale, and the two sums as *bytes* of two's complement, lowest first.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(self.count);
        out.put_uint(self.scale.into());
        out.put_bytes(&self.sum.to_signed_bytes_le());
        out.put_bytes(&self.squares.to_signed_bytes_le());
    }

    pub fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), Malformed> {
        let count = encoded.uint()?;
        let scale = u32::try_from(encoded.uint()?).ok().filter(|scale| *scale <= MAX_DIGITS).ok_or(Malformed)?;
        let mut total = || match encoded.bytes()? {
            bytes if bytes.len() <= MAX_SUM_BYTES => Ok(BigInt::from_signed_bytes_le(bytes)),
            _ => Err(Malformed),
        };
        self.include(Self { count, scale, sum: total()?, squares: total()? });
        Ok(())
    }

    pub fn result(&self, measure: Measure) -> Result<Value<'static>, EvalError> {
        let degrees = self.count.saturating_sub(measure.sample.into());
        let deviations = &self.squares * self.count - &self.sum * &self.sum;
        // Only damaged state has a negative sum of squared deviations, which has no root.
        if degrees == 0 || deviations < BigInt::ZERO {
            return Ok(Value::Null);
        }
        let (variance, places) =
            (deviations * ten_to(2 * EXTRA_PLACES) / self.count / degrees, self.scale + EXTRA_PLACES);
        let (mantissa, places) = if measure.root { (variance.sqrt(), places) } else { (variance, 2 * places) };
        let dropped = (mantissa.to_string().len() as u32).saturating_sub(QUOTIENT_DIGITS as u32);
        let rounded = (mantissa + ten_to(dropped) / 2) / ten_to(dropped);
        let digits = format!("{rounded}e{}", i64::from(dropped) - i64::from(places));
        Ok(convert::decimal(&Value::Digits(digits.into()))?.trimmed().into())
    }
}
