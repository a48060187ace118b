//! `[kafka.tls]` and `[kafka.sasl]`.

use super::{compile_with, pipeline, plan_of, report};
use crate::plan::Purpose;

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
