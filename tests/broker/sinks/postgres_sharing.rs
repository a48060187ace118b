//! Several two-phase sinks on one database, and the roles that they connect as.

use serde_json::json;

use super::{pipeline, prepared, run_with};
use crate::kit::{Kafka, PATIENCE, Pipeline, Postgres, unique};

/// A new schema with these statements run in it. `S` stands for its name, in them and in [`sinks`].
fn schema(postgres: &Postgres, statements: &str) -> String {
    let schema = unique("s");
    postgres.sql(&format!("create schema S; set search_path = S; {statements}").replace('S', &schema));
    schema
}

/// Sinks named `s0` and so on, each with what stands for `postgres@127.0.0.1` in its URL, its query, and its keys.
fn sinks(postgres: &Postgres, schema: &str, sinks: &[(&str, &str, &str)]) -> String {
    let sinks = sinks.iter().enumerate().map(|(at, (server, query, keys))| {
        let [server, query, keys] = [server, query, keys].map(|text| text.replace("$S", schema));
        let url = postgres.url().replace("postgres@127.0.0.1", &server) + &query;
        let input = if keys.contains("input = ") { "" } else { "input = 'in'" };
        format!("[sinks.s{at}]\ntype = 'postgres'\n{input}\nurl = '{url}'\n{keys}\n")
    });
    sinks.collect()
}

fn rows(postgres: &Postgres, schema: &str, query: &str) -> Vec<String> {
    postgres.sql(&format!("set search_path = {schema}; {query}")).iter().map(|row| row.join("|")).collect()
}

fn finish(kafka: &Kafka, postgres: &Postgres, pipeline: &Pipeline) {
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(kafka.read(&pipeline.dead_letter_topic()).len(), 0);
    assert_eq!(prepared(postgres, pipeline), [""; 0]);
}

const USUAL: &str = "postgres@127.0.0.1";
const FAMILY: &str = "create table parent (id int primary key, code text unique); \
                      create table child (id int primary key, parent int not null references parent);";
const PARENT: &str = "table = '$S.parent'\nprimary_key = 'id'\ncolumns = { id = 'id', code = 'code' }";
const CHILD: &str = "table = '$S.child'\nprimary_key = 'id'\ncolumns = { id = 'id', parent = 'id' }";

#[test]
fn parents_are_written_before_their_children_and_deleted_after_them() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (schema, topic) = (schema(postgres, FAMILY), kafka.topic("family", 1));
    postgres.sql(&format!("insert into {schema}.parent values (0, 'old')"));
    let changes = (0..60).map(|n| json!({ "id": n % 7, "code": format!("c{n}"), "gone": n % 5 == 4 }));
    kafka.produce(&topic, changes);
    let [child, parent] = [CHILD, PARENT].map(|keys| format!("{keys}\ndelete_when = 'gone'"));
    let rest = sinks(postgres, &schema, &[(USUAL, "", &child), ("postgres@localhost", "?sslmode=disable", &parent)]);
    finish(kafka, postgres, &pipeline(kafka, &topic, &rest));
    let found = rows(postgres, &schema, "select id, code, parent from parent full join child using (id) order by 1");
    assert_eq!(found, ["0|c56|0", "1|c57|1", "2|c58|2", "4|c53|4", "6|c55|6"]);
}

#[test]
fn two_sinks_write_one_table_in_the_order_of_the_records() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let schema = schema(postgres, "create table orders (id int primary key, n int)");
    let topic = kafka.topic("twins", 1);
    kafka.produce(&topic, (0..60).map(|n| json!({ "id": n % 3, "n": n })));
    let even = (USUAL, "?options=-csearch_path%3D$S", "input = 'even'\ntable = 'orders'\nprimary_key = 'id'");
    let odd = (USUAL, "", "input = 'odd'\ntable = '$S.orders'\nprimary_key = 'id'");
    let rest = sinks(postgres, &schema, &[odd, even])
        + "[steps]\neven = { type = 'filter', input = 'in', where = 'n % 2 = 0' }\n\
           odd = { type = 'filter', input = 'in', where = 'n % 2 = 1' }";
    finish(kafka, postgres, &pipeline(kafka, &topic, &rest));
    assert_eq!(rows(postgres, &schema, "select * from orders order by id"), ["0|57", "1|58", "2|59"]);
}

