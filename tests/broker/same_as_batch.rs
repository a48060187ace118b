//! With default settings, a pipeline that catches up gives what a batch query over its topics would.

use serde_json::{Value, json};

use crate::kit::{Kafka, PATIENCE, Pipeline, Record};

/// 2025-01-01, in seconds.
const JANUARY: i64 = 1_735_689_600;
const DAY: i64 = 86_400;

/// These whole numbers from each record of a topic, sorted.
fn columns<const N: usize>(topic: &str, fields: [&str; N]) -> Vec<[i64; N]> {
    let row = |value: &Value| fields.map(|field| value.pointer(field).and_then(Value::as_i64).expect(field));
    let mut rows: Vec<_> = Kafka::shared().read_json(topic).iter().map(row).collect();
    rows.sort_unstable();
    rows
}

#[test]
fn card_velocity_is_right_when_it_catches_up_on_three_partitions() {
    let kafka = Kafka::shared();
    let [swipes, counts, alerts] = [("swipes", 3), ("counts", 1), ("alerts", 1)].map(|(name, n)| kafka.topic(name, n));
    let mut rng = fastrand::Rng::with_seed(1);
    // One swipe a second, so a swipe's number is also its time.
    let cards: Vec<_> = (0..6_000).map(|_| rng.i64(0..200)).collect();
    let swipe = |(n, card)| Record::json(json!({"n": n, "at": JANUARY + n, "card": card})).partition(rng.i32(0..3));
    kafka.produce(&swipes, (0i64..).zip(&cards).map(swipe));
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
            sources.swipes = {{ topic = "{swipes}", event_time = "at" }}
            steps.recent = {{ type = "trailing", input = "swipes", size = "5m", group_by = ["card"], aggregate = {{ uses = "count(*)" }} }}
            steps.often = {{ type = "filter", input = "recent", where = "uses >= 5" }}
            sinks.counts = {{ type = "kafka", input = "recent", topic = "{counts}" }}
            sinks.alerts = {{ type = "kafka", input = "often", topic = "{alerts}" }}
            "#
        ),
    );
    let flags = ["--until-end", "--workers", "2"];
    pipeline.semel(&["run"], &flags, &[("SEMEL_CRASH_AT", "committed:2")]).wait(PATIENCE);
    pipeline.run(&flags).expect_exit(0);

    let uses = |n: usize| cards[n.saturating_sub(299)..=n].iter().filter(|card| **card == cards[n]).count();
    let mut expected: Vec<_> = (0..cards.len()).map(|n| [n as i64, uses(n) as i64]).collect();
    assert_eq!(columns(&counts, ["/n", "/uses"]), expected);
    expected.retain(|[_, uses]| *uses >= 5);
    assert!(expected.len() > 100, "only {} alerts are due", expected.len());
    assert_eq!(columns(&alerts, ["/n", "/uses"]), expected);
}

#[test]
fn usage_is_billed_at_the_price_of_its_month_and_a_quiet_price_list_delays_nothing() {
    let kafka = Kafka::shared();
    let [usage, prices, bills] = [("usage", 2), ("prices", 2), ("bills", 1)].map(|(name, n)| kafka.topic(name, n));
    let price = |day: i64, cents: i64| Record::json(json!({"since": JANUARY + day * DAY, "cents": cents})).key("disk");
    let report = |day: i64| {
        Record::json(json!({"day": day, "at": JANUARY + day * DAY, "item": "disk"})).partition(day as i32 % 2)
    };
    kafka.produce(&prices, [price(0, 10), price(31, 12)]);
    kafka.produce(&usage, (0..59).map(report));
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
            sources.usage = {{ topic = "{usage}", event_time = "at" }}
            sources.prices = {{ topic = "{prices}", event_time = "since" }}
            steps.priced = {{ type = "lookup", input = "usage", table = "prices", on = "item", as = "price" }}
            sinks.bills = {{ type = "kafka", input = "priced", topic = "{bills}" }}
            "#
        ),
    );
    let mut semel = pipeline.run(&["--workers", "2"]);
    kafka.read_at_least(&bills, 59);
    // Waiting for the price list to go idle would take 30 s.
    let sent = std::time::Instant::now();
    kafka.produce(&usage, [report(59)]);
    kafka.read_at_least(&bills, 60);
    assert!(sent.elapsed().as_secs() < 20, "the report waited {:?}", sent.elapsed());
    semel.terminate().expect_exit(0);
    let expected: Vec<_> = (0..60).map(|day| [day, if day < 31 { 10 } else { 12 }]).collect();
    assert_eq!(columns(&bills, ["/day", "/price/cents"]), expected);
}

#[test]
fn a_cooldown_of_ten_minutes_ends_after_ten_minutes_on_a_quiet_topic() {
    let kafka = Kafka::shared();
    let (alerts, pages) = (kafka.topic("alerts", 2), kafka.topic("pages", 1));
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"
            sources.alerts = {{ topic = "{alerts}", event_time = "at" }}
            steps.calm = {{ type = "dedup", input = "alerts", id = "host", retention = "10m" }}
            sinks.pages = {{ type = "kafka", input = "calm", topic = "{pages}" }}
            "#
        ),
    );
    for minutes in [&[0, 9][..], &[60, 69, 70]] {
        let alert = |minute: &i64| json!({"minute": minute, "at": JANUARY + 60 * minute, "host": "db"});
        kafka.produce(&alerts, minutes.iter().map(alert));
        pipeline.run(&["--until-end", "--workers", "2"]).expect_exit(0);
    }
    assert_eq!(columns(&pages, ["/minute"]), [[0], [60], [70]]);
}
