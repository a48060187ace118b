//! A sink with `type = "http"`. No message here quotes the URL or a header, since either may be a secret.

use ureq::http::HeaderName;

use super::expression::expression;
use super::security;
use crate::config::{Item, Table};
use crate::expr::Expr;
use crate::format::fields::Fields;
use crate::model::url;
use crate::plan::sink::{HttpSink, Piece, SinkKind};

/// Headers that frame the request.
const RESERVED: [&str; 5] = ["content-length", "transfer-encoding", "connection", "expect", "upgrade"];

/// How the names of headers that carry a secret end.
const SECRET_ENDINGS: [&str; 6] = ["authorization", "cookie", "api-key", "apikey", "token", "secret"];

/// What is wrong, and the fix.
type Mistake = (String, String);

pub fn read(table: &Table<'_>, fields: &mut Fields) -> Option<SinkKind> {
    let url = table.require("url", "\"https://mail.example/send\"");
    let url = url.map(|item| {
        item.clone()
            .for_connection()
            .parse("a valid URL", |text| read_url(text, fields))
            .inspect(|url| note(&item, url))
    });
    let headers = table.get_or("headers", Vec::new(), |item| {
        let entries = item.clone().for_connection().leaves()?;
        Some(entries.into_iter().filter_map(|(name, item)| header(name, &item, fields)).collect())
    });
    let refuse_plaintext = security::plaintext_guard(table);
    if let (Some(Some(url)), Some(headers)) = (&url, &headers)
        && sends_secret_in_plaintext(url, headers)
    {
        refuse_plaintext(&table.get("url")?, "the secret in the url or a header", "use https");
    }
    let idempotency_key = table.optional("idempotency_key", |item| {
        let key = expression(item, fields)?;
        if key.constant().is_some() {
            let what = "this is the same for every record, so the receiver would take only the first";
            return item.refuse(what, "name a field that tells records apart, or leave the key out");
        }
        Some(key)
    });
    let concurrency = table.get_or("concurrency", 8, |item| item.integer(1..=256));
    let timeout = table.get_or("timeout", 10_000, |item| item.duration_within(1..=3_600_000));
    Some(SinkKind::Http(HttpSink {
        url: url?.unwrap_or_default(),
        headers: headers?,
        idempotency_key: idempotency_key?,
        concurrency: concurrency? as usize,
        timeout: timeout?,
    }))
}

fn sends_secret_in_plaintext(url: &[Piece], headers: &[(String, Vec<Piece>)]) -> bool {
    let Some(url) = url::parse(&sample(url)).filter(url::is_plaintext) else { return false };
    let is_secret = |name: &str| SECRET_ENDINGS.iter().any(|ending| name.to_lowercase().ends_with(ending));
    url.authority().is_some_and(|authority| authority.as_str().contains('@'))
        || headers.iter().any(|(name, _)| is_secret(name))
}

fn pieces(mut text: &str, fields: &mut Fields) -> Result<Vec<Piece>, Mistake> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once("{{") {
        let unclosed = || ("a {{ is not closed".into(), "end the expression with }}".into());
        let (inside, after) = rest.split_once("}}").ok_or_else(unclosed)?;
        let value = Expr::compile(inside.trim(), fields).map_err(|error| (error.what, error.fix))?;
        pieces.extend([Piece::Text(before.into()), Piece::Value(value)]);
        text = after;
    }
    pieces.push(Piece::Text(text.into()));
    Ok(pieces)
}

fn note(item: &Item<'_>, pieces: &[Piece]) {
    for piece in pieces {
        if let Piece::Value(expr) = piece {
            item.note_reads(expr.reads());
        }
    }
}

/// The text with a letter in place of each expression.
fn sample(pieces: &[Piece]) -> String {
    pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" }).collect()
}

fn read_url(text: &str, fields: &mut Fields) -> Result<Vec<Piece>, Mistake> {
    let pieces = pieces(text.trim(), fields)?;
    if pieces.len() > 1 && !sample(&pieces[..1]).split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?'])) {
        return Err(("a record may not choose the host".into(), "put {{ }} only in the path or the query".into()));
    }
    if url::parse(&sample(&pieces)).is_none() {
        let fix = "write it as https://host/path, with spaces and the like percent-encoded";
        return Err(("this is not an http or https URL".into(), fix.into()));
    }
    Ok(pieces)
}

fn header(name: String, item: &Item<'_>, fields: &mut Fields) -> Option<(String, Vec<Piece>)> {
    let Ok(lower) = HeaderName::try_from(&name) else {
        return item.refuse("this is not the name of a header", "use letters, digits and -");
    };
    if lower == "idempotency-key" || RESERVED.contains(&lower.as_str()) {
        return item.refuse("semel sets this header itself", "remove it; idempotency_key sets Idempotency-Key");
    }
    let value = item.parse("a valid header", |text| {
        // A kafka sink's headers are expressions, so people quote text out of habit.
        let text = text.trim();
        let bare = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
        let pieces = pieces(bare.filter(|bare| !bare.contains('\'')).unwrap_or(text), fields)?;
        if sample(&pieces).contains(char::is_control) {
            return Err(("a header cannot hold a line break or another control character".into(), "remove it".into()));
        }
        if lower == "host" && pieces.len() > 1 {
            return Err(("a record may not choose the host".into(), "write the host as plain text".into()));
        }
        Ok(pieces)
    })?;
    note(item, &value);
    Some((name, value))
}
