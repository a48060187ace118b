//! Proxies, and what goes to an OAuth server. Each server is the test's own. The address 0.0.0.0 reaches it, and is not
//! one that semel takes for loopback.

use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::kit::{Kafka, Pipeline};
use crate::web::{self, Connection, Request};

/// A server that notes what `read` makes of each connection, and its URL.
fn noting(read: fn(&mut Connection) -> Option<String>) -> (String, Receiver<String>) {
    let (note, notes) = channel();
    let url = web::listen(None, move |mut connection| {
        note.send(read(&mut connection)?).ok()?;
        connection.get_mut().write_all(b"HTTP/1.1 401 -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok()
    });
    (url, notes)
}

/// It asks for a token before it connects to any broker.
fn oauth_pipeline(token_url: &str, more: &str) -> Pipeline {
    Pipeline::verbatim(&format!(
        r#"
        name = "p"
        sources.in = {{ topic = "in" }}
        sinks.out = {{ type = "kafka", input = "in", topic = "out" }}
        runtime.listen = "off"
        kafka.brokers = "{}"
        [kafka.sasl]
        mechanism = "OAUTHBEARER"
        token_url = "{token_url}"
        client_id = "shop:eu"
        client_secret = "a+b%c d"
        {more}
        "#,
        web::listen(None, |_| None).replace("http://", "")
    ))
}

fn login(connection: &mut Connection) -> Option<String> {
    let request = Request::read(connection)?;
    String::from_utf8(BASE64_STANDARD.decode(request.header("authorization")?.strip_prefix("Basic ")?).ok()?).ok()
}

#[test]
fn an_oauth_login_is_form_encoded_first() {
    let (url, logins) = noting(login);
    oauth_pipeline(&url, "").run(&[]).expect_exit(3);
    assert_eq!(Vec::from_iter(logins.try_iter()), ["shop%3Aeu:a%2Bb%25c+d", "shop:eu:a+b%c d"]);
}

#[test]
fn a_secret_is_not_sent_in_the_clear_unless_the_file_allows_it() {
    let (url, logins) = noting(login);
    let url = url.replace("127.0.0.1", "0.0.0.0");
    let run = |more| oauth_pipeline(&url, more).env("no_proxy", "*").env("NO_PROXY", "*").run(&[]);
    assert!(run("").expect_exit(2).stderr().contains("client_secret would cross the network in the clear"));
    assert_eq!(logins.try_iter().count(), 0);
    run("allow_plaintext = true").expect_exit(3);
    assert!(logins.try_iter().count() > 0);
}

#[test]
fn proxies_are_chosen_as_curl_does() {
    let (server, direct) = noting(|connection| Some(Request::read(connection)?.line));
    let (proxy, tunnelled) = noting(|connection| Some(Request::read(connection)?.line));
    let (socks, through_socks) = noting(|connection| {
        let (mut greeting, mut request) = ([0; 3], [0; 10]);
        connection.read_exact(&mut greeting).ok()?;
        connection.get_mut().write_all(&[5, 0]).ok()?;
        connection.read_exact(&mut request).ok()?;
        Some(format!("{request:?}"))
    });
    let (socks, server) = (socks.replace("http", "socks5"), server.replace("127.0.0.1", "0.0.0.0"));
    let mut pipeline = Pipeline::verbatim(&format!(
        r#"
        name = "p"
        kafka.brokers = "{}"
        registry.url = "{server}"
        sources.in = {{ topic = "{}" }}
        sinks.out = {{ type = "kafka", input = "in", topic = "out", format = "avro" }}
        "#,
        Kafka::shared().brokers(),
        Kafka::shared().topic("in", 1),
    ));
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        pipeline = pipeline.env(name, "").env(&name.to_uppercase(), "");
    }
    for (variables, wanted) in [
        (&[("HTTPS_PROXY", &*proxy)][..], [true, false, false]),
        (&[("http_proxy", &proxy), ("ALL_PROXY", &socks)], [false, true, false]),
        (&[("http_proxy", &proxy), ("NO_PROXY", "shop.example, 0.0.0.0/8")], [true, false, false]),
        (&[("ALL_PROXY", &socks)], [false, false, true]),
        (&[("http_proxy", "gopher://proxy")], [false, false, false]),
    ] {
        let log = pipeline.semel(&["check"], &["--connect"], variables).expect_exit(3).stderr();
        let asked = [&direct, &tunnelled, &through_socks].map(|notes| notes.try_iter().count() > 0);
        assert_eq!(asked, wanted, "{variables:?}\n{log}");
        assert_eq!(log.contains("http_proxy is not a proxy's URL"), !asked.contains(&true), "{log}");
    }
}
