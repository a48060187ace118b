//! Numbers as they are written, of any length.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::decimal::{Decimal, MAX_DIGITS, Rounding, SAFE_PLACES, power_of_ten};
use super::value::Value;

/// The most zeros that canonical text spells out before it turns to an exponent.
const MAX_PADDING: i128 = 64;

/// The value of a JSON number. Writing it gives the same bytes back.
#[inline]
pub fn from_json(raw: &[u8]) -> Value<'_> {
    short(raw).unwrap_or_else(|| long(raw))
}

/// The value of a JSON number that is up to 18 digits and nothing else.
#[inline(always)]
pub fn natural(raw: &[u8]) -> Option<i64> {
    const ONES: u64 = u64::MAX / 0xff;
    if !(1..=18).contains(&raw.len()) {
        return None;
    }
    let ((blocks, rest), mut number) = (raw.as_chunks(), 0);
    for &block in blocks {
        let digits = u64::from_le_bytes(block) ^ (ONES * 0x30);
        if (digits.wrapping_add(ONES * 0x76) | digits) & (ONES * 0x80) != 0 {
            return None;
        }
        let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        number = number * 100_000_000 + ((fours & 0xffff) * 10_000 + (fours >> 32)) as i64;
    }
    rest.iter().try_fold(number, |number, byte| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0')))
}

/// Up to 18 digits, with no exponent.
#[inline]
fn short(raw: &[u8]) -> Option<Value<'static>> {
    let digits = raw.strip_prefix(b"-").unwrap_or(raw);
    if digits.len() > 18 {
        return None;
    }
    let (mut size, mut scale) = (0_i64, 0);
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => size = size * 10 + i64::from(byte - b'0'),
            b'.' => scale = digits.len() - at - 1,
            _ => return None,
        }
    }
    let mantissa = match digits.len() < raw.len() {
        true if size == 0 => return None,
        true => -size,
        false => size,
    };
    if scale == 0 {
        Some(Value::Int(mantissa))
    } else {
        Decimal::new(mantissa.into(), scale as u32).map(Value::Decimal)
    }
}

fn long(raw: &[u8]) -> Value<'_> {
    let plain = Written::parse(raw).filter(|written| {
        let minus_zero = written.negative && written.significant().next().is_none();
        !minus_zero
            && written.fraction.len() <= MAX_DIGITS as usize
            && !raw.iter().any(|byte| matches!(byte, b'e' | b'E'))
    });
    match plain.and_then(|written| written.exactly(written.fraction.len() as i128)) {
        Some(decimal) => decimal.into(),
        None => Value::Digits(String::from_utf8_lossy(raw)),
    }
}

/// The number that a text holds. Spaces around it, a plus sign, leading zeros, `.5` and `5.` are all taken.
pub fn from_text(text: &str) -> Option<Value<'static>> {
    let written = Written::parse(text.trim_ascii().as_bytes())?;
    Some(written.to_decimal().map_or_else(
        || {
            let mut out = Vec::new();
            written.write_canonical(&mut out);
            Value::Digits(Cow::Owned(String::from_utf8_lossy(&out).into_owned()))
        },
        Value::from,
    ))
}

/// A float to so many significant digits, which hides the noise in its last bits.
pub fn from_float(float: f64, digits: usize) -> Option<Decimal> {
    let text = format!("{float:.*e}", digits - 1);
    let decimal = Written::parse(text.as_bytes())?.to_decimal().or_else(|| {
        let text = format!("{float:.*}", MAX_DIGITS as usize);
        Written::parse(text.as_bytes()).filter(|_| float.abs() < 1.0)?.to_decimal()
    });
    decimal.map(Decimal::trimmed)
}

/// The parts of a number's text.
#[derive(Clone, Copy)]
pub struct Written<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i128,
}

