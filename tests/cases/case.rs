//! A golden case: a folder with a pipeline, its input, and the output that was worked out without running it.
//!
//! | File | Holds |
//! |---|---|
//! | `pipeline.toml` | The pipeline. |
//! | `input/SOURCE.jsonl`, `input/SOURCE.N.jsonl` | A source's one partition, or its partition N. |
//! | `expected/SINK.jsonl` | A sink's values, in any order. A sink with no file must stay empty. |
//! | `expected/dead-letter.jsonl` | The `reason`, `component`, `partition` and `offset` of each dead letter. |
//! | `last_per.toml` | `SINK = [fields]`: only the last value for these fields counts, less its `revision`, unless it was deleted. |

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;

pub const DEAD_LETTER: &str = "dead-letter";

/// The lines of each sink, and of the dead letters, in the order in which they came out.
pub type Outputs = BTreeMap<String, Vec<String>>;

pub type Object = BTreeMap<String, Box<RawValue>>;

pub struct Case {
    pub name: String,
    pub pipeline: PathBuf,
    /// Each source's partitions, in order.
    pub inputs: Vec<(String, PathBuf)>,
    pub expected: Outputs,
    last_per: BTreeMap<String, Vec<String>>,
}

pub fn listing(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn first_name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap().to_owned()
}

pub fn read_outputs(folder: &Path) -> Outputs {
    let lines = |path: &Path| fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    listing(folder).iter().map(|path| (first_name(path), lines(path))).collect()
}

impl Case {
    /// Those in `tests/cases`, or in the folder that `SEMEL_CASES` names.
    pub fn all() -> Vec<Self> {
        let own = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
        let root = std::env::var_os("SEMEL_CASES").map_or_else(own, PathBuf::from);
        let cases: Vec<_> = listing(&root).iter().filter(|path| path.is_dir()).map(|path| Self::read(path)).collect();
        assert!(!cases.is_empty(), "{} has no cases", root.display());
        cases
    }

    fn read(folder: &Path) -> Self {
        Self {
            name: first_name(folder),
            pipeline: folder.join("pipeline.toml"),
            inputs: listing(&folder.join("input")).into_iter().map(|path| (first_name(&path), path)).collect(),
            expected: read_outputs(&folder.join("expected")),
            last_per: toml::from_str(&fs::read_to_string(folder.join("last_per.toml")).unwrap_or_default()).unwrap(),
        }
    }

    /// A line for each value that is missing or should not be there.
    pub fn differences(&self, found: &Outputs) -> String {
        let mut surplus: BTreeMap<(&str, String), i64> = BTreeMap::new();
        for (outputs, sign) in [(&self.expected, -1), (found, 1)] {
            for (sink, lines) in outputs {
                for line in self.comparable(sink, lines) {
                    *surplus.entry((sink, line)).or_default() += sign;
                }
            }
        }
        let mut report = String::new();
        for ((sink, line), count) in surplus.into_iter().filter(|(_, count)| *count != 0) {
            let what = if count < 0 { "missing" } else { "unexpected" };
            report += &format!("{}: {sink}: {} {what}: {line}\n", self.name, count.abs());
        }
        report
    }

    fn comparable(&self, sink: &str, lines: &[String]) -> Vec<String> {
        let only = |line: &str, keep: &dyn Fn(&str) -> bool| {
            let mut object: Object = serde_json::from_str(line).unwrap();
            object.retain(|name, _| keep(name));
            canonical(&serde_json::to_string(&object).unwrap())
        };
        if sink == DEAD_LETTER {
            let keep = |name: &str| ["reason", "component", "partition", "offset"].contains(&name);
            return lines.iter().map(|line| only(line, &keep)).collect();
        }
        let Some(key) = self.last_per.get(sink) else { return lines.iter().map(|line| canonical(line)).collect() };
        let keyed = |line: &String| {
            let deleted = serde_json::from_str::<Object>(line).unwrap().remove("semel.delete");
            let row = deleted.as_ref().map_or(&**line, |row| row.get());
            let value = deleted.is_none().then(|| only(row, &|name| name != "revision"));
            (only(row, &|name| key.iter().any(|part| part == name)), value)
        };
        lines.iter().map(keyed).collect::<BTreeMap<_, _>>().into_values().flatten().collect()
    }
}

/// JSON with its fields sorted and no zeros at the end of a fraction. No number goes through a float.
fn canonical(json: &str) -> String {
    let json = json.trim();
    match json.as_bytes()[0] {
        b'{' => {
            let object: Object = serde_json::from_str(json).unwrap();
            let fields: Vec<_> =
                object.iter().map(|(name, value)| format!("{name:?}:{}", canonical(value.get()))).collect();
            format!("{{{}}}", fields.join(","))
        }
        b'[' => {
            let array: Vec<Box<RawValue>> = serde_json::from_str(json).unwrap();
            format!("[{}]", array.iter().map(|value| canonical(value.get())).collect::<Vec<_>>().join(","))
        }
        b'"' => format!("{:?}", serde_json::from_str::<String>(json).unwrap()),
        _ if json.contains('.') && !json.contains(['e', 'E']) => {
            json.trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => json.into(),
    }
}
