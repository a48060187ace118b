//! Sources with a `changelog`, on what a file of JSON lines cannot hold: Kafka keys, tombstones and any interleaving.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use serde_json::{Value, json};

use super::direct::{Direct, NOW};
use crate::compile;
use semel::engine::TaskId;
use semel::engine::batch::{Message, Topic};
use semel::engine::rows::SinkRow;
use semel::plan::{Plan, SinkId};
use semel::worker::Failure;

const PARTITIONS: usize = 3;
const UNCHANGED: &str = "__debezium_unavailable_value";

/// A source `a`, with these further keys, straight into a topic.
fn pipeline(keys: &str) -> Plan {
    compile(&format!(
        "name = 'p'\nsinks.out = {{ type = 'kafka', input = 'a', topic = 'out' }}\nsources.a = {{ topic = 'a', {keys} }}"
    ))
}

/// The sink's topic once it is compacted, and all that was written to it.
#[derive(Default)]
struct Mirror {
    rows: BTreeMap<Vec<u8>, Value>,
    written: Vec<Value>,
    dead_letters: usize,
}

impl semel::offline::Results for Mirror {
    fn message(&mut self, message: &Message<'_>) -> Result<(), Failure> {
        if message.topic == Topic::DeadLetter {
            self.dead_letters += 1;
            return Ok(());
        }
        let key = message.key.expect("a row has a key").to_vec();
        let row = message.value.map_or(Value::Null, |row| serde_json::from_slice(row).unwrap());
        self.written.push(row.clone());
        _ = if row.is_null() { self.rows.remove(&key) } else { self.rows.insert(key, row) };
        Ok(())
    }

    fn row(&mut self, _: SinkId, _: &SinkRow<'_>) -> Result<(), Failure> {
        unreachable!("the only sink is a topic")
    }
}

struct Run<'p> {
    direct: Direct<'p>,
    mirror: Mirror,
}

impl<'p> Run<'p> {
    fn new(plan: &'p Plan) -> Self {
        Self { direct: Direct::new(plan, &[PARTITIONS as i32], 4, NOW), mirror: Mirror::default() }
    }

    /// A null value is a tombstone.
    fn feed(&mut self, partition: usize, key: Option<&str>, value: &Value) {
        let (task, text) = (TaskId { stage: 0, partition: partition as i32 }, value.to_string());
        self.direct.feed(task, key.map(str::as_bytes), (!value.is_null()).then_some(text.as_bytes()));
    }

    /// Commits and restores, and gives the rows in order of id.
    fn rows(&mut self) -> Value {
        self.direct.offline.settle(&mut self.mirror).unwrap();
        self.direct.restore();
        let mut rows: Vec<_> = self.mirror.rows.values().cloned().collect();
        rows.sort_by_key(|row| row["id"].as_i64());
        rows.into()
    }
}

/// A PostgreSQL table with the default replica identity, and what Debezium sends for it.
#[derive(Default)]
struct Database {
    rows: BTreeMap<usize, Value>,
    lsn: usize,
    /// The partition, the key and the value of each message.
    log: Vec<(usize, Option<String>, Value)>,
}

impl Database {
    fn send(&mut self, op: &str, id: usize, before: Value, after: Value) {
        let key = Some(json!({"schema": {"type": "struct"}, "payload": {"id": id}}).to_string());
        let value = json!({"op": op, "before": before, "after": after, "source": {"lsn": self.lsn}});
        self.log.push((id % PARTITIONS, key.clone(), value));
        if op == "d" {
            self.log.push((id % PARTITIONS, key, Value::Null));
        }
    }

    fn insert(&mut self, id: usize, seat: &Value) {
        let row = json!({"id": id, "seat": seat, "revision": self.lsn, "body": format!("long {}", self.lsn)});
        self.rows.insert(id, row.clone());
        self.send("c", id, Value::Null, row);
    }

