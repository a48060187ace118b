//! `semel init`.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use super::print;
use crate::worker::Failure;

const STARTER: &str = include_str!("starter.toml");

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to create [default: print it]
    file: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Some(path) = &arguments.file else { return print(STARTER.trim_end()) };
    let path = if path.is_dir() { path.join("pipeline.toml") } else { path.clone() };
    let name = path.display();
    File::create_new(&path).and_then(|mut file| file.write_all(STARTER.as_bytes())).map_err(|error| {
        Failure::Usage(match error.kind() {
            ErrorKind::AlreadyExists => format!("{name} exists, and is left as it is; name another file"),
            _ => format!("cannot create {name}: {error}"),
        })
    })?;
    print(&format!("Created {name}. Next:\n  semel test {name}\n  semel run {name}"))
}
