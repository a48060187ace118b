//! `[kafka.properties]`: settings for librdkafka, less those that are semel's to choose.

use std::collections::BTreeMap;

use crate::config::Item;
use crate::config::wording::quoted;

pub struct Refusal {
    /// With librdkafka's aliases.
    pub names: &'static [&'static str],
    why: &'static str,
    instead: Option<&'static str>,
}

const fn refuse(names: &'static [&'static str], why: &'static str, instead: Option<&'static str>) -> Refusal {
    Refusal { names, why, instead }
}

pub static REFUSED: &[Refusal] = &[
    refuse(
        &["bootstrap.servers", "metadata.broker.list"],
        "the brokers have a key of their own",
        Some("kafka.brokers"),
    ),
    refuse(
        &["acks", "request.required.acks"],
        "a commit is only safe once every in-sync replica has it",
        Some("acks on the one sink that may lose records"),
    ),
    refuse(
        &["enable.idempotence", "enable.gapless.guarantee", "queuing.strategy"],
        "the idempotent producer is what keeps a resent record from being written twice",
        None,
    ),
    refuse(
        &["max.in.flight", "max.in.flight.requests.per.connection", "retries", "message.send.max.retries"],
        "the idempotent producer needs its own limits on retries and requests in flight",
        None,
    ),
    refuse(
        &["transactional.id", "group.instance.id"],
        "each worker needs a stable id of its own, so that its former self is fenced",
        Some("runtime.instance"),
    ),
    refuse(
        &["transaction.timeout.ms", "message.timeout.ms", "delivery.timeout.ms"],
        "a write must time out with its transaction",
        Some("runtime.transaction_timeout"),
    ),
    refuse(&["isolation.level"], "records of aborted transactions must never be read", None),
    refuse(
        &[
            "enable.auto.commit",
            "auto.commit.enable",
            "auto.commit.interval.ms",
            "enable.auto.offset.store",
            "offset.store.method",
            "offset.store.path",
            "offset.store.sync.interval.ms",
        ],
        "offsets are committed in the same transaction as the results, and in no other way",
        None,
    ),
    refuse(
        &["auto.offset.reset"],
        "a silent jump to another offset would skip or repeat records",
        Some("start on the source"),
    ),
    refuse(&["group.id"], "the consumer group is named after the pipeline", Some("name")),
    refuse(
        &["group.protocol", "group.protocol.type", "group.remote.assignor", "partition.assignment.strategy"],
        "state follows a task only if tasks move in the way that semel expects",
        None,
    ),
    refuse(&["session.timeout.ms"], "the session timeout has a key of its own", Some("runtime.session_timeout")),
    refuse(
        &["partitioner"],
        "a key must always go to the partition that Java's producer would choose",
        Some("key on the sink"),
    ),
    refuse(&["allow.auto.create.topics"], "a topic made by accident may have too few replicas", Some("[topics]")),
    refuse(&["enable.partition.eof"], "semel decides how it finds the end of a partition", None),
    refuse(&["delivery.report.only.error"], "semel needs the outcome of every write", None),
    refuse(&["test.mock.num.brokers"], "results would go to a mock cluster in memory and be lost", None),
];

/// No message here shows a value, since any of them may be a password.
pub fn read(item: &Item<'_>) -> BTreeMap<String, String> {
    let allowed = |(name, item): (String, Item<'_>)| {
        let lower = name.trim().to_lowercase();
        // librdkafka also takes a topic's settings with this prefix.
        let plain = lower.strip_prefix("topic.").unwrap_or(&lower);
        match REFUSED.iter().find(|refusal| refusal.names.contains(&plain)) {
            Some(Refusal { why, instead, .. }) => item.refuse(
                format!("{} cannot be set: {why}", quoted(&name)),
                instead.map_or("remove it".into(), |instead| format!("remove it, and use {instead}")),
            ),
            None => Some((name, item.scalar("a setting")?)),
        }
    };
    item.leaves().unwrap_or_default().into_iter().filter_map(allowed).collect()
}
