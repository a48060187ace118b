//! Bytes to text, for files as editors and shells save them.

use super::MAX_FILE_BYTES;

pub struct Unreadable {
    pub line: usize,
    /// Follows "the file".
    pub what: &'static str,
    pub fix: &'static str,
}

/// Reads UTF-8, or UTF-16 that starts with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Unreadable> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Unreadable { line: 1, what: "is larger than 1 MiB", fix: "check that this is the right file" });
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let (at, what) = match (text.find('\0'), text.find(char::REPLACEMENT_CHARACTER)) {
        (Some(at), _) => (at, "has zero bytes, as UTF-32 has, and UTF-16 with no byte order mark"),
        (_, Some(at)) if is_malformed => (at, "is not UTF-8 or UTF-16 text"),
        _ => return Ok(text.into_owned()),
    };
    Err(Unreadable { line: text[..at].matches('\n').count() + 1, what, fix: "save it as UTF-8" })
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
