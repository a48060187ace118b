//! The JSON Schema accepts what `check` accepts.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use super::reference::tables;
use semel::plan::TOP;

fn schema() -> Value {
    semel::config::schema::schema(&TOP)
}

/// As much of JSON Schema as [`schema`] uses.
fn accepts(schema: &Value, value: &toml::Value) -> bool {
    let kind = match value.type_str() {
        "table" => "object",
        "datetime" => "string",
        other => other,
    };
    let matches = |pattern: &Value| regex::Regex::new(pattern.as_str().unwrap()).unwrap();
    let member = |name: &str| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
    let required = schema["required"].as_array().into_iter().flatten();
    *schema != false
        && schema.get("type").is_none_or(|types| types.to_string().contains(kind))
        && schema.get("const").is_none_or(|word| word.as_str() == value.as_str())
        && schema.get("pattern").is_none_or(|pattern| matches(pattern).is_match(value.as_str().unwrap_or_default()))
        && schema["anyOf"].as_array().is_none_or(|choices| choices.iter().any(|choice| accepts(choice, value)))
        && value.as_array().into_iter().flatten().all(|element| accepts(&schema["items"], element))
        && value.as_table().into_iter().flatten().all(|(name, value)| accepts(member(name), value))
        && required.into_iter().all(|name| value.get(name.as_str().unwrap()).is_some())
}

fn accepts_text(text: &str) -> bool {
    accepts(&schema(), &toml::Value::Table(text.parse().unwrap()))
}

fn key_sets<'a>(schema: &'a Value, found: &mut BTreeSet<BTreeSet<&'a str>>) {
    if let Some(properties) = schema["properties"].as_object() {
        found.insert(properties.keys().map(String::as_str).collect());
        properties.values().for_each(|inner| key_sets(inner, found));
    }
    let inner = ["items", "additionalProperties"].into_iter().filter_map(|name| schema.get(name));
    inner.chain(schema["anyOf"].as_array().into_iter().flatten()).for_each(|inner| key_sets(inner, found));
}

#[test]
fn every_table_has_its_place_and_exactly_its_keys() {
    let (schema, mut found) = (schema(), BTreeSet::new());
    key_sets(&schema, &mut found);
    assert_eq!(found, tables(&TOP).iter().map(|keys| keys.names().collect()).collect());
    let interval = &schema["properties"]["runtime"]["properties"]["commit_interval"];
    assert_eq!(interval["default"], "100ms");
    assert!(interval["description"].as_str().unwrap().contains("transaction"));
}

#[test]
fn valid_files_are_accepted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["config", "tests/cases"].into_iter().flat_map(|name| root.join(name).read_dir().unwrap());
    let files = folders.map(|entry| entry.unwrap().path().join("pipeline.toml")).filter(|path| path.exists());
    for path in files.chain([root.join("tests/plan/everything.toml"), root.join("src/cli/starter.toml")]) {
        assert!(accepts_text(&std::fs::read_to_string(&path).unwrap()), "{}", path.display());
    }
}

#[test]
fn slips_are_refused() {
    let starter = include_str!("../../src/cli/starter.toml");
    let slips = [("retention =", "retension ="), ("\"dedup\"", "\"window\""), ("\"5s\"", "5"), ("\nname =", "\n#")];
    for (right, wrong) in slips {
        assert!(!accepts_text(&starter.replacen(right, wrong, 1)), "{wrong}");
    }
}
