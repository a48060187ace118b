//! A JSON Schema of the pipeline file, for editors.
//!
//! The keys are those of [`keys::ALL`], and each table's title says where it goes. Descriptions, defaults and what is
//! required come from the tables of the reference. So a new key needs nothing here.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::keys::{self, Keys};

const REFERENCE: &str = include_str!("../../docs/reference.md");

pub fn schema() -> Value {
    let mut schema = table(&keys::TOP);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A semel pipeline".into();
    schema
}

/// The words in backticks.
fn code(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

/// The default and the meaning of each key, from the table under the heading `title`.
fn rows(title: &str) -> BTreeMap<&'static str, (&'static str, &'static str)> {
    let is_heading = |line: &str| line.trim_start_matches('#').trim().replace('`', "").eq_ignore_ascii_case(title);
    let section = REFERENCE.lines().skip_while(|line| !(line.starts_with('#') && is_heading(line)));
    let lines = section.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let mut rows = BTreeMap::new();
    for line in lines {
        let mut cells = line[1..].trim_end().trim_end_matches('|').splitn(3, '|').map(str::trim);
        let [names, default, meaning] = std::array::from_fn(|_| cells.next().unwrap_or_default());
        rows.extend(code(names).map(|name| (name, (default, meaning))));
    }
    rows
}

fn table(keys: &Keys) -> Value {
    let (rows, mut properties, mut required) = (rows(keys.title), Map::new(), Vec::new());
    for name in keys.names() {
        let (default, meaning) = rows.get(name).copied().unwrap_or_default();
        let mut property = nested(keys, name).unwrap_or_else(|| scalar(default, meaning));
        let description = match default {
            "required" | "" => meaning.to_owned(),
            _ => format!("{meaning} Default: {default}."),
        };
        if !description.is_empty() {
            property["description"] = description.trim().into();
        }
        required.extend((default == "required").then_some(name));
        properties.insert(name.into(), property);
    }
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// Any value may be a string, so that a variable can supply it. `semel check` judges what is in one.
fn scalar(default: &str, meaning: &str) -> Value {
    let literal = |text: &str| serde_json::from_str::<Value>(text).ok();
    let mut schema = match default.strip_prefix('`').and_then(|rest| literal(rest.strip_suffix('`')?)) {
        Some(Value::Bool(truth)) => json!({ "type": ["boolean", "string"], "default": truth }),
        Some(Value::Number(number)) => json!({ "type": ["integer", "string"], "default": number }),
        // A duration or a size, which needs its unit.
        Some(Value::String(text)) if text.starts_with(char::is_numeric) => json!({ "type": "string", "default": text }),
        Some(Value::String(text)) => json!({ "type": ["string", "integer"], "default": text }),
        _ => json!({}),
    };
    let examples: Vec<_> = code(meaning).filter_map(literal).filter(Value::is_string).collect();
    if !examples.is_empty() {
        schema["examples"] = examples.into();
    }
    schema
}

/// The schema of a key that holds tables with keys of their own.
fn nested(parent: &Keys, name: &str) -> Option<Value> {
    let named = |each: Value| json!({ "type": "object", "additionalProperties": each });
    let listed = |each: Value| json!({ "anyOf": [{ "type": "array", "items": each }, each] });
    let title = match (parent.title.strip_suffix(']'), name) {
        (Some(open), _) => format!("{open}.{name}]"),
        (_, "given") if parent.title == keys::TEST.title => return Some(listed(table(&keys::GIVEN))),
        _ if parent.title != keys::TOP.title => return None,
        (_, "topics") => return Some(named(table(&keys::TOPIC))),
        (_, "sources") => return Some(named(table(&keys::SOURCE))),
        (_, "steps") => return Some(named(typed(" step"))),
        (_, "sinks") => return Some(named(typed(" sink"))),
        (_, "tests") => return Some(listed(table(&keys::TEST))),
        _ => format!("[{name}]"),
    };
    keys::ALL.iter().find(|keys| keys.title == title).map(|keys| table(keys))
}

/// One of the tables with a title such as "a window step".
fn typed(noun: &str) -> Value {
    let choices = keys::ALL.iter().filter_map(|keys| {
        let word = keys.title.strip_suffix(noun)?.rsplit(' ').next()?;
        let any_case: String = word.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect();
        let mut choice = table(keys);
        choice["title"] = keys.title.into();
        choice["properties"]["type"] =
            json!({ "type": "string", "anyOf": [{ "const": word }, { "pattern": format!(r"^{any_case}$|\$\{{") }] });
        Some(choice)
    });
    json!({ "anyOf": choices.collect::<Vec<_>>() })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;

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
        assert_eq!(found, keys::ALL.iter().map(|keys| keys.names().collect()).collect(), "place it in `nested`");
        let interval = &schema["properties"]["runtime"]["properties"]["commit_interval"];
        assert_eq!(interval["default"], "100ms");
        assert!(interval["description"].as_str().unwrap().contains("transaction"));
    }

    #[test]
    fn valid_files_are_accepted() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folders = ["config", "tests/cases"].into_iter().flat_map(|name| root.join(name).read_dir().unwrap());
        let files = folders.map(|entry| entry.unwrap().path().join("pipeline.toml")).filter(|path| path.exists());
        for path in files.chain([root.join("src/plan/tests/everything.toml"), root.join("src/cli/starter.toml")]) {
            assert!(accepts_text(&std::fs::read_to_string(&path).unwrap()), "{}", path.display());
        }
    }

    #[test]
    fn slips_are_refused() {
        let starter = include_str!("../cli/starter.toml");
        let slips = [("retention =", "retension ="), ("\"dedup\"", "\"window\""), ("\"5s\"", "5"), ("\nname =", "\n#")];
        for (right, wrong) in slips {
            assert!(!accepts_text(&starter.replacen(right, wrong, 1)), "{wrong}");
        }
    }
}
