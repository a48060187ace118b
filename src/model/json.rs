//! Walks JSON that is known to be valid, and writes strings. Invalid JSON gives wrong answers, but never a panic.

use std::borrow::Cow;

/// The position of the first quote, backslash or control character at or after `at`, or else the length.
#[inline(always)]
pub fn find_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(block) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        match specials(block) {
            0 => at += 16,
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    let left = bytes.len().saturating_sub(at);
    match bytes.last_chunk() {
        Some(block) => bytes.len() - left + ((specials(block) | 1 << 16) >> (16 - left)).trailing_zeros() as usize,
        None => find_special_in_short(bytes, bytes.len() - left),
    }
}

/// For fewer than 16 bytes, as most keys have. Two halves that overlap make one block.
#[inline(never)]
fn find_special_in_short(bytes: &[u8], at: usize) -> usize {
    let (Some(head), Some(tail)) = (bytes.first_chunk(), bytes.last_chunk()) else {
        return (at..bytes.len()).find(|&at| is_special(bytes[at])).unwrap_or(bytes.len());
    };
    let [head, tail] = [head, tail].map(|half| u128::from(u64::from_le_bytes(*half)));
    let halves = specials(&(head | tail << 64).to_le_bytes());
    let mask = (halves & 0xff) | (halves >> 8 | 1 << 8) << (bytes.len() - 8);
    at + (mask >> at).trailing_zeros() as usize
}

#[inline(always)]
fn is_special(byte: u8) -> bool {
    byte == b'"' || byte == b'\\' || byte < 0x20
}

/// A bit for each byte that [`is_special`].
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
fn specials(block: &[u8; 16]) -> u32 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
    };
    // SAFETY: the `cfg` above guarantees SSE2, and the unaligned load reads exactly the 16 bytes of `block`.
    unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls)) as u32
    }
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
use portable_specials as specials;

#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
#[inline(always)]
fn portable_specials(block: &[u8; 16]) -> u32 {
    const ONES: u64 = u64::MAX / 0xff;
    // No carry crosses a byte, so every bit of the mask is exact and not only the lowest.
    let zeros = |word: u64| !(((word & (ONES * 0x7f)) + ONES * 0x7f) | word) & (ONES * 0x80);
    let half = |word: u64| {
        let found = zeros(word ^ (ONES * 0x22)) | zeros(word ^ (ONES * 0x5c)) | zeros(word & (ONES * 0xe0));
        ((found >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    let both = u128::from_le_bytes(*block);
    half(both as u64) | half((both >> 64) as u64) << 8
}

#[inline(always)]
pub fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\n' | b'\r' | b'\t') = bytes.get(at) {
        at += 1;
    }
    at
}

/// The end of the string whose opening quote is at `at`.
#[inline]
fn skip_string(bytes: &[u8], mut at: usize) -> usize {
    loop {
        at = find_special(bytes, at + 1);
        match bytes.get(at) {
            Some(b'"') => return at + 1,
            Some(_) => at += 1,
            None => return bytes.len(),
        }
    }
}

/// The end of the value that starts at `at`.
#[inline]
fn skip_value(bytes: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' if depth == 0 => return skip_string(bytes, at),
            b'"' => at = skip_string(bytes, at) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' | b' ' | b'\n' | b'\r' | b'\t' if depth == 0 => break,
            b'}' | b']' if depth == 1 => return at + 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}

/// What a container holds, in order: the elements of an array, or an object's names and values in turn.
struct Items<'a> {
    bytes: &'a [u8],
    /// At the opening bracket, or at the separator after the last item.
    at: usize,
}

impl<'a> Items<'a> {
    #[inline]
    fn inside(raw: &'a [u8], bracket: u8) -> Self {
        let at = skip_space(raw, 0);
        Self { bytes: if raw.get(at) == Some(&bracket) { raw } else { &[] }, at }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let start = skip_space(self.bytes, self.at + 1);
        let end = skip_value(self.bytes, start);
        let item = self.bytes.get(start..end).filter(|item| !item.is_empty())?;
        self.at = skip_space(self.bytes, end);
        Some(item)
    }
}

pub fn is_object(raw: &[u8]) -> bool {
    raw.get(skip_space(raw, 0)) == Some(&b'{')
}

pub fn is_array(raw: &[u8]) -> bool {
    raw.get(skip_space(raw, 0)) == Some(&b'[')
}

/// The JSON text of each element of an array. Anything else has none.
pub fn elements(raw_array: &[u8]) -> impl Iterator<Item = &[u8]> {
    Items::inside(raw_array, b'[')
}

/// The name, quoted as it was written, and the JSON text of each member of an object. Anything else has none.
#[inline]
pub fn raw_members(raw_object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut items = Items::inside(raw_object, b'{');
    std::iter::from_fn(move || Some((items.next()?, items.next()?)))
}

/// The name and the JSON text of each member of an object. Anything else has none.
pub fn members(raw_object: &[u8]) -> impl Iterator<Item = (Cow<'_, str>, &[u8])> {
    raw_members(raw_object).map(|(name, value)| (read_string(name), value))
}

/// The JSON text of the last member with this name.
pub fn member<'a>(raw_object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    raw_members(raw_object).filter(|(quoted, _)| string_equals(quoted, name)).last().map(|(_, value)| value)
}

/// The member that a column is filled from: the one spelt the same, or else in another case.
pub fn member_in_any_case<'a>(raw_object: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let folded = || members(raw_object).find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, raw)| raw);
    member(raw_object, name).or_else(folded)
}

