//! Every golden case again, through `run --drain` with two workers and two kills.

#[path = "../cases/case.rs"]
mod case;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use case::{Case, DEAD_LETTER, Object, Outputs};
use serde_json::json;
use toml::Table;

use crate::kit::{Kafka, PATIENCE, Pipeline, Postgres, Record, unique};

/// Where a sink's results are read back from.
enum Place {
    Topic {
        name: String,
        is_json: bool,
    },
    /// A table of `jsonb` columns, and those of them that some expected row leaves out.
    Table {
        name: String,
        optional: Vec<String>,
    },
    Folder(PathBuf),
}

impl Place {
    /// Makes a place, and points the sink at it.
    fn create(kafka: &Kafka, sink: &mut Table, expected: &[String], prefix: &str) -> Self {
        match sink["type"].as_str().unwrap() {
            "kafka" => {
                let name = rename_topic(sink, prefix);
                kafka.create_topic(&name, 1, &[]);
                Self::Topic { name, is_json: sink.get("format").is_none_or(|format| format.as_str() == Some("json")) }
            }
            "postgres" => {
                let rows: Vec<Object> = expected.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
                let key: Vec<String> = sink["primary_key"].clone().try_into().unwrap();
                let columns: BTreeSet<_> = rows.iter().flat_map(Object::keys).chain(&key).cloned().collect();
                let list = |names: Vec<&String>, kind| {
                    names.iter().map(|name| format!("{name:?}{kind}")).collect::<Vec<_>>().join(", ")
                };
                let (name, columns_sql, key_sql) =
                    (unique("case"), list(columns.iter().collect(), " jsonb"), list(key.iter().collect(), ""));
                Postgres::shared().sql(&format!("create table {name} ({columns_sql}, primary key ({key_sql}))"));
                sink.extend([("url".into(), Postgres::shared().url().into()), ("table".into(), name.clone().into())]);
                let optional = columns.into_iter().filter(|name| !rows.iter().all(|row| row.contains_key(name)));
                Self::Table { name, optional: optional.collect() }
            }
            _ => Self::Folder(sink["path"].as_str().unwrap().into()),
        }
    }

    /// The lines that `semel try` would write.
    fn read(&self, kafka: &Kafka, pipeline: &Pipeline, prefix: &str) -> Vec<String> {
        match self {
            Self::Topic { name, is_json } => {
                let texts = kafka.read(name).into_iter().map(|message| message.text().replace(prefix, ""));
                let is_json = |text: &str| *is_json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
                texts.map(|text| if is_json(&text) { text } else { json!(text).to_string() }).collect()
            }
            Self::Table { name, optional } => {
                let line = |row: Vec<String>| {
                    let mut row: Object = serde_json::from_str(&row[0]).unwrap();
                    row.retain(|name, value| value.get() != "null" || !optional.contains(name));
                    serde_json::to_string(&row).unwrap()
                };
                Postgres::shared().sql(&format!("select to_json({name}.*) from {name}")).into_iter().map(line).collect()
            }
            Self::Folder(path) => {
                let files = case::listing(&pipeline.dir().join(path)).into_iter();
                let texts =
                    files.filter(|path| path.extension().is_some_and(|end| end == "jsonl")).map(fs::read_to_string);
                texts.map(Result::unwrap).collect::<String>().lines().map(String::from).collect()
            }
        }
    }
}

fn rename_topic(entry: &mut Table, prefix: &str) -> String {
    let name = format!("{prefix}{}", entry["topic"].as_str().unwrap());
    entry["topic"] = name.clone().into();
    name
}

fn differences(kafka: &Kafka, case: &Case) -> String {
    let (mut file, prefix) =
        (fs::read_to_string(&case.pipeline).unwrap().parse::<Table>().unwrap(), unique("case") + "-");
    file.retain(|key, _| key != "name" && key != "kafka");
    for (source, entry) in file["sources"].as_table_mut().unwrap() {
        let topic = rename_topic(entry.as_table_mut().unwrap(), &prefix);
        let files: Vec<_> = case.inputs.iter().filter(|(name, _)| name == source).collect();
        kafka.create_topic(&topic, files.len().max(1), &[]);
        for (partition, (_, path)) in (0..).zip(files) {
            let lines = fs::read(path).unwrap();
            let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
            kafka.produce(&topic, lines.map(|line| Record::new(line).partition(partition)));
        }
    }
    let sinks = file["sinks"].as_table_mut().unwrap().iter_mut().map(|(name, sink)| {
        let expected = case.expected.get(name).map_or(&[][..], Vec::as_slice);
        (name.clone(), Place::create(kafka, sink.as_table_mut().unwrap(), expected, &prefix))
    });
    let sinks: Vec<_> = sinks.collect();
    let pipeline = Pipeline::new(kafka, &file.to_string());
    let flags = ["--drain", "--workers", "2"];
    for point in ["state-sent:2", "committed:2"] {
        pipeline.semel(&["run"], &flags, &[("SEMEL_CRASH_AT", point)]).wait(PATIENCE);
    }
    pipeline.run(&flags).expect_exit(0);

    let mut found: Outputs =
        sinks.into_iter().map(|(sink, place)| (sink, place.read(kafka, &pipeline, &prefix))).collect();
    let dead = kafka.read(&pipeline.dead_letter_topic()).into_iter().map(|message| {
        let (text, number) = (|name| message.header(name).unwrap(), |text: &str| text.parse::<i64>().unwrap());
        json!({"reason": text("semel.reason"), "component": text("semel.component"),
               "partition": number(text("semel.partition")), "offset": number(text("semel.offset"))})
        .to_string()
    });
    found.insert(DEAD_LETTER.into(), dead.collect());
    case.differences(&found)
}

#[test]
fn every_case_gives_its_answer_on_a_broker_through_kills() {
    let (cases, report) = (Mutex::new(Case::all()), Mutex::new(String::new()));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while let Some(case) = { cases.lock().unwrap().pop() } {
                    let found = differences(Kafka::shared(), &case);
                    *report.lock().unwrap() += &found;
                }
            });
        }
    });
    let report = report.into_inner().unwrap();
    assert!(report.is_empty(), "{report}");
}
