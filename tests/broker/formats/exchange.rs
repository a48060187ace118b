//! semel reads what Confluent's Python serializers write, and they read what it writes.

use std::path::Path;
use std::process::Command;

use super::registry::{Apicurio, StandIn};
use super::{assert_each_contains, dead_letters};
use crate::kit::{Kafka, Pipeline, Record, python, scratch_dir, succeed, unique};

const ORDER: &str = concat!(
    r#""at":"2026-01-02T03:04:05.000006Z","day":"1969-12-31","slot":"09:30:00.000","state":"PAID","seal":"/wA=","#,
    r#""counts":{"é":9223372036854775807},"weights":[0.1,-2.0]"#
);
const PARCEL: &str = concat!(
    r#"{"id":18446744073709551615,"shift":-3,"weight":0.1,"seal":"/wA=","state":"SENT","sizes":[1,-1],"#,
    r#""stops":{"4":{"city":"Köln"}},"sent_at":"2026-01-02T03:04:05.000000007Z","note":"","extra":{"a":[1.5,null]},"#,
    r#""account":null,"cash":false}"#
);

#[test]
fn with_a_stand_in_registry() {
    exchange(&StandIn::start(None).url);
}

#[test]
#[ignore = "it fetches and starts Apicurio: make test-registry"]
fn with_apicurio() {
    exchange(&Apicurio::start().url);
}

fn exchange(url: &str) {
    let (kafka, prefix) = (Kafka::shared(), unique("shop"));
    let topic = |name: &str| format!("{prefix}-{name}");
    for name in
        ["orders", "orders-copy", "orders-out", "orders-json", "parcels", "parcels-out", "parcels-json", "again"]
    {
        kafka.create_topic(&topic(name), 1, &[]);
    }
    let (folder, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/broker/formats/peer"), scratch_dir());
    let peer = |mode| {
        let mut command = Command::new(python("tests/broker/formats/peer/requirements.txt"));
        succeed(command.arg(folder.join("peer.py")).args([mode, kafka.brokers(), url, &prefix]).current_dir(&scratch));
    };
    peer("write");
    let orders = kafka.read(&topic("orders"));
    let good = orders[0].value.as_deref().unwrap();
    let parcel = kafka.read(&topic("parcels")).remove(0).value.unwrap();
    let bad = [&good[..20], &[0, 0, 1, 0, 0, 2], br#"{"id":1}"#, &parcel];
    kafka.produce(&topic("orders"), bad.map(Record::new));

    let proto = folder.join("shop/parcel.proto");
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
        registry.url = "{url}"
        [sources]
        orders = {{ topic = "{prefix}-orders", format = "avro", key_format = "avro", event_time = "at" }}
        parcels = {{ topic = "{prefix}-parcels", format = "protobuf", key_format = "protobuf" }}
        [steps]
        once = {{ type = "dedup", input = "orders", id = "kafka_key() + 1", retention = "1h" }}
        wider = {{ type = "map", input = "once", set = {{ doubled = "total * 2" }} }}
        shifted = {{ type = "map", input = "parcels", set = {{ shift = "shift - 1" }} }}
        [sinks]
        copy = {{ type = "kafka", input = "once", topic = "{prefix}-orders-copy" }}
        orders = {{ type = "kafka", input = "orders", topic = "{prefix}-orders-json", format = "json", key_format = "json" }}
        parcels = {{ type = "kafka", input = "parcels", topic = "{prefix}-parcels-json", format = "json", key_format = "json" }}
        avro = {{ type = "kafka", input = "wider", topic = "{prefix}-orders-out", format = "avro", key = "to.city", key_format = "avro" }}
        misfit = {{ type = "kafka", input = "orders", topic = "{prefix}-orders-out", format = "avro" }}
        [sinks.protobuf]
        type = "kafka"
        input = "shifted"
        topic = "{prefix}-parcels-out"
        format = "protobuf"
        schema = {proto:?}
        message = "Parcel"
        subject = "{prefix}/sent"
        "#
        ),
    );
    pipeline.run(&["--until-end", "--workers", "1"]).expect_exit(0);

    let id = r#"{"id":"00000000-0000-0000-0000-00000000000"#;
    assert_eq!(
        kafka.read_text(&topic("orders-json")),
        [
            format!(r#"{id}1","total":-12345678901234567890.50,{ORDER},"ref":7,"to":{{"city":"Köln"}}}}"#),
            format!(r#"{id}2","total":0.05,{ORDER},"ref":"r","to":{{"city":"Köln"}},"coupon":"X"}}"#),
        ]
    );
    let parcels = kafka.read(&topic("parcels-json"));
    assert_eq!((parcels[0].key_text(), parcels[0].text()), (Some(r#"{"code":"L"}"#), PARCEL));
    let copies = kafka.read(&topic("orders-copy"));
    assert!(copies.iter().map(|copy| (&copy.key, &copy.value)).eq(orders.iter().map(|own| (&own.key, &own.value))));
    let misfit = "misfit: sink: the value does not fit its Avro schema: field doubled: expected a number";
    assert_each_contains(
        &dead_letters(kafka, &pipeline),
        &[
            misfit,
            misfit,
            "field id: the bytes end too soon",
            "it is JSON, so use the format \"json\"",
            "is Protobuf; use the format \"protobuf\"",
            "orders: decode: the schema id 65536 is not in the schema registry",
        ],
    );
    let letters = kafka.read(&pipeline.dead_letter_topic());
    assert_eq!((&letters[0].key, &letters[0].value), (&orders[0].key, &orders[0].value));
    peer("read");

    // What semel registered is text with a reference, where the Python client registers compiled files.
    let again = Pipeline::new(
        kafka,
        &format!(
            r#"
        registry.url = "{url}"
        sources.sent = {{ topic = "{prefix}-parcels-out", format = "protobuf" }}
        sinks.out = {{ type = "kafka", input = "sent", topic = "{prefix}-again", format = "json" }}
        "#
        ),
    );
    again.run(&["--until-end", "--workers", "1"]).expect_exit(0);
    assert_eq!(kafka.read_text(&topic("again"))[0], PARCEL.replace("-3", "-4"));
}
