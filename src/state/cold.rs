//! The cold part of a store: runs on disk, merged a little at a time so that they stay few.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::entry::Entry;
use super::filter;
use super::run::{Cursor, Run, RunWriter};

/// Fewer runs than this are not worth a merge.
const MERGE_WIDTH: usize = 4;

/// All that is needed to open a run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunFile {
    pub id: u64,
    pub(super) footer: u64,
    pub(super) length: u64,
}

pub struct Cold {
    disk: Box<dyn Disk>,
    /// Oldest first. A row in a later run hides the same key in an earlier one.
    runs: Vec<Run>,
    merge: Option<Merge>,
}

struct Merge {
    inputs: Range<usize>,
    output: RunWriter,
    next_key: Vec<u8>,
}

/// Visits the newest version of each key from `from` on, until `visit` says to stop. `hot` is newer than every run.
fn walk<'h>(
    disk: &dyn Disk,
    runs: &[Run],
    hot: impl Iterator<Item = Entry<'h>>,
    from: &[u8],
    mut visit: impl FnMut(Entry<'_>) -> io::Result<bool>,
) -> io::Result<()> {
    let mut cursors = runs.iter().rev().map(|run| run.seek(disk, from)).collect::<io::Result<Vec<Cursor<'_>>>>()?;
    let mut hot = hot.peekable();
    let mut visited = Vec::new();
    loop {
        cursors.retain(|cursor| cursor.key().is_some());
        let cold = cursors.iter().min_by_key(|cursor| cursor.key()).and_then(Cursor::entry);
        let Some(entry) = hot.next_if(|hot| cold.is_none_or(|cold| hot.key <= cold.key)).or(cold) else {
            return Ok(());
        };
        if !visit(entry)? {
            return Ok(());
        }
        visited.clear();
        visited.extend_from_slice(entry.key);
        for cursor in &mut cursors {
            if cursor.key() == Some(&visited) {
                cursor.advance()?;
            }
        }
    }
}

/// Writes a row to a run. A dead one need only hide older versions, and not even that in the oldest run.
fn keep(disk: &dyn Disk, output: &mut RunWriter, entry: &Entry<'_>, horizon: i64, oldest: bool) -> io::Result<()> {
    match (entry.is_live(horizon), oldest) {
        (true, _) => output.push(disk, entry),
        (false, false) => output.push(disk, &Entry::deletion(entry.key)),
        (false, true) => Ok(()),
    }
}

impl Cold {
    pub fn open(disk: Box<dyn Disk>, files: &[RunFile]) -> io::Result<Self> {
        let runs = files.iter().map(|&file| Run::open(&*disk, file)).collect::<io::Result<_>>()?;
        Ok(Self { disk, runs, merge: None })
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.merge = None;
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn files(&self) -> Vec<RunFile> {
        self.runs.iter().map(|run| run.file).collect()
    }

    /// The file that a merge is writing.
    pub fn unfinished(&self) -> Option<u64> {
        self.merge.as_ref().map(|merge| merge.output.file())
    }

    pub fn resident_bytes(&self) -> usize {
        self.runs.iter().map(Run::resident_bytes).sum()
    }

    pub fn may_hold(&self, key: &[u8]) -> bool {
        let hash = filter::hash(key);
        self.runs.iter().any(|run| run.may_hold(hash))
    }

    /// Encodes the newest version of `key` into `found`, and says whether there is one.
    pub fn get(&self, key: &[u8], found: &mut Vec<u8>) -> io::Result<bool> {
        let hash = filter::hash(key);
        for run in self.runs.iter().rev().filter(|run| run.may_hold(hash)) {
            if let Some(entry) = run.seek(&*self.disk, key)?.entry().filter(|entry| entry.key == key) {
                entry.encode(found);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn walk<'h>(
        &self,
        hot: impl Iterator<Item = Entry<'h>>,
        from: &[u8],
        mut visit: impl FnMut(Entry<'_>) -> bool,
    ) -> io::Result<()> {
        walk(&*self.disk, &self.runs, hot, from, |entry| Ok(visit(entry)))
    }

    /// Adds a run of `count` sorted rows, newer than all others.
    pub fn add<'h>(&mut self, rows: impl Iterator<Item = Entry<'h>>, count: usize, horizon: i64) -> io::Result<()> {
        let mut output = RunWriter::create(&*self.disk, count)?;
        for entry in rows {
            keep(&*self.disk, &mut output, &entry, horizon, self.runs.is_empty())?;
        }
        self.runs.extend(Some(output.finish(&*self.disk)?).filter(|run| run.rows > 0));
        Ok(())
    }

    /// Writes `count` sorted rows to a file that is none of the runs.
    pub fn write_apart<'h>(&self, rows: impl Iterator<Item = Entry<'h>>, count: usize) -> io::Result<RunFile> {
        let mut output = RunWriter::create(&*self.disk, count)?;
        rows.into_iter().try_for_each(|entry| output.push(&*self.disk, &entry))?;
        Ok(output.finish(&*self.disk)?.file)
    }

    pub fn read_apart(&self, file: RunFile, mut visit: impl FnMut(Entry<'_>)) -> io::Result<()> {
        walk(&*self.disk, &[Run::open(&*self.disk, file)?], std::iter::empty(), &[], |entry| {
            visit(entry);
            Ok(true)
        })
    }

    /// Does about `budget` bytes of merging. `live_bytes` is what the store last found to be alive, if it just looked.
    pub fn compact(&mut self, horizon: i64, live_bytes: Option<u64>, mut budget: usize) -> io::Result<()> {
        if self.merge.is_none() {
            // A row with no stamp counts as one with the highest, and outlasts even the end of time.
            let expired = self.runs.iter().take_while(|run| run.last_stamp <= horizon.min(i64::MAX - 1)).count();
            self.runs.drain(..expired);
            self.merge = self.plan_merge(live_bytes)?;
        }
        let Some(mut merge) = self.merge.take() else { return Ok(()) };
        let (disk, mut paused_at) = (&*self.disk, None);
        walk(disk, &self.runs[merge.inputs.clone()], std::iter::empty(), &merge.next_key, |entry| {
            if budget == 0 {
                paused_at = Some(entry.key.to_vec());
                return Ok(false);
            }
            budget = budget.saturating_sub(entry.key.len() + entry.value.len() + 8);
            keep(disk, &mut merge.output, &entry, horizon, merge.inputs.start == 0).map(|()| true)
        })?;
        match paused_at {
            Some(next_key) => self.merge = Some(Merge { next_key, ..merge }),
            None => drop(self.runs.splice(merge.inputs, Some(merge.output.finish(disk)?).filter(|run| run.rows > 0))),
        }
        Ok(())
    }

    /// Merges the newest runs once they outweigh the one before them, and all runs once they are mostly dead rows.
    fn plan_merge(&self, live_bytes: Option<u64>) -> io::Result<Option<Merge>> {
        let (mut start, mut newer) = (self.runs.len(), 0);
        for (index, run) in self.runs.iter().enumerate().rev() {
            if run.file.footer <= newer && self.runs.len() - index >= MERGE_WIDTH {
                start = index;
            }
            newer += run.file.footer;
        }
        if live_bytes.is_some_and(|live| newer / 3 > live) {
            start = 0;
        }
        let inputs = start..self.runs.len();
        if inputs.is_empty() {
            return Ok(None);
        }
        let output = RunWriter::create(&*self.disk, self.runs[start..].iter().map(|run| run.rows).sum())?;
        Ok(Some(Merge { inputs, output, next_key: Vec::new() }))
    }
}