    /// Debezium gives zero for a column that the log lacks and that cannot be null.
    fn delete(&mut self, id: usize) -> Value {
        self.send("d", id, json!({"id": id, "seat": 0, "revision": 0, "body": null}), Value::Null);
        self.rows.remove(&id).unwrap()
    }

    /// A row's `seat` is unique too, and is not in its Kafka key.
    fn change(&mut self, random: &mut Rng, ids: std::ops::Range<usize>) {
        self.lsn += 7;
        let (id, other, seat) = (random.usize(ids.clone()), random.usize(ids), json!(random.usize(0..12)));
        let is_free = self.rows.values().all(|row| row["seat"] != seat);
        let is_new = !self.rows.contains_key(&other);
        match (self.rows.get_mut(&id), random.usize(0..5)) {
            (None, _) if is_free => self.insert(id, &seat),
            (None, _) => {}
            (Some(_), 0) => drop(self.delete(id)),
            (Some(_), 1) if is_new => {
                let old = self.delete(id);
                self.insert(other, &old["seat"]);
            }
            (Some(row), kind) => {
                row["revision"] = self.lsn.into();
                let mut after = row.clone();
                match kind {
                    2 if is_free => (row["seat"], after["seat"]) = (seat.clone(), seat),
                    _ => after["body"] = UNCHANGED.into(),
                }
                self.send("u", id, Value::Null, after);
            }
        }
    }

    fn truncate(&mut self, partition: usize) {
        self.lsn += 7;
        self.rows.clear();
        self.log.push((partition, None, json!({"op": "t", "source": {"lsn": self.lsn}})));
    }
}

#[test]
fn a_debezium_table_ends_equal_to_its_database_and_never_goes_back() {
    for (primary_key, column) in [("", "id"), (", primary_key = 'id'", "id"), (", primary_key = 'seat'", "seat")] {
        let plan = pipeline(&format!("changelog = 'debezium'{primary_key}"));
        for seed in 0..100 {
            let (mut random, mut database, mut first_id) = (Rng::with_seed(seed), Database::default(), 0);
            for _ in 0..120 {
                match random.usize(0..40) {
                    0 => {
                        database.truncate(random.usize(0..PARTITIONS));
                        first_id += if column == "id" { 0 } else { 10 };
                    }
                    // A connector that starts again goes back to a change, never to the tombstone after one.
                    1 | 2 => {
                        let again = database.log[random.usize(0..=database.log.len())..].to_vec();
                        database.log.extend(again.into_iter().skip_while(|(.., value)| value.is_null()));
                    }
                    _ => database.change(&mut random, first_id..first_id + 10),
                }
            }
            let mut unread: [VecDeque<_>; PARTITIONS] = Default::default();
            database.log.iter().for_each(|message| unread[message.0].push_back(message));
            let mut run = Run::new(&plan);
            while unread.iter().any(|messages| !messages.is_empty()) {
                let messages = &mut unread[random.usize(0..PARTITIONS)];
                for (partition, key, value) in messages.drain(..messages.len().min(random.usize(1..30))) {
                    run.feed(*partition, key.as_deref(), value);
                }
                run.rows();
            }
            let what = format!("seed {seed}{primary_key}");
            assert_eq!(run.rows(), Value::from_iter(database.rows.into_values()), "{what}");
            assert_eq!(run.mirror.dead_letters, 0, "{what}");
            let mut revisions = BTreeMap::new();
            for row in run.mirror.written.iter().filter(|row| !row.is_null()) {
                let revision = row["revision"].as_i64();
                assert!(revisions.insert(row[column].as_i64(), revision).flatten() < revision, "{what}: {row}");
            }
        }
    }
}

