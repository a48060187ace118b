//! A JSON Schema of the pipeline file, for editors.

use serde_json::{Map, Value, json};

use super::keys::{Absent, Form, Keys};

pub fn schema(top: &Keys) -> Value {
    let mut schema = table(top);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A semel pipeline".into();
    schema
}

fn table(keys: &Keys) -> Value {
    let (mut properties, mut required, mut meaning) = (Map::new(), Vec::new(), "");
    for row in keys.rows() {
        meaning = if row.meaning.is_empty() { meaning } else { row.meaning.trim() };
        let named = |each: Value| json!({ "type": "object", "additionalProperties": each });
        let mut property = match row.form {
            Form::Value | Form::Link(_) => scalar(row.absent, meaning),
            Form::Table(keys) => table(keys),
            Form::List(keys) => json!({ "anyOf": [{ "type": "array", "items": table(keys) }, table(keys)] }),
            Form::Named(keys) => named(table(keys)),
            Form::Typed(types) => named(json!({ "anyOf": types().into_iter().map(typed).collect::<Vec<_>>() })),
        };
        property["description"] = match row.absent {
            Absent::Required(_) | Absent::Means("") => meaning.into(),
            Absent::Default(toml) => format!("{meaning} Default: `{toml}`.").into(),
            Absent::Means(words) => format!("{meaning} Default: {words}.").into(),
        };
        required.extend(matches!(row.absent, Absent::Required(_)).then(|| row.name()));
        properties.insert(row.name().into(), property);
    }
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// Any value may be a string, so that a variable can supply it. `semel check` judges what is in one.
fn scalar(absent: Absent, meaning: &str) -> Value {
    let literal = |text: &str| serde_json::from_str::<Value>(text).ok();
    let mut schema = match if let Absent::Default(toml) = absent { literal(toml) } else { None } {
        Some(Value::Bool(truth)) => json!({ "type": ["boolean", "string"], "default": truth }),
        Some(Value::Number(number)) => json!({ "type": ["integer", "string"], "default": number }),
        // A duration or a size, which needs its unit.
        Some(Value::String(text)) if text.starts_with(char::is_numeric) => json!({ "type": "string", "default": text }),
        Some(Value::String(text)) => json!({ "type": ["string", "integer"], "default": text }),
        _ => json!({}),
    };
    let in_backticks = meaning.split('`').skip(1).step_by(2);
    let examples: Vec<_> = in_backticks.filter_map(literal).filter(Value::is_string).collect();
    if !examples.is_empty() {
        schema["examples"] = examples.into();
    }
    schema
}

fn typed((word, keys): (&str, &Keys)) -> Value {
    let any_case: String = word.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect();
    let mut choice = table(keys);
    choice["title"] = keys.title.into();
    choice["properties"]["type"] =
        json!({ "type": "string", "anyOf": [{ "const": word }, { "pattern": format!(r"^{any_case}$|\$\{{") }] });
    choice
}
