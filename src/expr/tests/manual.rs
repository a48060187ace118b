//! Holds the manual to what the code does.

use super::{check_all, holding};
use crate::expr::{aggregate, functions};
use crate::model::event_time::EventTime;
use crate::model::record::{Headers, Origin, Record};

const MANUAL: &str = include_str!("../../../docs/expressions.md");

#[test]
fn it_lists_every_function() {
    let listed = |name: &&str| MANUAL.contains(&format!("`{name}(")) || MANUAL.contains(&format!("`{name}`"));
    let missing: Vec<_> = functions::names().chain(aggregate::NAMES).filter(|name| !listed(name)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn its_examples_give_what_it_says() {
    let mut examples = Vec::new();
    for table in MANUAL.split("\n\n").filter(|block| block.contains("| Example | Result |")) {
        for row in table.lines().skip(2) {
            let mut cells = row.strip_suffix("` |").expect(row).rsplit("| `");
            let (result, example) = (cells.next().unwrap(), cells.next().expect(row));
            examples.push((example.strip_suffix("` ").expect(row).replace("\\|", "|"), result));
        }
    }
    assert!(examples.len() > 100, "only {} examples were found", examples.len());

    let value = MANUAL.split_once("```json").and_then(|(_, rest)| rest.split_once("```")).unwrap().0;
    let mut headers = Vec::new();
    Headers::push(&mut headers, b"trace", Some(b"abc"));
    let record = Record {
        key: Some(br#"{"id":7}"#),
        headers: Headers(&headers),
        timestamp: Some(1_774_744_201_000),
        time: EventTime(1_774_744_200_123),
        origin: Origin { topic: "orders", partition: 2, offset: 41 },
        ..holding(value)
    };
    check_all(&record, examples.iter().map(|(example, result)| (example.as_str(), *result)));
}