#[inline]
fn unquote(quoted: &[u8]) -> &[u8] {
    quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default()
}

/// Whether a JSON string, with its quotes, stands for this text.
#[inline]
pub fn string_equals(quoted: &[u8], text: &str) -> bool {
    let inner = unquote(quoted);
    // An escape is always longer than what it stands for.
    match inner.len().cmp(&text.len()) {
        std::cmp::Ordering::Less => false,
        std::cmp::Ordering::Equal => inner == text.as_bytes() && !inner.contains(&b'\\'),
        std::cmp::Ordering::Greater => inner.contains(&b'\\') && unescape(inner) == text,
    }
}

/// Whether a JSON text is a string with no escapes.
#[inline]
pub fn is_plain_string(raw: &[u8]) -> bool {
    raw.first() == Some(&b'"') && find_special(raw, 1) + 1 == raw.len()
}

/// The text of a JSON string, given with its quotes. Half of a surrogate pair becomes U+FFFD.
#[inline]
pub fn read_string(quoted: &[u8]) -> Cow<'_, str> {
    let inner = unquote(quoted);
    if is_plain_string(quoted)
        && let Ok(plain) = simdutf8::basic::from_utf8(inner)
    {
        return Cow::Borrowed(plain);
    }
    Cow::Owned(unescape(inner))
}

fn unescape(mut rest: &[u8]) -> String {
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        text.push_str(&String::from_utf8_lossy(&rest[..at]));
        rest = &rest[at..];
        let (character, length) = match rest.get(1) {
            Some(b'b') => ('\u{8}', 2),
            Some(b'f') => ('\u{c}', 2),
            Some(b'n') => ('\n', 2),
            Some(b'r') => ('\r', 2),
            Some(b't') => ('\t', 2),
            Some(b'u') => {
                let units = [code_unit(rest), rest.get(6..).and_then(code_unit)];
                let first = char::decode_utf16(units.into_iter().flatten()).next().and_then(Result::ok);
                let character = first.unwrap_or(char::REPLACEMENT_CHARACTER);
                (character, 6 * character.len_utf16())
            }
            other => (other.map_or('\\', |byte| char::from(*byte)), 2),
        };
        text.push(character);
        rest = rest.get(length..).unwrap_or_default();
    }
    text.push_str(&String::from_utf8_lossy(rest));
    text
}

/// The number in the `\uXXXX` that a text starts with.
pub fn code_unit(escape: &[u8]) -> Option<u16> {
    let digits = escape.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, digit| Some(unit << 4 | char::from(*digit).to_digit(16)? as u16))
}

/// Appends a text as a JSON string, with its quotes.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    out.reserve(bytes.len() + 2);
    out.push(b'"');
    let mut start = 0;
    loop {
        let at = find_special(bytes, start);
        out.extend_from_slice(&bytes[start..at]);
        match bytes.get(at) {
            None => return out.push(b'"'),
            Some(&byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', byte]),
            Some(0x08) => out.extend_from_slice(b"\\b"),
            Some(0x0c) => out.extend_from_slice(b"\\f"),
            Some(b'\n') => out.extend_from_slice(b"\\n"),
            Some(b'\r') => out.extend_from_slice(b"\\r"),
            Some(b'\t') => out.extend_from_slice(b"\\t"),
            Some(&byte) => {
                out.extend_from_slice(b"\\u00");
                out.extend_from_slice(&hex_digits(byte));
            }
        }
        start = at + 1;
    }
}

pub fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 0xf].map(|half| b"0123456789abcdef"[usize::from(half)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_bytes_are_found_at_every_position() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(..50)).map(|_| random.u8(0x1c..)).collect();
            let at = random.usize(..bytes.len() + 3);
            let expected = (at..bytes.len()).find(|&at| is_special(bytes[at])).unwrap_or(bytes.len());
            assert_eq!(find_special(&bytes, at), expected, "{bytes:?} from {at}");
            if let Some(block) = bytes.first_chunk() {
                assert_eq!(portable_specials(block), specials(block), "{block:?}");
            }
        }
    }

    #[test]
    fn strings_are_written_as_serde_json_writes_them_and_read_back() {
        let all: String = (0..0x250).filter_map(char::from_u32).chain(['😀']).collect();
        for text in ["", "plain", "\"", "a\\", "sixteen bytes ok\n", &all] {
            let mut out = Vec::new();
            write_string(text, &mut out);
            assert_eq!(out, serde_json::to_vec(text).unwrap());
            assert_eq!(read_string(&out), text);
            assert!(string_equals(&out, text));
        }
        assert_eq!(read_string(br#""\ud83d\ude00 \ud83d \ude00\u0041\/""#), "😀 \u{fffd} \u{fffd}A/");
        assert!(!string_equals(br#""\n""#, "\\n"));
    }

    #[test]
    fn containers_are_walked_through_space_and_tricky_strings() {
        let found: Vec<_> = elements(br#" [ 1 , "]\"" ,[ [] ],{"a":"}"} ,null] "#).collect();
        assert_eq!(found, [&b"1"[..], br#""]\"""#, b"[ [] ]", br#"{"a":"}"}"#, b"null"]);
        let found: Vec<_> = members(br#"{ "\u0061" : 1 , "b":{ } }"#).collect();
        assert_eq!(found, [("a".into(), &b"1"[..]), ("b".into(), b"{ }")]);
        assert_eq!(elements(b"[ ] ").count() + members(b"{ }").count() + elements(br#"{"a":1}"#).count(), 0);
        assert_eq!(member(br#"{"a":1,"a":2}"#, "a"), Some(&b"2"[..]));
    }
}
