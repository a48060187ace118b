//! Aggregates that take records back must give, byte for byte, what a window gives over just the records that are left.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::direct::{Direct, NOW};
use crate::compile;
use semel::engine::TaskId;
use semel::engine::batch::Batch;
use semel::model::value::Value;
use semel::model::wire::Put;
use semel::plan::Plan;

const FIRST: TaskId = TaskId { stage: 0, partition: 0 };
const NUMBERS: [&str; 12] =
    ["1", "1.0", "1.50", "-2", "0.1", "0.2", "7", "null", "1e-30", "1e18", "-0.000", "123456789.987654321"];
const ODD_VALUES: [&str; 10] = [
    "1",
    "1.0",
    "-3",
    "null",
    r#""a""#,
    r#""a\u0000""#,
    r#""2026-01-01T01:00:00+01:00""#,
    "true",
    "[1,2]",
    r#"{"a":1}"#,
];
const CALLS: [&str; 20] = [
    "count(*)",
    "count(x) FILTER (WHERE n > 0)",
    "count(distinct x)",
    "sum(n)",
    "avg(n)",
    "sum(distinct n)",
    "stddev(n)",
    "min(x)",
    "max(x)",
    "max(n)",
    "first(x)",
    "last(x)",
    "bool_and(n > 0)",
    "max_by(x, n)",
    "array_agg(x)",
    "array_agg(distinct x LIMIT 3)",
    "array_agg(distinct x ORDER BY x DESC)",
    "array_agg(x ORDER BY n DESC LIMIT 2)",
    "string_agg(n, '+')",
    "approx_percentile(n, 0.5)",
];

/// The source `a`, the step `s` with these keys, and a sink for it.
fn pipeline(source: &str, step: &str) -> Plan {
    let text = format!(
        "name = 'p'; sinks.out = {{ type = 'kafka', input = 's', topic = 'out' }}; [sources.a]; topic = 'a'; \
         event_time = 't'; time_format = 'epoch_ms'; {source}; [steps.s]; input = 'a'; {step}"
    );
    compile(&text.replace("; ", "\n"))
}

fn columns(more: &[&str]) -> String {
    let each: Vec<_> = CALLS.iter().chain(more).enumerate().map(|(n, call)| format!("c{n} = \"{call}\"")).collect();
    format!("aggregate = {{ {} }}", each.join(", "))
}

#[derive(Clone)]
struct Event {
    group: u8,
    time: i64,
    n: &'static str,
    x: &'static str,
}

impl Event {
    fn random(random: &mut fastrand::Rng, time: i64) -> Self {
        let (n, x) = (random.choice(NUMBERS).unwrap(), random.choice(ODD_VALUES).unwrap());
        Self { group: random.u8(..2), time, n, x }
    }

