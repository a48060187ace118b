//! A point in time to the nanosecond, and the calendar arithmetic that reads and writes one.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::number::split_digits;

pub const DAY_SECONDS: i64 = 86_400;
pub const SECOND_NANOS: i128 = 1_000_000_000;
/// The first second of the year 0, and the last of 9999: all that RFC 3339 can write.
const SECONDS: std::ops::RangeInclusive<i64> = -62_167_219_200..=253_402_300_799;

/// Time since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    seconds: i64,
    nanos: u32,
}

/// Every operation gives `None` outside the years 0 to 9999.
impl Moment {
    #[inline]
    pub fn new(seconds: i64, nanos: u32) -> Option<Self> {
        (SECONDS.contains(&seconds) && nanos < 1_000_000_000).then_some(Self { seconds, nanos })
    }

    /// `count` units since the epoch, of which `per_second` make a second.
    #[inline]
    pub fn from_units(count: i64, per_second: i64) -> Option<Self> {
        Self::new(count.div_euclid(per_second), (count.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32)
    }

    pub fn from_nanos(nanos: i128) -> Option<Self> {
        Self::new(nanos.div_euclid(SECOND_NANOS).try_into().ok()?, nanos.rem_euclid(SECOND_NANOS) as u32)
    }

    /// The midnight that starts a day, if there is such a day.
    #[inline]
    pub fn from_date(year: i64, month: i64, day: i64) -> Option<Self> {
        if !(0..=9999).contains(&year) || !(1..=12).contains(&month) || !(1..=days_in_month(year, month)).contains(&day)
        {
            return None;
        }
        // Years start in March here, which puts the leap day last.
        let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        Self::new((year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469) * DAY_SECONDS, 0)
    }

    pub fn from_civil(civil: DateTime) -> Option<Self> {
        let midnight = Self::from_date(civil.year().into(), civil.month().into(), civil.day().into())?;
        let clock = i64::from(civil.hour()) * 3600 + i64::from(civil.minute()) * 60 + i64::from(civil.second());
        Self::new(midnight.seconds + clock, civil.subsec_nanosecond() as u32)
    }

    pub fn to_civil(self) -> DateTime {
        let ((year, month, day), (hour, minute, second)) = (self.date(), clock(self.seconds));
        DateTime::new(year as i16, month as i8, day as i8, hour as i8, minute as i8, second as i8, self.nanos as i32)
            .expect("a moment is within the years 0 to 9999")
    }

    pub fn seconds(self) -> i64 {
        self.seconds
    }

    /// The nanoseconds past the second.
    pub fn subsecond(self) -> u32 {
        self.nanos
    }

    /// Rounded down.
    #[inline]
    pub fn millis(self) -> i64 {
        self.seconds * 1000 + i64::from(self.nanos / 1_000_000)
    }

    pub fn nanos(self) -> i128 {
        i128::from(self.seconds) * SECOND_NANOS + i128::from(self.nanos)
    }

    /// The year, month and day.
    pub fn date(self) -> (i64, i64, i64) {
        date(self.seconds)
    }

    pub fn midnight(self) -> Self {
        Self { seconds: self.seconds - self.seconds.rem_euclid(DAY_SECONDS), nanos: 0 }
    }

    #[inline]
    pub fn plus_seconds(self, seconds: i64) -> Option<Self> {
        Self::new(self.seconds.checked_add(seconds)?, self.nanos)
    }

    /// A day that the new month lacks becomes its last.
    pub fn plus_months(self, months: i32) -> Option<Self> {
        let (year, month, day) = self.date();
        let months = year * 12 + month - 1 + i64::from(months);
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
        let midnight = Self::from_date(year, month, day.min(days_in_month(year, month)))?;
        Self::new(midnight.seconds + self.seconds.rem_euclid(DAY_SECONDS), self.nanos)
    }

    /// What the clocks of a zone show at this moment.
    pub fn to_local(self, zone: &TimeZone) -> Option<Self> {
        // jiff stops a day short of the end of 9999.
        let timestamp = Timestamp::from_second(self.seconds).unwrap_or(Timestamp::MAX);
        self.plus_seconds(zone.to_offset(timestamp).seconds().into())
    }

    /// When the clocks of a zone show this. As in PostgreSQL, a time that they show twice is the later of the two, and
    /// a time that they skip is read as if they had not changed yet.
    pub fn to_utc(self, zone: &TimeZone) -> Option<Self> {
        let offset = match zone.to_ambiguous_timestamp(self.to_civil()).offset() {
            AmbiguousOffset::Unambiguous { offset }
            | AmbiguousOffset::Fold { after: offset, .. }
            | AmbiguousOffset::Gap { before: offset, .. } => offset,
        };
        self.plus_seconds(-i64::from(offset.seconds()))
    }

    /// When the day that has this midnight starts in a zone. A midnight that comes twice starts its day the first time.
    pub fn day_start(self, zone: &TimeZone) -> Option<Self> {
        match zone.to_ambiguous_timestamp(self.to_civil()).offset() {
            AmbiguousOffset::Fold { before, .. } => self.plus_seconds(-i64::from(before.seconds())),
            _ => self.to_utc(zone),
        }
    }

    /// RFC 3339 as people write it: the time on the clock, and its offset in seconds if it has one.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<(Self, Option<i64>)> {
        let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = text else { return None };
        let midnight = Self::from_date(pair(y1, y2)? * 100 + pair(y3, y4)?, pair(m1, m2)?, pair(d1, d2)?)?;
        let (hour, minute, rest) = match *rest {
            [] => return Some((midnight, None)),
            [b'T' | b't' | b' ', h1, h2, b':', m1, m2, ref rest @ ..] => (pair(h1, h2)?, pair(m1, m2)?, rest),
            _ => return None,
        };
        let (second, nanos, rest) = match *rest {
            [b':', s1, s2, b'.' | b',', ref rest @ ..] => {
                let (digits @ [_, ..], rest) = split_digits(rest) else { return None };
                let digits = &digits[..digits.len().min(9)];
                let fraction = digits.iter().fold(0, |fraction, digit| fraction * 10 + u32::from(digit - b'0'));
                (pair(s1, s2)?, fraction * 10_u32.pow(9 - digits.len() as u32), rest)
            }
            [b':', s1, s2, ref rest @ ..] => (pair(s1, s2)?, 0, rest),
            _ => (0, 0, rest),
        };
        if hour > 23 || minute > 59 || second > 60 {
            return None;
        }
        // A leap second stays in the minute that it belongs to.
        let local = Self { seconds: midnight.seconds + hour * 3600 + minute * 60 + second.min(59), nanos };
        Some((local, if rest.is_empty() { None } else { Some(parse_offset(rest)?) }))
    }

