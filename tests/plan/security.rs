//! `[kafka.tls]` and `[kafka.sasl]`.

use super::{compile_with, pipeline, plan_of, report};
use semel::plan::Purpose;

#[test]
fn the_tables_become_client_settings() {
    let text = pipeline(
        "[kafka]; brokers = 'k'; tls = { ca = 'ca.pem', cert = '${CERT}', key = '/k.pem' }; \
         sasl = { mechanism = 'scram-sha-256', username = 'u', password = 'p' }",
    );
    let plan = plan_of(compile_with(text, &[("CERT", "-----BEGIN CERTIFICATE-----")], Purpose::Connect));
    let found = plan.settings.security.properties().into_iter().map(|(name, value)| format!("{name}={value}"));
    assert_eq!(
        found.collect::<Vec<_>>().join(" "),
        "security.protocol=sasl_ssl ssl.ca.location=etc/ca.pem ssl.certificate.pem=-----BEGIN CERTIFICATE----- \
         ssl.key.location=/k.pem sasl.mechanism=SCRAM-SHA-256 sasl.username=u sasl.password=p"
    );
}

#[test]
fn a_slip_is_named_and_no_secret_is_shown() {
    let oauth = "tls = {}; sasl.mechanism = 'OAUTHBEARER'; sasl.client_id = 'c'; sasl.client_secret = 'hunter2'";
    for (tables, wanted) in [
        ("tls.cert = 'c.pem'", "no effect without key"),
        ("sasl.mechanism = 'GSSAPI'", "unknown mechanism"),
        ("sasl = { mechanism = 'SCRAM-SHA-512', password = 'hunter2' }", "\"username\" is missing"),
        ("sasl = { mechanism = 'SCRAM-SHA-512', username = 'u', password = '' }", "password: this is empty"),
        ("sasl = { mechanism = 'PLAIN', username = 'u', password = 'hunter2' }", "without TLS"),
        (&format!("{oauth}; sasl.token_url = 'http://h'"), "client_secret would cross the network in the clear"),
        ("tls = {}; properties.security.protocol = 'plaintext'", "is set by [kafka.tls]"),
        (&format!("{oauth}; sasl.token_url = 'u:hunter2@host'"), "not an http or https URL"),
        (&format!("{oauth}; sasl.token_url = 'https://h'; sasl.password = 'hunter2'"), "has no use for this key"),
        (&format!("{oauth}; sasl.token_url = 'https://h'; sasl.extensions.a1 = 'x'"), "not a SASL extension"),
    ] {
        let compiled = compile_with(pipeline(&format!("[kafka]; brokers = 'k'; {tables}")), &[], Purpose::Connect);
        let found = report(&compiled);
        assert!(compiled.problems.len() == 1 && found.contains(wanted) && !found.contains("hunter2"), "{found}");
    }
}

#[test]
fn a_secret_needs_tls_beyond_loopback_unless_the_file_allows_it() {
    let oauth = "sasl.mechanism = 'OAUTHBEARER'; sasl.client_id = 'c'; sasl.client_secret = 's'";
    let sink = "[kafka]; brokers = 'k'; [sinks.post]; type = 'http'; input = 'a'";
    for (tables, allow) in [
        (format!("[kafka]; brokers = 'k'; tls = {{}}; {oauth}; sasl.token_url = 'HTTP://HOST:1/t'"), "sasl."),
        (format!("[kafka]; brokers = 'localhost,HOST:1'; {oauth}; sasl.token_url = 'https://h'"), "sasl."),
        (
            "[kafka]; brokers = 'k'; [registry]; url = 'https://r,http://HOST'; username = 'u'; password = 'p'".into(),
            "",
        ),
        (format!("{sink}; url = 'http://u:p@HOST/{{{{ id }}}}'"), ""),
        (format!("{sink}; url = 'http://HOST'; headers.Authorization = 'Bearer t'"), ""),
        (format!("{sink}; url = 'http://HOST'; headers.X-API-Key = 'k'"), ""),
    ] {
        let found = |host, more: &str, purpose| {
            report(&compile_with(pipeline(&(tables.replace("HOST", host) + more)), &[], purpose))
        };
        for host in ["10.0.0.1", "localhost.example", "127.0.0.1.example"] {
            assert!(found(host, "", Purpose::Connect).contains("allow_plaintext = true"), "{tables} at {host}");
            assert_eq!(found(host, &format!("; {allow}allow_plaintext = true"), Purpose::Connect), "");
            assert_eq!(found(host, "", Purpose::Offline), "");
        }
        for host in ["localhost", "127.0.0.2", "[::1]"] {
            assert_eq!(found(host, "", Purpose::Connect), "", "{tables} at {host}");
        }
    }
    for no_secret in
        [format!("{sink}; url = 'http://h'"), "[kafka]; brokers = 'k'; [registry]; url = 'http://r'".into()]
    {
        assert_eq!(report(&compile_with(pipeline(&no_secret), &[], Purpose::Connect)), "");
    }
}