    fn json(&self, id: usize) -> String {
        format!(r#"{{"id":{id},"g":{},"t":{},"n":{},"x":{}}}"#, self.group, self.time, self.n, self.x)
    }
}

type Fields = BTreeMap<String, String>;

/// The last result for each value of `key`, with the fields that start with `c` as they were written.
fn results(direct: &Direct<'_>, key: &str) -> BTreeMap<usize, Fields> {
    let lines = direct.lines.outputs.get("out").into_iter().flatten();
    let result = |line: &String| {
        let fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(line).unwrap();
        let calls = fields.iter().filter(|(name, _)| name.starts_with('c'));
        (fields[key].get().parse().unwrap(), calls.map(|(name, value)| (name.clone(), value.to_string())).collect())
    };
    lines.map(result).collect()
}

/// The aggregates of each list of events, from a step that takes nothing back.
fn recompute(lists: &[Vec<&Event>], columns: &str) -> BTreeMap<usize, Fields> {
    let plan =
        pipeline("out_of_orderness = '1h'", &format!("type = 'window'; size = '1h'; group_by = 'id'; {columns}"));
    let mut direct = Direct::new(&plan, &[1], 1, NOW);
    for (id, events) in lists.iter().enumerate() {
        events.iter().for_each(|event| direct.feed(FIRST, None, Some(event.json(id).as_bytes())));
    }
    direct.drain();
    results(&direct, "id")
}

fn stored_rows(direct: &mut Direct<'_>) -> usize {
    let stores = direct.offline.tasks.values_mut().flat_map(|task| task.stores());
    stores.map(|(_, store)| store.keys(&[], &[0xff], usize::MAX).len()).sum()
}

#[test]
fn trailing_gives_the_aggregates_of_what_each_record_sees() {
    let columns = columns(&["approx_count_distinct(x)"]);
    let reaches = [(Some(12), None), (None, Some(4)), (Some(12), Some(3)), (None, Some(1))];
    for (seed, (size, rows)) in reaches.into_iter().cycle().take(16).enumerate() {
        let (mut random, by_arrival) = (fastrand::Rng::with_seed(seed as u64), seed & 4 > 0);
        let mut keys = format!("type = 'trailing'; group_by = 'g'; {columns}");
        keys.extend(size.map(|size| format!("; size = '{size}ms'")));
        keys.extend(rows.map(|rows| format!("; rows = {rows}")));
        keys.extend(by_arrival.then_some("; order = 'arrival'"));
        let plan = pipeline("out_of_orderness = '20ms'", &keys);
        let mut direct = Direct::new(&plan, &[1], 2, NOW);
        if seed >= 8 {
            // Work then stops after nearly every step.
            direct.offline.env.batch = Batch::new(200);
        }
        let (mut events, mut clock) = (Vec::new(), 0);
        for id in 0..80 {
            clock += random.choice([0, 0, 1, 1, 1, 2, 3, 30]).unwrap();
            let time = clock + random.i64(0..20);
            events.push(Event::random(&mut random, time));
            direct.feed(FIRST, None, Some(events[id].json(id).as_bytes()));
            if random.u8(..8) == 0 {
                direct.restore();
            }
        }
        direct.drain();

        let seen_by = |(id, event): (usize, &Event)| {
            let is_seen = |(other_id, other): &(usize, &Event)| {
                other.group == event.group
                    && (other.time, *other_id) <= (event.time, id)
                    && size.is_none_or(|size| other.time > event.time - size)
                    && (!by_arrival || *other_id <= id)
            };
            let mut seen: Vec<_> = events.iter().enumerate().filter(is_seen).map(|(_, other)| other).collect();
            seen.sort_by_key(|other| other.time);
            seen.split_off(seen.len().saturating_sub(rows.unwrap_or(usize::MAX)))
        };
        let expected = recompute(&events.iter().enumerate().map(seen_by).collect::<Vec<_>>(), &columns);
        assert_eq!((direct.lines.outputs["out"].len(), expected.len()), (events.len(), events.len()), "seed {seed}");
        for (id, found) in results(&direct, "id") {
            assert_eq!(found, expected[&id], "seed {seed}, record {id}");
        }
        assert_eq!(stored_rows(&mut direct) == 0, size.is_some(), "seed {seed}: only a size forgets a group");
    }
}

#[test]
fn trailing_keeps_no_more_than_its_rows() {
    for order in ["event_time", "arrival"] {
        let keys = format!("type = 'trailing'; rows = 3; order = '{order}'; aggregate.c = 'max(t)'");
        let plan = pipeline("out_of_orderness = '2ms'", &keys);
        let mut direct = Direct::new(&plan, &[1], 1, NOW);
        for time in 0..300 {
            direct.feed(FIRST, None, Some(format!(r#"{{"t":{}}}"#, time ^ 1).as_bytes()));
            direct.commit();
        }
        assert!(stored_rows(&mut direct) < 16, "{order}");
    }
}

#[test]
fn trailing_goes_on_from_the_cells_of_the_first_release() {
    for order in ["event_time", "arrival"] {
        let step = "type = 'trailing'; size = '10ms'; aggregate.c = 'ARRAY[count(*), count(distinct x), max(x)]'";
        let plan = pipeline("out_of_orderness = '10ms'", &format!("{step}; order = '{order}'"));
        let mut direct = Direct::new(&plan, &[1], 1, NOW);
        let (_, store) = direct.offline.tasks.values_mut().find_map(|task| task.stores().next()).unwrap();
        // The record at 15 had been answered, though the watermark was not there yet.
        for (time, values) in [(5, &[1, 9][..]), (8, &[1]), (15, &[4])] {
            let key = |tag: u8| {
                let mut key = vec![tag];
                [1, time].into_iter().for_each(|part| key.put_sortable(part));
                key
            };
            let (mut cell, mut greatest) = (vec![values.len() as u8; 2], Vec::new());
            Value::Int(values[values.len() - 1]).write_exact(&mut greatest);
            cell.put_bytes(&greatest);
            store.put(&key(b'C'), &cell, Some(time));
            for value in values {
                let mut member = [key(b'M'), vec![0]].concat();
                Value::Int(*value).write_key(&mut member);
                store.put(&member, &[], Some(time));
            }
        }
        for (time, x) in [(16, 1), (13, 2), (19, 3)] {
            direct.restore();
            direct.feed(FIRST, None, Some(format!(r#"{{"t":{time},"x":{x}}}"#).as_bytes()));
        }
        direct.drain();
        let at_16 = if order == "arrival" { "[3,2,4]" } else { "[4,3,4]" };
        let found: Vec<_> = results(&direct, "t").into_values().flat_map(Fields::into_values).collect();
        assert_eq!(found, ["[4,3,9]", at_16, "[4,4,4]"], "{order}");
    }
}
