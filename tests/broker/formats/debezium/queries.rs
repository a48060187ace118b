//! Three captured tables under random changes, joined, totalled and ranked while Debezium and semel are killed.

use std::collections::BTreeSet;

use super::{Debezium, dead_letters};
use crate::kit::{Kafka, Pipeline, Postgres, Process, Semel};

const SEED: u64 = 7;
const STATEMENTS_PER_ROUND: usize = 250;
const TABLES: [&str; 3] = ["regions", "customers", "orders"];

const SCHEMA: &str = "
    create table regions (id int primary key, name text not null);
    create table customers (id int primary key, region int);
    create table orders (id int primary key, customer int, status text not null, amount numeric(10, 2) not null, note text);
    alter table orders alter note set storage external;
    create table flat (id int primary key, status text, amount numeric(10, 2), region text, note_length int);
    create table totals (region text, status text, orders int, revenue numeric, highest numeric, customers int,
        primary key (region, status));
    create table best (region text, rank int, id int, amount numeric(10, 2), primary key (region, rank));
    create view joined as
        select o.id, status, amount, coalesce(r.name, 'none') region, length(note) note_length, customer
        from orders o join customers c on o.customer = c.id left join regions r on c.region = r.id;";

/// Each table that semel fills, and PostgreSQL's own query for it.
const QUERIES: [(&str, &str); 3] = [
    ("flat", "select id, status, amount, region, note_length from joined"),
    (
        "totals",
        "select region, status, count(*), sum(amount), max(amount), count(distinct customer) from joined group by 1, 2",
    ),
    (
        "best",
        "select * from (select region, row_number() over (partition by region order by amount desc, id) rank, id, amount
         from joined) ranked where rank <= 3",
    ),
];

const PIPELINE: &str = r#"
    runtime.session_timeout = "6s"
    sources.regions = { topic = "queries.public.regions", format = "connect_json", changelog = "debezium" }
    sources.customers = { topic = "queries.public.customers", format = "connect_json", changelog = "debezium", primary_key = "id" }
    sources.orders = { topic = "queries.public.orders", format = "connect_json", changelog = "debezium", primary_key = "id" }

    [steps]
    placed = { type = "join", left = "orders", right = "customers", left_on = "customer", right_on = "id" }
    located = { type = "join", kind = "left", left = "placed", right = "regions", left_on = "customers.region", right_on = "id" }
    ranked = { type = "top", input = "joined", group_by = ["region"], order_by = ["amount DESC", "id"], limit = 3 }
    flat = { type = "map", input = "joined", drop = ["customer"] }
    best = { type = "map", input = "ranked", select = { region = "region", rank = "rank", id = "id", amount = "amount" } }

    [steps.joined]
    type = "map"
    input = "located"
    select.id = "placed.orders.id"
    select.status = "placed.orders.status"
    select.amount = "placed.orders.amount"
    select.customer = "placed.orders.customer"
    select.region = "coalesce(regions.name, 'none')"
    select.note_length = "length(placed.orders.note)"

    [steps.totals]
    type = "aggregate"
    input = "joined"
    group_by = ["region", "status"]
    aggregate = { orders = "count(*)", revenue = "sum(amount)", highest = "max(amount)", customers = "count(distinct customer)" }

    [sinks]
    flat = { type = "postgres", input = "flat", url = "${DATABASE_URL}", table = "flat", primary_key = ["id"] }
    totals = { type = "postgres", input = "totals", url = "${DATABASE_URL}", table = "totals", primary_key = ["region", "status"] }
    best = { type = "postgres", input = "best", url = "${DATABASE_URL}", table = "best", primary_key = ["region", "rank"] }
"#;

/// A foreign key is sometimes null, and sometimes names no row.
fn statement(random: &mut fastrand::Rng) -> String {
    let (region, customer, order) = (random.u32(0..6), random.u32(0..25), random.u32(0..150));
    let (name, status) = (random.char('A'..='D'), ["open", "paid", "sent"][random.usize(0..3)]);
    let amount = format!("{}.{:02}", random.u32(0..30), random.u32(0..4) * 25);
    let note = if order % 10 == 0 { format!("repeat('x', {})", random.u32(3_000..4_000)) } else { "null".into() };
    match random.u32(0..24) {
        0..=1 => {
            format!("insert into regions values ({region}, '{name}') on conflict (id) do update set name = '{name}'")
        }
        2 => format!("delete from regions where id = {region}"),
        3..=5 => format!("insert into customers values ({customer}, {region}) on conflict do nothing"),
        6..=7 => format!("update customers set region = nullif({region}, 5) where id = {customer}"),
        8 => format!("delete from customers where id = {customer}"),
        9..=14 => {
            format!("insert into orders values ({order}, {customer}, 'open', {amount}, {note}) on conflict do nothing")
        }
        15..=16 => format!("update orders set customer = nullif({customer}, 24) where id = {order}"),
        17..=18 => format!("update orders set amount = {amount} where id = {order}"),
        19..=20 => format!("update orders set status = '{status}' where customer = {customer}"),
        // Debezium would lose the long note of an order whose key changes.
        21 => format!(
            "update orders set id = id + 1000 where id = {order} and note is null
             and not exists (select from orders where id = {order} + 1000)"
        ),
        _ => format!("delete from orders where id % 1000 = {order}"),
    }
}

