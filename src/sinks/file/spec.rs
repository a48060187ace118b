//! The keys of a `file` sink, and what they become.

use std::path::PathBuf;

use crate::config::keys::{Declared, InputKey, Keys, TypeKey, default, keys, or_empty, required};
use crate::config::{Item, Table, all};
use crate::expr::Expr;
use crate::sinks::spec::{Destination, Holds, Properties, RowKey, SinkSpec, SinkType};

pub const TYPE: SinkType = SinkType {
    name: "file",
    keys: &Keys { title: "a file sink", parts: &[TypeKey::ROWS, InputKey::ROWS, FileKeys::ROWS] },
    target_keys: &["path"],
    read,
};

const MAX_LEVELS: usize = 8;

keys! {
    struct FileKeys {
        /// A folder, created if it is missing. All instances must see the same one.
        path: PathBuf = required("\"out/orders\"", |item| {
            item.clone().for_connection().path().or_else(|| Some(item.written().into()))
        }),
        /// A list of up to 8 fields or `"expression AS name"`, each a level of folders `name=value`. An expression with
        /// no name gives the value alone.
        partition_by: Vec<(Option<String>, Expr)> = or_empty("none", |item| match item.one_or_many() {
            levels if levels.len() <= MAX_LEVELS => all(levels.iter().map(Item::named_expression)),
            _ => item.refuse("there are too many levels of folders", format!("use {MAX_LEVELS} or fewer")),
        }),
        /// A file is finished by the line that takes it to this size.
        roll_size: u64 = default("\"128MiB\"", |item| match item.size(0)? {
            0 => item.refuse("no file is this small", "give a size, such as \"128MiB\""),
            size => Some(size as u64),
        }).free(),
        /// A file is finished this long after its first line.
        roll_interval: i64 = default("\"1m\"", |item| item.positive_duration()).free(),
    }
}

pub struct FileSink {
    pub path: PathBuf,
    /// A level of folders for each: `name=value`, or the value alone where there is no name.
    pub partition_by: Vec<(Option<String>, Expr)>,
    pub roll_size: u64,
    pub roll_interval: i64,
}

impl SinkSpec for FileSink {
    fn properties(&self) -> Properties {
        Properties {
            description: format!("files in {}, exactly once", self.path.display()),
            place: format!("folder {}", self.path.display()),
            address: self.path.components().collect::<PathBuf>().display().to_string(),
            holds: Holds::Lines,
            row_key: RowKey::None,
            has_outbox: false,
            reads_fields: !self.partition_by.is_empty(),
        }
    }

    fn destination(&self) -> Destination<'_> {
        Destination::Outside(self)
    }
}

fn read(table: &Table<'_>) -> Option<Box<dyn SinkSpec>> {
    let FileKeys { path, partition_by, roll_size, roll_interval } = FileKeys::read(table);
    Some(Box::new(FileSink {
        path: path?,
        partition_by: partition_by?,
        roll_size: roll_size?,
        roll_interval: roll_interval?,
    }))
}
