//! Where windows start and end.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::{CalendarUnit, Shape};

pub struct Bounds<'p> {
    shape: &'p Shape,
    /// The calendar window asked for last, which is nearly always the one asked for next.
    recent: std::ops::Range<i64>,
}

impl<'p> Bounds<'p> {
    pub fn new(shape: &'p Shape) -> Self {
        Self { shape, recent: 0..0 }
    }

    /// The end of the last window that holds `time`. `None` where a calendar runs out, in the years -9999 and 9999.
    #[inline]
    pub fn last_end(&mut self, time: i64) -> Option<i64> {
        match *self.shape {
            Shape::Fixed { size, slide, offset } => Some(time - (time - offset).rem_euclid(slide) + size),
            Shape::Calendar { unit, ref zone } => {
                if !self.recent.contains(&time) {
                    self.recent = calendar(unit, zone, time).ok()?;
                }
                Some(self.recent.end)
            }
        }
    }

    /// The first end that is past `time`, going back from `last_end`, which must be.
    #[inline]
    pub fn first_end_after(&self, time: i64, last_end: i64) -> i64 {
        match self.slide() {
            Some(slide) => last_end - (last_end - time - 1) / slide * slide,
            None => last_end,
        }
    }

    pub fn start(&mut self, end: i64) -> Option<i64> {
        match *self.shape {
            Shape::Fixed { size, .. } => Some(end - size),
            Shape::Calendar { .. } => self.last_end(end - 1).map(|_| self.recent.start),
        }
    }

    /// The distance between windows, if they overlap.
    #[inline]
    pub fn slide(&self) -> Option<i64> {
        match *self.shape {
            Shape::Fixed { size, slide, .. } if slide < size => Some(slide),
            _ => None,
        }
    }
}

fn calendar(unit: CalendarUnit, zone: &TimeZone, time: i64) -> Result<std::ops::Range<i64>, jiff::Error> {
    let date = zone.to_datetime(Timestamp::from_millisecond(time)?).date();
    let (mut first, length) = match unit {
        CalendarUnit::Day => (date, Span::new().days(1)),
        CalendarUnit::Week => {
            (date.checked_sub(Span::new().days(date.weekday().to_monday_zero_offset()))?, Span::new().weeks(1))
        }
        CalendarUnit::Month => (date.first_of_month(), Span::new().months(1)),
        CalendarUnit::Year => (date.first_of_year(), Span::new().years(1)),
    };
    let midnight = |date: Date| Ok::<_, jiff::Error>(zone.to_timestamp(date.into())?.as_millisecond());
    loop {
        let next = first.checked_add(length)?;
        // Clocks that go back just after midnight show yesterday's date again, but the new day has begun.
        if time < midnight(next)? {
            return Ok(midnight(first)?..midnight(next)?);
        }
        first = next;
    }
}
