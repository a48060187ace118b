//! A store's changelog: a chain of numbered segments in the state topic.
//!
//! Each commit appends the rows that it changed, packed, so its cost follows what changed and not how many keys did.
//! To keep the chain short, a *pass* copies the live rows to its end, a slice with each commit. When a pass is over,
//! the segments before it are deleted. A pass starts once the rest of the chain is twice what is known to be live, so
//! the chain stays within about four times the live state. Where keys only rise, a pass also copies the rows that come
//! while it runs, and that becomes nine times. A store that only grows is never copied. Nor is one whose rows all
//! expire, since its old segments simply go.
//!
//! Each segment names the digest of the one before it. A reader therefore knows when compaction, a lost topic or a
//! store from another cluster has left it with a gap, without trusting offsets or ages.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::store::{Changes, Store};
use crate::model::sizes::Sizes;
use crate::model::wire::{Malformed, Reader};

const VERSION: u8 = 1;
/// What a message costs beside its rows.
const SEGMENT_OVERHEAD: u64 = 64;
const DELETIONS_PER_COMMIT: u64 = 2_000;

/// Flags of a segment: it starts a write, it ends one, its rows are a pass's copies.
const STARTS: u8 = 1;
const ENDS: u8 = 2;
const COPIES: u8 = 4;

/// A place in a chain: the number of the next segment, and the digest of the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub next: u64,
    pub digest: u64,
}

/// The writer's side, kept in the checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// The segments from here to `end` hold the whole state.
    pub first: u64,
    pub end: Link,
    /// Every segment before this one has been deleted.
    deleted: u64,
    horizon: Option<i64>,
    /// What was left when the chain was last shortened, with the store's known growth since; and the rest of the chain.
    pub live_bytes: u64,
    appended_bytes: u64,
    /// The latest stamp in the store, and whether it has ever had a row with none.
    last_stamp: Option<i64>,
    has_lasting: bool,
    mark: Option<Mark>,
    pass: Option<Pass>,
}

/// No row in the segments before `number` has a later stamp than this. They hold about this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    number: u64,
    stamp: i64,
    bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Pass {
    start: u64,
    next_key: Vec<u8>,
    bytes: u64,
}

/// A segment to write, or with no bytes, to delete.
pub struct Segment {
    pub number: u64,
    pub bytes: Option<Vec<u8>>,
}

impl Chain {
    /// Whether [`Self::commit`] has work to do even if the store does not change.
    pub fn needs_compaction(&self) -> bool {
        self.pass.is_some() || self.deleted < self.first
    }

    /// The segments that record what changed in `store` since the last call.
    pub fn commit(&mut self, store: &mut Store, sizes: &Sizes) -> Vec<Segment> {
        let mut segments = Vec::new();
        let Changes { rows: changes, last_stamp, has_lasting, growth } = store.take_changes();
        self.horizon = Some(store.horizon());
        self.last_stamp = self.last_stamp.max(last_stamp);
        self.has_lasting |= has_lasting;
        self.appended_bytes += self.append(&changes, 0, sizes, &mut segments);
        let length = self.live_bytes + self.appended_bytes;
        if self.pass.is_none() {
            self.live_bytes = self.live_bytes.saturating_add_signed(growth).min(length);
            self.appended_bytes = length - self.live_bytes;
        }
        self.mark = self.mark.or(last_stamp.and(self.mark_here(length)));

        let stale = self.mark.filter(|mark| store.has_expired(mark.stamp) && length >= sizes.pass_bytes as u64);
        match stale {
            _ if self.pass.is_some() => {}
            Some(mark) if !self.has_lasting => {
                let mark = self.mark_here(length).filter(|here| store.has_expired(here.stamp)).unwrap_or(mark);
                (self.first, self.live_bytes, self.appended_bytes) =
                    (mark.number, length.saturating_sub(mark.bytes), 0);
                self.mark = self.mark_here(self.live_bytes).filter(|here| !store.has_expired(here.stamp));
                store.free(&[], None);
            }
            _ if stale.is_some() || self.appended_bytes >= (2 * self.live_bytes).max(sizes.pass_bytes as u64) => {
                self.pass = Some(Pass { start: self.end.next, next_key: Vec::new(), bytes: 0 });
                self.appended_bytes = 0;
                self.mark = self.mark_here(0).filter(|here| !store.has_expired(here.stamp));
            }
            _ => {}
        }
        if let Some(pass) = self.pass.take() {
            let mut rows = Vec::new();
            let next_key = store.copy_rows(&pass.next_key, (2 * changes.len()).max(sizes.pass_bytes), &mut rows);
            let bytes = pass.bytes + self.append(&rows, COPIES, sizes, &mut segments);
            match next_key {
                Some(next_key) => self.pass = Some(Pass { next_key, bytes, ..pass }),
                None => (self.first, self.live_bytes) = (pass.start, bytes),
            }
        }
        self.delete_old(&mut segments);
        segments
    }

