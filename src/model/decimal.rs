//! Exact decimals of up to 38 digits.
//!
//! The arithmetic is our own because decimal crates drop digits without a word when a sum or product is too long.

use std::cmp::Ordering;

use ethnum::I256;

/// The most digits that a decimal has, and the most of them after the point.
pub const MAX_DIGITS: u32 = 38;
/// Quotients are shorter than the limit, which leaves room to multiply and add them exactly.
pub const QUOTIENT_DIGITS: i32 = 28;
/// A result that is too long may be rounded, but never at or before this decimal place.
pub const SAFE_PLACES: u32 = 18;

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// Ten to a power of at most 38.
#[inline]
pub fn power_of_ten(exponent: u32) -> i128 {
    POWERS[exponent as usize]
}

/// Ten to a power of at most 76.
fn wide_power(exponent: u32) -> I256 {
    let first = exponent.min(MAX_DIGITS);
    I256::new(power_of_ten(first)).wrapping_mul(I256::new(power_of_ten(exponent - first)))
}

/// `mantissa / 10^scale`. The scale is kept, so that 1.50 is written as 1.50.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))] // An i128's own alignment would make every `Value` half as large again.
pub struct Decimal {
    mantissa: i128,
    scale: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfEven,
    HalfAwayFromZero,
    TowardZero,
    Floor,
    Ceiling,
}

impl From<i64> for Decimal {
    #[inline]
    fn from(number: i64) -> Self {
        Self { mantissa: number.into(), scale: 0 }
    }
}

/// Every operation gives `None` where the result does not fit.
impl Decimal {
    #[inline]
    pub fn new(mantissa: i128, scale: u32) -> Option<Self> {
        let fits = mantissa.unsigned_abs() < power_of_ten(MAX_DIGITS) as u128 && scale <= MAX_DIGITS;
        fits.then_some(Self { mantissa, scale })
    }

    /// Narrows an exact result, whose scale is at most 76.
    pub fn from_wide(mantissa: I256, scale: u32) -> Option<Self> {
        if let Some(exact) = i128::try_from(mantissa).ok().and_then(|mantissa| Self::new(mantissa, scale)) {
            return Some(exact);
        }
        let size = mantissa.checked_abs()?;
        let too_long = (0..=MAX_DIGITS).find(|extra| size < wide_power(MAX_DIGITS + extra))?;
        let dropped = too_long.max(scale.saturating_sub(MAX_DIGITS));
        let scale = scale.checked_sub(dropped)?;
        let divisor = wide_power(dropped);
        if scale < SAFE_PLACES && mantissa % divisor != 0 {
            return None;
        }
        Self::new(divide(mantissa, divisor, Rounding::HalfEven).try_into().ok()?, scale)
    }

    #[inline]
    pub fn mantissa(self) -> i128 {
        self.mantissa
    }

    #[inline]
    pub fn scale(self) -> u32 {
        self.scale
    }

    pub fn is_zero(self) -> bool {
        self.mantissa() == 0
    }

    pub fn negated(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }

    pub fn abs(self) -> Self {
        Self { mantissa: self.mantissa().abs(), ..self }
    }

    /// The same number with no zeros at the end of its fraction.
    pub fn trimmed(self) -> Self {
        let (mut mantissa, mut scale) = (self.mantissa, self.scale);
        for step in [32, 16, 8, 4, 2, 1] {
            // A multiple of 10^n is a multiple of 2^n, which is far cheaper to rule out.
            if scale >= step && mantissa.trailing_zeros() >= step && mantissa % power_of_ten(step) == 0 {
                mantissa /= power_of_ten(step);
                scale -= step;
            }
        }
        Self { mantissa, scale }
    }

    /// The number, if it is whole and in range.
    pub fn to_i64(self) -> Option<i64> {
        let trimmed = self.trimmed();
        if trimmed.scale == 0 { trimmed.mantissa().try_into().ok() } else { None }
    }

    /// Equal numbers give equal floats, whatever their scales.
    pub fn to_f64(self) -> f64 {
        let trimmed = self.trimmed();
        trimmed.mantissa as f64 / power_of_ten(trimmed.scale) as f64
    }

    /// The mantissa at a scale that is no less than its own.
    fn widened(self, scale: u32) -> I256 {
        I256::new(self.mantissa).wrapping_mul(wide_power(scale - self.scale))
    }

