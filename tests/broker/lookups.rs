//! Lookups as of event time, and the table of latest rows that a process loads once and keeps.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::kit::{Kafka, PATIENCE, Pipeline, Record, unique, wait_for};

const DAY: i64 = 86_400_000;
/// 2026-01-01.
const START: i64 = 1_767_225_600_000;

/// Looks up the price of each sale.
struct Shop {
    kafka: &'static Kafka,
    sales: String,
    prices: String,
    output: String,
    pipeline: Pipeline,
}

fn price(sku: &str, time: i64, cents: i64) -> Record {
    Record::json(json!({"sku": sku, "t": START + time, "cents": cents})).key(sku)
}

fn sale(n: i64, sku: &str, time: i64) -> Value {
    json!({"n": n, "sku": sku, "t": START + time})
}

impl Shop {
    fn new(keys: &str, table_config: &[(&str, &str)]) -> Self {
        let kafka = Kafka::shared();
        let (sales, prices, output) = (kafka.topic("sales", 3), unique("prices"), kafka.topic("out", 1));
        kafka.create_topic(&prices, 2, table_config);
        let shop = Self { kafka, sales, prices, output, pipeline: Pipeline::new(kafka, "") };
        shop.write_file(keys);
        shop
    }

    fn write_file(&self, keys: &str) {
        let Self { sales, prices, output, .. } = self;
        let body = format!(
            r#"
            runtime = {{ workers = 2, state_memory = "1MiB" }}
            sources.sales = {{ topic = "{sales}", event_time = "t", idle_after = "never" }}
            sources.prices = {{ topic = "{prices}", event_time = "t", idle_after = "never" }}
            steps.priced = {{ type = "lookup", input = "sales", table = "prices", on = "sku", as = "price"{keys} }}
            sinks.out = {{ type = "kafka", input = "priced", topic = "{output}" }}
            "#
        );
        self.pipeline.rewrite(self.kafka, &body);
    }

    /// Gives the log.
    fn catch_up(&self) -> String {
        self.pipeline.run(&["--until-end"]).expect_exit(0).stderr()
    }

    /// The price that each sale has met, in the order of their numbers, once there are this many.
    fn cents(&self, count: usize) -> Vec<Option<i64>> {
        let mut results: Vec<_> =
            self.kafka.read_at_least(&self.output, count).iter().map(|result| result.json()).collect();
        results.sort_by_key(|result| result["n"].as_i64());
        assert!(results.iter().zip(0..).all(|(result, n)| result["n"] == n), "a sale is lost or repeated");
        results.iter().map(|result| result["price"]["cents"].as_i64()).collect()
    }

    fn status(&self) -> String {
        self.pipeline.semel(&["status"], &[], &[]).expect_exit(0).stdout()
    }

    fn audit(&self) -> String {
        self.pipeline.semel(&["audit"], &[], &[]).expect_exit(0).stdout()
    }
}

#[test]
fn a_price_list_that_has_been_quiet_for_a_day_delays_no_record() {
    let shop = Shop::new("", &[]);
    shop.kafka.produce(&shop.prices, [price("a", 0, 100)]);
    shop.kafka.produce(&shop.sales, [sale(0, "a", DAY)]);
    let mut semel = shop.pipeline.run(&[]);
    assert_eq!(shop.cents(1), [Some(100)]);
    // No source is ever idle, some partitions of each are empty, and no watermark passes these sales.
    let mut fastest = Duration::MAX;
    for n in 1..=5 {
        shop.kafka.produce(&shop.sales, [sale(n, "a", DAY + n)]);
        let sent = Instant::now();
        shop.cents(n as usize + 1);
        fastest = fastest.min(sent.elapsed());
    }
    assert!(fastest < Duration::from_secs(2), "{fastest:?}");
    // A price that is in Kafka before a sale is never overtaken by it.
    let producer = shop.kafka.producer(&[]);
    for n in 6..26 {
        producer.send(&shop.prices, [price("a", DAY + n, n)]);
        producer.send(&shop.sales, [sale(n, "a", DAY + n)]);
    }
    assert_eq!(shop.cents(26), Vec::from_iter((0..26).map(|n| Some(if n < 6 { 100 } else { n }))));
    semel.terminate().expect_exit(0);
}

