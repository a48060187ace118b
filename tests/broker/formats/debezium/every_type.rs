//! `config/debezium` on tables with every type that Debezium supports, through Kafka Connect's JSON and through Avro.

use std::fs;

use serde_json::Value;

use super::types::{AS_STRINGS, Array, CONFUSED, DEFINITIONS, LARGE, TYPES};
use super::{Debezium, dead_letters, example};
use crate::kit::{Kafka, PATIENCE, Pipeline, Postgres, Process, wait_until};

/// The id of a table's last change.
const LAST: usize = 9_999;

/// A column's type, and SQL for its values: the small ones, and a large one.
struct Column {
    kind: String,
    values: Vec<String>,
    large: Option<String>,
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Only the large values whose `is_marked` is among `marked` are included.
fn columns(types: &[(&str, Array, &[&str])], marked: &[bool]) -> Vec<Column> {
    let mut columns = Vec::new();
    for &(kind, array, texts) in types {
        let values: Vec<_> = texts.iter().map(|text| format!("{}::{kind}", literal(text))).collect();
        if array != Array::Unsupported {
            let null = if array == Array::WithoutNulls { "" } else { ", null" };
            let arrays = values.iter().map(|value| format!("array[{value}{null}]")).chain(["'{}'".into()]);
            // Where every array is large, the row is so wide that PostgreSQL moves even short ones out of it.
            let length = if marked == [true] { 2_100 } else { 100 };
            let large = format!("array_fill({}, array[{length}])", values[0]);
            let large = marked.contains(&(array == Array::Marked)).then_some(large);
            columns.push(Column { kind: format!("{kind}[]"), values: arrays.collect(), large });
        }
        columns.push(Column { kind: kind.into(), values, large: None });
    }
    for (kind, _, text) in LARGE.iter().filter(|(_, is_marked, _)| marked.contains(is_marked)) {
        columns.push(Column {
            kind: kind.to_string(),
            values: Vec::new(),
            large: Some(format!("({text})::text::{kind}")),
        });
    }
    columns
}

struct Table<'a> {
    postgres: &'a Postgres,
    name: &'static str,
    columns: Vec<Column>,
}

