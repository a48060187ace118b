//! A row of a `file` sink. Its payload is the folder under `path`, with a slash after each level.

use super::spec::FileSink;
use crate::expr::Row;
use crate::format::fields::Fields;
use crate::model::record::{Reason, Record};
use crate::sinks::spec::{Bad, RowEncoder, SinkRow};
use crate::steps::value_of;

/// What Hive, Spark and DuckDB read as null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_LEVEL_BYTES: usize = 255;
const MAX_FOLDER_BYTES: usize = 1_024;

impl RowEncoder for FileSink {
    fn encode(&self, _: &Fields, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Bad> {
        for (name, expr) in &self.partition_by {
            let start = out.len();
            if let Some(name) = name {
                escape(name, out);
                out.push(b'=');
            }
            let value = expr.eval(row)?;
            let text = value.to_text();
            escape(if value.is_null() || (text.is_empty() && name.is_none()) { NULL } else { &text }, out);
            if out.len() - start > MAX_LEVEL_BYTES || out.len() > MAX_FOLDER_BYTES {
                let limits = format!("{MAX_LEVEL_BYTES} bytes for each level, and {MAX_FOLDER_BYTES} in all");
                return Err(Bad(
                    Reason::Sink,
                    format!("partition_by gives too long a folder name: the limit is {limits}"),
                ));
            }
            out.push(b'/');
        }
        Ok(())
    }

    fn takes_tombstone(&self, _: &Record<'_>) -> bool {
        false
    }

    fn show(&self, row: &SinkRow<'_>, out: &mut Vec<u8>) {
        write_line(row, out);
        out.pop();
    }
}

/// Leaves nothing that could lead out of a folder, hide it, or make it look like a finished file.
fn escape(text: &str, out: &mut Vec<u8>) {
    for (at, byte) in text.bytes().enumerate() {
        let is_plain = match byte {
            b'.' => at > 0 && &text[at..] != ".jsonl",
            _ => byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | 0x80..),
        };
        if is_plain { out.push(byte) } else { out.extend(percent_encoding::percent_encode_byte(byte).bytes()) }
    }
}

pub fn folder<'a>(row: &SinkRow<'a>) -> &'a str {
    std::str::from_utf8(row.payload).expect("a folder is made from text")
}

/// Appends a row's line, with its line break.
pub fn write_line(row: &SinkRow<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    value_of(&row.record, out);
    // In JSON a line break is only ever white space.
    if memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
        let line = out.split_off(start);
        out.extend(line.into_iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
    }
    out.push(b'\n');
}
