//! Bytes to text, for files as editors and shells save them.

use super::MAX_FILE_BYTES;

pub struct Unreadable {
    pub line: usize,
    /// Follows "the file".
    pub what: &'static str,
    pub fix: &'static str,
}

/// Reads UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Unreadable> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Unreadable { line: 1, what: "is larger than 1 MiB", fix: "check that this is the right file" });
    }
    match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    }
}

fn utf8(bytes: &[u8]) -> Result<String, Unreadable> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| broken_after(&bytes[..error.valid_up_to()]))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Unreadable> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| broken_after(text.as_bytes()))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(broken_after(text.as_bytes())) }
}

fn broken_after(good: &[u8]) -> Unreadable {
    let line = memchr::memchr_iter(b'\n', good).count() + 1;
    Unreadable { line, what: "is not UTF-8 or UTF-16 text", fix: "save it as UTF-8" }
}

/// The fix for a line that TOML refuses, if it has something in it that comes from a web page or a word processor.
pub fn pasted(line: &str) -> Option<&'static str> {
    if line.trim_end_matches('\r').contains('\r') {
        Some("the lines end in a carriage return alone; save the file with LF or CRLF line endings")
    } else if line.trim_start().starts_with("```") {
        Some("remove this Markdown code fence")
    } else if line.contains(['\u{a0}', '\u{202f}', '\u{200b}', '\u{3000}', '\u{feff}']) {
        Some("the line has a no-break or invisible space in it; type its spaces again")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("the line has curly quotes in it; use straight ones")
    } else {
        None
    }
}
