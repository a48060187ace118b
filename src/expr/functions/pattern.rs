//! LIKE and regular expressions. Both run on an engine whose time is linear in the length of the text.

use std::borrow::Cow;

use regex::{Captures, Regex, RegexBuilder};

use super::call::{Call, Outcome, Stop, append, expected, fail};
use super::json::array_of;
use super::text::slice;
use super::{Function, Prepared, function};
use crate::expr::EvalError;
use crate::model::value::Value;

/// A pattern may come from a record, and then it is compiled for each one.
const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 8 << 20;

pub const FUNCTIONS: &[Function] = &[
    function(&["LIKE"], "text, pattern[, escape]", |call| test(call.text(0)?, like(call, "")?))
        .prepared_by(|call| keep(like(call, "")?)),
    function(&["ILIKE"], "text, pattern[, escape]", |call| test(call.text(0)?, like(call, "i")?))
        .prepared_by(|call| keep(like(call, "i")?)),
    function(&["regexp_like"], "text, pattern[, flags]", |call| test(call.text(0)?, regex(call, Some(2))?))
        .prepared_by(|call| keep(regex(call, Some(2))?)),
    function(&["regexp_replace"], "text, pattern, replacement[, flags]", replace)
        .prepared_by(|call| keep(regex(call, Some(3))?)),
    function(&["regexp_extract"], "text, pattern[, group]", extract).prepared_by(|call| keep(regex(call, None)?)),
    function(&["regexp_substr"], "text, pattern", |call| group(call.text(0)?, &*regex(call, None)?, 0))
        .prepared_by(|call| keep(regex(call, None)?)),
    function(&["regexp_match"], "text, pattern[, flags]", groups).prepared_by(|call| keep(regex(call, Some(2))?)),
    function(&["regexp_count"], "text, pattern", |call| {
        let text = call.text(0)?;
        Ok(Value::Int(matches(&*regex(call, None)?, &text).count() as i64))
    })
    .prepared_by(|call| keep(regex(call, None)?)),
    function(&["regexp_split_to_array"], "text, pattern[, flags]", split)
        .prepared_by(|call| keep(regex(call, Some(2))?)),
];

fn keep(regex: Cow<'_, Regex>) -> Result<Prepared, Stop> {
    Ok(Prepared::Regex(regex.into_owned()))
}

fn test(text: Cow<'_, str>, regex: Cow<'_, Regex>) -> Outcome<'static> {
    Ok(Value::Bool(regex.is_match(&text)))
}

fn compile(pattern: &str, flags: &str) -> Result<Cow<'static, Regex>, Stop> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return fail(format!("the pattern is longer than {} KiB", MAX_PATTERN_BYTES >> 10));
    }
    let mut builder = RegexBuilder::new(pattern);
    builder.size_limit(MAX_COMPILED_BYTES).nest_limit(64).dot_matches_new_line(true);
    for flag in flags.chars() {
        match flag {
            'i' | 'c' => builder.case_insensitive(flag == 'i'),
            'n' | 'm' | 's' => builder.multi_line(flag != 's').dot_matches_new_line(flag == 's'),
            'x' => builder.ignore_whitespace(true),
            'g' => &mut builder,
            _ => return expected("flags among g, i, c, n, m, s and x", flags),
        };
    }
    builder.build().map(Cow::Owned).or_else(|error| {
        // The lines before the last repeat the pattern.
        let error = error.to_string();
        let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        fail(format!("invalid regular expression: {why}"))
    })
}

/// The pattern in the second argument.
fn regex<'a>(call: &Call<'a, '_>, flags_index: Option<usize>) -> Result<Cow<'a, Regex>, Stop> {
    match call.prepared {
        Prepared::Regex(regex) => Ok(Cow::Borrowed(regex)),
        _ => compile(&call.text(1)?, &flags_index.map_or(Ok("".into()), |index| call.text_or(index, ""))?),
    }
}

