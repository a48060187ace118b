//! Single cases that a file of JSON lines cannot hold: keys, tombstones, very large state and added partitions.

use serde_json::{Value, json};

use super::direct::{Direct, NOW};
use crate::compile;
use semel::engine::{Raise, ResumePoint, Task, TaskId};
use semel::model::event_time::Watermark;
use semel::plan::DEAD_LETTERS;
use semel::plan::Plan;

const FIRST: TaskId = TaskId { stage: 0, partition: 0 };
const SECOND: TaskId = TaskId { stage: 0, partition: 1 };

/// A source `a`, whatever `rest` adds to it or after it, and a sink for the step `s`.
fn pipeline(rest: &str) -> Plan {
    compile(&format!(
        "name = 'p'\nsinks.out = {{ type = 'kafka', input = 's', topic = 'out' }}\n[sources.a]\ntopic = 'a'\n\
         event_time = 't'\ntime_format = 'epoch_ms'\nout_of_orderness = '0s'\n{}",
        rest.replace("; ", "\n")
    ))
}

fn feed(direct: &mut Direct<'_>, task: TaskId, value: Value) {
    direct.feed(task, None, Some(value.to_string().as_bytes()));
}

/// One field of everything that a sink has had, sorted.
fn column(direct: &Direct<'_>, sink: &str, field: &str) -> Value {
    let lines = direct.lines.outputs.get(sink).into_iter().flatten();
    let mut values: Vec<_> = lines.map(|line| serde_json::from_str::<Value>(line).unwrap()[field].take()).collect();
    values.sort_by_key(Value::to_string);
    values.into()
}

