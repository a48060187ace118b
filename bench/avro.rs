//! The same clicks as Avro, with a registry's prefix.

use crate::input::Click;

/// Beside the pipeline file. With it the benchmark needs no registry.
pub const SCHEMA_FILE: &str = "click.avsc";
pub const SCHEMA: &str = r#"{"type": "record", "name": "Click", "fields": [
    {"name": "n", "type": "long"},
    {"name": "id", "type": "string"},
    {"name": "ts", "type": "long"},
    {"name": "user", "type": "string"},
    {"name": "page", "type": "string"},
    {"name": "amount", "type": "int"},
    {"name": "country", "type": "string"},
    {"name": "device", "type": {"type": "record", "name": "Device", "fields": [{"name": "agent", "type": "string"}]}}]}"#;
const PREFIX: [u8; 5] = [0, 0, 0, 0, 1];

pub fn encode(click: &Click) -> Vec<u8> {
    let mut out = PREFIX.to_vec();
    put_number(click.n, &mut out);
    put_text(&click.id(), &mut out);
    put_number(click.time as u64, &mut out);
    put_text(&click.user_name(), &mut out);
    put_text(&click.page_name(), &mut out);
    put_number(click.amount, &mut out);
    put_text(click.country(), &mut out);
    put_text(click.agent(), &mut out);
    out
}

/// The `n` of a click.
pub fn number_of(bytes: &[u8]) -> Option<u64> {
    let bytes = bytes.strip_prefix(&PREFIX)?;
    let last = bytes.iter().take(9).position(|byte| *byte < 0x80)?;
    Some(bytes[..=last].iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)) / 2)
}

/// Zigzag doubles a number that is not negative.
fn put_number(number: u64, out: &mut Vec<u8>) {
    let mut rest = 2 * number;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn put_text(text: &str, out: &mut Vec<u8>) {
    put_number(text.len() as u64, out);
    out.extend_from_slice(text.as_bytes());
}
