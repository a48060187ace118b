//! The hot part of a store: sorted rows packed into pages.
//!
//! A `BTreeMap` of byte strings would allocate twice for each row and follow a pointer for each comparison. Here a row
//! costs its bytes and one slot, and most comparisons are between integers that sit side by side.

use std::cmp::Ordering;

use super::entry::Entry;
use crate::model::prefetch::prefetch;
use crate::model::wire::Reader;

const PAGE_BYTES: usize = 4 << 10;
const SLOTS_PER_LINE: usize = 64 / size_of::<Slot>();
/// Set in a slot whose row was overwritten since the last commit.
const DIRTY: u32 = 1 << 31;

pub struct Memtable {
    /// The first sixteen bytes of each page's `lower`.
    heads: Vec<u128>,
    /// Never empty, and the first starts at the empty key.
    #[expect(clippy::vec_box, reason = "a split moves every later element, so they are kept small")]
    pages: Vec<Box<Page>>,
    bytes: usize,
    rows: usize,
}

#[derive(Default)]
struct Page {
    lower: Box<[u8]>,
    /// How many leading bytes are the same in every key that can land here.
    shared: usize,
    slots: Vec<Slot>,
    data: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// The four bytes of the key that follow the shared ones.
    head: u32,
    at: u32,
}

/// Where a key is, or would go. It holds until the table next changes.
#[derive(Clone, Copy)]
pub struct Place {
    page: usize,
    slot: Result<usize, usize>,
}

/// The addresses that finding or storing a row on one page will touch.
#[derive(Clone, Copy)]
pub struct Spot {
    slots: usize,
    bytes: usize,
    free: usize,
}

impl Spot {
    #[inline]
    pub fn warm(self) {
        prefetch(self.slots, self.bytes);
        prefetch(self.free, 128);
    }
}

#[inline]
fn head<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; N];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    })
}

impl Page {
    #[inline]
    fn reader(&self, slot: Slot) -> Reader<'_> {
        Reader(&self.data[(slot.at & !DIRTY) as usize..])
    }

    #[inline]
    fn key(&self, slot: Slot) -> &[u8] {
        self.reader(slot).bytes().expect("a page holds only rows that were encoded into it")
    }

    #[inline]
    fn entry(&self, slot: Slot) -> Entry<'_> {
        self.row(slot).0
    }

    /// A row, and its encoding.
    #[inline(always)]
    fn row(&self, slot: Slot) -> (Entry<'_>, &[u8]) {
        let mut reader = self.reader(slot);
        let all = reader.0;
        let entry = Entry::decode(&mut reader).expect("a page holds only rows that were encoded into it");
        (entry, &all[..all.len() - reader.0.len()])
    }

    #[inline]
    fn head_of(&self, key: &[u8]) -> u32 {
        u32::from_be_bytes(head(key.get(self.shared..).unwrap_or_default()))
    }

    fn footprint(&self) -> usize {
        size_of::<Self>() + self.lower.len() + self.data.capacity() + self.slots.capacity() * size_of::<Slot>()
    }

    /// A page of these rows alone, with no gaps.
    fn copy(&self, slots: &[Slot], lower: Box<[u8]>) -> Self {
        let mut data = Vec::with_capacity(PAGE_BYTES);
        let mut copies = Vec::with_capacity(slots.len() + 16);
        for &slot in slots {
            copies.push(Slot { head: slot.head, at: data.len() as u32 | (slot.at & DIRTY) });
            data.extend_from_slice(self.row(slot).1);
        }
        Self { lower, shared: self.shared, slots: copies, data }
    }
}

impl Default for Memtable {
    fn default() -> Self {
        let page = Page::default();
        Self { heads: vec![0], bytes: page.footprint(), pages: vec![Box::new(page)], rows: 0 }
    }
}

