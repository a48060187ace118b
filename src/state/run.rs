//! A run: sorted rows in a file that never changes, with its index and filter in memory.
//!
//! The file is pages of rows, then a footer that holds the index and the filter. Each ends in a checksum.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::cold::RunFile;
use super::disk::Disk;
use super::entry::Entry;
use super::filter::{self, Filter};
use crate::model::wire::{Malformed, Put, Reader};

const VERSION: u8 = 1;
const WRITE_BYTES: usize = 256 << 10;

pub struct Run {
    pub file: RunFile,
    pub rows: usize,
    /// Every row has expired once the horizon is here.
    pub last_stamp: i64,
    index: Index,
    filter: Filter,
    /// The pages read last. Steps walk a few ranges side by side, and mostly come back to the same pages.
    recent: Mutex<[Option<(usize, Page)>; 4]>,
}

type Page = Arc<Vec<u8>>;

/// The first key and the place of each page.
#[derive(Default)]
struct Index {
    keys: Vec<u8>,
    /// Where the key starts and ends in `keys`, and where the page starts in the file.
    pages: Vec<(u32, u32, u64)>,
}

impl Index {
    fn push(&mut self, key: &[u8], offset: u64) {
        self.pages.push((self.keys.len() as u32, (self.keys.len() + key.len()) as u32, offset));
        self.keys.extend_from_slice(key);
    }

    fn key(&self, &(start, end, _): &(u32, u32, u64)) -> &[u8] {
        &self.keys[start as usize..end as usize]
    }
}

impl From<Malformed> for io::Error {
    fn from(_: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, "a file of cold state is damaged")
    }
}

fn read_checked(disk: &dyn Disk, file: u64, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; end.checked_sub(start).ok_or(Malformed)? as usize];
    disk.read(file, start, &mut bytes)?;
    let (body, sum) = bytes.split_last_chunk().ok_or(Malformed)?;
    if xxh3_64(body) != u64::from_le_bytes(*sum) {
        return Err(Malformed.into());
    }
    bytes.truncate(bytes.len() - 8);
    Ok(bytes)
}

impl Run {
    pub fn open(disk: &dyn Disk, file: RunFile) -> io::Result<Self> {
        // The length comes from a manifest that may be damaged. No memory is taken for it until the file bears it out.
        disk.read(file.id, file.length.checked_sub(1).ok_or(Malformed)?, &mut [0])?;
        let footer = read_checked(disk, file.id, file.footer, file.length)?;
        let mut reader = Reader(&footer);
        if reader.byte()? != VERSION {
            return Err(Malformed.into());
        }
        let (rows, last_stamp, filter) = (reader.uint()? as usize, reader.int()?, Filter::decode(&mut reader)?);
        let mut index = Index::default();
        while !reader.is_empty() {
            index.push(reader.bytes()?, reader.uint()?);
        }
        Ok(Self { file, rows, last_stamp, index, filter, recent: Mutex::default() })
    }

    pub fn resident_bytes(&self) -> usize {
        self.filter.bytes() + self.index.keys.len() + self.index.pages.len() * 16
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        self.filter.may_hold(hash)
    }

    fn page(&self, disk: &dyn Disk, number: usize) -> io::Result<Page> {
        {
            let mut recent = self.recent.lock();
            if let Some(found) = recent.iter().position(|page| page.as_ref().is_some_and(|(held, _)| *held == number)) {
                recent[..=found].rotate_right(1);
                return Ok(recent[0].as_ref().expect("it was just found").1.clone());
            }
        }
        // The lock is not held meanwhile, since every worker reads the runs of a lookup table.
        let end = self.index.pages.get(number + 1).map_or(self.file.footer, |page| page.2);
        let page = Arc::new(read_checked(disk, self.file.id, self.index.pages[number].2, end)?);
        let mut recent = self.recent.lock();
        recent.rotate_right(1);
        recent[0] = Some((number, page.clone()));
        Ok(page)
    }