    /// ISO 8601's basic format, which has no separators: `20260131` or `20260131T102030Z`. The `T` may be left out.
    pub fn parse_basic(text: &[u8]) -> Option<(Self, Option<i64>)> {
        let &[y1, y2, y3, y4, m1, m2, d1, d2, ref rest @ ..] = text else { return None };
        let mut extended = vec![y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2];
        if let [b'T' | b't' | b' ', clock @ ..] | clock @ [_, ..] = rest {
            let (digits, rest) = split_digits(clock);
            extended.push(b'T');
            extended.extend(digits.chunks(2).collect::<Vec<_>>().join(&b':'));
            extended.extend_from_slice(rest);
        }
        Self::parse(&extended)
    }

    /// The moment in a text of RFC 3339. With no offset it is in UTC.
    #[inline]
    pub fn in_text(text: &str) -> Option<Self> {
        let (clock, offset) = Self::parse(text.as_bytes())?;
        clock.plus_seconds(-offset.unwrap_or(0))
    }

    pub fn write_date(self, out: &mut Vec<u8>) {
        write_date(self.seconds, out);
    }

    pub fn write_local(self, out: &mut Vec<u8>) {
        write_local(self.seconds, self.nanos, out);
    }
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<i64> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| i64::from((tens - b'0') * 10 + (ones - b'0')))
}

#[inline]
fn parse_offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *text.strip_prefix(b" ").unwrap_or(text) {
        [b'Z' | b'z'] | [b'U', b'T', b'C'] | [b'u', b't', b'c'] | [b'G', b'M', b'T'] => return Some(0),
        [sign @ (b'+' | b'-'), h1, h2] => (sign, pair(h1, h2)?, 0),
        [sign @ (b'+' | b'-'), h1, h2, m1, m2] | [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
            (sign, pair(h1, h2)?, pair(m1, m2)?)
        }
        // PostgreSQL writes the seconds of a local mean time, which zones had until about 1900.
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2, b':', s1 @ b'0'..=b'5', s2] => {
            let seconds = pair(s1, s2)? * if sign == b'-' { -1 } else { 1 };
            return Some(parse_offset(&[sign, h1, h2, m1, m2])? + seconds);
        }
        _ => return None,
    };
    (hours < 24 && minutes < 60).then_some((hours * 3600 + minutes * 60) * if sign == b'-' { -1 } else { 1 })
}

#[inline]
fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

fn date(seconds: i64) -> (i64, i64, i64) {
    // Days since 1 March of the year 0, in cycles of 400 years.
    let days = seconds.div_euclid(DAY_SECONDS) + 719_468;
    let (cycle, day) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (year * 365 + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (cycle * 400 + year + i64::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

fn clock(seconds: i64) -> (i64, i64, i64) {
    let of_day = seconds.rem_euclid(DAY_SECONDS);
    (of_day / 3600, of_day / 60 % 60, of_day % 60)
}

fn two_digits(number: i64) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

fn write_date(seconds: i64, out: &mut Vec<u8>) {
    let (year, month, day) = date(seconds);
    if (0..=9999).contains(&year) {
        out.extend_from_slice([year / 100, year % 100].map(two_digits).as_flattened());
    } else {
        out.extend_from_slice(format!("{year:+07}").as_bytes());
    }
    let [[m1, m2], [d1, d2]] = [month, day].map(two_digits);
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

/// RFC 3339 up to the offset, with 3, 6 or 9 digits of fraction. A year that it cannot hold gets a sign.
pub fn write_local(seconds: i64, nanos: u32, out: &mut Vec<u8>) {
    write_date(seconds, out);
    let [[h1, h2], [m1, m2], [s1, s2]] = <[i64; 3]>::from(clock(seconds)).map(two_digits);
    out.extend_from_slice(&[b'T', h1, h2, b':', m1, m2, b':', s1, s2, b'.']);
    for unit in [1_000_000, 1000, 1] {
        let part = nanos / unit % 1000;
        out.extend_from_slice(&[part / 100, part / 10 % 10, part % 10].map(|digit| b'0' + digit as u8));
        if nanos.is_multiple_of(unit) {
            break;
        }
    }
}
