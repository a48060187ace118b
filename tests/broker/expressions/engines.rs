//! Evaluates expressions through `semel try` and in PostgreSQL, and gives both answers in one notation.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::grammar::{Expression, Grammar};
use crate::kit::{PATIENCE, Pipeline, Postgres, unique};

/// JSON as `jsonb` writes it, or an error.
pub type Answer = Result<String, String>;

/// `shown` writes each type as semel does. Intervals are compared after `justify_hours`, as the manual says.
const FUNCTIONS: &str = r#"
    create collation unicode_bytes (lc_collate = 'C', lc_ctype = 'C.UTF-8');
    create function clock(at timestamp) returns text language plpgsql as $$ begin
        if at < '0001-01-01' then raise 'a year before 1'; end if;
        return regexp_replace(to_char(at, 'YYYY-MM-DD"T"HH24:MI:SS.US'), '000$', '');
    end $$;
    create function shown(anyelement) returns jsonb language sql as 'select to_jsonb($1)';
    create function shown(date) returns jsonb language sql as $$ select to_jsonb(split_part(clock($1), 'T', 1)) $$;
    create function shown(timestamp) returns jsonb language sql as 'select to_jsonb(clock($1))';
    create function shown(timestamptz) returns jsonb language sql as $$ select to_jsonb(clock($1::timestamp) || 'Z') $$;
    create function shown(interval) returns jsonb language sql
        as $$ select to_jsonb(replace(justify_hours($1)::text, '+', '')) $$;
    create function shown(bytea) returns jsonb language sql
        as $$ select to_jsonb(replace(encode($1, 'base64'), E'\n', '')) $$;
    create function answer(expression text, out value text, out error text) language plpgsql as $$ begin
        execute format('select coalesce(shown(v), ''null'') from (select %s as v from records) one', expression) into value;
    exception when others then
        error := sqlstate || ' ' || sqlerrm;
    end $$;
"#;

pub struct Engines {
    /// Starts each session.
    settings: String,
    record: String,
}

#[derive(Deserialize)]
struct Line {
    sink: String,
    value: Fields,
}

/// Of a result, or of a dead letter.
#[derive(Deserialize)]
struct Fields {
    v: Option<Box<RawValue>>,
    component: Option<String>,
    error: Option<String>,
}

impl Engines {
    pub fn new(grammar: &Grammar) -> Self {
        let schema = unique("expressions");
        let settings = format!("set search_path = {schema}; set timezone = 'UTC';");
        let columns: Vec<_> = grammar.fields.iter().map(|field| format!("{} {}", field.name, field.sql_type)).collect();
        let table = format!("create table records ({})", columns.join(", "));
        Postgres::shared().sql(&format!("create schema {schema}; {settings} {FUNCTIONS} {table}"));
        Self { settings, record: grammar.record() }
    }

    pub fn scalars(&self, expressions: &[Expression]) -> Vec<(Answer, Answer)> {
        self.both(expressions, ("map", "select"), std::slice::from_ref(&self.record))
    }

    pub fn aggregates(&self, expressions: &[Expression], records: &[String]) -> Vec<(Answer, Answer)> {
        self.both(expressions, ("aggregate", "aggregate"), records)
    }

    fn both(&self, expressions: &[Expression], step: (&str, &str), records: &[String]) -> Vec<(Answer, Answer)> {
        let ours: Vec<_> = expressions.chunks(400).flat_map(|chunk| semel(chunk, step, records)).collect();
        let values: Vec<_> = ours.iter().map(|answer| answer.as_deref().unwrap_or("null")).collect();
        // jsonb cannot hold a NUL character.
        let values = values.join(",").replace("\\u0000", "\\u2400");
        let written = Postgres::shared().sql(&format!("select jsonb_array_elements($json$[{values}]$json$)")).concat();
        let ours = ours.into_iter().zip(written).map(|(answer, written)| answer.map(|_| written));

        let texts = json!(expressions.iter().map(|expression| &expression.postgres).collect::<Vec<_>>());
        let theirs = Postgres::shared().sql(&format!(
            "{} truncate records; insert into records select * from jsonb_populate_recordset(null::records, $json$[{}]$json$);
             select a.value, a.error from jsonb_array_elements_text($json${texts}$json$) with ordinality e(sql, n), answer(sql) a
             order by n",
            self.settings,
            records.join(","),
        ));
        assert_eq!(theirs.len(), expressions.len());
        let theirs =
            theirs.into_iter().map(|row| if row[1] == "NULL" { Ok(row[0].clone()) } else { Err(row[1].clone()) });
        ours.zip(theirs).collect()
    }
}

/// Gives each expression a step and a sink of its own. Those that are refused are left out of a second run.
fn semel(expressions: &[Expression], (kind, key): (&str, &str), records: &[String]) -> Vec<Answer> {
    let mut answers = BTreeMap::<usize, Answer>::new();
    for _ in 0..2 {
        let mut file = String::from("name = \"compare\"\nsources.records = { topic = \"records\" }\n");
        for (index, expression) in expressions.iter().enumerate().filter(|(index, _)| !answers.contains_key(index)) {
            let text = json!(expression.semel.replace("${", "$${"));
            file +=
                &format!("steps.e{index} = {{ type = \"{kind}\", input = \"records\", {key} = {{ v = {text} }} }}\n");
            file += &format!("sinks.s{index} = {{ type = \"kafka\", input = \"e{index}\", topic = \"t{index}\" }}\n");
        }
        let pipeline = Pipeline::verbatim(&file);
        std::fs::write(pipeline.dir().join("records"), records.join("\n")).unwrap();
        let mut run = pipeline.semel(&["try"], &["--input", "records=records"], &[]);
        let code = run.wait(PATIENCE);
        if code == Some(2) {
            for (_, problem) in run.stderr().lines().filter_map(|line| line.split_once(": steps.e")) {
                let (index, problem) = problem.split_once('.').unwrap();
                answers.insert(index.parse().unwrap(), Err(problem.into()));
            }
            continue;
        }
        assert_eq!(code, Some(0));
        for line in run.stdout().lines() {
            let Line { sink, value } = serde_json::from_str(line).unwrap();
            let index = value.component.unwrap_or(sink)[1..].parse().unwrap();
            match value.error {
                Some(error) => _ = answers.insert(index, Err(error)),
                None => _ = answers.entry(index).or_insert(Ok(value.v.map_or("null".into(), |json| json.get().into()))),
            }
        }
        break;
    }
    assert_eq!(answers.len(), expressions.len(), "some expressions gave neither a result nor an error");
    answers.into_values().collect()
}