impl<'a> Written<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, rest) = split_sign(text);
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => {
                let (negative, rest) = split_sign(rest);
                let (digits @ [_, ..], []) = split_digits(rest) else { return None };
                // Capped far above any length of text, so that sums with lengths cannot overflow.
                let size = digits.iter().fold(0, |size, digit| (size * 10 + i128::from(digit - b'0')).min(1 << 120));
                if negative { -size } else { size }
            }
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + use<'a> {
        self.whole.iter().chain(self.fraction).copied()
    }

    /// How many zeros lead, and how many digits follow them up to the last that is not zero.
    fn extent(&self) -> (usize, usize) {
        let zeros = |digit: &u8| *digit == b'0';
        let leading = self.digits().take_while(zeros).count();
        let trailing = self.digits().rev().take_while(zeros).count();
        (leading, (self.whole.len() + self.fraction.len()).saturating_sub(leading + trailing))
    }

    pub(super) fn significant(&self) -> impl Iterator<Item = u8> + use<'a> {
        let (leading, count) = self.extent();
        self.digits().skip(leading).take(count)
    }

    /// The number is 0.SIGNIFICANT times ten to this power.
    pub(super) fn magnitude(&self) -> i128 {
        self.whole.len() as i128 - self.extent().0 as i128 + self.exponent
    }

    /// The number at the scale that it was written with or, failing that, the least that holds it.
    pub fn to_decimal(self) -> Option<Decimal> {
        self.exactly((self.fraction.len() as i128 - self.exponent).max(0)).or_else(|| match self.extent().1 {
            0 => Some(0.into()),
            count => self.exactly((count as i128 - self.magnitude()).max(0)),
        })
    }

    /// The nearest decimal to a number whose fraction is too long for one, such as 1.4e-45.
    pub fn rounded(self, rounding: Rounding) -> Option<Decimal> {
        let (magnitude, most) = (self.magnitude(), i128::from(MAX_DIGITS));
        let places = u32::try_from(most - magnitude.max(0)).ok().filter(|places| *places >= SAFE_PLACES)?;
        let length = magnitude + i128::from(places);
        let mut digits = self.significant().map(|digit| i128::from(digit - b'0'));
        let kept = (0..length.max(0)).fold(0, |kept, _| kept * 10 + digits.next().unwrap_or(0));
        // The last digit that is kept, the first that is not, and whether any follows, decide the rounding.
        let next = if length < 0 { 0 } else { digits.next().unwrap_or(0) };
        let sign = if self.negative { -1 } else { 1 };
        let tail = Decimal::new(sign * (kept % 10 * 100 + next * 10 + i128::from(digits.next().is_some())), 2)?;
        let mantissa = sign * (kept - kept % 10) + tail.round(0, rounding)?.mantissa();
        Decimal::from_wide(mantissa.into(), places).map(Decimal::trimmed)
    }

    /// `scale` must cover every significant digit.
    fn exactly(&self, scale: i128) -> Option<Decimal> {
        let count = self.extent().1;
        if count == 0 {
            return Decimal::new(0, scale.try_into().ok()?);
        }
        let length = u32::try_from(self.magnitude() + scale).ok().filter(|length| *length <= MAX_DIGITS)?;
        let padding = length.checked_sub(count.try_into().ok()?)?;
        let size =
            self.significant().fold(0, |size, digit| size * 10 + i128::from(digit - b'0')) * power_of_ten(padding);
        Decimal::new(if self.negative { -size } else { size }, scale.try_into().ok()?)
    }

    /// A JSON number that is the same for all equal numbers. For a decimal, it is that of [`Decimal::trimmed`].
    pub fn write_canonical(&self, out: &mut Vec<u8>) {
        let (count, magnitude) = (self.extent().1 as i128, self.magnitude());
        if count == 0 {
            return out.push(b'0');
        }
        if self.negative {
            out.push(b'-');
        }
        let zeros = |count: i128| std::iter::repeat_n(b'0', count.max(0) as usize);
        let scientific = magnitude < -MAX_PADDING || magnitude > count + MAX_PADDING;
        let whole = if scientific { 1 } else { magnitude };
        let mut digits = self.significant();
        out.extend(digits.by_ref().take(whole.max(0) as usize));
        out.extend(zeros(if whole > 0 { whole - count } else { 1 }));
        if whole < count {
            out.push(b'.');
            out.extend(zeros(-whole).chain(digits));
        }
        if scientific {
            out.push(b'e');
            out.extend_from_slice(itoa::Buffer::new().format(magnitude - 1).as_bytes());
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let sign = |number: &Self| match number.extent().1 {
            0 => 0,
            _ if number.negative => -1,
            _ => 1,
        };
        let sizes =
            || self.magnitude().cmp(&other.magnitude()).then_with(|| self.significant().cmp(other.significant()));
        match (sign(self), sign(other)) {
            (1, 1) => sizes(),
            (-1, -1) => sizes().reverse(),
            (left, right) => left.cmp(&right),
        }
    }
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

/// The digits at the start of a text, and the rest of it.
pub fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}
