//! Records that are not one to a line: an array of them, or objects spread over many lines.

use std::io::{self, BufRead};

use crate::format;
use crate::model::record::{Format, MAX_RECORD_BYTES};

/// Tells such a file from JSON lines by its start, once there is enough of it.
///
/// A first line that is whole, or broken in some other way, is a record. So is an array, unless it holds objects or
/// nothing and is all that there is.
pub fn is_pretty(start: &[u8], is_all: bool) -> Option<bool> {
    let start = start.trim_ascii_start();
    let (first, rest) = start.split_at(memchr::memchr2(b'\n', b'\r', start).unwrap_or(start.len()));
    let (first, next) = (first.trim_ascii_end(), rest.trim_ascii_start());
    let is_whole = || format::validate(first, Format::Json).is_ok();
    if !rest.is_empty() && !first.starts_with(b"[") && is_whole() {
        return Some(false);
    }
    if next.is_empty() && !is_all {
        return None;
    }
    Some(match first {
        [b'[', inside @ ..] if matches!(inside.trim_ascii_start(), [] | [b'{' | b']', ..]) => {
            next.is_empty() || !is_whole()
        }
        [b'{', ..] => next.starts_with(b"\""),
        _ => false,
    })
}

#[derive(Default)]
pub struct Pretty {
    /// Line feeds so far.
    lines: usize,
    in_array: bool,
}

impl Pretty {
    /// Replaces `record` with the next one, less its white space, and says whether there was one. A broken record is
    /// given as it is, unless there is no telling where it ends.
    pub fn next(&mut self, reader: &mut impl BufRead, record: &mut Vec<u8>) -> io::Result<bool> {
        let (mut open, mut in_string, mut escaped, mut spaced, mut began) = (0_usize, false, false, false, 0);
        let is_word = |byte: &u8| !b"{}[],:\"".contains(byte);
        record.clear();
        loop {
            let bytes = reader.fill_buf()?;
            if bytes.is_empty() {
                return match (open > 0 || in_string, self.in_array) {
                    (true, _) => Err(broken(began, "this record is never closed")),
                    (_, true) => Err(broken(self.lines, "the array of records has no closing ']'")),
                    _ => Ok(!record.is_empty()),
                };
            }
            let (mut used, mut is_done) = (0, false);
            for &byte in bytes {
                if record.is_empty() {
                    began = self.lines;
                } else if open == 0 && !in_string && (byte.is_ascii_whitespace() || !is_word(&byte)) {
                    is_done = true;
                    break;
                }
                used += 1;
                match byte {
                    b'\n' if in_string => return Err(broken(self.lines, "a string has no closing quote")),
                    _ if in_string => (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\'),
                    b' ' | b'\t' | b'\r' | b'\n' => {
                        self.lines += usize::from(byte == b'\n');
                        spaced = true;
                        continue;
                    }
                    b',' if open == 0 => continue,
                    b'[' | b']' if open == 0 && self.in_array == (byte == b']') => {
                        self.in_array = !self.in_array;
                        continue;
                    }
                    b'}' | b']' if open == 0 => return Err(broken(self.lines, "a bracket closes nothing")),
                    b'{' | b'[' => open += 1,
                    b'}' | b']' => open -= 1,
                    b'"' => in_string = true,
                    // Without it, `1 2` would be read as twelve.
                    _ if spaced && is_word(&byte) && record.last().is_some_and(is_word) => record.push(b' '),
                    _ => {}
                }
                spaced = false;
                record.push(byte);
                if record.len() > MAX_RECORD_BYTES {
                    return Err(broken(began, "this record is longer than 16 MiB, or is never closed"));
                }
                if open == 0 && !in_string && !is_word(&byte) {
                    is_done = true;
                    break;
                }
            }
            reader.consume(used);
            if is_done {
                return Ok(true);
            }
        }
    }
}

fn broken(lines_before: usize, why: &str) -> io::Error {
    io::Error::other(format!("line {}: {why}; mend it, or write one record on each line", lines_before + 1))
}
