//! Compares what came out with what the reference expects.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Deserialize;

use super::pipeline::{Kind, STEPS, Sink, SinkKey, Stream, Target};
use super::{End, Job, Raises, reference};
use crate::Outputs;
use semel::plan::DEAD_LETTERS;

#[derive(Deserialize)]
struct DeadLetter {
    reason: String,
    component: String,
    value: String,
}

impl Job {
    /// Whether the reference can tell which windows are open before a drain. Steps that run in place and idle
    /// partitions each have a watermark of their own, and it follows none for a changelog.
    pub fn has_one_watermark(&self) -> bool {
        let has_window = self.pipeline.has(|kind| matches!(kind, Kind::Window(..)));
        !self.pipeline.partitioned
            && self.pipeline.idleness.is_none()
            && !(self.pipeline.changelog.is_some() && has_window)
    }

    /// Panics unless the outputs are right for the whole input.
    pub fn check(&self, outputs: &Outputs, raises: &Raises, end: End) {
        let expected = reference::expected(self, raises, end, outputs);
        let lines = |sink: &str| outputs.get(sink).map_or(&[][..], Vec::as_slice);
        for (sink, expected) in self.pipeline.sinks.iter().zip(expected.sinks) {
            let found = match sink.input {
                _ if sink.key.is_some() => last_rows(sink, lines(&sink.name)),
                Stream::Step(step) if self.pipeline.revises(sink.input) => {
                    last_revisions(self.pipeline.steps[step].kind, lines(&sink.name))
                }
                _ => lines(&sink.name).to_vec(),
            };
            assert_same(&sink.name, found, expected);
        }
        let letters = lines(DEAD_LETTERS).iter().map(|line| serde_json::from_str::<DeadLetter>(line).unwrap());
        let mut found: Vec<_> = letters.map(|letter| [letter.reason, letter.component, letter.value]).collect();
        // A row that was bad and has since been replaced has a letter too, and a row may come to a step many times.
        let mut due: Vec<_> = expected.dead_letters.iter().collect();
        found.retain(|letter| {
            let step = STEPS.iter().position(|name| *name == letter[1]).map(|step| &self.pipeline.steps[step]);
            let is_bad_row =
                step.filter(|step| self.pipeline.is_table(step.inputs[0])).is_some_and(|step| match step.kind {
                    Kind::Explode(_) => !letter[2].contains(r#""items":["#),
                    _ => letter[2].contains(r#""v":"x""#),
                });
            !is_bad_row || due.iter().position(|due| *due == letter).map(|index| due.swap_remove(index)).is_some()
        });
        assert_same(DEAD_LETTERS, found, expected.dead_letters);
    }
}

/// What a keyed sink holds in the end, with every `revision` at 0.
fn last_rows(sink: &Sink, lines: &[String]) -> Vec<String> {
    let mut rows: BTreeMap<String, BTreeMap<&str, &str>> = BTreeMap::new();
    for line in lines {
        let (mut key, value) = line.split_once('\t').map(|(key, value)| (key.to_owned(), value)).unwrap();
        if let Some(SinkKey::Field(field)) = sink.key.filter(|_| sink.target != Target::Kafka) {
            key = serde_json::from_str::<serde_json::Value>(&key).unwrap()[field].to_string();
        }
        let window = value.split(',').next().filter(|_| sink.key == Some(SinkKey::OwnAndWindow));
        match value {
            "" => _ = rows.remove(&key),
            _ => _ = rows.entry(key).or_default().insert(window.unwrap_or_default(), value),
        }
    }
    let unnumbered = |row: &str| {
        let mut parts = row.split("\"revision\":");
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |row, rest| row + "\"revision\":0" + rest.trim_start_matches(|c: char| c.is_ascii_digit()))
    };
    rows.into_values().flat_map(BTreeMap::into_values).map(unnumbered).collect()
}

/// Keeps the last result of each group and window, once those before it are seen to be in order and not repeated.
fn last_revisions(kind: Kind, lines: &[String]) -> Vec<String> {
    let mut groups: BTreeMap<&str, (u64, String)> = BTreeMap::new();
    for line in lines {
        let (group, aggregates) = line.split_once("\"n\":").unwrap();
        let (seen, last) = groups.entry(group).or_default();
        last.clone_from(line);
        match kind {
            Kind::Window(..) => {
                let revision = format!("\"revision\":{seen}");
                assert!(line.contains(&revision), "{line} came where {revision} was due");
                *last = line.replace(&revision, "\"revision\":0");
                *seen += 1;
            }
            Kind::Totals { retention: None, .. } => {
                let count = aggregates.split(',').next().unwrap().parse().unwrap();
                assert!(count > *seen, "{line} came after a count of {seen}");
                *seen = count;
            }
            _ => {}
        }
    }
    groups.into_values().map(|(_, last)| last).collect()
}

fn assert_same<T: Ord + Debug>(sink: &str, mut found: Vec<T>, mut expected: Vec<T>) {
    found.sort_unstable();
    expected.sort_unstable();
    if found != expected {
        let mut surplus = BTreeMap::new();
        for (values, sign) in [(&found, 1), (&expected, -1)] {
            values.iter().for_each(|value| *surplus.entry(value).or_insert(0) += sign);
        }
        let wrong = surplus.iter().filter(|(_, count)| **count != 0).take(12);
        let report: Vec<_> = wrong.map(|(value, count)| format!("{count:+} {value:?}").replace('\\', "")).collect();
        panic!("{sink} has {} values and should have {}:\n{}", found.len(), expected.len(), report.join("\n"));
    }
}
