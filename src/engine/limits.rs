//! What the broker will take on each topic. One refused message aborts a whole transaction, and would do so on every
//! replay, so each is checked before it is sent.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::batch::{Message, Topic};
use crate::model::event_time::{EventTime, WallTime};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// For each sink. One that is missing has no limits.
    pub sinks: Vec<TopicLimits>,
    pub dead_letter: TopicLimits,
    /// The fingerprints of messages that passed the checks here and that the broker still refused.
    pub refused: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicLimits {
    pub max_bytes: usize,
    pub compacted: bool,
    /// How far a timestamp may be before and after the broker's clock.
    pub max_age: i64,
    pub max_ahead: i64,
}

impl Default for TopicLimits {
    fn default() -> Self {
        Self { max_bytes: usize::MAX, compacted: false, max_age: i64::MAX, max_ahead: i64::MAX }
    }
}

pub fn fingerprint(message: &Message<'_>) -> u64 {
    let topic = if let Topic::Sink(sink) = message.topic { sink as u64 + 1 } else { 0 };
    let parts = [message.key.unwrap_or_default(), message.value.unwrap_or_default(), message.headers.0];
    parts.iter().fold(topic ^ message.timestamp.unwrap_or(0) as u64, |hash, part| xxh3_64_with_seed(part, hash))
}

impl Limits {
    /// Takes the topics' limits from `fresh`, and keeps what was learnt from refusals.
    pub fn learn(&mut self, fresh: Self) {
        (self.sinks, self.dead_letter) = (fresh.sinks, fresh.dead_letter);
    }

    /// Says why the broker would refuse a message, if it would.
    #[inline]
    pub fn check(&self, message: &Message<'_>, now: WallTime) -> Result<(), String> {
        let limits = match message.topic {
            Topic::Sink(sink) => self.sinks.get(sink),
            _ => Some(&self.dead_letter),
        };
        let Some(limits) = limits else { return Ok(()) };
        // The limit is on a compressed batch: its header, and what compression adds to bytes that will not shrink.
        let size = message.size() + message.size() / 4_096 + 128;
        if size > limits.max_bytes {
            let most = limits.max_bytes;
            return Err(format!(
                "the record needs {size} bytes and the topic takes {most}; raise its max.message.bytes"
            ));
        }
        if limits.compacted && message.key.is_none() {
            return Err("the topic is compacted and the record has no key; set the sink's `key`".into());
        }
        match message.timestamp.map(|timestamp| (EventTime(timestamp), timestamp.saturating_sub(now.0))) {
            Some((time, _)) if time.0 < 0 => {
                Err(format!("the timestamp {time} is before 1970, which Kafka cannot hold"))
            }
            Some((time, ahead)) if ahead > limits.max_ahead => {
                Err(format!("the timestamp {time} is further ahead than the topic's message.timestamp.after.max.ms"))
            }
            Some((time, ahead)) if -ahead > limits.max_age => {
                Err(format!("the timestamp {time} is older than the topic's message.timestamp.before.max.ms"))
            }
            _ if !self.refused.is_empty() && self.refused.contains(&fingerprint(message)) => {
                Err("the broker refused this record".into())
            }
            _ => Ok(()),
        }
    }
}
