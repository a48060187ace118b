//! The files of a sink, for one who only reads them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::spec::FileSink;
use super::staging::{FOLDER, STAGED, found};
use crate::plan::{Plan, SinkId};
use crate::sinks::connector::LineFile;
use crate::worker::Failure;

pub fn read_back(
    plan: &Plan,
    sink: SinkId,
) -> Result<Box<dyn Iterator<Item = Result<LineFile, Failure>> + '_>, Failure> {
    let root = &plan.sinks[sink].downcast::<FileSink>().expect("it is of this type").path;
    let unreadable = |path: &Path, error: io::Error| {
        let fix = "run the audit where the sink's folder can be read";
        Failure::Unfit(format!("cannot read {}: {error}\n  fix: {fix}", path.display()))
    };
    let lines = move |path: &Path, file: File, is_staged| LineFile {
        name: path.strip_prefix(root).unwrap_or(path).display().to_string(),
        is_staged,
        content: Box::new(file),
    };
    // In this order: a file that is finished in between is then seen twice, rather than not at all.
    let staged = staged(root).map_err(|error| unreadable(root, error))?;
    let is_another_sinks = |folder: &Path| plan.sinks_of::<FileSink>().any(|(_, other)| other.path == folder);
    let finished = finished(root, &is_another_sinks).map_err(|error| unreadable(root, error))?;
    let finished = finished.into_iter().filter_map(move |path| {
        let file = found(File::open(&path)).map_err(|error| unreadable(&path, error)).transpose()?;
        Some(file.map(|file| lines(&path, file, false)))
    });
    Ok(Box::new(staged.into_iter().map(move |(path, file)| Ok(lines(&path, file, true))).chain(finished)))
}

/// Opens every unfinished file. They may hold lines that were never committed, and lines that another holds too.
fn staged(root: &Path) -> io::Result<Vec<(PathBuf, File)>> {
    let mut files: Vec<(PathBuf, File)> = Vec::new();
    // A new owner copies a file and then deletes it, so one that has gone may have a copy that was not listed.
    for _ in 0..100 {
        let mut is_whole = true;
        for entry in found(fs::read_dir(root.join(FOLDER)))?.into_iter().flatten() {
            let path = entry?.path();
            if path.extension().is_some_and(|end| end == STAGED) && files.iter().all(|(known, _)| *known != path) {
                let file = found(File::open(&path))?;
                is_whole &= file.is_some();
                files.extend(file.map(|file| (path, file)));
            }
        }
        if is_whole {
            break;
        }
    }
    Ok(files)
}

/// Every finished file under `root`, except in the folders that `skips` names.
fn finished(root: &Path, skips: &dyn Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in found(fs::read_dir(folder))?.into_iter().flatten() {
            let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
            if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
                continue;
            }
            if kind.is_dir() && !skips(&path) {
                folders.push(path);
            } else if !kind.is_dir() && path.extension().is_some_and(|end| end == "jsonl") {
                files.push(path);
            }
        }
    }
    files.sort();
    Ok(files)
}
