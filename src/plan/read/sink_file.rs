//! A sink with `type = "file"`.

use super::all;
use super::expression::named;
use crate::config::{Item, Table};
use crate::format::fields::Fields;
use crate::plan::sink::{FileSink, SinkKind};

const MAX_LEVELS: usize = 8;

pub fn read(table: &Table<'_>, fields: &mut Fields) -> Option<SinkKind> {
    let path = table.require("path", "\"out/orders\"").map(Item::for_connection);
    let path = path.map(|item| item.path().unwrap_or_else(|| item.written().into()));
    let partition_by = table.get_or("partition_by", Vec::new(), |item| {
        let levels = item.one_or_many();
        if levels.len() > MAX_LEVELS {
            return item.refuse("there are too many levels of folders", format!("use {MAX_LEVELS} or fewer"));
        }
        all(levels.iter().map(|item| named(item, fields)))
    });
    let roll_size = table.get_or("roll_size", 128 << 20, |item| item.size(0));
    if let (Some(item), Some(0)) = (table.get("roll_size"), roll_size) {
        item.error("no file is this small", "give a size, such as \"128MiB\"");
    }
    let roll_interval = table.get_or("roll_interval", 60_000, Item::positive_duration);
    Some(SinkKind::File(FileSink {
        path: path?,
        partition_by: partition_by?,
        roll_size: roll_size? as u64,
        roll_interval: roll_interval?,
    }))
}