#[test]
fn a_lookup_goes_by_the_kafka_key_and_a_tombstone_deletes_its_row() {
    for table_key in ["", "table_key = 'id'"] {
        let step = "[steps.s]; type = 'lookup'; input = 'a'; table = 'b'; on = 'id'; as = 'row'";
        let plan = pipeline(&format!("[sources.b]; topic = 'b'; {step}; {table_key}"));
        let (mut direct, table) = (Direct::new(&plan, &[1, 1], 1, NOW), TaskId { stage: 1, partition: 0 });
        direct.load(table, Some(b"1"), Some(br#"{"id":1}"#));
        direct.load(table, Some(b"2"), Some(br#"{"id":2}"#));
        direct.load(table, Some(b"2"), None);
        (1..=3).for_each(|id| feed(&mut direct, FIRST, json!({"t": 0, "id": id})));
        direct.commit();
        assert_eq!(column(&direct, "out", "row"), json!([null, null, {"id": 1}]), "{table_key}");
    }
}

#[test]
fn a_tombstone_passes_the_steps_that_keep_records_and_no_others() {
    for (step, passes) in [
        ("type = 'filter'; where = 'false'", true),
        ("type = 'map'; set = { x = '1' }", true),
        ("type = 'explode'; array = 'x'; as = 'y'", true),
        ("type = 'dedup'; id = 'kafka_key()'; retention = '1s'", true),
        ("type = 'dedup'; id = 'x'; retention = '1s'", false),
        ("type = 'aggregate'; aggregate = { n = 'count(*)' }", false),
        ("type = 'window'; size = '1s'; aggregate = { n = 'count(*)' }", false),
        ("type = 'trailing'; size = '1s'; aggregate = { n = 'count(*)' }", false),
    ] {
        let plan = pipeline(&format!("partitioned_by = 'kafka_key()'; [steps.s]; input = 'a'; {step}"));
        let mut direct = Direct::new(&plan, &[1], 1, NOW);
        direct.feed(FIRST, Some(b"key"), None);
        direct.drain();
        let expected = passes.then(|| ("out".to_owned(), vec!["null".to_owned()]));
        assert_eq!(direct.lines.outputs, expected.into_iter().collect(), "{step}");
    }
}

#[test]
fn binary_and_look_alike_keys_stay_apart_through_a_restore() {
    let plan = pipeline(
        "key_format = 'bytes'; [steps.s]; type = 'window'; input = 'a'; size = '1s'; \
         group_by = ['kafka_key() AS k']; aggregate = { n = 'count(*)' }",
    );
    let keys: [&[u8]; 5] = [b"\0", b"\x85\xff", "\u{1f980}".as_bytes(), "\u{e9}".as_bytes(), "e\u{301}".as_bytes()];
    let mut direct = Direct::new(&plan, &[1], 2, NOW);
    for round in 0..keys.len() {
        keys[round..].iter().for_each(|key| direct.feed(FIRST, Some(key), Some(br#"{"t":0}"#)));
        direct.restore();
    }
    direct.drain();
    assert_eq!(column(&direct, "out", "n"), json!([1, 2, 3, 4, 5]));
}

#[test]
fn one_key_may_have_more_state_than_a_message_holds() {
    let plan = pipeline(
        "[steps.s]; type = 'window'; input = 'a'; size = '1s'; \
         aggregate = { users = 'count(distinct user)', longest = 'length(max(user))' }",
    );
    let mut direct = Direct::new(&plan, &[1], 1, NOW);
    for _ in 0..2 {
        feed(&mut direct, FIRST, json!({"t": 0, "user": "z".repeat(1_100_000)}));
        (0..1_100).for_each(|user| feed(&mut direct, FIRST, json!({"t": 0, "user": format!("{user:01000}")})));
        direct.restore();
    }
    direct.drain();
    assert_eq!(
        [column(&direct, "out", "users"), column(&direct, "out", "longest")],
        [json!([1_101]), json!([1_100_000])]
    );
}

#[test]
fn a_window_waits_for_an_empty_partition_and_closes_at_the_lowest_watermark() {
    let plan = pipeline("[steps.s]; type = 'window'; input = 'a'; size = '1s'; aggregate = { n = 'count(*)' }");
    let mut direct = Direct::new(&plan, &[2], 3, NOW);
    for (task, time, counts) in [
        (FIRST, 1, json!([])),
        (FIRST, 5_000, json!([])),
        (SECOND, 999, json!([])),
        (SECOND, 1_000, json!([2])),
        (SECOND, 4_000, json!([1, 2])),
    ] {
        feed(&mut direct, task, json!({"t": time}));
        direct.commit();
        assert_eq!(column(&direct, "out", "n"), counts, "after {time}");
    }
}

#[test]
fn what_an_added_partition_holds_for_closed_windows_is_set_aside_whole() {
    for step in [
        "type = 'window'; size = '1s'; aggregate = { n = 'count(*)' }",
        "type = 'window'; gap = '1s'; aggregate = { n = 'count(*)' }",
        "type = 'trailing'; size = '1s'; aggregate = { n = 'count(*)' }",
        "type = 'dedup'; id = 't'; retention = '1s'",
    ] {
        let plan = pipeline(&format!("[steps.s]; input = 'a'; {step}"));
        let mut direct = Direct::new(&plan, &[1], 2, NOW);
        [0, 5_000].into_iter().for_each(|time| feed(&mut direct, FIRST, json!({"t": time})));
        direct.commit();
        let layout = &mut direct.offline.layout;
        layout.widths[0] = 2;
        let added = Task::new(&plan, layout, SECOND, &ResumePoint::first(layout, SECOND, 0), Default::default());
        direct.offline.tasks.insert(SECOND, added);
        direct.restore();
        [1, 2, 9_000].into_iter().for_each(|time| feed(&mut direct, SECOND, json!({"t": time})));
        direct.drain();
        assert_eq!(column(&direct, DEAD_LETTERS, "value"), json!([r#"{"t":1}"#, r#"{"t":2}"#]), "{step}");
        assert_eq!(direct.lines.outputs["out"].len(), 3, "{step}");
    }
}

#[test]
fn a_release_stays_behind_records_that_wait_for_a_table() {
    let plan = pipeline(
        "[sources.b]; topic = 'b'; event_time = 't'; \
         [steps.priced]; type = 'lookup'; input = 'a'; table = 'b'; table_key = 'id'; on = 'id'; as = 'row'; \
         [steps.s]; type = 'trailing'; input = 'priced'; rows = 5; aggregate = { n = 'count(*)' }",
    );
    let mut direct = Direct::new(&plan, &[1, 1], 1, NOW);
    (1..=3).for_each(|t| feed(&mut direct, FIRST, json!({"t": t, "id": 1})));
    let (timeline, release) =
        (plan.timelines_in(0).next().unwrap(), Raise { released: Watermark(4), ..Raise::default() });
    direct.offline.raise_timeline(FIRST, timeline, release, &mut direct.lines).unwrap();
    assert!(direct.lines.outputs.is_empty());
    direct.end_tables();
    direct.commit();
    assert_eq!((column(&direct, "out", "n"), column(&direct, DEAD_LETTERS, "reason")), (json!([1, 2, 3]), json!([])));
}

#[test]
fn the_unmatched_rows_of_two_totals_with_no_groups_are_two_rows() {
    let total = |name| format!("[steps.{name}]; type = 'aggregate'; input = 'a'; aggregate = {{ k = 'max(k)' }}");
    let join = "[steps.s]; type = 'join'; kind = 'full'; left = 'l'; right = 'r'; left_on = 'k'; right_on = 'k'";
    let plan = pipeline(&format!("{}; {}; {join}", total("l"), total("r")));
    let mut direct = Direct::new(&plan, &[1], 1, NOW);
    direct.lines.keyed = vec![0];
    feed(&mut direct, FIRST, json!({"t": 0}));
    direct.commit();
    let mut keys: Vec<_> = direct.lines.outputs["out"].iter().map(|line| line.split('\t').next().unwrap()).collect();
    keys.sort_unstable();
    assert_eq!(keys, ["[null,[],{}]", "[null,{},[]]"]);
}