impl Memtable {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Place {
        let wanted = u128::from_be_bytes(head(key));
        let mut end = self.heads.partition_point(|&head| head <= wanted);
        if self.heads[end - 1] == wanted {
            let start = self.heads[..end].partition_point(|&head| head < wanted);
            end = start + self.pages[start..end].partition_point(|page| *page.lower <= *key);
        }
        let page = &self.pages[end - 1];
        let wanted = page.head_of(key);
        // One slot of each cache line is looked at first. Those loads overlap, where a binary search waits for each.
        let lines = page.slots.chunks(SLOTS_PER_LINE).map(|line| line[0].head);
        let (below, through) = lines.fold((0, 0), |(below, through), head| {
            (below + usize::from(head < wanted), through + usize::from(head <= wanted))
        });
        let first = below.saturating_sub(1) * SLOTS_PER_LINE;
        let near = &page.slots[first..page.slots.len().min(through * SLOTS_PER_LINE)];
        let slot = near.binary_search_by(|&slot| match slot.head.cmp(&wanted) {
            Ordering::Equal => page.key(slot).cmp(key),
            unequal => unequal,
        });
        let slot = slot.map(|slot| first + slot).map_err(|slot| first + slot);
        Place { page: end - 1, slot }
    }

    /// The page that a key with this start is likely to be on, for [`Self::spot`].
    #[inline]
    pub fn guess(&self, start: [u8; 16]) -> usize {
        let wanted = u128::from_be_bytes(start);
        let index = self.heads.partition_point(|&head| head <= wanted) - 1;
        prefetch((&raw const *self.pages[index]).addr(), size_of::<Page>());
        index
    }

    #[inline]
    pub fn spot(&self, page: usize) -> Spot {
        let Page { slots, data, .. } = &*self.pages[page];
        Spot { slots: slots.as_ptr().addr(), bytes: size_of_val(&slots[..]), free: data.as_ptr_range().end.addr() }
    }

