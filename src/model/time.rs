//! Reads the times in records, and writes event times.

use std::fmt;

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::decimal::{Decimal, Rounding};
use super::event_time::EventTime;
use super::moment::{self, Moment, Repeated};
use super::number;
use super::value::Value;

/// A zone from the database in the binary and not the host's, so that every instance cuts days at the same instants.
pub fn zone(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TimeFormat {
    /// RFC 3339, or an epoch number whose size tells its unit.
    #[default]
    Auto,
    EpochS,
    EpochMs,
    EpochUs,
    EpochNs,
    /// As for strftime.
    Pattern(String),
}

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Instant(Moment),
    /// It had no offset, so a zone has to be assumed.
    Local(Moment),
}

/// Why a value gave no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoTime {
    Unreadable,
    OutOfRange,
}

impl TimeFormat {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "epoch_s" => Ok(Self::EpochS),
            "epoch_ms" => Ok(Self::EpochMs),
            "epoch_us" => Ok(Self::EpochUs),
            "epoch_ns" => Ok(Self::EpochNs),
            _ if text.contains('%') => check_pattern(text).map(|()| Self::Pattern(text.to_owned())),
            _ => Err(format!(
                "{text:?} is not auto, epoch_s, epoch_ms, epoch_us, epoch_ns or a strftime pattern such as \
                 \"%d/%m/%Y %H:%M:%S\""
            )),
        }
    }

    #[inline]
    pub fn read(&self, value: &Value<'_>) -> Result<Reading, NoTime> {
        match (self, value) {
            (_, Value::Time(moment)) => Ok(Reading::Instant(*moment)),
            (_, Value::LocalTime(moment) | Value::Date(moment)) => Ok(Reading::Local(*moment)),
            (Self::Pattern(pattern), Value::Text(_) | Value::Int(_) | Value::Decimal(_) | Value::Digits(_)) => {
                read_pattern(pattern, &value.to_text())
            }
            (_, Value::Int(count)) => self.read_count(*count).map(Reading::Instant).ok_or(NoTime::OutOfRange),
            (_, Value::Text(text)) => match Moment::parse(text.trim_ascii().as_bytes()) {
                Some(_) if *self != Self::Auto => Err(NoTime::Unreadable),
                Some((local, None)) => Ok(Reading::Local(local)),
                Some((local, Some(offset))) => {
                    local.plus_seconds(-offset).map(Reading::Instant).ok_or(NoTime::OutOfRange)
                }
                None => self.read_epoch(&number::from_text(text).ok_or(NoTime::Unreadable)?),
            },
            _ if value.is_number() => self.read_epoch(value),
            _ => Err(NoTime::Unreadable),
        }
    }

    #[inline(always)]
    fn read_count(&self, count: i64) -> Option<Moment> {
        // Each arm divides by a constant, which is several times cheaper than by a variable.
        match self.unit_digits(count.unsigned_abs().into()) {
            0 => Moment::new(count, 0),
            3 => Moment::from_units(count, 1000),
            6 => Moment::from_units(count, 1_000_000),
            _ => Moment::from_units(count, 1_000_000_000),
        }
    }

    /// How many decimal places of a second the unit of an epoch number of this size is.
    #[inline]
    fn unit_digits(&self, size: u128) -> u32 {
        match (self, size) {
            (Self::EpochS, _) | (Self::Auto, ..100_000_000_000) => 0,
            (Self::EpochMs, _) | (Self::Auto, ..100_000_000_000_000) => 3,
            (Self::EpochUs, _) | (Self::Auto, ..100_000_000_000_000_000) => 6,
            _ => 9,
        }
    }

    fn read_epoch(&self, number: &Value<'_>) -> Result<Reading, NoTime> {
        let moment = |count: Decimal| {
            let places = 9 - self.unit_digits(count.round(0, Rounding::TowardZero)?.mantissa().unsigned_abs());
            let nanos = count.round(places.into(), Rounding::Floor).filter(|nanos| nanos.scale() == places)?;
            Moment::from_nanos(nanos.mantissa())
        };
        number.as_decimal().and_then(moment).map(Reading::Instant).ok_or(NoTime::OutOfRange)
    }
}