#[test]
fn a_backfill_meets_a_table_in_any_order_that_exceeds_memory_through_kills() {
    const SKUS: i64 = 2_000;
    const VERSIONS: i64 = 15;
    let shop = Shop::new(r#", table_key = "sku""#, &[]);
    let mut rows = Vec::from_iter((0..SKUS).flat_map(|sku| (0..VERSIONS).map(move |day| (sku, day))));
    fastrand::Rng::with_seed(1).shuffle(&mut rows);
    shop.kafka
        .produce(&shop.prices, rows.iter().map(|&(sku, day)| price(&format!("s{sku}"), day * DAY, sku * 100 + day)));
    let time = |n: i64| n * VERSIONS * DAY / 5_000;
    shop.kafka.produce(&shop.sales, (0..5_000).map(|n| sale(n, &format!("s{}", n * 7 % SKUS), time(n))));
    for point in ["state-sent:3", "committed:3"] {
        shop.pipeline.semel(&["run"], &["--until-end"], &[("SEMEL_CRASH_AT", point)]).wait(PATIENCE);
    }
    shop.catch_up();
    let expected = (0..5_000).map(|n| Some(n * 7 % SKUS * 100 + time(n) / DAY));
    assert!(shop.cents(0).into_iter().eq(expected));
    let report = shop.audit();
    assert!(!report.contains("not judged"), "{report}");
}

#[test]
fn a_tombstone_ends_a_row_at_its_timestamp() {
    for keys in ["", r#", table_key = "sku""#] {
        let shop = Shop::new(keys, &[("retention.ms", "-1")]);
        let ended = Record::tombstone("a").timestamp(START + 20);
        shop.kafka.produce(&shop.prices, [price("a", 10, 1), price("b", 10, 2), ended, price("a", 30, 3)]);
        let sales = [("a", 19), ("a", 20), ("a", 29), ("a", 30), ("b", 25)];
        shop.kafka.produce(&shop.sales, sales.into_iter().zip(0..).map(|((sku, time), n)| sale(n, sku, time)));
        shop.catch_up();
        assert_eq!(shop.cents(0), [Some(1), None, None, Some(3), Some(2)], "{keys}");
    }
}

#[test]
fn status_names_the_table_that_records_wait_for_and_counts_what_missed_each_other() {
    let shop = Shop::new("", &[]);
    let open = shop.kafka.transaction();
    open.send(&shop.prices, [price("a", 10, 1).partition(1)]);
    shop.kafka.produce(&shop.sales, [sale(0, "a", 5), sale(1, "a", 50), sale(2, "b", 50)]);
    let mut semel = shop.pipeline.run(&[]);
    let waits = format!("priced holds 3 records until its table is read to its end. Partition 1 of {}", shop.prices);
    wait_for("the table to be named", PATIENCE, || Some(shop.status()).filter(|status| status.contains(&waits)));
    assert_eq!(shop.cents(0), []);
    open.commit();
    assert_eq!(shop.cents(3), [None, Some(1), None]);
    semel.wait_for_log("set as_of = \"latest\"");
    assert!(!semel.stderr().contains("came after records"));

    // Only the first two are for a time and a key that a sale has had.
    shop.kafka.produce(&shop.prices, [price("a", 40, 2), price("b", 50, 3), price("a", 51, 4), price("c", 0, 5)]);
    semel.wait_for_log("came after records that should have met it");
    semel.terminate().expect_exit(0);
    shop.catch_up();
    let status = shop.status();
    assert!(
        status.contains("got 2 rows of its table only after") && status.contains("gave null to 1 record "),
        "{status}"
    );
    let report = shop.pipeline.semel(&["audit"], &[], &[]).expect_exit(3).stdout();
    assert!(report.contains("came after records that should have met them"), "{report}");
}

/// So it is, too, for a pipeline that semel 0.1 ran: its table's task has passed the rows and sent none.
#[test]
fn a_lookup_that_changes_to_event_time_gets_the_earlier_rows_and_those_that_have_expired() {
    let shop = Shop::new(r#", as_of = "latest""#, &[]);
    let in_first = |rows: [Record; 2]| rows.map(|row| row.partition(0));
    shop.kafka.produce(&shop.prices, in_first([price("a", 0, 1), price("b", 0, 2)]));
    shop.kafka.produce(&shop.prices, in_first([price("a", DAY, 3), price("a", 2 * DAY, 4)]));
    shop.kafka.produce(&shop.sales, [sale(0, "a", 0)]);
    shop.catch_up();
    shop.kafka.delete_records(&shop.prices, 0, 2);
    shop.write_file("");
    shop.kafka.produce(&shop.sales, [sale(1, "a", DAY), sale(2, "b", DAY), sale(3, "a", 2 * DAY)]);
    shop.catch_up();
    assert_eq!(shop.cents(0), [Some(4), Some(3), Some(2), Some(4)]);
}

#[test]
fn a_process_loads_the_latest_rows_once_and_a_restart_reads_only_the_new_ones() {
    let shop = Shop::new(r#", as_of = "latest""#, &[]);
    let loads = |log: String| {
        Vec::from_iter(log.split("loading ").skip(1).map(|rest| rest.split(' ').next().unwrap().to_owned()))
    };
    shop.kafka.produce(&shop.prices, (0..30_000).map(|n| price(&format!("s{n}"), 0, n)));
    assert_eq!(loads(shop.catch_up()), ["30000"]);
    shop.kafka.produce(&shop.prices, [price("s1", 1, -1), Record::tombstone("s2")]);
    let sell = |first: i64| ["s0", "s1", "s2", "s29999"].into_iter().zip(first..).map(|(sku, n)| sale(n, sku, 0));
    shop.kafka.produce(&shop.sales, sell(0));
    assert_eq!(loads(shop.catch_up()), ["2"]);
    shop.kafka.produce(&shop.sales, sell(4));
    assert_eq!(loads(shop.catch_up()), ["0"]);
    // Rows that were kept under other keys are of no use.
    shop.write_file(r#", as_of = "latest", table_key = "sku""#);
    shop.kafka.produce(&shop.sales, sell(8));
    assert_eq!(loads(shop.catch_up()), ["30002"]);
    assert_eq!(shop.cents(0), [[Some(0), Some(-1), None, Some(29_999)]; 3].concat());
}

#[test]
fn kept_rows_are_given_up_once_compaction_may_have_removed_a_tombstone_for_them() {
    let shop = Shop::new(r#", as_of = "latest""#, &[("cleanup.policy", "compact"), ("delete.retention.ms", "1")]);
    shop.kafka.produce(&shop.prices, [price("a", 0, 1)]);
    shop.catch_up();
    shop.kafka.produce(&shop.prices, [Record::tombstone("a")]);
    let log = shop.catch_up();
    assert!(log.contains("loading 2 offsets of lookup tables\n"), "{log}");
}