    #[inline]
    pub fn get(&self, place: Place) -> Option<Entry<'_>> {
        let page = &self.pages[place.page];
        place.slot.ok().map(|slot| page.entry(page.slots[slot]))
    }

    /// The rows from `key` on, deletions among them.
    pub fn from(&self, key: &[u8]) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        let Place { page, slot } = self.find(key);
        let mut skip = slot.unwrap_or_else(|slot| slot);
        self.pages[page..]
            .iter()
            .flat_map(move |page| page.slots[std::mem::take(&mut skip)..].iter().map(|&slot| page.entry(slot)))
    }

    /// Marks the row at `place` as overwritten or not, and says whether it was.
    pub fn swap_dirty(&mut self, place: Place, dirty: bool) -> bool {
        let Ok(slot) = place.slot else { return false };
        let at = &mut self.pages[place.page].slots[slot].at;
        let was = *at & DIRTY != 0;
        *at = if dirty { *at | DIRTY } else { *at & !DIRTY };
        was
    }

    /// Stores a row, given as its key and its encoding, at the place that [`Self::find`] gave for that key.
    /// To make room, it may drop rows that are stamped at or before `expired`.
    pub fn put(&mut self, mut place: Place, key: &[u8], encoded: &[u8], expired: i64) {
        let page = &mut self.pages[place.page];
        if let Ok(slot) = place.slot
            && page.row(page.slots[slot]).1.len() == encoded.len()
        {
            let at = (page.slots[slot].at & !DIRTY) as usize;
            return page.data[at..at + encoded.len()].copy_from_slice(encoded);
        }
        if page.data.len() + encoded.len() > PAGE_BYTES && !page.data.is_empty() {
            self.make_room(place, key, encoded.len(), expired);
            place = self.find(key);
        }
        let page = &mut self.pages[place.page];
        let before = page.footprint();
        let at = page.data.len() as u32;
        page.data.reserve_exact(PAGE_BYTES.saturating_sub(page.data.len()).max(encoded.len()));
        page.data.extend_from_slice(encoded);
        match place.slot {
            Ok(slot) => page.slots[slot].at = at | (page.slots[slot].at & DIRTY),
            Err(slot) => {
                if page.slots.len() == page.slots.capacity() {
                    page.slots.reserve_exact(page.slots.len() / 4 + 16);
                }
                let head = page.head_of(key);
                page.slots.insert(slot, Slot { head, at });
                self.rows += 1;
            }
        }
        self.bytes = self.bytes + page.footprint() - before;
    }

    pub fn remove(&mut self, place: Place) {
        if let Ok(slot) = place.slot {
            self.pages[place.page].slots.remove(slot);
            self.rows -= 1;
            self.drop_if_empty(place.page);
        }
    }

    /// Drops the rows in `from..to` that `keep` refuses. It may also look at rows just outside that range.
    pub fn retain(&mut self, from: &[u8], to: Option<&[u8]>, keep: impl Fn(&Entry<'_>) -> bool) {
        let last = to.map_or(self.pages.len() - 1, |to| self.find(to).page);
        for index in (self.find(from).page..=last).rev() {
            let page = &mut self.pages[index];
            let mut slots = std::mem::take(&mut page.slots);
            self.rows -= slots.len();
            slots.retain(|&slot| keep(&page.entry(slot)));
            self.rows += slots.len();
            page.slots = slots;
            self.drop_if_empty(index);
        }
    }

    /// Squeezes the gaps out of a full page, and splits it if that would not leave room to spare.
    fn make_room(&mut self, place: Place, key: &[u8], wanted: usize, expired: i64) {
        let index = place.page;
        let mut old = std::mem::take(&mut *self.pages[index]);
        self.bytes -= old.footprint();
        prefetch(old.data.as_ptr().addr(), old.data.len().min(PAGE_BYTES));
        let (mut slots, mut live) = (std::mem::take(&mut old.slots), 0);
        let (before, is_last) = (slots.len(), place.slot == Err(slots.len()));
        slots.retain(|&slot| {
            let (entry, encoded) = old.row(slot);
            // The changelog has yet to hear of a dirty row, and its last version there may expire later.
            let stays = slot.at & DIRTY != 0 || entry.stamp.is_none_or(|stamp| stamp > expired);
            live += if stays { encoded.len() } else { 0 };
            stays
        });
        let count = slots.len();
        (old.slots, self.rows) = (slots, self.rows - (before - count));
        let cut = if live + wanted <= PAGE_BYTES * 3 / 4 {
            None
        } else if is_last && count > 0 {
            // Rising keys would otherwise leave every page half empty.
            Some((count, key))
        } else {
            (count > 1).then(|| (count / 2, old.key(old.slots[count / 2])))
        };
        *self.pages[index] = old.copy(&old.slots[..cut.map_or(count, |(at, _)| at)], old.lower.clone());
        self.bytes += self.pages[index].footprint();
        if let Some((at, lower)) = cut {
            let right = old.copy(&old.slots[at..], lower.into());
            self.bytes += right.footprint();
            self.heads.insert(index + 1, u128::from_be_bytes(head(lower)));
            self.pages.insert(index + 1, Box::new(right));
            self.refit(index);
            self.refit(index + 1);
        }
    }

    fn drop_if_empty(&mut self, index: usize) {
        if index > 0 && self.pages[index].slots.is_empty() {
            self.heads.remove(index);
            self.bytes -= self.pages.remove(index).footprint();
            self.refit(index - 1);
        }
    }

    /// Works out a page's heads again after its range of keys has changed.
    fn refit(&mut self, index: usize) {
        let upper = self.pages.get(index + 1).map_or(&[][..], |next| &next.lower);
        let shared = self.pages[index].lower.iter().zip(upper).take_while(|(a, b)| a == b).count();
        let page = &mut self.pages[index];
        if std::mem::replace(&mut page.shared, shared) != shared {
            for slot in 0..page.slots.len() {
                page.slots[slot].head = page.head_of(page.key(page.slots[slot]));
            }
        }
    }
}
