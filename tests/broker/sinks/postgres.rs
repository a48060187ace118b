//! What rows become in a table, and which are refused.

use serde_json::json;

use super::{create_table, pipeline, postgres_sink, prepared, refused, run_with};
use crate::kit::{Kafka, Postgres, Record, unique};

pub const MODES: [&str; 2] = ["two_phase", "outbox"];

pub fn rows(postgres: &Postgres, query: &str) -> Vec<String> {
    postgres.sql(&format!("set time zone 'UTC'; {query}")).iter().map(|row| row.join("|")).collect()
}

#[test]
fn every_type_arrives_whole_by_copy_insert_and_upsert() {
    let (kafka, postgres, schema) = (Kafka::shared(), Postgres::shared(), unique("s"));
    // The type, the field as JSON, and the value as PostgreSQL shows it.
    let cases = [
        ("bigint", "9223372036854775807", "9223372036854775807"),
        ("smallint", "-3.00e2", "-300"),
        ("int", r#""42""#, "42"),
        (
            "numeric",
            "123456789012345678901234567890123456789012.000000000010",
            "123456789012345678901234567890123456789012.000000000010",
        ),
        ("float8", "1.5e-7", "1.5e-07"),
        ("text", r#""'); drop table x; --\t\\N\r\n\\.\n\u00e9😀""#, "'); drop table x; --\t\\N\r\n\\.\né😀"),
        ("text", r#"{"a": [1]}"#, r#"{"a": [1]}"#),
        ("text", "null", "NULL"),
        ("char(3)", r#""abc""#, "abc"),
        ("boolean", "true", "t"),
        ("date", r#""2026-02-01""#, "2026-02-01"),
        ("date", "365", "1971-01-01"),
        ("time", r#""23:59:58.5""#, "23:59:58.5"),
        ("timestamp", r#""2026-02-01T12:00:00.123456+02:00""#, "2026-02-01 10:00:00.123456"),
        ("timestamptz", "1767225600123", "2026-01-01 00:00:00.123+00"),
        ("timestamptz", r#""2026-02-01 12:00:00""#, "2026-02-01 12:00:00+00"),
        ("interval", r#""1 day 02:00:00""#, "1 day 02:00:00"),
        ("uuid", r#""A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11""#, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("json", r#"{"b":1.10, "a":"\n"}"#, r#"{"b":1.10, "a":"\n"}"#),
        ("jsonb", r#""plain""#, r#""plain""#),
        ("bytea", r#""AP8K""#, r"\x00ff0a"),
        ("bytea", r#""\\x00Ff""#, r"\x00ff"),
        ("int[]", "[[1,null],[3.0,4]]", "{{1,NULL},{3,4}}"),
        ("text[]", r#"["a,b","NULL","\"\\",""]"#, r#"{"a,b","NULL","\"\\",""}"#),
        ("jsonb[]", r#"[[1],{"a":2}]"#, r#"{[1],"{\"a\": 2}"}"#),
        ("S.mood", r#""calm""#, "calm"),
        ("S.mood[]", r#"["calm"]"#, "{calm}"),
        ("S.moment", "0", "1970-01-01 00:00:00+00"),
    ];
    let columns: String = cases.iter().enumerate().map(|(at, case)| format!("c{at} {}, ", case.0)).collect();
    let columns = format!(
        r#"{columns} "Odd ""name""" int, folded int, note text default 'unsaid', twice int generated always as (id * 2) stored"#
    );
    let tables = ["S.Plain", r#"S."Keyed. Table""#, "S.guarded"];
    let mut setup =
        "create schema S; create type S.mood as enum ('calm'); create domain S.moment as timestamptz;".to_owned();
    for table in tables {
        setup += &format!(
            "create table {table} (id int primary key, {columns}, serial bigint generated always as identity);"
        );
    }
    // Row-level security rules COPY out.
    setup += "alter table S.guarded enable row level security";
    postgres.sql(&setup.replace("S.", &format!("{schema}.")).replace("schema S", &format!("schema {schema}")));

    let fields: String = cases.iter().enumerate().map(|(at, case)| format!(r#""c{at}":{},"#, case.1)).collect();
    let record = |id| format!(r#"{{{fields}"id":{id},"Odd \"name\"":1,"FOLDED":2,"twice":0,"no column":0}}"#);
    let topic = kafka.topic("types", 1);
    kafka.produce(&topic, (0..100).map(record));
    let tables = tables.map(|table| table.replace("S.", &format!("{schema}.")));
    let sinks = tables.iter().zip(["", "primary_key = 'id'", ""]).enumerate().map(|(at, (table, key))| {
        let url = postgres.url() + "?options=-c%20TimeZone%3DAsia/Tokyo";
        format!("[sinks.s{at}]\ntype = 'postgres'\ninput = 'in'\nurl = '{url}'\ntable = '{table}'\n{key}\n")
    });
    let pipeline = pipeline(kafka, &topic, &sinks.collect::<String>());
    pipeline.run(&["--until-end"]).expect_exit(0);

    assert_eq!(refused(kafka, &pipeline, "s0"), []);
    let shown = cases.map(|case| case.2).join("|");
    let wanted: Vec<_> = (0..100).map(|id| format!("{id}|{shown}|1|2|unsaid|{}|{}", id * 2, id + 1)).collect();
    for table in tables {
        assert_eq!(rows(postgres, &format!("select * from {table} order by id")), wanted, "{table}");
    }
}

#[test]
fn a_poison_pill_is_one_dead_letter_and_the_rest_of_its_batch_lands() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let parent = create_table(postgres, "id int primary key");
    postgres.sql(&format!("insert into {parent} values (1); create domain {parent}_code as varchar(2)"));
    let columns = format!(
        "id int primary key, small smallint check (small <> 13), name varchar(3) not null, doc jsonb, at timestamptz, \
         code {parent}_code, parent int references {parent} deferrable initially deferred"
    );
    let poison = [
        (1, r#""name":"a\u0000b""#, "NUL"),
        (70, r#""name":"x","small":40000"#, "out of range"),
        (71, r#""name":"x","small":13"#, "check constraint"),
        (200, r#""name":"four""#, "too long"),
        (201, r#""name":"x","code":"abc""#, "too long"),
        (300, r#""small":1"#, "not-null"),
        (400, r#""name":"x","doc":{"a":"\u0000"}"#, "Unicode"),
        (500, r#""name":"x","parent":2"#, "foreign key"),
        (600, r#""name":"x","at":"01/02/2026""#, "expected a time"),
        (700, r#""name":"x","small":1.5"#, "invalid input"),
        (998, r#""name":"x","id":0"#, "duplicate key"),
    ];
    let record = |id: i64| match poison.iter().find(|(at, ..)| *at == id) {
        Some((_, fields, _)) => format!(r#"{{"id":{id},{fields}}}"#),
        None => format!(r#"{{"id":{id},"name":"ok","parent":1}}"#),
    };
    let topic = kafka.topic("poison", 1);
    kafka.produce(&topic, (0..1_000).map(record).chain(["[1]".into(), r#"{"other":1}"#.into()]));
    kafka.produce(&topic, [Record::tombstone("skipped")]);
    let tables = MODES.map(|_| create_table(postgres, &columns));
    let sinks: String = tables.iter().zip(MODES).map(|(table, mode)| postgres_sink(postgres, table, mode)).collect();
    let pipeline = pipeline(kafka, &topic, &sinks);
    pipeline.run(&["--until-end"]).expect_exit(0);

    let wanted: Vec<_> =
        poison.iter().map(|&(at, _, why)| (at, why)).chain([(1_000, "object"), (1_001, "no field")]).collect();
    let good: Vec<_> = (0..1_000).filter(|id| wanted.iter().all(|(at, _)| at != id)).map(|id| id.to_string()).collect();
    for table in tables {
        assert_eq!(rows(postgres, &format!("select id from {table} order by id")), good);
        let refused = refused(kafka, &pipeline, &table);
        let is_as_wanted =
            refused.iter().zip(&wanted).all(|((at, error), (wanted, why))| at == wanted && error.contains(why));
        assert!(is_as_wanted && refused.len() == wanted.len(), "{refused:#?}");
    }
    assert_eq!(prepared(postgres, &pipeline), [""; 0]);
}

#[test]
fn a_large_batch_loses_no_row_between_its_blocks() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) = (kafka.topic("large", 1), create_table(postgres, "n int check (n % 7001 <> 7000), at date"));
    // One record becomes all the rows, so that they are in one commit. A stretch of them never reaches the server.
    let is_undated = |n: &i64| (8_000..16_500).contains(n);
    let row = |n: i64| if is_undated(&n) { json!([n, "never"]) } else { json!([n, 0]) };
    // A sink's transactions start small, so wide rows go first to make them grow.
    let wide = json!({ "pad": "x".repeat(50_000), "all": (-400..0).map(row).collect::<Vec<_>>() });
    kafka.produce(&topic, [wide, json!({ "all": (0..22_000).map(row).collect::<Vec<_>>() })]);
    let sink = postgres_sink(postgres, &table, "two_phase").replace("'in'", "'rows'");
    let rest = format!(
        "transaction_timeout = '2m'\n{sink}columns = {{ n = 'row[0]', at = 'row[1]' }}\n\
         [steps.rows]\ntype = 'explode'\ninput = 'in'\narray = '\"all\"'\nas = 'row'"
    );
    let pipeline = pipeline(kafka, &topic, &rest);
    pipeline.run(&["--until-end"]).expect_exit(0);

    let good: Vec<_> = (-400..22_000).filter(|n| !is_undated(n) && n % 7_001 != 7_000).map(|n| n.to_string()).collect();
    assert_eq!(rows(postgres, &format!("select n from {table} order by n")), good);
    assert_eq!(refused(kafka, &pipeline, &table).len(), 22_400 - good.len());
}

#[test]
fn a_poison_pill_halts_at_its_offset_with_nothing_prepared() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let topic = kafka.topic("halt", 1);
    kafka.produce(&topic, [r#"{"name":"a"}"#, r#"{"name":"\u0000"}"#, r#"{"name":"c"}"#]);
    for mode in MODES {
        let table = create_table(postgres, "name text");
        let rest = postgres_sink(postgres, &table, mode) + "[dead_letter]\non_bad_record = 'halt'";
        let pipeline = pipeline(kafka, &topic, &rest);
        let said = pipeline.run(&["--until-end"]).expect_exit(1).stderr();
        assert!(said.contains(&format!("topic {topic}, partition 0, offset 1")), "{said}");
        assert_eq!(rows(postgres, &format!("select name from {table}")), ["a"], "{mode}");
        assert_eq!(prepared(postgres, &pipeline), [""; 0]);
    }
}

#[test]
fn an_outbox_replay_refuses_the_same_rows_and_writes_none_again() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) = (kafka.topic("replay", 1), create_table(postgres, "n smallint"));
    kafka.produce(&topic, [1, 99_999, 3].map(|n| json!({ "n": n })));
    let pipeline = pipeline(kafka, &topic, &postgres_sink(postgres, &table, "outbox"));
    // PostgreSQL has committed, and Kafka has not taken the dead letter.
    assert_eq!(run_with(&pipeline, &[], "SEMEL_CRASH_AT", "postgres-committed").wait(crate::kit::PATIENCE), None);
    assert_eq!(rows(postgres, &format!("select n from {table}")), ["1", "3"]);
    assert_eq!(refused(kafka, &pipeline, &table), []);

    pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(rows(postgres, &format!("select n from {table}")), ["1", "3"]);
    assert!(matches!(&refused(kafka, &pipeline, &table)[..], [(1, error)] if error.contains("out of range")));
}

#[test]
fn upserts_and_deletes_apply_in_order_and_keep_what_a_record_leaves_out() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let unchanged = "__debezium_unavailable_value";
    let set = |id: serde_json::Value, fields: serde_json::Value| json!({ "op": "u", "id": id, "after": fields });
    let topic = kafka.topic("upsert", 1);
    kafka.produce(
        &topic,
        [
            set(json!(1), json!({ "n": 1, "body": "long", "note": "first" })),
            set(json!(1), json!({ "n": 2, "body": unchanged })),
            set(json!(1), json!({ "n": 3, "body": unchanged })),
            set(json!(2), json!({ "n": 1, "body": "b", "note": "x" })),
            set(json!("02"), json!({ "n": 2, "body": "b", "note": null })),
            set(json!(2), json!({ "n": -1, "body": "refused" })),
            set(json!(3), json!({ "n": 1, "body": "c" })),
            json!({ "op": "d", "id": 3, "after": null }),
            json!({ "op": "d", "id": 4, "after": null }),
            set(json!(4), json!({ "n": 1, "body": "d" })),
            set(json!(5), json!({ "n": 1, "body": unchanged })),
            set(json!(null), json!({ "n": 1, "body": "no key" })),
        ],
    );
    let columns =
        "shop text, id int, n int check (n > 0), body text not null, note text default 'none', unique (shop, id)";
    let tables = MODES.map(|_| create_table(postgres, columns));
    let keys = format!(
        "primary_key = ['shop', 'id']\ndelete_when = \"op = 'd'\"\nunchanged_value = '{unchanged}'\n\
         columns = {{ shop = \"'s'\", id = 'id', n = 'after.n', body = 'after.body', note = 'after.note' }}\n"
    );
    let sinks: String =
        tables.iter().zip(MODES).map(|(table, mode)| postgres_sink(postgres, table, mode) + &keys).collect();
    let pipeline = pipeline(kafka, &topic, &sinks);
    pipeline.run(&["--until-end"]).expect_exit(0);

    for table in tables {
        let found = rows(postgres, &format!("select * from {table} order by id"));
        assert_eq!(found, ["s|1|3|long|first", "s|2|2|b|NULL", "s|4|1|d|none"]);
        assert_eq!(refused(kafka, &pipeline, &table).iter().map(|(at, _)| *at).collect::<Vec<_>>(), [5, 10, 11]);
    }
}

#[test]
fn workers_that_write_the_same_keys_in_opposite_orders_get_through() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) =
        (kafka.topic("contended", 2), create_table(postgres, "id int primary key, writes int default 1"));
    postgres.sql(&format!(
        "create function {table}() returns trigger language plpgsql as \
         'begin new.writes := old.writes + 1; return new; end'; \
         create trigger counts before update on {table} for each row execute function {table}()"
    ));
    let record = |id: i64, partition| Record::json(json!({ "id": id, "writes": 1 })).partition(partition);
    kafka.produce(&topic, (0..20_000).flat_map(|n| [record(n % 500, 0), record(499 - n % 500, 1)]));
    let pipeline = pipeline(kafka, &topic, &(postgres_sink(postgres, &table, "two_phase") + "primary_key = 'id'"));
    pipeline.run(&["--until-end", "--workers", "2"]).expect_exit(0);
    assert_eq!(rows(postgres, &format!("select writes, count(*) from {table} group by 1")), ["80|500"]);
}

#[test]
fn a_column_that_is_added_while_running_is_filled() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) = (kafka.topic("altered", 1), create_table(postgres, "a int"));
    let pipeline = pipeline(kafka, &topic, &postgres_sink(postgres, &table, "two_phase"));
    let (mut semel, all) = (pipeline.run(&[]), format!("select * from {table} order by a"));
    kafka.produce(&topic, [json!({ "a": 1, "b": 1 })]);
    semel.wait_until("the first row", || rows(postgres, &all) == ["1"]);
    postgres.sql(&format!("alter table {table} add b int"));
    kafka.produce(&topic, [json!({ "a": 2, "b": 2 })]);
    semel.wait_until("the second row", || rows(postgres, &all).len() == 2);
    assert_eq!(rows(postgres, &all), ["1|NULL", "2|2"]);
    semel.terminate().expect_exit(0);
}