/// Two tables whose triggers count in one row, and two roles that may write them.
const COUNTED: &str = "create table total as select 0 as n; \
    create function tally() returns trigger language plpgsql as 'begin update S.total set n = n + 1; return new; end'; \
    create table a (n int, who text default current_user, tenant text default current_setting('app.tenant', true)); \
    create table b (like a including defaults); \
    create trigger count before insert on a for each row execute function tally(); \
    create trigger count before insert on b for each row execute function tally(); \
    create table semel_ledger (writer text primary key, position bigint not null, detail text); \
    create role S_a login noinherit; create role S_b login; \
    grant usage on schema S to S_a, S_b; grant select, insert, update on total, semel_ledger to S_a, S_b; \
    grant insert on a to S_a; grant insert on b to S_b;";
const AS_B: (&str, &str, &str) = ("$S_b@127.0.0.1", "?options=-capp.tenant%3Db", "table = '$S.b'");
const AS_A: (&str, &str, &str) = ("$S_a@127.0.0.1", "?options=-capp.tenant%3Da", "table = '$S.a'");

#[test]
fn sinks_with_two_roles_share_a_transaction_if_they_can_and_lose_nothing_to_kills() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (schema, topic) = (schema(postgres, COUNTED), kafka.topic("counted", 2));
    let pipeline = pipeline(kafka, &topic, &sinks(postgres, &schema, &[AS_B, AS_A]));
    kafka.produce(&topic, super::numbered(0..10, 2));
    let said = pipeline.run(&["--until-end"]).expect_exit(3).stderr();
    assert!(said.contains("sinks s0 and s1 cannot share a transaction"), "{said}");
    postgres.sql(said.split_once("or run ").unwrap().1.split_once(';').unwrap().0);

    let points = ["postgres-written", "postgres-prepared", "sink-prepared", "postgres-committing", "sink-committed"];
    let mut produced = 10;
    for point in points {
        let mut semel = run_with(&pipeline, &[], "SEMEL_CRASH_AT", &format!("{point}:2"));
        crate::kit::wait_until(point, PATIENCE, || {
            kafka.produce(&topic, super::numbered(produced..produced + 2, 2));
            produced += 2;
            !semel.is_running()
        });
        assert!(semel.stderr().contains("SIGKILL at"), "{point}: {}", semel.stderr());
    }
    finish(kafka, postgres, &pipeline);
    for table in ["a", "b"] {
        let query = format!("select who, tenant, count(*), count(distinct n) from {table} group by 1, 2");
        assert_eq!(rows(postgres, &schema, &query), [format!("{schema}_{table}|{table}|{produced}|{produced}")]);
    }
    assert_eq!(rows(postgres, &schema, "select n from total"), [(2 * produced).to_string()]);
}

#[test]
fn a_new_role_is_told_which_role_can_finish_the_prepared_transaction() {
    let (kafka, postgres) = (Kafka::shared(), Postgres::shared());
    let (schema, topic) = (schema(postgres, &format!("{COUNTED} grant insert on b to S_a")), kafka.topic("role", 1));
    let file = |server| sinks(postgres, &schema, &[(server, "", "table = '$S.b'")]);
    let pipeline = pipeline(kafka, &topic, &file(AS_B.0));
    kafka.produce(&topic, super::numbered(0..3, 1));
    assert_eq!(run_with(&pipeline, &[], "SEMEL_CRASH_AT", "postgres-committing").wait(PATIENCE), None);

    pipeline.rewrite(kafka, &format!("sources.in.topic = '{topic}'\n{}", file(AS_A.0)));
    let said = pipeline.run(&["--until-end"]).expect_exit(3).stderr();
    assert!(said.contains(&format!("only the role {schema}_b")) && said.contains("COMMIT PREPARED"), "{said}");
    postgres.sql(&format!("grant {schema}_b to {schema}_a"));
    finish(kafka, postgres, &pipeline);
    assert_eq!(rows(postgres, &schema, "select n from b order by n"), ["0", "1", "2"]);
}
