//! `[topics.T]`.

use std::collections::BTreeMap;

use super::settings::{Durability, PARTITIONS, REPLICAS};
use crate::config::Item;
use crate::config::keys::{Absent, Declared, Keys, deferred, keys, optional};
use crate::config::names::MAX_TOPIC_NAME;
use crate::config::wording::{nearest, quoted};
use crate::logical::topics::Usage;
use crate::plan::settings::DeclaredTopic;

const MIN_INSYNC: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

pub const TOPIC: Keys = Keys { title: "a topic", parts: &[TopicKeys::ROWS] };

keys! {
    struct TopicKeys {
        /// How many partitions it has.
        partitions: Option<u32> = optional("the broker's", |item| item.integer(PARTITIONS)),
        /// How many brokers keep each partition.
        replication_factor: Option<u32> = optional("as `[durability]`", |item| item.integer(REPLICAS)),
        /// Kafka's topic settings: `{ retention.ms = 86400000 }`.
        _config: () = deferred(Absent::Means("`min.insync.replicas` as `[durability]`, capped at the replication factor")),
    }
}

pub fn declared(topics: Option<Item<'_>>, durability: Durability, usage: &Usage) -> Vec<DeclaredTopic> {
    let entries = topics.and_then(|item| item.for_connection().entries()).unwrap_or_default();
    entries.iter().filter_map(|(name, item)| declared_topic(name, item, durability, usage)).collect()
}

fn declared_topic(name: &str, item: &Item<'_>, durability: Durability, usage: &Usage) -> Option<DeclaredTopic> {
    let is_stray_table = |(key, inner): &(&str, Item<'_>)| inner.is_table() && nearest(key, TOPIC.names()).is_none();
    if let Some((rest, inner)) = item.children().into_iter().find(is_stray_table) {
        let fix = format!("if the topic's name has dots, quote it: [topics.{}]", quoted(&format!("{name}.{rest}")));
        return inner.refuse(format!("unknown key {} in a topic", quoted(rest)), fix);
    }
    item.is_kafka_name(name, &quoted(name), "topic", MAX_TOPIC_NAME);
    if usage.is_internal(name) {
        item.error(
            "this is one of semel's internal topics, which it sets up itself",
            "remove this table; [durability] and runtime.shuffle_partitions shape the internal topics",
        );
    }
    let table = item.table(&TOPIC)?;
    let TopicKeys { partitions, replication_factor, .. } = TopicKeys::read(&table);
    let replicas = replication_factor.and_then(|own| own.or(durability.replication_factor));
    // The guarantee rests only on the topics that semel writes. A source may be as weak as its owner likes.
    let least = durability.min_insync_replicas.filter(|_| usage.is_written(name));
    let too_few = |item: &Item<'_>| {
        item.error(
            format!("{} is less than durability.min_insync_replicas, and semel writes this topic", item.shown()),
            "raise it; for a cluster of one broker, set min_insync_replicas = 1 under [durability]",
        );
    };
    if let (Some(item), Some(replicas), Some(least)) = (table.get("replication_factor"), replicas, least)
        && replicas < least
    {
        too_few(&item);
    }

    let mut config = BTreeMap::new();
    for (key, item) in table.get("config").and_then(|item| item.leaves()).unwrap_or_default() {
        let Some(value) = item.scalar("a setting") else { continue };
        if key == MIN_INSYNC
            && let Some(in_sync) = item.integer(REPLICAS)
        {
            if least.is_some_and(|least| in_sync < least) {
                too_few(&item);
            } else if replicas.is_some_and(|replicas| in_sync > replicas) {
                let what =
                    format!("{} is more than the topic's replication factor, so no write could succeed", item.shown());
                item.error(what, "lower it, or raise replication_factor");
            }
        }
        if key == UNCLEAN_ELECTION && usage.is_written(name) && value.trim().eq_ignore_ascii_case("true") {
            item.error(
                "an unclean election can lose committed records, and semel writes this topic",
                "set it to false",
            );
        }
        config.insert(key, value);
    }
    let replication_factor = replicas?;
    let in_sync = durability.min_insync_replicas?.min(replication_factor);
    let names_min_insync = config.contains_key(MIN_INSYNC);
    config.entry(MIN_INSYNC.into()).or_insert_with(|| in_sync.to_string());
    Some(DeclaredTopic { name: name.into(), partitions: partitions?, replication_factor, config, names_min_insync })
}
