//! Numbers, times and lists as people read them.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

use crate::model::event_time::{EventTime, Watermark};
use crate::model::redact;

/// Milliseconds since the epoch, shown in RFC 3339. The end of time is `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub fn of(watermark: Watermark) -> Option<Self> {
        (watermark != Watermark::NONE).then_some(Self(watermark.0))
    }

    pub fn is_end(self) -> bool {
        self.0 == Watermark::END.0
    }
}

impl Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_end() { out.pad("end") } else { EventTime(self.0).fmt(out) }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// `1,234,567`.
pub fn number(value: impl Display) -> String {
    let mut digits = value.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// `1 offset`, `2 offsets`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = number(count);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Milliseconds in their two largest units, such as `3m12s`.
pub fn span(millis: i64) -> String {
    let units = [86_400_000, 3_600_000, 60_000, 1_000, 1_000, 1];
    let smallest = units.iter().position(|&unit| millis >= unit).map_or(1, |largest| units[(largest + 1).min(5)]);
    crate::config::wording::duration(millis.max(0) / smallest * smallest)
}

/// The first few, with commas between.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 6;
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// An error, with its fix, as part of a sentence.
pub fn one_line(error: &str) -> String {
    redact::credentials(error).lines().map(str::trim).collect::<Vec<_>>().join("; ").trim_end_matches('.').into()
}
