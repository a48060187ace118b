//! Formats for times: strftime patterns, and PostgreSQL's templates, which are translated to those.

use std::borrow::Cow;

use jiff::fmt::strtime::BrokenDownTime;

use super::call::{Stop, fail};

/// One directive can write a few hundred bytes, so this bounds the result.
const MAX_FORMAT_BYTES: usize = 1024;

/// Each code comes before any other that is its prefix.
const CODES: &[(&str, &str)] = &[
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("IYYY", "%G"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("Q", "%q"),
    ("MONTH", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("DAY", "%A"),
    ("DY", "%a"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("FF3", "%3f"),
    ("FF6", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("TZH:TZM", "%:z"),
    ("TZHTZM", "%z"),
    ("OF", "%:::z"),
    ("TZ", "%Z"),
];

enum Piece<'a> {
    Literal(&'a str),
    Code { written: &'a str, directive: &'static str, padded: bool },
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        if let Some(quoted) = rest.strip_prefix('"') {
            let literal;
            (literal, rest) = quoted.split_once('"').unwrap_or((quoted, ""));
            return Some(Piece::Literal(literal));
        }
        let starts =
            |text: &str, code: &str| text.get(..code.len()).is_some_and(|start| start.eq_ignore_ascii_case(code));
        let padded = !starts(rest, "FM");
        let after_prefix = if padded { rest } else { &rest[2..] };
        let written;
        if let Some((code, directive)) = CODES.iter().find(|(code, _)| starts(after_prefix, code)) {
            (written, rest) = after_prefix.split_at(code.len());
            return Some(Piece::Code { written, directive, padded });
        }
        (written, rest) = rest.split_at(rest.chars().next()?.len_utf8());
        Some(Piece::Literal(written))
    })
}

/// The strftime pattern that reads what a format describes.
pub fn to_pattern(format: &str) -> Cow<'_, str> {
    if format.contains('%') {
        return Cow::Borrowed(format);
    }
    let directives = pieces(format).map(|piece| match piece {
        Piece::Literal(literal) => literal,
        Piece::Code { directive, .. } => directive,
    });
    Cow::Owned(directives.collect())
}

pub fn format(format: &str, time: &BrokenDownTime) -> Result<String, Stop> {
    if format.len() > MAX_FORMAT_BYTES {
        return fail(format!("the format is longer than {MAX_FORMAT_BYTES} bytes"));
    }
    let write = |pattern: &str| time.to_string(pattern).or_else(|error| fail(format!("invalid format: {error}")));
    if format.contains('%') {
        return write(format);
    }
    let mut out = String::new();
    for piece in pieces(format) {
        match piece {
            Piece::Literal(literal) => out += literal,
            Piece::Code { written, directive, padded } => out += &styled(write(directive)?, written, directive, padded),
        }
    }
    Ok(out)
}

/// A name takes the letter case of its code. `FM` drops the spaces after a name and the zeros before a number.
fn styled(text: String, written: &str, directive: &str, padded: bool) -> String {
    let text = match (written.contains(char::is_lowercase), written.contains(char::is_uppercase)) {
        (true, false) => text.to_lowercase(),
        (false, true) => text.to_uppercase(),
        _ => text,
    };
    match directive {
        "%B" | "%A" if padded => format!("{text:<9}"),
        "%3f" | "%6f" => text,
        _ if !padded => text.parse::<u32>().map_or(text, |number| number.to_string()),
        _ => text,
    }
}
