//! What the clock did to a task's watermarks, and at which offsets: the raises for idleness, the releases, and the
//! readings that capped a fast clock. Only an audit needs to know.
//!
//! The latest raises are in the checkpoint. Older ones move to a ring of pages in the state partition, so the record
//! is bounded, and an audit can tell when the oldest are gone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::state_key::Key;
use crate::engine::Raise;
use crate::model::event_time::{WallTime, Watermark};
use crate::model::record::Record;
use crate::plan::Timeline;

const PAGE_RAISES: usize = 32;
const PAGES: u64 = 1_024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaisePage {
    /// How many pages came before this one.
    number: u64,
    /// Those of the source's own watermark.
    raises: BTreeMap<i64, Watermark>,
    /// All the others, by the key of the timeline.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    timelines: BTreeMap<i64, BTreeMap<String, Raise>>,
    /// By the first offset that each was used for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    readings: BTreeMap<i64, ClockReading>,
}

/// What the clock was taken to be for a run of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ClockReading {
    clock: WallTime,
    last_offset: i64,
}

impl RaisePage {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, offset: i64, timeline: &Timeline, raise: Raise) {
        if timeline.step.is_none() && raise.released.is_none() {
            self.raises.insert(offset, raise.watermark);
        } else {
            let noted = self.timelines.entry(offset).or_default().entry(timeline.key.clone()).or_default();
            *noted = raise.max(*noted);
        }
    }

    /// The clock to judge a record by. A Kafka timestamp from the future makes the watermark depend on the clock, so
    /// that is noted. One reading then serves for a while, or a producer with a fast clock would fill the pages.
    #[inline]
    pub fn read_clock(&mut self, message: &Record<'_>, now: WallTime) -> WallTime {
        let offset = message.origin.offset;
        if let Some(mut latest) = self.readings.last_entry()
            && (0..WallTime::TOLERANCE / 2).contains(&now.since(latest.get().clock))
        {
            latest.get_mut().last_offset = offset;
            return latest.get().clock;
        }
        if message.timestamp != Some(now.arrival_of(message.timestamp).0) {
            self.readings.insert(offset, ClockReading { clock: now, last_offset: offset });
        }
        now
    }

    /// If the page is full, starts the next, and gives the full one as a message for the state partition.
    pub fn turn(&mut self) -> Option<(Key<'static>, Vec<u8>)> {
        let entries = self.raises.len() + self.timelines.len() + self.readings.len();
        let next = (entries >= PAGE_RAISES).then(|| Self { number: self.number + 1, ..Self::default() })?;
        let full = std::mem::replace(self, next);
        Some((Key::RaisePage(full.number % PAGES), serde_json::to_vec(&full).expect("a page is plain data")))
    }
}

/// One task's raises, gathered from its state partition.
#[derive(Default)]
pub struct RaiseHistory {
    /// Those of the source's own watermark.
    by_offset: BTreeMap<i64, Watermark>,
    /// All the others, by the key of the timeline.
    timelines: BTreeMap<(i64, String), Raise>,
    readings: BTreeMap<i64, ClockReading>,
    pages: BTreeSet<u64>,
}

impl RaiseHistory {
    /// Takes any message of the state partition. The last checkpoint's page must be given to [`Self::add`].
    pub fn read(&mut self, key: Key<'_>, value: &[u8]) {
        match key {
            Key::Raised(offset) if let Ok(watermark) = serde_json::from_slice(value) => self.raise(offset, watermark),
            Key::RaisePage(_) if let Ok(page) = serde_json::from_slice(value) => self.add(&page),
            _ => {}
        }
    }

    pub fn add(&mut self, page: &RaisePage) {
        self.pages.insert(page.number);
        for (&offset, &watermark) in &page.raises {
            self.raise(offset, watermark);
        }
        for (&offset, raises) in &page.timelines {
            for (key, raise) in raises {
                let noted = self.timelines.entry((offset, key.clone())).or_default();
                *noted = raise.max(*noted);
            }
        }
        self.readings.extend(&page.readings);
    }

    /// Every raise of one timeline, each with the offset that it came before.
    pub fn of<'a>(&'a self, timeline: &'a Timeline) -> impl Iterator<Item = (i64, Raise)> {
        let own = self.by_offset.iter().filter(|_| timeline.step.is_none());
        let own = own.map(|(&offset, &watermark)| (offset, Raise { watermark, ..Raise::default() }));
        let others = self.timelines.iter().filter(|((_, key), _)| *key == timeline.key);
        own.chain(others.map(|(&(offset, _), &raise)| (offset, raise)))
    }

    /// The clock that the record at an offset was judged by, if it was noted.
    pub fn clock_at(&self, offset: i64) -> Option<WallTime> {
        let (_, reading) = self.readings.range(..=offset).next_back()?;
        (offset <= reading.last_offset).then_some(reading.clock)
    }

    fn raise(&mut self, offset: i64, watermark: Watermark) {
        let highest = self.by_offset.entry(offset).or_insert(watermark);
        *highest = watermark.max(*highest);
    }

    /// Whether no page has been overwritten.
    pub fn is_whole(&self) -> bool {
        self.pages.last().is_none_or(|&last| self.pages.len() as u64 > last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_bounded_and_the_history_says_when_it_is_no_longer_whole() {
        let (mut page, mut compacted, kept) = (RaisePage::default(), BTreeMap::new(), PAGE_RAISES * PAGES as usize);
        for offsets in [0..kept as i64, kept as i64..2 * kept as i64] {
            for offset in offsets.clone() {
                page.raises.insert(offset, Watermark(offset + 7));
                compacted.extend(page.turn().map(|(key, value)| (key.text(), value)));
            }
            let mut history = RaiseHistory::default();
            compacted.iter().for_each(|(key, value)| history.read(Key::parse(key.as_bytes()).unwrap(), value));
            history.add(&page);
            assert_eq!((compacted.len() as u64, history.is_whole()), (PAGES, offsets.start == 0));
            assert!(history.by_offset.into_iter().eq(offsets.map(|offset| (offset, Watermark(offset + 7)))));
        }
    }
}
