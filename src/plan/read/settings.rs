//! `[kafka]`, `[durability]`, `[runtime]` and `[dead_letter]`.
//!
//! A value that is unknown takes its default here. Either it was reported, and no plan comes out, or the plan is
//! for offline use, which needs none of these.

use std::ops::RangeInclusive;

use super::names::kafka_name;
use super::topic::{self, Topic};
use super::{all, properties, registry, security};
use crate::config::{Item, Table, keys};
use crate::plan::Purpose;
use crate::plan::settings::{Listen, Settings};
use crate::plan::topics::Usage;

pub const REPLICAS: RangeInclusive<u32> = 1..=32_767;
pub const MAX_PARTITIONS: u32 = 100_000;

const MIN_INSYNC_REPLICAS: u32 = 2;
const REPLICATION_FACTOR: u32 = 3;
const COMMIT_INTERVAL: i64 = 100;
const TIMEOUT: i64 = 10_000;
const TIMEOUTS: RangeInclusive<i64> = 1000..=3_600_000;
const STATE_MEMORY: usize = 256 << 20;
/// Leaves room for the rest of a static member's id, which Kafka limits as it does a topic's name.
const MAX_INSTANCE_NAME: usize = 100;

/// `None` where a value is unknown, so that nothing is compared with it.
#[derive(Clone, Copy)]
pub struct Durability {
    pub min_insync_replicas: Option<u32>,
    pub replication_factor: Option<u32>,
}

pub struct DeadLetters<'a> {
    /// Where the file names one.
    pub topic: Option<Topic<'a>>,
    pub halt: bool,
}

pub fn dead_letters<'a>(top: &Table<'a>) -> DeadLetters<'a> {
    let Some(table) = top.get("dead_letter").and_then(|item| item.table(&keys::DEAD_LETTER)) else {
        return DeadLetters { topic: None, halt: false };
    };
    let choose = |item: Item<'_>| item.keyword("value", &[("dead_letter", false), ("halt", true)]);
    DeadLetters {
        topic: table.get("topic").map(Item::for_connection).and_then(Topic::read),
        halt: table.get("on_bad_record").and_then(choose).unwrap_or(false),
    }
}

pub fn read(top: &Table<'_>, name: &str, purpose: Purpose, usage: &Usage) -> Settings {
    let kafka = top.connection_section("kafka", &keys::KAFKA);
    if purpose != Purpose::Offline && !kafka.mentions("brokers") {
        kafka.item.error("\"brokers\" is missing", "add brokers = \"localhost:9092\" under [kafka]");
    }
    let durability = durability(&top.connection_section("durability", &keys::DURABILITY));
    let runtime = top.connection_section("runtime", &keys::RUNTIME);
    let (commit_interval, transaction_timeout) = commit_times(&runtime);
    let count = |key, most| runtime.get(key).and_then(|item| item.integer(1..=most));
    let state_dir = runtime.get("state_dir").and_then(|item| item.path());
    let session_timeout = runtime.get("session_timeout").and_then(|item| item.duration_within(TIMEOUTS));
    let brokers = kafka.get("brokers").and_then(|item| brokers(&item)).unwrap_or_default();
    Settings {
        properties: kafka.get("properties").map(|item| properties::read(&item)).unwrap_or_default(),
        security: security::read(&kafka, &brokers),
        brokers,
        min_insync_replicas: durability.min_insync_replicas.unwrap_or(MIN_INSYNC_REPLICAS),
        replication_factor: durability.replication_factor.unwrap_or(REPLICATION_FACTOR),
        commit_interval,
        workers: count("workers", 1024).map(|workers| workers as usize),
        state_dir: state_dir.unwrap_or_else(|| top.item.beside_file(".semel").join(name)),
        state_memory: runtime.get("state_memory").and_then(|item| item.size(64)).unwrap_or(STATE_MEMORY),
        shuffle_partitions: count("shuffle_partitions", MAX_PARTITIONS),
        instance: runtime.get("instance").and_then(|item| kafka_name(&item, "instance", MAX_INSTANCE_NAME)),
        session_timeout: session_timeout.unwrap_or(TIMEOUT),
        transaction_timeout,
        listen: runtime.get("listen").and_then(|item| listen(&item)).unwrap_or(Listen::Usual),
        expose_records: runtime.get("expose_records").and_then(|item| item.boolean()).unwrap_or(false),
        registry: registry::read(top),
        topics: topic::declared(top.get("topics"), durability, usage),
    }
}

fn listen(item: &Item<'_>) -> Option<Listen> {
    let address = Listen::parse(&item.scalar("an address")?);
    address.map_or_else(|fix| item.refuse(format!("{} is not an address", item.shown()), fix), Some)
}

fn brokers(list: &Item<'_>) -> Option<String> {
    let entries = list.at_least_one("broker")?.into_iter().map(|item| {
        let text = item.text()?;
        let addresses: Vec<_> = text.split(',').map(str::trim).filter(|address| !address.is_empty()).collect();
        if addresses.is_empty() || !addresses.iter().all(|address| is_address(address)) {
            // The text is not shown, in case it is a URL with a password in it.
            let fix = "write host:port, with commas between brokers, such as \"kafka-1:9092,kafka-2:9092\"";
            return item.refuse("this is not a list of brokers", fix);
        }
        Some(addresses.join(","))
    });
    Some(all(entries)?.join(","))
}

/// librdkafka also takes a protocol before the host, and a host with no port.
fn is_address(address: &str) -> bool {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, port) = address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "9092"));
    let is_host = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "._-:[]%".contains(c));
    is_host && port.parse::<u16>().is_ok_and(|port| port > 0)
}

fn durability(table: &Table<'_>) -> Durability {
    let in_sync = table.get_or("min_insync_replicas", MIN_INSYNC_REPLICAS, |item| item.integer(REPLICAS));
    let default = in_sync.map(|in_sync| if in_sync == 1 { 1 } else { REPLICATION_FACTOR });
    let replicas = table.optional("replication_factor", |item| item.integer(REPLICAS)).and_then(|own| own.or(default));
    if let (Some(in_sync), Some(replicas)) = (in_sync, replicas)
        && replicas < in_sync
        && let Some(item) = table.get("replication_factor").or(table.get("min_insync_replicas"))
    {
        item.error(
            "replication_factor (3 by default) is less than min_insync_replicas (2 by default), \
             so no write could succeed",
            "raise replication_factor; for a cluster of one broker, set min_insync_replicas = 1",
        );
        return Durability { min_insync_replicas: None, replication_factor: None };
    }
    Durability { min_insync_replicas: in_sync, replication_factor: replicas }
}

/// The commit interval and the transaction timeout.
fn commit_times(runtime: &Table<'_>) -> (i64, i64) {
    let interval = runtime.get_or("commit_interval", COMMIT_INTERVAL, Item::positive_duration);
    let timeout = runtime.get_or("transaction_timeout", TIMEOUT, |item| item.duration_within(TIMEOUTS));
    if let (Some(interval), Some(timeout), Some(item)) = (interval, timeout, runtime.get("commit_interval"))
        && interval > timeout / 2
    {
        let timeout = runtime.get("transaction_timeout").map_or("\"10s\"".into(), |item| item.shown());
        item.error(
            format!(
                "{} is more than half of transaction_timeout ({timeout}), so transactions could time out",
                item.shown()
            ),
            "shorten commit_interval, or raise transaction_timeout to twice its length or more",
        );
    }
    (interval.unwrap_or(COMMIT_INTERVAL), timeout.unwrap_or(TIMEOUT))
}