fn like<'a>(call: &Call<'a, '_>, flags: &str) -> Result<Cow<'a, Regex>, Stop> {
    if let Prepared::Regex(regex) = call.prepared {
        return Ok(Cow::Borrowed(regex));
    }
    let (pattern, escape) = (call.text(1)?, call.text_or(2, "\\")?);
    if escape.chars().count() > 1 {
        return expected("one character after ESCAPE", &escape);
    }
    let quote = |literal: char| regex::escape(literal.encode_utf8(&mut [0; 4]));
    let mut translated = String::from("^");
    let mut characters = pattern.chars().take(MAX_PATTERN_BYTES);
    while let Some(character) = characters.next() {
        match character {
            _ if escape.starts_with(character) => match characters.next() {
                Some(literal) => translated += &quote(literal),
                None => return fail("the pattern ends with its escape character"),
            },
            '%' => translated += ".*",
            '_' => translated += ".",
            literal => translated += &quote(literal),
        }
    }
    compile(&(translated + "$"), flags)
}

/// Every match. Unlike the regex crate, PostgreSQL counts an empty match just after one that is not empty.
fn matches<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = Captures<'t>> {
    let mut start = Some(0);
    std::iter::from_fn(move || {
        let captures = regex.captures_at(text, start?)?;
        let (whole, end) = (captures.get_match(), captures.get_match().end());
        start = if whole.is_empty() { text[end..].chars().next().map(|next| end + next.len_utf8()) } else { Some(end) };
        Some(captures)
    })
}

fn replace<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (text, regex, replacement) = (call.text(0)?, regex(call, Some(3))?, call.text(2)?);
    let most = if call.text_or(3, "")?.contains('g') { usize::MAX } else { 1 };
    let (mut out, mut done) = (String::new(), 0);
    for captures in matches(&regex, &text).take(most) {
        let whole = captures.get_match();
        append(&mut out, &text[done..whole.start()])?;
        expand(&replacement, &captures, &mut out)?;
        done = whole.end();
    }
    append(&mut out, &text[done..])?;
    Ok(out.into())
}

/// `\1` to `\9` stand for groups, `\&` for the whole match and `\\` for a backslash.
fn expand(mut replacement: &str, captures: &Captures<'_>, out: &mut String) -> Result<(), EvalError> {
    while let Some((before, after)) = replacement.split_once('\\') {
        let group = |index: u8| captures.get(index.into()).map_or("", |found| found.as_str());
        let (inserted, used) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            next => ("\\", usize::from(next == Some(b'\\'))),
        };
        append(out, before)?;
        append(out, inserted)?;
        replacement = &after[used..];
    }
    append(out, replacement)
}

fn group<'a>(text: Cow<'a, str>, regex: &Regex, index: usize) -> Outcome<'a> {
    let found = if index == 0 { regex.find(&text) } else { regex.captures(&text).and_then(|groups| groups.get(index)) };
    let range = found.ok_or(Stop::Null)?.range();
    Ok(slice(text, |text| &text[range]))
}

fn extract<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (text, regex) = (call.text(0)?, regex(call, None)?);
    let index = if call.has(2) { call.integer(2)? } else { i64::from(regex.captures_len() > 1) };
    match usize::try_from(index) {
        Ok(index) if index < regex.captures_len() => group(text, &regex, index),
        _ => fail(format!("the pattern has no group {index}")),
    }
}

fn groups<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let text = call.text(0)?;
    let captures = regex(call, Some(2))?.captures(&text).ok_or(Stop::Null)?;
    let groups = captures.iter().skip(usize::from(captures.len() > 1));
    array_of(groups.map(|group| Ok(group.map_or(Value::Null, |found| Value::Text(found.as_str().into())))))
}

fn split<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (text, regex) = (call.text(0)?, regex(call, Some(2))?);
    // As in PostgreSQL, an empty match at either end splits nothing off.
    let cuts = regex.find_iter(&text).map(|found| found.range());
    let cuts = cuts.filter(|cut| !cut.is_empty() || (1..text.len()).contains(&cut.start));
    let mut start = 0;
    array_of(
        cuts.chain(std::iter::once(text.len()..text.len()))
            .map(|cut| Ok(Value::Text(text[std::mem::replace(&mut start, cut.end)..cut.start].into()))),
    )
}
