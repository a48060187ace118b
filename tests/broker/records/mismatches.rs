//! Values that look alike and have different types: their keys differ, and semel says where they mislead.

use std::fs;

use serde_json::{Value, json};

use crate::kit::{Kafka, Pipeline, Record};

/// Runs `semel try` on a step `s` of the sources `a` and `b`, and gives its lines and its log.
fn try_step(step: &str, a: &[Value], b: &[Value]) -> (Vec<Value>, String) {
    let pipeline = Pipeline::verbatim(&format!(
        "name = 'p'\nsources = {{ a.topic = 'a', b.topic = 'b' }}\nsteps.s = {{ {step} }}
         sinks = {{ out = {{ type = 'kafka', input = 's', topic = 'out' }}, b = {{ type = 'kafka', input = 'b', topic = 'c' }} }}"
    ));
    for (name, records) in [("a", a), ("b", b)] {
        fs::write(pipeline.dir().join(name), records.iter().map(|record| format!("{record}\n")).collect::<String>())
            .unwrap();
    }
    let mut semel = pipeline.semel(&["try"], &["--input", "a=a", "--input", "b=b"], &[]);
    let lines = semel.expect_exit(0).stdout();
    let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    (lines.filter(|line| line["sink"] == "out").collect(), semel.stderr())
}

const TOTALS: &str = "type = 'aggregate', input = 'a'";

#[test]
fn groups_that_differ_have_keys_that_differ() {
    let keys = [
        (json!(null), "null"),
        (json!("null"), r#""null""#),
        (json!(r#""null""#), r#""\"null\"""#),
        (json!(1), "1"),
        (json!("1"), r#""1""#),
        (json!(-1.5), "-1.5"),
        (json!("-1.5"), r#""-1.5""#),
        (json!(true), "true"),
        (json!("true"), r#""true""#),
        (json!([1, "a"]), r#"[1,"a"]"#),
        (json!(r#"[1,"a"]"#), r#""[1,\"a\"]""#),
        (json!({}), "{}"),
        (json!("{}"), r#""{}""#),
    ];
    let plain = ["a", "", "007", "1.50", "1e3", "2025-03-01", "[1, 2]", r#""a""#, "nullable"];
    let keys: Vec<_> = keys.into_iter().chain(plain.map(|text| (json!(text), text))).collect();
    let records: Vec<_> = keys.iter().map(|(group, _)| json!({"k": group})).collect();
    let (lines, _) = try_step(&format!("{TOTALS}, group_by = ['k'], aggregate.n = 'count(*)'"), &records, &[]);
    assert_eq!(lines.len(), keys.len());
    for (group, key) in keys {
        assert_eq!(lines.iter().find(|line| line["value"]["k"] == group).unwrap()["key"], key);
    }
}

#[test]
fn try_names_each_mismatch_and_is_quiet_after_the_cast() {
    let a = [json!({"k": 7777, "v": "9999", "w": "15321"}), json!({"k": "7777", "v": "15321", "w": "9999"})];
    let b = [json!({"id": "7777"})];
    let (types, order) = ("number and text", "as text");
    let cases = [
        (&*format!("{TOTALS}, aggregate.m = 'max(vCAST)'"), &a[..], order),
        (&format!("{TOTALS}, aggregate.m = 'count(*) FILTER (WHERE vCAST > w)'"), &a, order),
        (&format!("{TOTALS}, aggregate.m = 'count(distinct kCAST)'"), &a, types),
        (&format!("{TOTALS}, group_by = ['kCAST AS k'], aggregate.n = 'count(*)'"), &a, types),
        ("type = 'filter', input = 'a', where = 'vCAST < w'", &a, order),
        ("type = 'map', input = 'a', set.m = 'greatest(vCAST, w)'", &a, order),
        ("type = 'dedup', input = 'a', id = 'kCAST', retention = '1h'", &a, types),
        ("type = 'dedup', input = 'a', id = '1', version = 'vCAST', retention = '1h'", &a, order),
        ("type = 'join', left = 'a', right = 'b', left_on = 'k', right_on = 'idCAST', after = '1s'", &a[..1], types),
        ("type = 'lookup', input = 'a', table = 'b', on = 'k', table_key = 'idCAST', as = 'row'", &a[..1], types),
    ];
    for (step, a, what) in cases {
        let (_, log) = try_step(&step.replace("CAST", ""), a, &b);
        assert!(["steps.s", what, "::numeric"].iter().all(|part| log.contains(part)), "{step}: {log}");
        assert!(!["7777", "9999", "15321"].iter().any(|value| log.contains(value)), "{log}");
        let (_, log) = try_step(&step.replace("CAST", "::numeric"), a, &b);
        assert!(!log.contains("steps.s"), "{step}: {log}");
    }
}

#[test]
fn the_log_and_status_name_a_mismatch_that_no_one_task_sees() {
    let kafka = Kafka::shared();
    let [a, b, table, output] = ["a", "b", "table", "out"].map(|name| kafka.topic(name, 1));
    kafka.produce(&a, [json!({"k": 7})]);
    kafka.produce(&b, [json!({"id": "7"})]);
    kafka.produce(&table, [Record::new("1").key(7_i64.to_be_bytes())]);
    let cast = "decode(lpad(to_hex(k), 16, '0'), 'hex')";
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"sources = {{ a.topic = '{a}', b.topic = '{b}', table.topic = '{table}' }}
            steps.pairs = {{ type = 'join', left = 'a', right = 'b', left_on = 'k', right_on = 'id', after = '1h' }}
            steps.missed = {{ type = 'lookup', input = 'a', table = 'table', on = 'k', as = 'missed' }}
            steps.found = {{ type = 'lookup', input = 'missed', table = 'table', on = "{cast}", as = 'found' }}
            sinks.out = {{ type = 'kafka', input = ['pairs', 'found'], topic = '{output}' }}"#
        ),
    );
    let log = pipeline.run(&["--until-end", "--workers", "2"]).expect_exit(0).stderr();
    assert_eq!(kafka.read_json(&output), [json!({"k": 7, "missed": null, "found": 1})]);
    let mut status = pipeline.semel(&["status"], &[], &[]);
    status.wait(crate::kit::PATIENCE);
    for text in [log, status.stdout()] {
        assert!(text.contains("the key `k` = `id` has had the types number and text"), "{text}");
        assert_eq!(text.matches("keys are binary").count(), 1, "{text}");
        assert!(text.contains(cast), "{text}");
    }
}
