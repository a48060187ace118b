//! What idleness raised a task's watermark to, and before which offsets. Only an audit needs to know.
//!
//! The latest raises are in the checkpoint. Older ones move to a ring of pages in the state partition, so the record
//! is bounded, and an audit can tell when the oldest are gone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::state_key::Key;
use crate::model::event_time::Watermark;

const PAGE_RAISES: usize = 32;
const PAGES: u64 = 1_024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaisePage {
    /// How many pages came before this one.
    number: u64,
    raises: BTreeMap<i64, Watermark>,
}

impl RaisePage {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, offset: i64, watermark: Watermark) {
        self.raises.insert(offset, watermark);
    }

    /// If the page is full, starts the next, and gives the full one as a message for the state partition.
    pub fn turn(&mut self) -> Option<(Key<'static>, Vec<u8>)> {
        let next = (self.raises.len() >= PAGE_RAISES).then(|| Self { number: self.number + 1, ..Self::default() })?;
        let full = std::mem::replace(self, next);
        Some((Key::RaisePage(full.number % PAGES), serde_json::to_vec(&full).expect("a page is plain data")))
    }
}

/// One task's raises, gathered from its state partition.
#[derive(Default)]
pub struct RaiseHistory {
    pub by_offset: BTreeMap<i64, Watermark>,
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
                page.add(offset, Watermark(offset + 7));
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