impl Table<'_> {
    fn column(&self, index: usize) -> String {
        let kind = self.columns[index].kind.replace("[]", "_array");
        format!("c{index}_{}", kind.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
    }

    fn list(&self, each: impl Fn(usize, &Column) -> String) -> String {
        self.columns.iter().enumerate().map(|(index, column)| each(index, column)).collect::<Vec<_>>().join(", ")
    }

    fn create(&self, settings: &str) {
        let (name, columns) = (self.name, self.list(|index, column| format!("{} {}", self.column(index), column.kind)));
        self.postgres.sql(&format!("create table {name} (id int primary key, revision int, {columns}); {settings}"));
        for (index, _) in self.columns.iter().enumerate().filter(|(_, column)| column.large.is_some()) {
            self.postgres.sql(&format!("alter table {name} alter {} set storage external", self.column(index)));
        }
        for suffix in ["", ".avro"] {
            Kafka::shared().create_topic(&format!("{}{suffix}", self.topic()), 1, &[]);
        }
    }

    fn topic(&self) -> String {
        format!("shop.public.{}", self.name)
    }

    /// The last row is all null.
    fn rows(&self) -> std::ops::RangeInclusive<usize> {
        0..=self.columns.iter().map(|column| column.values.len()).max().unwrap()
    }

    fn values(&self, row: usize) -> String {
        self.list(|_, column| column.values.get(row).map_or("null".into(), String::clone))
    }

    fn insert(&self, id: usize, values: &str) {
        self.postgres.sql(&format!("insert into {} values ({id}, 0, {values})", self.name));
    }

    fn insert_large(&self, id: usize) {
        self.insert(id, &self.list(|_, column| column.large.clone().unwrap_or("null".into())));
    }

    /// The ids from 0 get their values in the snapshot, those from 100 in an insert, and those from 200 in an update.
    fn fill(&self) {
        for row in self.rows() {
            self.insert(row, &self.values(row));
            self.insert(200 + row, &self.values(usize::from(row == 0)));
        }
        [300, 301].into_iter().for_each(|id| self.insert(id, &self.values(0)));
        [400, 401].into_iter().for_each(|id| self.insert_large(id));
    }

    fn change(&self) {
        let (name, columns) = (self.name, self.list(|index, _| self.column(index)));
        for row in self.rows() {
            self.insert(100 + row, &self.values(row));
            self.postgres
                .sql(&format!("update {name} set ({columns}) = ({}) where id = 200 + {row}", self.values(row)));
        }
        self.insert_large(402);
        self.postgres.sql(&format!(
            "delete from {name} where id in (300, 401); update {name} set id = 302 where id = 301;
             update {name} set revision = 1 where id >= 400"
        ));
    }

    fn wait_for_row(&self, id: usize, debezium: &mut Process) {
        let (kafka, key) = (Kafka::shared(), format!(r#""payload":{{"id":{id}}}}}"#));
        let has_sent =
            |topic: &str| kafka.read(topic).iter().any(|message| message.key_text().unwrap().ends_with(&key));
        let (avro, mut seen) = (format!("{}.avro", self.topic()), Vec::new());
        wait_until("Debezium to send the changes", PATIENCE, || {
            assert!(debezium.status().is_none(), "Debezium has ended:\n{}", debezium.log_tail());
            let offsets = kafka.offsets(&avro);
            offsets != std::mem::replace(&mut seen, offsets.clone()) && has_sent(&avro)
        });
    }

    /// The payloads of all changes.
    fn finish(&self, debezium: &mut Process) -> Vec<Value> {
        self.postgres.sql(&format!("insert into {} (id) values ({LAST})", self.name));
        self.wait_for_row(LAST, debezium);
        let messages = Kafka::shared().read(&self.topic());
        messages
            .iter()
            .filter(|message| message.value.is_some())
            .map(|message| message.json()["payload"].take())
            .collect()
    }

    /// Every cell of the mirror must have the text that it has in the source.
    fn mirror(&self, debezium: &Debezium, format: &str) {
        let (kafka, name, mirror) = (Kafka::shared(), self.name, format!("{}_by_{format}", self.name));
        self.postgres.sql(&format!("create table {mirror} (like {name} including indexes)"));
        let schema = debezium.folder.path().join(format!("{}.avsc", self.topic()));
        let (topic, reading) = match format {
            "avro" => (format!("{}.avro", self.topic()), format!("format = \"avro\"\nschema = {schema:?}")),
            _ => (self.topic(), format!("format = \"{format}\"")),
        };
        let text = fs::read_to_string(example()).unwrap().replace("shop.public.articles", &topic);
        let text = text.replace("format = \"connect_json\"", &reading).replace("articles_mirror", &mirror);
        let pipeline = debezium.supply(Pipeline::verbatim(&text.replace("articles-mirror", &mirror)));
        pipeline.run(&["--workers", "1", "--until-end"]).expect_exit(0);
        assert_eq!(dead_letters(kafka, &pipeline), [""; 0], "{mirror}");
        let cells = |table| format!("(select id, key, value from {table} row, each(hstore(row)))");
        let differences = self.postgres.sql(&format!(
            "select id, key, left(source.value, 80), left(mirror.value, 80)
             from {} source full join {} mirror using (id, key) where source.value is distinct from mirror.value",
            cells(name),
            cells(&mirror)
        ));
        assert!(differences.is_empty(), "{mirror} differs (id, column, source, mirror): {differences:?}");
        let report = pipeline.semel(&["audit"], &[], &[]).expect_exit(0).stdout();
        let rows = self.postgres.value(&format!("select count(*) from {name}"));
        assert!(report.contains(&format!("{rows} found, {rows} ")), "{report}");
    }
}

/// In the first two rows each column has two values that Debezium sends alike. The large ones are those that it does
/// not mark.
fn lossy_columns() -> Vec<Column> {
    let column = |kind: &str, values: [&str; 2]| Column {
        kind: kind.into(),
        values: values.map(Into::into).into(),
        large: None,
    };
    let unsupported = TYPES.iter().filter(|(_, array, _)| *array == Array::Unsupported).map(|(kind, _, texts)| {
        column(&format!("{kind}[]"), [&format!("array[{}::{kind}]", literal(texts[0])), "null"])
    });
    let confused = CONFUSED.iter().map(|&(kind, one, other)| column(kind, [one, other]));
    let large = columns(TYPES, &[false]).into_iter().filter(|column| column.large.is_some());
    confused.chain(unsupported).chain(large.map(|column| Column { values: Vec::new(), ..column })).collect()
}

fn update_of(changes: &[Value], id: usize) -> &Value {
    &changes.iter().find(|change| change["op"] == "u" && change["after"]["id"] == id).expect("an update")["after"]
}

#[test]
fn every_type_arrives_with_the_default_settings_or_is_shown_to_be_lost_by_debezium() {
    let debezium = Debezium::new();
    let postgres = &debezium.postgres;
    postgres.sql(DEFINITIONS);
    let table = Table { postgres, name: "every_type", columns: columns(TYPES, &[true]) };
    let lossy = Table { postgres, name: "lossy", columns: lossy_columns() };
    // The small values must stay in their rows, however wide those are.
    table.create("alter table every_type set (toast_tuple_target = 8160)");
    lossy.create("alter table lossy set (toast_tuple_target = 128)");
    table.fill();
    let mut connector = debezium.capture("avro", &["table.include.list=public.every_type,public.lossy"]);
    table.wait_for_row(401, &mut connector);
    table.change();
    [0, 1].into_iter().for_each(|row| lossy.insert(row, &lossy.values(row)));
    lossy.insert_large(400);
    postgres.sql("update lossy set revision = 1 where id = 400");
    let (changes, losses) = (table.finish(&mut connector), lossy.finish(&mut connector));
    connector.kill();

    table.mirror(&debezium, "connect_json");
    table.mirror(&debezium, "avro");

    let inserted = &changes.iter().find(|change| change["after"]["id"] == 402).unwrap()["after"];
    for (index, _) in table.columns.iter().enumerate().filter(|(_, column)| column.large.is_some()) {
        let name = table.column(index);
        assert!(update_of(&changes, 402)[&name] != inserted[&name], "{name} had no placeholder");
    }
    for (index, column) in lossy.columns.iter().enumerate() {
        let name = lossy.column(index);
        if column.large.is_some() {
            assert!(!losses[2]["after"][&name].is_null(), "{name} was never sent");
            assert_eq!(update_of(&losses, 400)[&name], Value::Null, "{name}");
        } else {
            assert_eq!(
                postgres.value(&format!("select count(distinct row({name})::text) from lossy where id < 2")),
                "2"
            );
            assert_eq!(losses[0]["after"][&name], losses[1]["after"][&name], "{name}");
        }
    }
}

#[test]
fn the_settings_in_the_manual_keep_every_large_value_and_every_number() {
    let debezium = Debezium::new();
    let postgres = &debezium.postgres;
    postgres.sql(DEFINITIONS);
    let table = Table { postgres, name: "whole", columns: columns(&[TYPES, AS_STRINGS].concat(), &[true, false]) };
    table.create("alter table whole replica identity full");
    table.fill();
    let settings = ["table.include.list=public.whole", "decimal.handling.mode=string", "interval.handling.mode=string"];
    let mut connector = debezium.capture("avro", &settings);
    table.wait_for_row(401, &mut connector);
    table.change();
    postgres.sql("update whole set id = 403 where id = 402");
    table.finish(&mut connector);
    connector.kill();

    table.mirror(&debezium, "connect_json");
    table.mirror(&debezium, "avro");
}