#[test]
fn a_tombstone_deletes_where_compaction_has_taken_the_delete_before_it() {
    for primary_key in ["", ", primary_key = 'id'", ", primary_key = 'seat'"] {
        let plan = pipeline(&format!("changelog = 'debezium'{primary_key}"));
        let (mut run, key) = (Run::new(&plan), Some(r#"{"id":1}"#));
        run.feed(0, key, &json!({"op": "c", "after": {"id": 1, "seat": 5}, "source": {"lsn": 1}}));
        assert_eq!(run.rows(), json!([{"id": 1, "seat": 5}]));
        run.feed(0, key, &Value::Null);
        assert_eq!(run.rows(), json!([]), "{primary_key}");
    }
}

#[test]
fn rows_that_share_a_kafka_key_stay_apart() {
    let plan = pipeline("changelog = 'debezium', primary_key = 'id'");
    let mut run = Run::new(&plan);
    for (lsn, (op, id)) in [("c", 1), ("c", 2), ("c", 3), ("u", 1), ("u", 2), ("d", 3)].into_iter().enumerate() {
        let side = if op == "d" { "before" } else { "after" };
        run.feed(0, Some("shop"), &json!({"op": op, side: {"id": id, "n": lsn}, "source": {"lsn": lsn}}));
    }
    run.feed(0, Some("shop"), &Value::Null);
    assert_eq!(run.rows(), json!([{"id": 1, "n": 3}, {"id": 2, "n": 4}]));
}

#[test]
fn an_upsert_tombstone_deletes_the_rows_last_written_under_its_kafka_key() {
    let plan = pipeline("changelog = 'upsert', primary_key = 'id'");
    let mut run = Run::new(&plan);
    for (key, id) in [("a", 1), ("a", 2), ("a", 3), ("b", 3), ("b", 4)] {
        run.feed(0, Some(key), &json!({"id": id}));
    }
    assert_eq!(run.rows().as_array().unwrap().len(), 4);
    run.feed(0, Some("a"), &Value::Null);
    run.feed(0, Some("a"), &json!({"id": 5}));
    assert_eq!(run.rows(), json!([{"id": 3}, {"id": 4}, {"id": 5}]));
}

#[test]
fn by_default_the_kafka_key_tells_rows_apart_and_must_not_be_null() {
    let plan = pipeline("changelog = 'upsert'");
    let mut run = Run::new(&plan);
    for (key, value) in [("a", json!({"id": 1})), ("a", json!({"id": 2})), ("b", json!({"id": 3})), ("b", Value::Null)]
    {
        run.feed(0, Some(key), &value);
    }
    run.feed(0, None, &json!({"id": 4}));
    run.feed(0, None, &Value::Null);
    assert_eq!((run.rows(), run.mirror.dead_letters), (json!([{"id": 2}]), 2));
}

#[test]
fn a_row_that_has_moved_to_an_added_partition_ends_as_it_was_last_written() {
    let plan = pipeline("changelog = 'upsert'");
    for order in [[0, 1], [1, 0]] {
        let mut run = Run::new(&plan);
        for partition in order {
            let (task, row) = (TaskId { stage: 0, partition }, json!({"id": partition}).to_string());
            run.direct.feed_at(task, Some(b"a"), Some(row.as_bytes()), 1_000 - i64::from(partition));
            run.rows();
        }
        assert_eq!(run.rows(), json!([{"id": 0}]));
    }
}

#[test]
fn a_truncate_stops_when_the_transaction_is_full_and_goes_on_after_a_restore() {
    const ROWS: usize = 2_000;
    let plan = pipeline("changelog = 'debezium', primary_key = 'id'");
    let mut run = Run::new(&plan);
    (0..ROWS).for_each(|id| run.feed(1, None, &json!({"op": "c", "after": {"id": id}, "source": {"lsn": id}})));
    assert_eq!(run.rows().as_array().unwrap().len(), ROWS);
    run.feed(1, None, &json!({"op": "u", "after": {"id": 7}, "source": {"lsn": ROWS + 1}}));
    run.feed(0, None, &json!({"op": "t", "source": {"lsn": ROWS}}));
    run.direct.offline.env.batch.limit = 2_000;
    assert_eq!(run.rows(), json!([{"id": 7}]));
}
