//! Tombstones, replayed dead letters, and what a table has no place for.

use serde_json::json;

use super::postgres::{MODES, rows};
use super::{create_table, numbered, pipeline, postgres_sink, refused};
use crate::kit::{Kafka, Pipeline, Postgres, Record};

/// A table for each mode, and their sinks.
fn both_modes(postgres: &Postgres, columns: &str, keys: &str) -> ([String; 2], String) {
    let tables = MODES.map(|_| create_table(postgres, columns));
    let sinks = tables.iter().zip(MODES).map(|(table, mode)| postgres_sink(postgres, table, mode) + keys + "\n");
    (tables.clone(), sinks.collect())
}

fn replay(pipeline: &Pipeline) {
    pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    pipeline.run(&["--until-end"]).expect_exit(0);
}

#[test]
fn a_tombstone_deletes_the_row_with_its_key() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let keys = "primary_key = ['shop', 'id']\ndelete_when = 'kafka_value() IS NULL'";
    let (tables, sinks) = both_modes(postgres, "shop text, id int, n int, primary key (shop, id)", keys);
    let key = |shop: &str, id: i64| json!({ "id": id, "shop": shop }).to_string();
    let set = |shop: &str, id: i64, n: i64| Record::json(json!({ "shop": shop, "id": id, "n": n })).key(key(shop, id));
    let topic = kafka.topic("tombstones", 1);
    let gone = |id: i64| Record::tombstone(key("a", id));
    kafka.produce(&topic, [set("a", 1, 1), set("b", 1, 2), set("a", 2, 3), gone(1), gone(2), gone(3), set("a", 2, 4)]);
    let steps = "[steps.kept]\ntype = 'filter'\ninput = 'in'\nwhere = 'n > 0'";
    let pipeline = pipeline(kafka, &topic, &(sinks.replace("'in'", "'kept'") + steps));
    pipeline.run(&["--until-end"]).expect_exit(0);
    for table in tables {
        assert_eq!(rows(postgres, &format!("select * from {table} order by 1, 2")), ["a|2|4", "b|1|2"]);
    }
    pipeline.semel(&["audit"], &[], &[]).expect_exit(0);
}

#[test]
fn a_replayed_dead_letter_never_undoes_a_newer_row() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let columns = "id int primary key, n int constraint small check (n < 100)";
    let keys = "primary_key = 'id'\ndelete_when = 'n = 0'\ncolumns = { id = 'id', n = 'n + 0 / (n - 50)' }";
    let (tables, sinks) = both_modes(postgres, columns, keys);
    let topic = kafka.topic("stale", 1);
    let send =
        |changes: &[(i64, i64)]| kafka.produce(&topic, changes.iter().map(|(id, n)| json!({ "id": id, "n": n })));
    let pipeline = pipeline(kafka, &topic, &sinks);
    // A newer row comes in the same commit for 1, and in a later run for 2. The row of 3 is deleted, and 4 and 5 get none.
    send(&[(1, 101), (1, 1), (2, 102), (3, 103), (4, 4), (4, 104), (5, 105), (5, 205), (6, 206), (6, 106)]);
    pipeline.run(&["--until-end"]).expect_exit(0);
    // An expression sets 50 aside, before the table sees it.
    send(&[(2, 2), (3, 0), (7, 50), (7, 7), (8, 8), (8, 50)]);
    pipeline.run(&["--until-end"]).expect_exit(0);
    let mended = sinks.replace(" + 0 / (n - 50)", "");
    pipeline.rewrite(kafka, &format!("sources.in.topic = '{topic}'\n{mended}"));

    // The letters of 200 and more are refused again, and only the one of 5 is still the newest for its key.
    for (limit, fifth) in [(200, "5|105"), (300, "5|205")] {
        for table in &tables {
            postgres
                .sql(&format!("alter table {table} drop constraint small, add constraint small check (n < {limit})"));
        }
        replay(&pipeline);
        for table in &tables {
            let found = rows(postgres, &format!("select * from {table} order by id"));
            assert_eq!(found, ["1|1", "2|2", "4|104", fifth, "6|106", "7|7", "8|50"], "{table} below {limit}");
        }
    }
}

#[test]
fn refused_results_of_windows_and_totals_are_replayed_once() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let check = "constraint small check (n < 10)";
    let (windows, window_sinks) = both_modes(postgres, &format!("g text, n int {check}"), "");
    let (totals, total_sinks) =
        both_modes(postgres, &format!("g text primary key, n int {check}"), "primary_key = 'g'");
    let rest = window_sinks.replace("'in'", "'windows'")
        + &total_sinks.replace("'in'", "'totals'")
        + "[steps]\nwindows = { type = 'window', input = 'in', size = '1s', group_by = 'g', aggregate.n = 'sum(n)' }\n\
           totals = { type = 'aggregate', input = 'in', group_by = 'g', aggregate.n = 'sum(n)' }";
    let topic = kafka.topic("results", 1);
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 600_000;
    let record = |g: &str, n: i64, at: i64| Record::json(json!({ "g": g, "n": n })).timestamp(start + at);
    let pipeline = pipeline(kafka, &topic, &rest);
    kafka.produce(&topic, [record("a", 20, 0), record("b", 30, 0)]);
    pipeline.run(&["--until-end"]).expect_exit(0);
    kafka.produce(&topic, [record("b", -25, 300_000)]);
    pipeline.run(&["--until-end"]).expect_exit(0);

    for table in windows.iter().chain(&totals) {
        postgres.sql(&format!("alter table {table} drop constraint small"));
    }
    (0..2).for_each(|_| replay(&pipeline));
    for (tables, wanted) in [(windows, ["a|20", "b|30"]), (totals, ["a|20", "b|5"])] {
        for table in tables {
            assert_eq!(rows(postgres, &format!("select * from {table} order by g")), wanted, "{table}");
        }
    }
}

