//! Tables of expressions. Each line is `expression => outcome`, where the outcome is JSON, or `error:` or `refused:`
//! and a part of the message from evaluating or compiling.

mod functions;
mod manual;
mod operators;
mod syntax;

use super::{Expr, Row};
use crate::format::fields::{Fields, Slots};
use crate::model::event_time::EventTime;
use crate::model::record::{Format, Record};

const SAMPLE: &str = r#"{"n":7,"d":1.50,"s":"héllo","num":" 12.5 ","t":true,"z":null,"exp":1e3,"neg0":-0.0,
    "long":123456789012345678901234567890123456789012345,"o":{"a":{"b":[10,20,{"c":"deep"}]},"_id":1,"from":2},
    "arr":[1,null,"x"],"iso":"2026-01-31T10:20:30.456Z","ms":1769854830456,"re":"^h.l","zone":"Asia/Kolkata"}"#;

fn outcome(text: &str, record: &Record<'_>) -> String {
    let (mut fields, mut slots) = (Fields::default(), Slots::default());
    let expr = match Expr::compile(text, &mut fields) {
        Ok(expr) => expr,
        Err(error) => return format!("refused: {}; {}", error.what, error.fix),
    };
    if let Some(value) = record.value {
        fields.scan(value, record.format, &mut slots).unwrap();
    }
    match expr.eval(Row { record, slots: &slots }) {
        Ok(value) => {
            let mut json = Vec::new();
            value.write_json(&mut json);
            String::from_utf8(json).unwrap()
        }
        Err(error) => format!("error: {error}"),
    }
}

fn cases(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.lines().map(str::trim).filter(|line| !line.is_empty()).map(|line| line.split_once(" => ").expect(line))
}

pub fn matches(found: &str, expected: &str) -> bool {
    match expected.split_once(": ") {
        Some((kind @ ("error" | "refused"), part)) => found.starts_with(kind) && found.contains(part),
        _ => found == expected,
    }
}

#[track_caller]
fn check_all<'a>(record: &Record<'_>, cases: impl Iterator<Item = (&'a str, &'a str)>) {
    let wrong: Vec<_> = cases
        .map(|(text, expected)| (text, expected, outcome(text, record)))
        .filter(|(_, expected, found)| !matches(found, expected))
        .map(|(text, expected, found)| format!("{text}\n  expected {expected}\n  found    {found}"))
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

fn holding(value: &str) -> Record<'_> {
    Record { value: Some(value.as_bytes()), ..Record::default() }
}

#[track_caller]
fn check(table: &str) {
    check_all(&holding(SAMPLE), cases(table));
}

#[test]
fn keys_and_values_are_read_in_their_formats() {
    let check = |record: Record<'_>, table| check_all(&record, cases(table));
    let text = Record { key: Some(b"{\"a\":1}"), key_format: Format::Text, format: Format::Text, ..holding("a \"b") };
    check(text, "value => \"a \\\"b\"\n kafka_value() = value => true\n kafka_key().a => null\n other => null");
    check(Record { format: Format::Bytes, ..text }, "value => \"YSAiYg==\"\n length(value) => 4");
    check(Record { key: Some(b"{"), ..holding(" 42 ") }, "kafka_key() => error: key_format\n kafka_value() + 1 => 43");
    check(Record::default(), "a => null\n kafka_key() => null\n kafka_value() => null\n kafka_timestamp() => null");
    check(Record { time: EventTime(i64::MAX), ..text }, "event_time() => error: years\n kafka_header('h') => null");
}

#[test]
fn a_condition_must_be_a_boolean_or_null() {
    let (record, mut fields, mut slots) = (holding(SAMPLE), Fields::default(), Slots::default());
    let conditions = ["t", "z", "n < 0", "n"].map(|text| Expr::compile(text, &mut fields).unwrap());
    fields.scan(SAMPLE.as_bytes(), Format::Json, &mut slots).unwrap();
    let results = conditions.map(|condition| condition.test(Row { record: &record, slots: &slots }).ok());
    assert_eq!(results, [Some(true), Some(false), Some(false), None]);
}

#[test]
fn results_are_small_and_expressions_can_be_shared() {
    fn shared<T: Send + Sync>() {}
    shared::<(Expr, super::aggregate::Aggregates)>();
    assert!(size_of::<super::eval::Evaluated<'_>>() <= 32);
}
