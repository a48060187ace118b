//! Records that are set aside, as messages for the dead-letter topic.

use super::Env;
use super::batch::{Message, Topic};
use super::emitter::Head;
use super::letter::Ticket;
use crate::model::json;
use crate::model::record::{Headers, Record};

pub const REASON: &str = "semel.reason";
pub const ERROR: &str = "semel.error";
pub const COMPONENT: &str = "semel.component";
pub const TOPIC: &str = "semel.topic";
pub const PARTITION: &str = "semel.partition";
pub const OFFSET: &str = "semel.offset";
/// What a replay needs to know.
pub const TICKET: &str = "semel.replay";
/// Present when the record did not fit: `value`, or `all` for its key and headers too.
pub const OMITTED: &str = "semel.omitted";

const MOST_ERROR_BYTES: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Decode,
    EventTime,
    Expression,
    Late,
    Sink,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::EventTime => "event_time",
            Self::Expression => "expression",
            Self::Late => "late",
            Self::Sink => "sink",
        }
    }
}

pub(super) fn write(
    record: &Record<'_>,
    (head, is_input): (&Head<'_>, bool),
    reason: Reason,
    error: &str,
    env: &mut Env,
) {
    let ticket = Ticket::new(record, head, is_input, env.batch.rows.replay.and_then(|replay| replay.first_try));
    let mut notes = Vec::new();
    for (name, value) in [
        (REASON, reason.name()),
        (ERROR, &error[..error.floor_char_boundary(MOST_ERROR_BYTES)]),
        (COMPONENT, head.name),
        (TOPIC, record.origin.topic),
        (PARTITION, &record.origin.partition.to_string()),
        (OFFSET, &record.origin.offset.to_string()),
        (TICKET, &serde_json::to_string(&ticket).expect("a ticket is plain data")),
    ] {
        Headers::push(&mut notes, name.as_bytes(), Some(value.as_bytes()));
    }
    let [key, value] = record.written();
    let tries = [(None, key, value, record.headers), (Some("value"), key, None, record.headers)];
    for (omitted, key, value, own) in tries.into_iter().chain([(Some("all"), None, None, Headers::default())]) {
        let mut headers = [own.0, &notes].concat();
        if let Some(omitted) = omitted {
            Headers::push(&mut headers, OMITTED.as_bytes(), Some(omitted.as_bytes()));
        }
        let message = Message {
            topic: Topic::DeadLetter,
            partition: None,
            timestamp: None,
            key,
            value,
            headers: Headers(&headers),
            format: record.written_format(),
        };
        if omitted == Some("all") || env.limits.check(&message, env.now).is_ok() {
            return env.batch.push(&message);
        }
    }
}

/// Appends a dead letter as a JSON object, with its value as text.
pub fn write_json(value: Option<&[u8]>, headers: Headers<'_>, out: &mut Vec<u8>) {
    let notes = [REASON, ERROR, COMPONENT, TOPIC, PARTITION, OFFSET]
        .map(|name| (&name["semel.".len()..], headers.last(name.as_bytes())));
    for (index, (name, bytes)) in notes.into_iter().chain([("value", value)]).enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        json::write_string(name, out);
        out.push(b':');
        match bytes.map(String::from_utf8_lossy) {
            Some(text) if matches!(name, "partition" | "offset") && text.parse::<i64>().is_ok() => {
                out.extend_from_slice(text.as_bytes())
            }
            Some(text) => json::write_string(&text, out),
            None => out.extend_from_slice(b"null"),
        }
    }
    out.push(b'}');
}
