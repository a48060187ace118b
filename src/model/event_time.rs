//! The three kinds of time, each in milliseconds since the epoch, each with a type of its own.

use serde::{Deserialize, Serialize};

/// When something happened, as its record says. Always within the years -9999 to 9999.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventTime(pub i64);

/// A promise about event time: a window that ends at or before it is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Watermark(pub i64);

/// What the clock on the wall says. The core never reads it; its driver passes it in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub i64);

impl Watermark {
    /// Nothing has been promised yet.
    pub const NONE: Self = Self(i64::MIN);
    /// Nothing more will come.
    pub const END: Self = Self(i64::MAX);

    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }

    /// This promise held back by `millis`. The end of time stays where it is.
    pub fn behind(self, millis: i64) -> Self {
        if self == Self::END { self } else { Self(self.0.saturating_sub(millis)) }
    }
}

impl Default for Watermark {
    fn default() -> Self {
        Self::NONE
    }
}

impl EventTime {
    /// Whether a record at this time breaks the promise.
    pub fn is_behind(self, watermark: Watermark) -> bool {
        self.0 < watermark.0
    }
}

impl WallTime {
    /// How far a Kafka timestamp may be ahead of a reading of the clock. No reading is fresh, and no two clocks agree.
    pub const TOLERANCE: i64 = 1_000;

    /// When a record arrived: at its Kafka timestamp, or now if that is earlier.
    #[inline]
    pub fn arrival_of(self, timestamp: Option<i64>) -> Self {
        timestamp.map(Self).filter(|timestamp| *timestamp <= self.plus(Self::TOLERANCE)).unwrap_or(self)
    }

    pub fn plus(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    pub fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}
