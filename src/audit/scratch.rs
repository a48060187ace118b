//! Temporary files. They have no names, so they go when the process does, however it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::state::disk::Disk;
use crate::worker::Failure;

const BUFFER_BYTES: usize = 64 << 10;

pub fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::Unfit(format!("a temporary file cannot be used: {error}\n  fix: give --temp-dir a folder with room"))
}

/// The folder, and in it the files of the state that has spilled. Clones share those.
#[derive(Clone)]
pub struct Scratch {
    dir: PathBuf,
    state: Arc<Mutex<StateFiles>>,
}

#[derive(Default)]
struct StateFiles {
    made: u64,
    open: BTreeMap<u64, File>,
}

impl Scratch {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), state: Arc::default() }
    }

    pub fn spool(&self) -> Result<Spool, Failure> {
        let file =
            tempfile::tempfile_in(&self.dir).map_err(|error| failed(format!("{}: {error}", self.dir.display())))?;
        Ok(Spool { file: BufWriter::with_capacity(BUFFER_BYTES, file), length: 0 })
    }

    pub fn keep_state_files(&self, in_use: &BTreeSet<u64>) {
        self.state.lock().open.retain(|file, _| in_use.contains(file));
    }
}

impl Disk for Scratch {
    fn create(&self) -> io::Result<u64> {
        let StateFiles { made, open } = &mut *self.state.lock();
        *made += 1;
        open.insert(*made, tempfile::tempfile_in(&self.dir)?);
        Ok(*made)
    }

    fn append(&self, file: u64, bytes: &[u8]) -> io::Result<()> {
        self.state.lock().open.get(&file).ok_or(io::ErrorKind::NotFound)?.write_all(bytes)
    }

    fn read(&self, file: u64, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.state.lock().open.get(&file).ok_or(io::ErrorKind::NotFound)?.read_exact_at(into, offset)
    }
}

/// A file that is appended to, and read from any number of places.
pub struct Spool {
    file: BufWriter<File>,
    length: u64,
}

pub struct Stretch<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Stretch<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(into, self.at).inspect(|&read| self.at += read as u64)
    }
}

impl Spool {
    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes).map_err(failed)
    }

    /// Writes bytes that [`read_item`] can find the end of.
    pub fn write_item(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.write(&(bytes.len() as u32).to_le_bytes())?;
        self.write(bytes)
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        self.file.flush().map_err(failed)
    }

    /// Reads what has been flushed.
    pub fn from(&self, at: u64) -> BufReader<Stretch<'_>> {
        BufReader::with_capacity(BUFFER_BYTES, Stretch { file: self.file.get_ref(), at })
    }
}

/// Says whether there was one.
pub fn read_item(from: &mut impl BufRead, into: &mut Vec<u8>) -> Result<bool, Failure> {
    if from.fill_buf().map_err(failed)?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    from.read_exact(&mut length).map_err(failed)?;
    into.resize(u32::from_le_bytes(length) as usize, 0);
    from.read_exact(into).map(|()| true).map_err(failed)
}
