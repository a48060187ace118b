//! A process's own part of the state folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::worker::Failure;

const INSTANCE_LETTERS: usize = 10;

pub struct Slot {
    dir: PathBuf,
    _lock: File,
}

fn unusable(dir: &Path, error: &io::Error) -> Failure {
    Failure::Unfit(format!(
        "the state folder {} cannot be used: {error}\n  fix: set runtime.state_dir or --state-dir to a folder that \
         semel may write",
        dir.display()
    ))
}

impl Slot {
    /// Takes the first slot that no running process has.
    pub fn take(state_dir: &Path) -> Result<Self, Failure> {
        let try_slot = |number: usize| {
            let dir = state_dir.join(format!("slot-{number}"));
            fs::create_dir_all(state_dir)?;
            // State holds parts of records, which other users of the machine must not read.
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            let lock = File::create(dir.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => Ok(Some(Self { dir, _lock: lock })),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        let taken = (0..).find_map(|number| try_slot(number).transpose()).expect("there is no last slot");
        taken.map_err(|error| unusable(state_dir, &error))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The name that the last process in this slot had, so that this one takes its place at once. Or a new one.
    pub fn instance(&self) -> Result<String, Failure> {
        let path = self.dir.join("instance");
        let is_whole =
            |name: &String| name.len() == INSTANCE_LETTERS && name.bytes().all(|byte| byte.is_ascii_lowercase());
        if let Some(name) = fs::read_to_string(&path).ok().filter(is_whole) {
            return Ok(name);
        }
        let name: String = (0..INSTANCE_LETTERS).map(|_| char::from(b'a' + (random() % 26) as u8)).collect();
        fs::write(path, &name).map(|()| name).map_err(|error| unusable(&self.dir, &error))
    }
}

/// A number that comes from the system's own source, by way of the keys of the standard hash.
pub fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_its_owner_can_enter_a_new_slot() {
        let folder = tempfile::tempdir().unwrap();
        let slot = Slot::take(&folder.path().join("state")).ok().unwrap();
        assert_eq!(fs::metadata(slot.dir()).unwrap().permissions().mode() & 0o077, 0);
    }
}
