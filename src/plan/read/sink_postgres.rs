//! A sink with `type = "postgres"`.

use super::all;
use super::expression::{expression, split_path};
use super::sink::SinkDraft;
use crate::config::wording::suggest;
use crate::config::{Item, Table};
use crate::expr::Expr;
use crate::format::fields::Fields;
use crate::plan::sink::{PostgresSink, SinkKind, TableName};

pub fn read(table: &Table<'_>, fields: &mut Fields) -> Option<SinkKind> {
    let url = table.require("url", "\"${DATABASE_URL}\"").map(|item| url(&item.for_connection()).unwrap_or_default());
    let name = table.require("table", "\"orders\"").map(Item::for_connection).map(|item| {
        let (folded, exact) = item.parse("the name of a table", table_name).unwrap_or_default();
        TableName { written: item.written(), folded, exact }
    });
    let columns = table.get_or("columns", Vec::new(), |item| columns(item, fields));
    let primary_key = table.get_or("primary_key", Vec::new(), |item| primary_key(item, columns.as_deref()));
    let delete_when = table.optional("delete_when", |item| expression(item, fields));
    if let Some(item) = table.get("delete_when").filter(|_| !table.mentions("primary_key")) {
        item.error("delete_when needs a key to find the row by", "add primary_key, such as primary_key = [\"id\"]");
    }
    let unchanged_value = table.optional("unchanged_value", Item::text);
    let outbox = table.get_or("mode", false, |item| item.keyword("mode", &[("two_phase", false), ("outbox", true)]));
    Some(SinkKind::Postgres(PostgresSink {
        url: url?,
        folder: table.item.beside_file(""),
        table: name?,
        columns: columns?,
        primary_key: primary_key?,
        delete_when: delete_when?,
        unchanged_value: unchanged_value?,
        outbox: outbox?,
    }))
}

fn url(item: &Item<'_>) -> Option<String> {
    let url = item.text()?.trim().to_owned();
    if url.starts_with("postgres://") || url.starts_with("postgresql://") {
        return Some(url);
    }
    item.refuse("this is not a PostgreSQL URL", "write it as postgres://user:password@host:5432/database")
}

fn table_name(text: &str) -> Result<(Vec<String>, Vec<String>), (String, String)> {
    let fold = |(index, part): (usize, &str)| if index % 2 == 0 { part.to_ascii_lowercase() } else { part.to_owned() };
    let folded = text.split('"').enumerate().map(fold).collect::<Vec<_>>().join("\"");
    match (split_path(folded.trim()), split_path(text.trim())) {
        (Ok(folded), Ok(exact)) if exact.len() <= 2 && !text.contains('\0') => Ok((folded, exact)),
        _ => Err((
            "this is not the name of a table".into(),
            "write TABLE or SCHEMA.TABLE, with double quotes around a part that holds a dot".into(),
        )),
    }
}

fn columns(item: &Item<'_>, fields: &mut Fields) -> Option<Vec<(String, Expr)>> {
    let entries = item.entries()?;
    if entries.is_empty() {
        return item.refuse("there are no columns", "name some, or leave the key out to match fields by name");
    }
    all(entries.into_iter().map(|(name, item)| Some((name.to_owned(), expression(&item, fields)?))))
}

fn primary_key(item: &Item<'_>, columns: Option<&[(String, Expr)]>) -> Option<Vec<String>> {
    let columns = columns.unwrap_or_default().iter().map(|(name, _)| name.as_str());
    let mut seen = Vec::new();
    all(item.at_least_one("column")?.iter().map(|item| {
        let name = item.text()?;
        if columns.len() > 0 && !columns.clone().any(|column| column == name) {
            let fix = format!("add it there, or {}", suggest(&item.written(), columns.clone()));
            return item.refuse(format!("{} is not among this sink's columns", item.shown()), fix);
        }
        if seen.contains(&name) {
            return item.refuse(format!("{} is listed twice", item.shown()), "list it once");
        }
        seen.push(name.clone());
        Some(name)
    }))
}

/// Each sink prepares a transaction of its own. If two of one commit touched a row, the second would wait for ever.
pub fn check_shared_tables(sinks: &[SinkDraft<'_>]) {
    let two_phase = sinks.iter().filter_map(|draft| match &draft.kind {
        Some(SinkKind::Postgres(sink)) if !sink.outbox && !sink.url.is_empty() && !sink.table.exact.is_empty() => {
            Some((draft, sink))
        }
        _ => None,
    });
    let two_phase: Vec<_> = two_phase.collect();
    for (index, (draft, sink)) in two_phase.iter().enumerate() {
        let clashes = |other: &PostgresSink| {
            (&other.url, &other.table.folded) == (&sink.url, &sink.table.folded)
                && !(other.primary_key.is_empty() && sink.primary_key.is_empty())
        };
        if let Some((other, _)) = two_phase[..index].iter().find(|(_, other)| clashes(other)) {
            draft.item.error(
                format!("sinks.{} writes the same table, so each could wait for the other's rows", other.name),
                "make them one sink with a list as its input, or set mode = \"outbox\" on one",
            );
        }
    }
}
