//! The hidden folder in which files are written, and the move out of it.
//!
//! A file being written is `.NAME.staged`. Finished ones are listed in a manifest, `.NAME.sealed`. Before any of them
//! is moved, the manifest becomes `.NAME.published`. That is what tells a file that was moved, and maybe taken away by
//! its reader since, from one that was lost.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::crash_point;

pub const FOLDER: &str = ".semel-staging";
pub const STAGED: &str = "staged";
pub const SEALED: &str = "sealed";
pub const PUBLISHED: &str = "published";

/// A file that is not visible yet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Staged {
    pub name: String,
    /// Where it will go, under the sink's `path`.
    pub folder: String,
    /// How much of it is synced. A former owner may have appended more.
    pub length: u64,
    /// The wall time of its first commit.
    pub opened: Option<i64>,
}

pub enum Trouble {
    Io(io::Error),
    /// A file that a checkpoint names is gone, or shorter than it says.
    Missing(PathBuf),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub struct Staging<'p> {
    pub root: &'p Path,
    folder: PathBuf,
}

/// Makes "not found" a value.
pub fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    found(File::open(path))?.map_or(Ok(()), |folder| folder.sync_all())
}

impl<'p> Staging<'p> {
    pub fn new(root: &'p Path) -> Self {
        Self { root, folder: root.join(FOLDER) }
    }

    pub fn path(&self, name: &str, kind: &str) -> PathBuf {
        self.folder.join(format!(".{name}.{kind}"))
    }

    fn create_file(&self, path: &Path) -> io::Result<File> {
        // Whoever finds the folder empty removes it, so it may go again between the two steps.
        for _ in 0..3 {
            if let Some(file) = found(File::create_new(path))? {
                return Ok(file);
            }
            found(fs::create_dir_all(&self.folder))?;
        }
        File::create_new(path)
    }

    /// Makes the names of the files that were created durable.
    pub fn sync(&self) -> io::Result<()> {
        sync_folder(&self.folder).and_then(|()| sync_folder(self.root))
    }

    /// Adds bytes to a file and syncs them. A file with no length yet is created.
    pub fn append(&self, staged: &mut Staged, bytes: &[u8]) -> io::Result<()> {
        let path = self.path(&staged.name, STAGED);
        let mut file = if staged.length == 0 {
            // A folder that cannot be made must show now. After the commit, it would hold the pipeline.
            fs::create_dir_all(self.root.join(&staged.folder))?;
            self.create_file(&path)?
        } else {
            File::options().append(true).open(&path)?
        };
        if file.metadata()?.len() != staged.length {
            return Err(io::Error::other(format!("something else has changed {}", path.display())));
        }
        file.write_all(bytes)?;
        file.sync_data()?;
        staged.length += bytes.len() as u64;
        Ok(())
    }

    /// Opens a file that must hold at least its committed length.
    pub fn open(&self, staged: &Staged) -> Result<File, Trouble> {
        let path = self.path(&staged.name, STAGED);
        match found(File::open(&path))? {
            Some(file) if file.metadata()?.len() >= staged.length => Ok(file),
            _ => Err(Trouble::Missing(path)),
        }
    }

    /// Copies the committed part of a file to a new name.
    pub fn copy(&self, staged: &Staged, name: String) -> Result<Staged, Trouble> {
        let (from, mut to) = (self.open(staged)?, self.create_file(&self.path(&name, STAGED))?);
        if io::copy(&mut from.take(staged.length), &mut to)? != staged.length {
            return Err(Trouble::Missing(self.path(&staged.name, STAGED)));
        }
        to.sync_data()?;
        Ok(Staged { name, ..staged.clone() })
    }

    pub fn seal(&self, name: &str, files: &[Staged]) -> io::Result<()> {
        let mut manifest = self.create_file(&self.path(name, SEALED))?;
        manifest.write_all(&serde_json::to_vec(files)?)?;
        manifest.sync_data()
    }

    /// Moves the files of a manifest into view. Any number of workers may do so at once, or again.
    pub fn publish(&self, name: &str) -> Result<(), Trouble> {
        let (sealed, published) = (self.path(name, SEALED), self.path(name, PUBLISHED));
        let read = |path: &Path| -> Result<Option<Vec<Staged>>, Trouble> {
            let files = found(fs::read(path))?.map(|bytes| serde_json::from_slice(&bytes));
            files.transpose().map_err(|_| Trouble::Missing(path.into()))
        };
        if let Some(files) = read(&sealed)? {
            match files.iter().try_for_each(|staged| self.open(staged).map(drop)) {
                Err(trouble) if !published.exists() => return Err(trouble),
                _ => drop(found(fs::rename(&sealed, &published))?),
            }
        }
        let files = read(&published)?.ok_or(Trouble::Missing(sealed))?;
        sync_folder(&self.folder)?;
        let mut folders = BTreeSet::new();
        for staged in &files {
            crash_point!("file-publishing");
            let (from, folder) = (self.path(&staged.name, STAGED), self.root.join(&staged.folder));
            let mut outcome = fs::rename(&from, folder.join(format!("{}.jsonl", staged.name)));
            if outcome.is_err() && from.try_exists()? {
                // A reader that tidies up may have removed the folder while it was empty.
                fs::create_dir_all(&folder)?;
                outcome = fs::rename(&from, folder.join(format!("{}.jsonl", staged.name)));
            }
            if outcome.is_err() && from.try_exists()? {
                outcome?;
            }
            folders.extend(Path::new(&staged.folder).ancestors().map(|folder| self.root.join(folder)));
        }
        Ok(folders.iter().chain([&self.folder]).try_for_each(|folder| sync_folder(folder))?)
    }

    /// The name and the path of everything whose name starts with `prefix`.
    pub fn list(&self, prefix: &str) -> io::Result<Vec<(String, PathBuf)>> {
        let mut listed = Vec::new();
        for entry in found(fs::read_dir(&self.folder))?.into_iter().flatten() {
            let path = entry?.path();
            let name = path.file_stem().and_then(|stem| stem.to_str()?.strip_prefix('.'));
            listed.extend(name.filter(|name| name.starts_with(prefix)).map(|name| (name.to_owned(), path.clone())));
        }
        Ok(listed)
    }

    /// Removes files, and the hidden folder with the last of them.
    pub fn remove(&self, paths: &[PathBuf]) -> io::Result<()> {
        paths.iter().try_for_each(|path| found(fs::remove_file(path)).map(drop))?;
        if !paths.is_empty() {
            // It fails, as it should, while anything is left inside.
            let _ = fs::remove_dir(&self.folder);
        }
        Ok(())
    }
}
