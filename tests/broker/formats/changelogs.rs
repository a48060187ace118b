//! Sources with a `changelog` on a real broker: schemas, replayed dead letters, what is stored, and `check`.

use serde_json::{Value, json};

use crate::kit::{Kafka, Pipeline, Postgres, Record, unique};

fn envelope(op: &str, lsn: u32, row: Value) -> Record {
    let (key, side) = (json!({"id": row["id"]}).to_string(), if op == "d" { "before" } else { "after" });
    Record::json(json!({"op": op, side: row, "source": {"lsn": lsn}})).key(key)
}

/// A source `changes` with these keys, mirrored to a new table.
fn mirror(topic: &str, keys: &str) -> (String, String) {
    let (postgres, table) = (Postgres::shared(), unique("mirror"));
    postgres.sql(&format!("create table {table} (id int primary key, at text, body text)"));
    let file = format!(
        r#"
        sources.changes = {{ topic = "{topic}", primary_key = "id", {keys} }}
        sinks.mirror = {{ type = "postgres", input = "changes", url = "{}", table = "{table}", primary_key = ["id"] }}
        "#,
        postgres.url()
    );
    (file, table)
}

#[test]
fn a_replayed_dead_letter_never_undoes_a_newer_change() {
    let kafka = Kafka::shared();
    for changelog in ["debezium", "upsert"] {
        let topic = kafka.topic("changes", 2);
        let write = |lsn, id: u32, at: &str| match changelog {
            "debezium" => envelope("u", lsn, json!({"id": id, "at": at})),
            _ => Record::json(json!({"id": id, "at": at})).key(id.to_string()),
        };
        let delete = if changelog == "debezium" { envelope("d", 6, json!({"id": 3})) } else { Record::tombstone("3") };
        let unread = (1..=3).map(|id| write(id + 1, id, "day 2025-01-02"));
        kafka.produce(
            &topic,
            [write(1, 1, "2025-01-01")].into_iter().chain(unread).chain([write(5, 2, "2025-01-03"), delete]),
        );
        let (file, table) = mirror(&topic, &format!(r#"changelog = "{changelog}", event_time = "at""#));
        let pipeline = Pipeline::new(kafka, &file);
        let rows = || Postgres::shared().sql(&format!("select id, at from {table} order by id"));
        pipeline.run(&["--until-end"]).expect_exit(0);
        assert_eq!(rows(), [["2", "2025-01-03"]], "{changelog}");

        pipeline.rewrite(kafka, &file.replace(r#""at""#, r#""replace(at, 'day ', '')""#));
        pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
        pipeline.run(&["--until-end"]).expect_exit(0);
        assert_eq!(rows(), [["1", "day 2025-01-02"], ["2", "2025-01-03"]], "{changelog}");
    }
}

#[test]
fn a_mirror_stores_no_rows_and_is_right_through_a_truncate_and_large_values() {
    let kafka = Kafka::shared();
    let (topic, body) = (kafka.topic("changes", 3), "a long text ".repeat(200));
    let (file, table) = mirror(&topic, r#"changelog = "debezium""#);
    let pipeline = Pipeline::new(kafka, &file);
    let insert = |id: u32| envelope("c", 2 * id, json!({"id": id, "body": body}));
    kafka.produce(&topic, (0..50).map(insert));
    pipeline.run(&["--until-end"]).expect_exit(0);

    let update = envelope("u", 200, json!({"id": 51, "at": "now", "body": "__debezium_unavailable_value"}));
    let truncate = Record::json(json!({"op": "t", "source": {"lsn": 101}}));
    kafka.produce(&topic, [insert(50), insert(51), update, truncate]);
    pipeline.run(&["--until-end", "--workers", "2"]).expect_exit(0);
    assert_eq!(Postgres::shared().sql(&format!("table {table}")), [["51", "now", &body]]);
    let state = kafka.read(&format!("{}.changes.rows.state", pipeline.name()));
    let segments: Vec<_> = state.iter().filter(|message| message.key_text().unwrap().starts_with("segment/")).collect();
    let has_body = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).contains("a long text");
    assert!(!segments.is_empty() && !segments.iter().flat_map(|segment| &segment.value).any(has_body));
}

#[test]
fn protobuf_envelopes_and_keys_are_read_by_their_schemas() {
    const SCHEMA: &str = r#"syntax = "proto3"; message Row { int32 id = 1; string body = 2; } message Source { int64 lsn = 1; }
        message Envelope { Row before = 1; Row after = 2; Source source = 3; string op = 4; }"#;
    let kafka = Kafka::shared();
    let topic = kafka.topic("changes", 1);
    let keys = r#"changelog = "debezium", format = "protobuf", schema = "s.proto", message = "Envelope", key_format = "protobuf", key_schema = "s.proto""#;
    let (file, table) = mirror(&topic, keys);
    let pipeline = Pipeline::new(kafka, &file);
    std::fs::write(pipeline.dir().join("s.proto"), SCHEMA).unwrap();
    let change =
        |op, lsn, id, body| Record::new([0x12, 5, 8, id, 0x12, 1, body, 0x1a, 2, 8, lsn, 0x22, 1, op]).key([8, id]);
    let changes =
        [change(b'c', 9, 1, b'a'), change(b'u', 10, 1, b'b'), change(b'c', 9, 1, b'a'), change(b'c', 11, 2, b'c')];
    kafka.produce(&topic, changes.into_iter().chain([Record::tombstone([8, 2])]));
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(Postgres::shared().sql(&format!("select id, body from {table}")), [["1", "b"]]);
}

#[test]
fn check_warns_when_envelopes_are_totalled_as_a_stream() {
    let kafka = Kafka::shared();
    let [changes, facts, output] = ["changes", "facts", "out"].map(|name| kafka.topic(name, 2));
    kafka.produce(&changes, [envelope("c", 1, json!({"id": 1}))]);
    kafka.produce(&facts, [r#"{"op": "c", "id": 1}"#]);
    for (topic, keys, sunk, is_warned) in [
        (&changes, "", "total", true),
        (&changes, r#", changelog = "debezium""#, "total", false),
        (&changes, "", "some", false),
        (&facts, "", "total", false),
    ] {
        let total = r#"steps.total = { type = "aggregate", input = "some", aggregate = { n = "count(*)" } }"#;
        let file = format!(
            r#"
            sources.orders = {{ topic = "{topic}"{keys} }}
            steps.some = {{ type = "filter", input = "orders", where = "id IS NULL" }}
            {}
            sinks.out = {{ type = "kafka", input = "{sunk}", topic = "{output}" }}
            "#,
            if sunk == "total" { total } else { "" }
        );
        let said = Pipeline::new(kafka, &file).semel(&["check"], &["--connect"], &[]).expect_exit(0).stderr();
        assert_eq!(said.contains(r#"changelog = "debezium""#), is_warned, "{file}\n{said}");
    }
}