#[test]
fn rows_among_thousands_that_are_refused_land_in_order() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) =
        (kafka.topic("dense", 1), create_table(postgres, "id int primary key, n int check (n % 5 = 0)"));
    kafka.produce(&topic, (0..3_000).map(|n| json!({ "id": n % 3, "n": n })));
    let pipeline = pipeline(kafka, &topic, &(postgres_sink(postgres, &table, "two_phase") + "primary_key = 'id'"));
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(rows(postgres, &format!("select * from {table} order by id")), ["0|2985", "1|2995", "2|2990"]);
    let offsets: Vec<_> = refused(kafka, &pipeline, &table).into_iter().map(|(offset, _)| offset).collect();
    assert_eq!(offsets, (0..3_000).filter(|n| n % 5 != 0).collect::<Vec<_>>());
}

#[test]
fn an_error_that_is_no_rows_fault_refuses_no_row() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) = (kafka.topic("blameless", 1), create_table(postgres, "n int, id serial"));
    let trigger = |body: &str| {
        let function = format!("function {table}() returns trigger language plpgsql");
        postgres.sql(&format!("create or replace {function} as $$begin {body} end$$"))
    };
    trigger("");
    postgres.sql(&format!(
        "create trigger t before insert on {table} for each row execute function {table}(); \
         alter sequence {table}_id_seq maxvalue 2"
    ));
    kafka.produce(&topic, numbered(0..3, 1));
    let pipeline = pipeline(kafka, &topic, &postgres_sink(postgres, &table, "two_phase"));
    let mut semel = pipeline.run(&["--until-end"]);
    semel.wait_for_log("reached maximum value of sequence");
    postgres.sql(&format!("alter sequence {table}_id_seq no maxvalue"));
    semel.wait_for_log("without RETURN");
    trigger("execute 'selec'; return new;");
    semel.wait_for_log("syntax error");
    trigger("return new;");
    semel.expect_exit(0);
    assert_eq!(rows(postgres, &format!("select n from {table} order by n")), ["0", "1", "2"]);
    assert_eq!(refused(kafka, &pipeline, &table), []);
}

#[test]
fn a_field_with_no_column_is_counted_and_named() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table) = (kafka.topic("left-out", 1), create_table(postgres, "n int primary key"));
    let rest = postgres_sink(postgres, &table, "two_phase").replace("'in'", "'more'")
        + "primary_key = 'n'\ndelete_when = 'gone'\n\
           [steps.more]\ntype = 'map'\ninput = 'in'\nset = { twice = 'n * 2', gone = 'n < 0' }";
    let pipeline = pipeline(kafka, &topic, &rest);
    let said = pipeline.semel(&["check"], &["--connect"], &[]).expect_exit(0).stderr();
    assert!(said.contains("no column for the field \"twice\"") && !said.contains("\"gone\""), "{said}");
    kafka.produce(&topic, numbered(0..3, 1));
    pipeline.run(&["--until-end"]).expect_exit(0);
    let mut status = pipeline.semel(&["status"], &[], &[]);
    status.wait(crate::kit::PATIENCE);
    let said = status.stdout().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        said.contains("no column for \"twice\"") && said.contains("left out 3 values") && !said.contains("\"gone\""),
        "{said}"
    );
}

#[test]
fn the_variables_of_libpq_apply() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (topic, table, url) = (kafka.topic("libpq", 1), create_table(postgres, "n int"), postgres.url());
    let port = url.rsplit_once(':').unwrap().1.split_once('/').unwrap().0;
    let server = [("PGHOST", "127.0.0.1"), ("PGPORT", port), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")];
    let strict = [("PGSSLMODE", "verify-full")];
    // The shared server has no TLS.
    for (written, variables, code) in
        [("postgres://", &server[..], 0), (&url, &strict, 3), (&format!("{url}?sslmode=prefer"), &strict, 0)]
    {
        let pipeline = pipeline(kafka, &topic, &postgres_sink(postgres, &table, "two_phase").replace(&url, written));
        let said = pipeline.semel(&["check"], &["--connect"], variables).expect_exit(code).stderr();
        assert_eq!(said.contains("server does not support TLS"), code == 3, "{said}");
    }
}
