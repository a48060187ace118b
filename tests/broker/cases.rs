//! Every golden case again, through `run --drain` with two workers and two kills.

#[path = "../cases/case.rs"]
mod case;

use std::sync::Mutex;

use case::{Case, DEAD_LETTER, Outputs};
use serde_json::json;
use toml::Table;

use crate::kit::{Kafka, PATIENCE, Pipeline, Record, unique};

fn differences(kafka: &Kafka, case: &Case) -> String {
    let (mut file, prefix) =
        (std::fs::read_to_string(&case.pipeline).unwrap().parse::<Table>().unwrap(), unique("case") + "-");
    file.remove("name");
    let mut topics = |table: &str| -> Vec<(String, String)> {
        let entries = file[table].as_table_mut().unwrap().iter_mut();
        let renamed = entries.map(|(name, entry)| {
            entry["topic"] = format!("{prefix}{}", entry["topic"].as_str().unwrap()).into();
            (name.clone(), entry["topic"].as_str().unwrap().to_owned())
        });
        renamed.collect()
    };
    let (sources, sinks) = (topics("sources"), topics("sinks"));
    for (source, topic) in &sources {
        let files: Vec<_> = case.inputs.iter().filter(|(name, _)| name == source).collect();
        kafka.create_topic(topic, files.len().max(1), &[]);
        for (partition, (_, path)) in (0..).zip(files) {
            let lines = std::fs::read(path).unwrap();
            let lines = lines.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
            kafka.produce(topic, lines.map(|line| Record::new(line).partition(partition)));
        }
    }
    sinks.iter().for_each(|(_, topic)| kafka.create_topic(topic, 1, &[]));
    let pipeline = Pipeline::new(kafka, &file.to_string());
    let flags = ["--drain", "--workers", "2"];
    for point in ["state-sent:2", "committed:2"] {
        pipeline.semel(&["run"], &flags, &[("SEMEL_CRASH_AT", point)]).wait(PATIENCE);
    }
    pipeline.run(&flags).expect_exit(0);

    let mut found = Outputs::new();
    for (sink, topic) in sinks {
        // `try` writes text and bytes as JSON strings.
        let is_json = file["sinks"][&sink].get("format").is_none_or(|format| format.as_str() == Some("json"));
        let line = |message: &crate::kit::Message| {
            let text = message.text().replace(&prefix, "");
            if is_json && serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok() {
                text
            } else {
                json!(text).to_string()
            }
        };
        found.insert(sink, kafka.read(&topic).iter().map(line).collect());
    }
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