    /// A cursor on the first row at or after `key`.
    pub fn seek<'a>(&'a self, disk: &'a dyn Disk, key: &[u8]) -> io::Result<Cursor<'a>> {
        let next_page = self.index.pages.partition_point(|page| self.index.key(page) <= key).saturating_sub(1);
        let mut cursor = Cursor { run: self, disk, page: Page::default(), next_page, row: 0..0, key: 0..0 };
        cursor.advance()?;
        while cursor.key().is_some_and(|found| found < key) {
            cursor.advance()?;
        }
        Ok(cursor)
    }
}

pub struct Cursor<'a> {
    run: &'a Run,
    disk: &'a dyn Disk,
    page: Page,
    next_page: usize,
    /// The current row within `page`. Empty at the end.
    row: std::ops::Range<usize>,
    key: std::ops::Range<usize>,
}

impl Cursor<'_> {
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        (!self.row.is_empty()).then(|| &self.page[self.key.clone()])
    }

    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::decode(&mut Reader(&self.page[self.row.clone()])).ok()
    }

    #[inline]
    pub fn advance(&mut self) -> io::Result<()> {
        let mut start = self.row.end;
        if start == self.page.len() {
            if self.next_page == self.run.index.pages.len() {
                self.row = start..start;
                return Ok(());
            }
            self.page = self.run.page(self.disk, self.next_page)?;
            self.next_page += 1;
            start = 0;
        }
        let mut reader = Reader(&self.page[start..]);
        let key = Entry::decode(&mut reader)?.key;
        let key_start = key.as_ptr().addr() - self.page.as_ptr().addr();
        self.key = key_start..key_start + key.len();
        self.row = start..self.page.len() - reader.0.len();
        Ok(())
    }
}

/// Takes rows in key order.
pub struct RunWriter {
    run: Run,
    buffer: Vec<u8>,
    page_start: usize,
    page_bytes: usize,
}

impl RunWriter {
    pub fn create(disk: &dyn Disk, most_rows: usize) -> io::Result<Self> {
        let file = RunFile { id: disk.create()?, footer: 0, length: 0 };
        let (index, filter) = (Index::default(), Filter::for_keys(most_rows));
        let run = Run { file, rows: 0, last_stamp: i64::MIN, index, filter, recent: Mutex::default() };
        Ok(Self { run, buffer: Vec::new(), page_start: 0, page_bytes: disk.page_bytes() })
    }

    pub fn file(&self) -> u64 {
        self.run.file.id
    }

    pub fn push(&mut self, disk: &dyn Disk, entry: &Entry<'_>) -> io::Result<()> {
        let run = &mut self.run;
        if self.buffer.len() == self.page_start {
            run.index.push(entry.key, run.file.length + self.page_start as u64);
        }
        entry.encode(&mut self.buffer);
        run.filter.add(filter::hash(entry.key));
        run.rows += 1;
        if !entry.deleted {
            run.last_stamp = run.last_stamp.max(entry.stamp.unwrap_or(i64::MAX));
        }
        if self.buffer.len() - self.page_start >= self.page_bytes {
            self.end_page();
            if self.buffer.len() >= WRITE_BYTES {
                self.write(disk)?;
            }
        }
        Ok(())
    }

    fn end_page(&mut self) {
        if self.buffer.len() > self.page_start {
            let sum = xxh3_64(&self.buffer[self.page_start..]);
            self.buffer.extend_from_slice(&sum.to_le_bytes());
            self.page_start = self.buffer.len();
        }
    }

    fn write(&mut self, disk: &dyn Disk) -> io::Result<()> {
        disk.append(self.run.file.id, &self.buffer)?;
        self.run.file.length += self.buffer.len() as u64;
        self.buffer.clear();
        self.page_start = 0;
        Ok(())
    }

    pub fn finish(mut self, disk: &dyn Disk) -> io::Result<Run> {
        self.end_page();
        self.write(disk)?;
        self.run.file.footer = self.run.file.length;
        self.buffer.push(VERSION);
        self.buffer.put_uint(self.run.rows as u64);
        self.buffer.put_int(self.run.last_stamp);
        self.run.filter.encode(&mut self.buffer);
        for page in &self.run.index.pages {
            self.buffer.put_bytes(self.run.index.key(page));
            self.buffer.put_uint(page.2);
        }
        self.end_page();
        self.write(disk)?;
        Ok(self.run)
    }
}
