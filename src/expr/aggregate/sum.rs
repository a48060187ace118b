//! An exact sum in 256 bits, which only has to fit a decimal when it is read.

use ethnum::{I256, U256};

use super::multiset::Sign;
use crate::expr::EvalError;
use crate::model::decimal::{Decimal, MAX_DIGITS, power_of_ten};
use crate::model::value::Value;
use crate::model::wire::{Malformed, Put, Reader};

/// Half of a decimal's digits. 256 bits hold 76: this many for the count, and 57 for each term.
const HALF: u32 = MAX_DIGITS / 2;
const HUGE: u8 = 0x80;

#[derive(Clone, Debug, Default)]
pub struct Sum {
    /// It wraps, because whether a checked sum overflows on the way depends on the order of its terms.
    total: I256,
    count: u64,
    /// The greatest scale of any term.
    scale: u32,
    /// Whether any term has more than [`HALF`] digits before the point.
    huge: bool,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, term: Decimal) {
        let limit = term.scale() + HALF;
        self.huge |= limit < MAX_DIGITS && term.mantissa().abs() >= power_of_ten(limit);
        self.include(I256::new(term.mantissa()), term.scale(), 1);
    }

    /// The scale stays as it was, unless this was the last term.
    pub fn take_back(&mut self, term: Decimal) {
        self.include(-I256::new(term.mantissa()), term.scale(), 0);
        self.count = self.count.saturating_sub(1);
        if self.count == 0 {
            *self = Self::default();
        }
    }

    #[inline]
    fn include(&mut self, mut total: I256, scale: u32, count: u64) {
        if scale < self.scale {
            total = total.wrapping_mul(I256::new(power_of_ten(self.scale - scale)));
        } else if scale > self.scale {
            self.total = self.total.wrapping_mul(I256::new(power_of_ten(scale - self.scale)));
            self.scale = scale;
        }
        self.total = self.total.wrapping_add(total);
        self.count = self.count.saturating_add(count);
    }

    /// The count; then, unless that is zero, the scale with the flag, and the total's zigzag bytes, lowest first.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(self.count);
        if self.count > 0 {
            out.push(self.scale as u8 | if self.huge { HUGE } else { 0 });
            let zigzag = ((self.total << 1_u32) ^ (self.total >> 255_u32)).as_u256();
            out.put_bytes(&zigzag.to_le_bytes()[..32 - zigzag.leading_zeros() as usize / 8]);
        }
    }

    pub fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), Malformed> {
        let count = encoded.uint()?;
        if count == 0 {
            return Ok(());
        }
        let (header, low_bytes) = (encoded.byte()?, encoded.bytes()?);
        let scale = Some(u32::from(header & !HUGE)).filter(|scale| *scale <= MAX_DIGITS).ok_or(Malformed)?;
        let mut bytes = [0; 32];
        bytes.get_mut(..low_bytes.len()).ok_or(Malformed)?.copy_from_slice(low_bytes);
        let zigzag = U256::from_le_bytes(bytes);
        self.huge |= header & HUGE != 0;
        self.include((zigzag >> 1_u32).as_i256() ^ -(zigzag & 1).as_i256(), scale, count);
        Ok(())
    }

    pub fn total(&self) -> Result<Value<'static>, EvalError> {
        self.finish(Some)
    }

    pub fn trimmed_total(&self) -> Result<Value<'static>, EvalError> {
        self.finish(|total| Some(total.trimmed()))
    }

    pub fn average(&self) -> Result<Value<'static>, EvalError> {
        self.finish(|total| total.divided_by(Decimal::new(self.count.into(), 0)?))
    }

    fn finish(&self, then: impl FnOnce(Decimal) -> Option<Decimal>) -> Result<Value<'static>, EvalError> {
        if self.count == 0 {
            return Ok(Value::Null);
        }
        // Only terms that are long on both sides of the point can have made the total wrap.
        let may_have_wrapped = self.huge && self.scale > HALF;
        let total = Decimal::from_wide(self.total, self.scale).filter(|_| !may_have_wrapped);
        total.and_then(then).map(Value::from).ok_or_else(EvalError::overflow)
    }
}

/// A sum in parts, one for each scale and size of term, so that a term which is taken back leaves no trace. In one
/// sum, 1.50 would leave its two places behind, and a very long term its overflow.
#[derive(Default)]
pub struct SumsByScale(Vec<Sum>);

impl SumsByScale {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Gives the whole sum as it is afterwards.
    pub fn change(&mut self, terms: &Sum, sign: Sign) -> Sum {
        match (self.0.binary_search_by_key(&(terms.scale, terms.huge), |part| (part.scale, part.huge)), sign) {
            (Ok(at), Sign::Add) => self.0[at].include(terms.total, terms.scale, terms.count),
            (Err(at), Sign::Add) => self.0.insert(at, terms.clone()),
            (Ok(at), Sign::TakeBack) => {
                let part = &mut self.0[at];
                (part.total, part.count) =
                    (part.total.wrapping_sub(terms.total), part.count.saturating_sub(terms.count));
            }
            (Err(_), Sign::TakeBack) => {}
        }
        self.0.retain(|part| part.count > 0);
        let mut whole = Sum::default();
        for part in &self.0 {
            whole.huge |= part.huge;
            whole.include(part.total, part.scale, part.count);
        }
        whole
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(self.0.len() as u64);
        self.0.iter().for_each(|part| part.encode(out));
    }

    /// Adds the parts that [`Self::encode`] wrote to none.
    pub fn read(&mut self, encoded: &mut Reader<'_>) -> Result<(), Malformed> {
        for _ in 0..encoded.uint()? {
            let mut part = Sum::default();
            part.merge(encoded)?;
            self.0.push(part);
        }
        Ok(())
    }
}
