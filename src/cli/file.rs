//! Reads and compiles a pipeline file, and prints its problems.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tracing::Level;

use super::logs;
use crate::config::wording::counted;
use crate::config::{Environment, MAX_FILE_BYTES};
use crate::plan::{self, Plan, Purpose};
use crate::worker::Failure;

struct Process;

impl Environment for Process {
    fn var(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    /// Stops just past the limit, so that an endless file is refused like a long one.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

pub fn load(path: &Path, purpose: Purpose) -> Result<Plan, Failure> {
    let bytes =
        Process.read(path).map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?;
    let compiled = plan::compile(&bytes, path, &Process, purpose);
    for problem in &compiled.problems {
        logs::tell(if problem.is_error() { Level::ERROR } else { Level::WARN }, "", &problem.to_string());
    }
    compiled.plan.ok_or_else(|| {
        let errors = compiled.problems.iter().filter(|problem| problem.is_error()).count();
        Failure::Usage(format!("{} has {}", path.display(), counted(errors, "problem")))
    })
}