    /// Both mantissas at the greater scale, where that is cheap.
    #[inline]
    fn aligned(self, other: Self) -> Option<(i128, i128)> {
        let raise = |low: Self, by: u32| {
            let small = i64::try_from(low.mantissa).ok().filter(|_| by <= 18)?;
            Some(i128::from(small) * power_of_ten(by))
        };
        match self.scale().cmp(&other.scale()) {
            Ordering::Equal => Some((self.mantissa, other.mantissa)),
            Ordering::Less => Some((raise(self, other.scale - self.scale)?, other.mantissa)),
            Ordering::Greater => Some((self.mantissa, raise(other, self.scale - other.scale)?)),
        }
    }

    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        if let Some((left, right)) = self.aligned(other) {
            return left.cmp(&right);
        }
        let scale = self.scale().max(other.scale);
        self.widened(scale).cmp(&other.widened(scale))
    }

    #[inline]
    pub fn plus(self, other: Self) -> Option<Self> {
        let scale = self.scale().max(other.scale);
        let narrow = self.aligned(other).and_then(|(left, right)| Self::new(left.checked_add(right)?, scale));
        narrow.or_else(|| Self::from_wide(self.widened(scale) + other.widened(scale), scale))
    }

    #[inline]
    pub fn times(self, other: Self) -> Option<Self> {
        let scale = self.scale + other.scale;
        let narrow = self.mantissa().checked_mul(other.mantissa).and_then(|product| Self::new(product, scale));
        narrow.or_else(|| Self::from_wide(I256::new(self.mantissa).wrapping_mul(I256::new(other.mantissa)), scale))
    }

    /// The quotient to 28 significant digits, or to the dividend's decimal places if those go further.
    pub fn divided_by(self, other: Self) -> Option<Self> {
        let (top, bottom) = (self.mantissa().abs(), other.mantissa().abs());
        let bottom_digits = bottom.checked_ilog10()? + 1;
        let Some(top_digits) = top.checked_ilog10().map(|log| log + 1) else { return Some(0.into()) };
        let leads = top * power_of_ten(MAX_DIGITS - top_digits) >= bottom * power_of_ten(MAX_DIGITS - bottom_digits);
        let shift = other.scale as i32 - self.scale as i32;
        let whole_digits = top_digits as i32 - bottom_digits as i32 + shift + i32::from(leads);
        let room = MAX_DIGITS as i32 - whole_digits.max(0);
        let scale = u32::try_from((QUOTIENT_DIGITS - whole_digits).max(self.trimmed().scale as i32).max(2).min(room));
        let scale = scale.ok()?;
        let shift = shift + scale as i32;
        let top = I256::new(self.mantissa).wrapping_mul(wide_power(shift.max(0) as u32));
        let bottom = I256::new(other.mantissa).wrapping_mul(wide_power((-shift).max(0) as u32));
        Self::new(divide(top, bottom, Rounding::HalfEven).try_into().ok()?, scale).map(Self::trimmed)
    }

    /// The quotient without its fraction.
    pub fn whole_quotient(self, other: Self) -> Option<Self> {
        let scale = self.scale().max(other.scale);
        Self::from_wide(self.widened(scale).checked_div(other.widened(scale))?, 0)
    }

    /// The remainder, with the sign of the dividend.
    pub fn remainder(self, other: Self) -> Option<Self> {
        let scale = self.scale().max(other.scale);
        Self::from_wide(self.widened(scale).checked_rem(other.widened(scale))?, scale)
    }

    /// Rounded or padded to `places` decimal places. Negative places round to tens, hundreds and so on.
    pub fn round(self, places: i64, rounding: Rounding) -> Option<Self> {
        let places = places.clamp(-(MAX_DIGITS as i64) - 1, MAX_DIGITS.into()) as i32;
        let scale = places.max(0) as u32;
        let Ok(dropped @ 1..) = u32::try_from(self.scale as i32 - places) else {
            return Self::from_wide(self.widened(scale), scale);
        };
        let kept = divide(I256::new(self.mantissa), wide_power(dropped.min(2 * MAX_DIGITS)), rounding);
        Self::from_wide(kept.wrapping_mul(wide_power((-places).max(0) as u32)), scale)
    }

    pub fn write(self, out: &mut Vec<u8>) {
        if self.mantissa() < 0 {
            out.push(b'-');
        }
        let mut buffer = itoa::Buffer::new();
        let size = self.mantissa().unsigned_abs();
        let digits = match u64::try_from(size) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(size),
        };
        let scale = self.scale as usize;
        let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }
}

fn divide(top: I256, bottom: I256, rounding: Rounding) -> I256 {
    let (quotient, remainder) = top.div_rem(bottom);
    if remainder == 0 {
        return quotient;
    }
    let negative = (top < 0) != (bottom < 0);
    let against_half = remainder.abs().cmp(&(bottom.abs() - remainder.abs()));
    let away = match rounding {
        Rounding::HalfEven => against_half.is_gt() || (against_half.is_eq() && quotient.as_i64() & 1 == 1),
        Rounding::HalfAwayFromZero => against_half.is_ge(),
        Rounding::TowardZero => false,
        Rounding::Floor => negative,
        Rounding::Ceiling => !negative,
    };
    match (away, negative) {
        (false, _) => quotient,
        (true, false) => quotient + 1,
        (true, true) => quotient - 1,
    }
}