    /// Empties the chain of a step that is gone. The numbering goes on, in case a step of that name comes back.
    pub fn retire(&mut self) -> Vec<Segment> {
        let mut segments = Vec::new();
        *self = Self { first: self.end.next, end: self.end, deleted: self.deleted, ..Self::default() };
        self.delete_old(&mut segments);
        segments
    }

    fn mark_here(&self, bytes: u64) -> Option<Mark> {
        self.last_stamp.map(|stamp| Mark { number: self.end.next, stamp, bytes })
    }

    fn delete_old(&mut self, segments: &mut Vec<Segment>) {
        let end = self.first.min(self.deleted + DELETIONS_PER_COMMIT);
        segments.extend((self.deleted..end).map(|number| Segment { number, bytes: None }));
        self.deleted = end;
    }

    fn append(&mut self, rows: &[u8], kind: u8, sizes: &Sizes, segments: &mut Vec<Segment>) -> u64 {
        let count = rows.len().div_ceil(sizes.segment_bytes);
        for (index, part) in rows.chunks(sizes.segment_bytes).enumerate() {
            let flags = kind | if index == 0 { STARTS } else { 0 } | if index + 1 == count { ENDS } else { 0 };
            let bytes = [&[VERSION, flags], &self.end.digest.to_le_bytes()[..], part].concat();
            let number = self.end.next;
            self.end = Link { next: number + 1, digest: xxh3_64(&bytes) };
            segments.push(Segment { number, bytes: Some(bytes) });
        }
        rows.len() as u64 + count as u64 * SEGMENT_OVERHEAD
    }
}

/// The reader's side: rebuilds a store from segments.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replay {
    /// The store holds the effect of the segments from here to `end`, and of no others.
    pub start: u64,
    pub end: Link,
    /// The rows of a write whose last segment has not come yet.
    partial: Option<Vec<u8>>,
}

/// What became of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Applied {
    /// The store already held it.
    Known,
    Next,
    /// It did not follow the last one, so the store was emptied and starts again from it.
    AfterGap,
}

impl Replay {
    pub fn resume(start: u64, end: Link) -> Self {
        Self { start, end, partial: None }
    }

    /// Whether the store is between two writes, and may be saved as it is.
    pub fn is_settled(&self) -> bool {
        self.partial.is_none()
    }

    pub fn apply(&mut self, store: &mut Store, number: u64, bytes: &[u8]) -> Result<Applied, Malformed> {
        if number < self.end.next {
            return Ok(Applied::Known);
        }
        let mut reader = Reader(bytes);
        let [VERSION, flags] = reader.array()? else { return Err(Malformed) };
        let follows = Link { next: number, digest: u64::from_le_bytes(reader.array()?) } == self.end;
        if !follows {
            // A deletion may have gone with the missing segments, so nothing built so far can be trusted.
            store.forget_rows();
            (self.start, self.partial) = (number, None);
        }
        self.end = Link { next: number + 1, digest: xxh3_64(bytes) };
        if flags & STARTS != 0 {
            self.partial = Some(Vec::new());
        }
        match &mut self.partial {
            Some(rows) => rows.extend_from_slice(reader.0),
            None => self.start = number + 1,
        }
        if let Some(rows) = self.partial.take_if(|_| flags & ENDS != 0) {
            // A store that has followed the chain from its very start already holds whatever a pass copies.
            if flags & COPIES == 0 || self.start > 0 {
                store.replay(&rows)?;
            }
        }
        Ok(if follows { Applied::Next } else { Applied::AfterGap })
    }

    /// Whether the store now holds exactly the state that `chain` describes. If so, it is made ready for use.
    pub fn finish(&mut self, store: &mut Store, chain: &Chain) -> bool {
        if chain.first == chain.end.next && self.end != chain.end {
            // The last pass found nothing alive, so no segment is left to show the gap.
            store.forget_rows();
            *self = Self::resume(chain.first, chain.end);
        }
        let whole = self.end == chain.end && self.start <= chain.first && self.is_settled();
        if whole {
            store.expire_through(chain.horizon.unwrap_or(i64::MIN));
        }
        whole
    }
}
