//! Formats, schema files and `[registry]`.

use super::{assert_refused, compile_with, pipeline, report};
use semel::plan::Purpose;

#[test]
fn keys_that_cannot_work_are_refused() {
    let source = |lines| format!("[sources.a]; topic = 'in'; {lines}");
    let sink = |lines| format!("[sinks.out]; type = 'kafka'; input = 'a'; topic = 'out'; {lines}");
    assert_refused(&[
        (source("format = 'arvo' #!"), "unknown format", "avro"),
        (source("schema = 'count.proto' #!"), "no effect", "format = \"avro\""),
        (source("key_format = 'avro'; key_framing = 'none' #!"), "no effect", "key_schema"),
        (source("format = 'avro'; schema = 'gone.avsc' #!"), "cannot be read", "check the path"),
        (source("format = 'avro'; schema = 'count.proto' #!"), "not a valid Avro schema", "or format"),
        (source("format = 'protobuf'; schema = 'count.proto'; message = 'Sum' #!"), "defines Id, Count", "set message"),
        (sink("subject = 's' #!"), "no effect", "format = \"avro\""),
        (sink("format = 'avro'; message = 'M' #!"), "no effect", "protobuf"),
        (
            "[sinks.out] #!; type = 'kafka'; input = 'a'; topic = 'o'; format = 'connect_json'".into(),
            "is missing",
            "schema =",
        ),
        ("[registry]; url = 'registry:8081' #!".into(), "not the URL", "https://"),
        ("[registry]; url = 'http://a:b@registry' #!".into(), "user name", "username and password"),
        ("[registry] #!; url = 'http://r'; password = 'p'".into(), "\"username\" is missing", "username ="),
    ]);
}

#[test]
fn only_a_connection_needs_the_registry() {
    let text = pipeline("[kafka]; brokers = 'k'; [sources.a]; topic = 'in'; key_format = 'avro'");
    assert_eq!(report(&compile_with(&text, &[], Purpose::Offline)), "");
    assert!(
        report(&compile_with(&text, &[], Purpose::Connect))
            .contains("p.toml:4: sources.a: this needs a schema registry")
    );
}

#[test]
fn an_import_is_found_from_the_root_of_its_tree() {
    let text = pipeline("[sources.a]; topic = 'in'; format = 'protobuf'; schema = 'proto/shop/order.proto'");
    let order = (
        "etc/proto/shop/order.proto",
        "\u{feff}syntax = 'proto3';\r\nimport 'shop/sum.proto'; message O { Sum s = 1; }",
    );
    let sum = ("etc/proto/shop/sum.proto", "syntax = 'proto3'; message Sum {}");
    assert_eq!(report(&compile_with(&text, &[order, sum], Purpose::Offline)), "");
    assert!(
        report(&compile_with(&text, &[order], Purpose::Offline)).contains("its import \"shop/sum.proto\" is neither")
    );
}
