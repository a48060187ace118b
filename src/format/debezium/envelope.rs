//! The envelope around each change: the operation, the row before and after it, and its place in the database's log.

use crate::model::json;
use crate::model::value::Value;

/// The fields of `source` that order changes, most significant first. Each connector has only some: SQL Server and Db2
/// the first three, PostgreSQL the next, Oracle the next two, and MySQL and MariaDB the rest.
const POSITION: [&str; 9] =
    ["commit_lsn", "change_lsn", "event_serial_no", "lsn", "commit_scn", "scn", "file", "pos", "row"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Snapshot,
    Insert,
    Update,
    Delete,
    Truncate,
    /// A message that an application wrote to the log. It changes no row.
    Message,
}

pub struct Envelope<'a> {
    pub operation: Operation,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
    source: &'a [u8],
}

/// What is inside Kafka Connect's wrapper, or the whole of valid JSON that has none.
pub fn payload(raw: &[u8]) -> &[u8] {
    let raw = raw.trim_ascii();
    json::member(raw, "schema").and_then(|_| json::member(raw, "payload")).unwrap_or(raw)
}

impl<'a> Envelope<'a> {
    /// Reads valid JSON. `Err` says why it is no envelope.
    pub fn read(raw: &'a [u8]) -> Result<Self, &'static str> {
        let [mut op, mut before, mut after, mut source] = [None; 4];
        for (name, value) in json::members(raw).filter(|(_, value)| *value != b"null") {
            match &*name {
                "op" => op = Some(value),
                "before" => before = Some(value),
                "after" => after = Some(value),
                "source" => source = Some(value),
                _ => {}
            }
        }
        let operation = match op.ok_or("it has no `op`")? {
            br#""r""# => Operation::Snapshot,
            br#""c""# => Operation::Insert,
            br#""u""# => Operation::Update,
            br#""d""# => Operation::Delete,
            br#""t""# => Operation::Truncate,
            br#""m""# => Operation::Message,
            _ => return Err("its `op` is none of r, c, u, d, t and m"),
        };
        let has_row = matches!(operation, Operation::Snapshot | Operation::Insert | Operation::Update);
        if has_row && !after.is_some_and(json::is_object) {
            return Err("its `after` is not an object");
        }
        let before = before.filter(|before| json::is_object(before));
        Ok(Self { operation, before, after: after.filter(|_| has_row), source: source.unwrap_or(b"{}") })
    }

    /// Appends bytes that sort as the log does, or nothing if there is no position. Gives the time of the change's
    /// transaction, in microseconds.
    pub fn write_position(&self, out: &mut Vec<u8>) -> Option<i64> {
        let (mut parts, mut micros, mut millis) = ([None; POSITION.len()], None, None);
        for (name, raw) in json::members(self.source).filter(|(_, raw)| *raw != b"null") {
            match (&*name, POSITION.iter().position(|known| *known == name)) {
                (_, Some(index)) => parts[index] = Some(raw),
                ("ts_us", _) => micros = integer(raw),
                ("ts_ms", _) => millis = integer(raw),
                _ => {}
            }
        }
        // Each is a count, or a text of one width that may end in a count, so the longer is the later.
        for part in parts.into_iter().flatten() {
            out.push(part.len().try_into().unwrap_or(u8::MAX));
            out.extend_from_slice(part);
        }
        micros.filter(|micros| *micros != 0).or(millis.and_then(|millis| millis.checked_mul(1_000)))
    }
}

fn integer(raw: &[u8]) -> Option<i64> {
    if let Value::Int(number) = Value::from_json(raw) { Some(number) } else { None }
}
