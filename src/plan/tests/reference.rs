//! The manual, the examples and the compiler agree.

use std::collections::BTreeSet;
use std::path::Path;

use super::{EVERYTHING, compile_with, report};
use crate::config::keys;
use crate::plan::Purpose;
use crate::plan::read::properties::REFUSED;

const REFERENCE: &str = include_str!("../../../docs/reference.md");

/// The words in backticks in the first column of the table that follows `heading`.
fn first_column(heading: &str) -> BTreeSet<&'static str> {
    let is_heading = |line: &str| line.trim_start_matches('#').trim().replace('`', "").eq_ignore_ascii_case(heading);
    let section = REFERENCE.lines().skip_while(|line| !(line.starts_with('#') && is_heading(line)));
    let rows = section.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).collect()
}

#[test]
fn the_reference_lists_exactly_the_keys_that_are_accepted() {
    for table in keys::ALL {
        assert_eq!(first_column(table.title), table.names().collect(), "{}", table.title);
    }
}

#[test]
fn the_reference_lists_exactly_the_properties_that_are_refused() {
    let refused = REFUSED.iter().flat_map(|refusal| refusal.names).copied();
    assert_eq!(first_column("[kafka.properties]"), refused.collect());
}

#[test]
fn the_pipeline_in_the_reference_compiles() {
    let example = REFERENCE.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    assert_eq!(report(&compile_with(example, &[], Purpose::Connect)), "");
}

#[test]
fn no_key_is_accepted_and_then_ignored() {
    // A file has one SASL mechanism, so the keys of the others are tried in `security`.
    let mut tried = BTreeSet::from(["tls", "sasl", "username", "password"]);
    for (index, line) in EVERYTHING.lines().enumerate() {
        let Some((key, _)) = line.split_once(" = ") else {
            tried.extend(line.trim_matches(['[', ']']).split('.').next());
            continue;
        };
        let mut lines: Vec<_> = EVERYTHING.lines().map(str::to_owned).collect();
        lines[index] = format!("{key} = [[]]");
        let compiled = compile_with(lines.join("\n"), &[], Purpose::Connect);
        assert!(matches!(&compiled.problems[..], [only] if only.line == index + 1), "{line}\n{}", report(&compiled));
        tried.insert(key);
    }
    let untried: Vec<_> = keys::ALL.iter().flat_map(|table| table.names()).filter(|key| !tried.contains(key)).collect();
    assert!(untried.is_empty(), "add these to everything.toml: {untried:?}");
}

#[test]
fn examples_and_golden_cases_compile_without_a_warning() {
    for (folder, purpose) in [("config", Purpose::Connect), ("tests/cases", Purpose::Offline)] {
        let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
        assert!(!folders.is_empty(), "{folder} is empty");
        for path in folders.iter().map(|folder| folder.join("pipeline.toml")) {
            assert_eq!(report(&compile_with(std::fs::read(&path).unwrap(), &[], purpose)), "", "{}", path.display());
        }
    }
}
