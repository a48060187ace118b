//! `[kafka.tls]` and `[kafka.sasl]`. No message here shows a value, since most of them are secrets.

use std::collections::BTreeMap;

use ureq::http::Uri;

use crate::config::wording::quoted;
use crate::config::{Item, Table, keys};
use crate::model::url;
use crate::plan::settings::{Login, Pem, Sasl, Security, Tls, TokenSource};

const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTH];
const OAUTH: &str = "OAUTHBEARER";
const PASSWORD_KEYS: [&str; 2] = ["username", "password"];
const TOKEN_KEYS: [&str; 5] = ["token_url", "client_id", "client_secret", "scope", "extensions"];

/// Reads a table's `allow_plaintext`, and gives the call that reports an item which would send a secret with no TLS.
/// That call takes the item, the name of the secret, and the way to get TLS.
pub fn plaintext_guard(table: &Table<'_>) -> impl Fn(&Item<'_>, &str, &str) + use<> {
    // A command that connects to nothing sends nothing.
    let refuses = table.get_or("allow_plaintext", false, Item::boolean) == Some(false) && !table.item.is_offline();
    move |item, secret, remedy| {
        if refuses {
            item.error(
                format!("without TLS, {secret} would cross the network in the clear"),
                format!("{remedy}; or, on a network that you trust, add allow_plaintext = true beside this key"),
            );
        }
    }
}

pub fn read(kafka: &Table<'_>, brokers: &str) -> Security {
    let tls = kafka.get("tls").and_then(|item| item.table(&keys::TLS)).map(|table| tls(&table));
    let is_remote = |broker: &str| {
        let address = broker.rsplit("://").next().and_then(|address| address.parse::<Uri>().ok());
        !address.is_some_and(|address| address.host().is_some_and(url::is_loopback))
    };
    let is_plaintext = !kafka.mentions("tls") && brokers.split_terminator(',').any(is_remote);
    let sasl = kafka.get("sasl").and_then(|item| item.table(&keys::SASL)).and_then(|table| sasl(&table, is_plaintext));
    let security = Security { tls, sasl };
    for (name, item) in kafka.get("properties").map(|item| dotted(&item)).unwrap_or_default() {
        let is_set =
            |(own, _): &(&str, String)| *own == name || (*own, &*name) == ("sasl.mechanism", "sasl.mechanisms");
        if security.properties().iter().any(is_set) {
            item.error(format!("{} is set by [kafka.tls] or [kafka.sasl]", quoted(&name)), "remove it");
        }
    }
    security
}

/// As [`Item::leaves`], but reporting nothing, since the table is also read elsewhere.
fn dotted<'a>(table: &Item<'a>) -> Vec<(String, Item<'a>)> {
    let inside = |(name, item): (&str, Item<'a>)| match dotted(&item) {
        inner if inner.is_empty() => vec![(name.to_owned(), item)],
        inner => inner.into_iter().map(|(rest, item)| (format!("{name}.{rest}"), item)).collect(),
    };
    table.children().into_iter().flat_map(inside).collect()
}

fn tls(table: &Table<'_>) -> Tls {
    for (given, needed) in [("cert", "key"), ("key", "cert"), ("key_password", "key")] {
        if let Some(item) = table.get(given).filter(|_| !table.mentions(needed)) {
            item.error(format!("this has no effect without {needed}"), "give both cert and key, or neither");
        }
    }
    let [ca, cert, key] = ["ca", "cert", "key"].map(|key| table.get(key).and_then(|item| pem(&item)));
    Tls { ca, cert, key, key_password: table.get("key_password").and_then(|item| item.text()) }
}

fn pem(item: &Item<'_>) -> Option<Pem> {
    match item.text()? {
        text if text.contains("-----BEGIN ") => Some(Pem::Text(text)),
        _ => item.path().map(Pem::File),
    }
}

fn sasl(table: &Table<'_>, is_plaintext: bool) -> Option<Sasl> {
    let item = table.require("mechanism", "\"SCRAM-SHA-512\"")?;
    let mechanism = item.keyword("mechanism", &MECHANISMS.map(|name| (name, name)))?;
    let foreign: &[_] = if mechanism == OAUTH { &PASSWORD_KEYS } else { &TOKEN_KEYS };
    for item in foreign.iter().filter_map(|key| table.get(key)) {
        item.error(format!("{mechanism} has no use for this key"), "remove it, or choose another mechanism");
    }
    let refuse_plaintext = plaintext_guard(table);
    // SCRAM proves that it has the password without sending it.
    if is_plaintext && !mechanism.starts_with("SCRAM") {
        refuse_plaintext(&item, &format!("the secret of {mechanism}"), "add [kafka.tls], or use SCRAM");
    }
    let filled = |key, example| {
        let item = table.require(key, example)?;
        let text = item.text()?;
        if text.is_empty() { item.refuse("this is empty", "give it a value") } else { Some(text) }
    };
    if mechanism != OAUTH {
        let (username, password) = (filled("username", "\"semel\""), filled("password", "\"${KAFKA_PASSWORD}\""));
        return Some(Sasl { mechanism, login: Login::Password { username: username?, password: password? } });
    }
    let url = table.require("token_url", "\"https://login.example/token\"").and_then(|item| {
        let url = token_url(&item)?;
        if url::is_plaintext(&url) {
            refuse_plaintext(&item, "client_secret", "use https");
        }
        Some(url)
    });
    let (client_id, client_secret) = (filled("client_id", "\"semel\""), filled("client_secret", "\"${SECRET}\""));
    let scope = table.get("scope").and_then(|item| item.text());
    let extensions = table.get("extensions").map(|item| extensions(&item)).unwrap_or_default();
    let source = TokenSource { url: url?, client_id: client_id?, client_secret: client_secret?, scope, extensions };
    Some(Sasl { mechanism, login: Login::Token(source) })
}

fn token_url(item: &Item<'_>) -> Option<Uri> {
    url::parse(item.text()?.trim())
        .or_else(|| item.refuse("this is not an http or https URL", "write it as https://host/path"))
}

/// RFC 7628 limits what they may hold.
fn extensions(table: &Item<'_>) -> BTreeMap<String, String> {
    let read = |(name, item): (&str, Item<'_>)| {
        let value = item.scalar("a text")?;
        let is_named = !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic());
        if !is_named || !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            let fix = "name it with letters only, other than \"auth\", and give it printable ASCII";
            return item.refuse("this is not a SASL extension", fix);
        }
        Some((name.to_owned(), value))
    };
    table.entries().unwrap_or_default().into_iter().filter_map(read).collect()
}