/// Refuses a pattern that could not read its own output, and so would make every record a bad one.
pub fn check_pattern(pattern: &str) -> Result<(), String> {
    let sample = jiff::Timestamp::constant(1_700_000_000, 123_000_000).to_zoned_datetime(TimeZone::UTC);
    let unfit = |error| format!("the pattern {pattern:?} cannot read times: {error}");
    let text = strtime::format(pattern, &sample).map_err(unfit)?;
    BrokenDownTime::parse(pattern, &text).map_err(unfit)?;
    read_pattern(pattern, &text).map(drop).map_err(|_| {
        format!(
            "the pattern {pattern:?} does not give a whole time: it needs a year, a month and a day, and %p with %I"
        )
    })
}

pub fn read_pattern(pattern: &str, text: &str) -> Result<Reading, NoTime> {
    let parts = BrokenDownTime::parse(pattern, text).map_err(|_| NoTime::Unreadable)?;
    let instant = if parts.timestamp().is_some() || parts.offset().is_some() {
        parts.to_timestamp()
    } else if parts.iana_time_zone().is_some() {
        parts.to_zoned_datetime().map(|zoned| zoned.timestamp())
    } else {
        let local = parts.to_datetime().map_err(|_| NoTime::Unreadable)?;
        return Moment::from_civil(local).map(Reading::Local).ok_or(NoTime::OutOfRange);
    };
    let nanos = instant.map_err(|_| NoTime::Unreadable)?.as_nanosecond();
    Moment::from_nanos(nanos).map(Reading::Instant).ok_or(NoTime::OutOfRange)
}

/// Reads event times as a source's `time_format` and `time_zone` say.
#[derive(Clone, Debug, Default)]
pub struct TimeParser {
    format: TimeFormat,
    /// `None` is UTC, which needs no look-up.
    zone: Option<TimeZone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParsedTime {
    pub time: EventTime,
    /// The time had no offset, and was read in the parser's zone.
    pub assumed_zone: bool,
}

impl TimeParser {
    pub fn new(format: TimeFormat, zone: TimeZone) -> Self {
        Self { format, zone: (zone != TimeZone::UTC).then_some(zone) }
    }

    #[inline]
    pub fn parse(&self, value: &Value<'_>) -> Result<ParsedTime, String> {
        let (moment, assumed_zone) = match (self.format.read(value), &self.zone) {
            (Ok(Reading::Instant(moment)), _) => (Some(moment), false),
            (Ok(Reading::Local(moment)), None) => (Some(moment), true),
            (Ok(Reading::Local(moment)), Some(zone)) => (moment.to_utc(zone, Repeated::First), true),
            (Err(why), _) => return Err(self.explain(value, why)),
        };
        let moment = moment.ok_or_else(|| self.explain(value, NoTime::OutOfRange))?;
        Ok(ParsedTime { time: EventTime(moment.millis()), assumed_zone })
    }

    /// What [`Self::parse`] makes of a whole number, if it is an epoch number that is in range.
    #[inline(always)]
    pub fn parse_count(&self, count: i64) -> Option<EventTime> {
        let moment = self.format.read_count(count).filter(|_| !matches!(self.format, TimeFormat::Pattern(_)))?;
        Some(EventTime(moment.millis()))
    }

    #[cold]
    fn explain(&self, value: &Value<'_>, why: NoTime) -> String {
        let found = value.describe();
        match (why, &self.format) {
            _ if value.is_null() => "the time is missing or null".to_owned(),
            (NoTime::OutOfRange, _) => format!("{found} is a time outside the years 0 to 9999; check time_format"),
            (_, TimeFormat::Auto) => format!(
                "{found} is neither an RFC 3339 time nor an epoch number; for another layout, set time_format to a \
                 pattern such as \"%d/%m/%Y %H:%M:%S\""
            ),
            (_, TimeFormat::Pattern(pattern)) => format!("{found} does not match time_format {pattern:?}"),
            _ => format!("{found} is not the epoch number that time_format asks for"),
        }
    }
}

/// Appends a time such as `2026-01-01T10:00:00.000Z`, with no quotes.
pub fn write_time(time: EventTime, out: &mut Vec<u8>) {
    moment::write_local(time.0.div_euclid(1000), time.0.rem_euclid(1000) as u32 * 1_000_000, out);
    out.push(b'Z');
}

impl fmt::Display for EventTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = Vec::new();
        write_time(*self, &mut out);
        formatter.pad(&String::from_utf8_lossy(&out))
    }
}