fn differences(postgres: &Postgres) -> Vec<String> {
    let only =
        |what: String, own: &str, other: &str| format!("select '{what}', r::text from (({own}) except ({other})) r");
    let both = |(name, query): (&str, &str)| {
        let table = format!("table {name}");
        [only(format!("missing from {name}"), query, &table), only(format!("wrongly in {name}"), &table, query)]
    };
    postgres.sql(&QUERIES.map(both).concat().join(" union all ")).iter().map(|row| row.join(": ")).collect()
}

struct ShowDifferences<'a>(&'a Postgres);

impl Drop for ShowDifferences<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            differences(self.0).iter().take(20).for_each(|row| eprintln!("{row}"));
        }
    }
}

#[test]
fn joins_totals_and_ranks_equal_postgres_own_answers() {
    let (kafka, source) = (Kafka::shared(), Debezium::new());
    let (postgres, mut random) = (&source.postgres, fastrand::Rng::with_seed(SEED));
    let mut change = || {
        let statements = std::iter::repeat_with(|| format!("begin; {}; commit;", statement(&mut random)));
        postgres.sql(&statements.take(STATEMENTS_PER_ROUND).collect::<String>());
    };
    postgres.sql(SCHEMA);
    change();
    let topics = TABLES.map(|table| format!("queries.public.{table}"));
    topics.iter().for_each(|topic| kafka.create_topic(topic, 2, &[]));
    let sent = || topics.iter().flat_map(|topic| kafka.offsets(topic)).map(|offsets| offsets.end).sum::<i64>();

    let included = format!("table.include.list={}", TABLES.map(|table| format!("public.{table}")).join(","));
    let capture = |mode| source.capture(mode, &["topic.prefix=queries", &included, "skipped.operations=none"]);
    let pipeline = source.supply(Pipeline::new(kafka, PIPELINE));
    let start = || pipeline.run(&["--workers", "3"]);
    let catch_up = |semel: &mut Semel, debezium: &mut Process| {
        let _shown = ShowDifferences(postgres);
        semel.wait_until("the results to equal PostgreSQL's", || {
            assert!(debezium.status().is_none(), "Debezium has ended:\n{}", debezium.log_tail());
            differences(postgres).is_empty()
        });
    };

    let (mut semel, mut debezium) = (start(), capture("save"));
    catch_up(&mut semel, &mut debezium);
    change();
    catch_up(&mut semel, &mut debezium);
    debezium.kill();

    debezium = capture("forget");
    for round in 0..3 {
        let before = postgres.sql("table flat order by id");
        if round == 1 {
            postgres.sql("truncate customers");
        }
        change();
        semel.wait_until("some of the changes to arrive", || postgres.sql("table flat order by id") != before);
        semel.kill();
        semel = start();
    }
    debezium.kill();

    let before = sent();
    debezium = capture("save");
    change();
    semel.wait_until("Debezium to send changes again", || sent() > before);
    semel.kill();
    semel = start();
    catch_up(&mut semel, &mut debezium);
    debezium.kill();
    semel.terminate().expect_exit(0);
    pipeline.run(&["--workers", "3", "--until-end"]).expect_exit(0);
    assert_eq!(differences(postgres), [""; 0]);
    assert_eq!(dead_letters(kafka, &pipeline), [""; 0]);
    let verdict = pipeline.semel(&["audit"], &[], &[]).expect_exit(0).stdout();
    assert!(verdict.contains("no difference"), "{verdict}");
    // After kills a stage may seem to have work left, which would excuse an old value but never a row too many.
    postgres.sql("insert into totals values ('nowhere', 'open', 1, 1, 1, 1)");
    let verdict = pipeline.semel(&["audit"], &[], &[]).expect_exit(1).stdout();
    assert!(verdict.contains("1 unexpected"), "{verdict}");

    for (name, _) in QUERIES {
        assert!(postgres.sql(&format!("table {name}")).len() >= 6, "{name} is too small to prove anything");
    }
    let messages = kafka.read(&topics[2]);
    let changes = messages.iter().filter(|message| message.value.is_some()).map(|message| message.json());
    let updates: Vec<_> =
        changes.map(|mut change| change["payload"].take()).filter(|change| change["op"] == "u").collect();
    let positions: BTreeSet<_> = updates.iter().map(|update| update["source"]["lsn"].as_i64()).collect();
    assert!(positions.len() < updates.len(), "nothing was sent twice");
    assert!(updates.iter().any(|update| update["after"]["note"] == "__debezium_unavailable_value"), "no placeholder");
}
