//! Records that are not one to a line: an array of them, or objects spread over many lines.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::de::IgnoredAny;

use crate::format;
use crate::model::record::{Format, MAX_RECORD_BYTES};

const LEAST_READ_BYTES: usize = 8 << 10;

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
    buffer: Vec<u8>,
    /// How much of the buffer has been used.
    used: usize,
    /// The line feeds in all that has been used.
    lines: usize,
    in_array: bool,
    is_at_end: bool,
}

impl Pretty {
    /// Replaces `record` with the next one, less its white space, and says whether there was one.
    pub fn next(&mut self, reader: &mut impl Read, record: &mut Vec<u8>) -> io::Result<bool> {
        /// Matches a string, which is kept, or white space outside one.
        static SPACE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?s-u)("(?:[^"\\]|\\.)*")|\s+"#).expect("a valid pattern"));
        loop {
            let rest = &self.buffer[self.used..];
            match rest.first() {
                Some(b' ' | b'\t' | b'\r' | b'\n' | b',') => self.advance(1),
                Some(&bracket @ (b'[' | b']')) if self.in_array == (bracket == b']') => {
                    self.in_array = !self.in_array;
                    self.advance(1);
                }
                None if self.is_at_end && self.in_array => return Err(self.broken(1, "the array has no closing ']'")),
                None if self.is_at_end => return Ok(false),
                _ => {
                    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
                    let is_too_long = rest.len() > MAX_RECORD_BYTES;
                    match (values.next(), values.byte_offset()) {
                        // A number at the end of the buffer may have more digits to come.
                        (Some(Ok(_)), length) if length < rest.len() || self.is_at_end => {
                            *record = SPACE.replace_all(&rest[..length], b"$1").into_owned();
                            self.advance(length);
                            return Ok(true);
                        }
                        (Some(Err(error)), _) if !error.is_eof() && (self.is_at_end || is_too_long) => {
                            // The error's own line counts from the start of the record.
                            let why = error.to_string().split(" at line ").next().map(str::to_owned);
                            return Err(
                                self.broken(error.line() - usize::from(error.column() == 0), &why.unwrap_or_default())
                            );
                        }
                        _ if self.is_at_end => return Err(self.broken(1, "this record is never closed")),
                        _ if is_too_long => return Err(self.broken(1, "this record is longer than 16 MiB")),
                        _ => self.read_more(reader)?,
                    }
                }
            }
        }
    }

    /// Doubles what is unused, so that a long record is parsed only a few times.
    fn read_more(&mut self, reader: &mut impl Read) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        let wanted = self.buffer.len().max(LEAST_READ_BYTES);
        self.is_at_end = reader.take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(())
    }

    fn advance(&mut self, length: usize) {
        self.lines += memchr::memchr_iter(b'\n', &self.buffer[self.used..][..length]).count();
        self.used += length;
    }

    /// `line` is 1 for the line on which the unused text starts.
    fn broken(&self, line: usize, why: &str) -> io::Error {
        io::Error::other(format!("line {}: {why}; mend it, or write one record on each line", self.lines + line))
    }
}
