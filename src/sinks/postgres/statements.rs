//! Cuts rows into runs that one statement can write, and words those statements.
//!
//! Runs keep the rows' order, and no row is merged with a later one for its key. So the table, its triggers and the
//! dead letters come out the same wherever the commits happen to fall.

use std::ops::Range;

use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cells::{Cell, Grid};
use super::identifier;
use super::table::Table;
use crate::model::json;

/// A shorter run is cheaper as an INSERT, which needs no round trip of its own.
const LEAST_COPY_ROWS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Copy,
    Insert,
    Upsert,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub verb: Verb,
    /// Indexes into the table's columns. Each is a parameter: an array of text, with an element for each row.
    pub columns: Vec<usize>,
}

pub fn runs(table: &Table, grid: &Grid, rows: Range<usize>) -> Vec<(Shape, Range<usize>)> {
    let has_key = !table.key.is_empty();
    // For an insert, a column with no default is null whether it is named or not.
    let optional: Vec<_> = (0..table.columns.len()).filter(|&at| has_key || table.columns[at].has_default).collect();
    let has = |row: usize, column: usize| grid.row(row)[column] != Cell::Missing;
    let key_of = |row: usize| {
        let texts = table.key.iter().map(|&column| grid.text(grid.row(row)[column]).unwrap_or_default());
        texts.fold(0, |hash, text| xxh3_64_with_seed(text, hash))
    };
    let (mut runs, mut keys, mut start) = (Vec::new(), HashSet::new(), rows.start);
    while start < rows.end {
        let deletes = grid.rows[start].1;
        keys.clear();
        let belongs = |&row: &usize| {
            grid.rows[row].1 == deletes
                && optional.iter().all(|&column| has(row, column) == has(start, column))
                && (!has_key || keys.insert(key_of(row)))
        };
        let length = (start..rows.end).take_while(belongs).count();
        let verb = match (has_key, deletes) {
            (true, true) => Verb::Delete,
            (true, false) => Verb::Upsert,
            _ if table.takes_copy && length >= LEAST_COPY_ROWS => Verb::Copy,
            _ => Verb::Insert,
        };
        let columns = (0..table.columns.len()).filter(|&at| has(start, at) || optional.binary_search(&at).is_err());
        runs.push((Shape { verb, columns: columns.collect() }, start..start + length));
        start += length;
    }
    runs
}

impl Shape {
    pub fn sql(&self, table: &Table) -> String {
        let name = |at: usize| identifier(&table.columns[at].name);
        let value = |at: usize| format!("given.v{at}::{}", table.columns[at].cast);
        let list = |columns: &[usize], each: &dyn Fn(usize) -> String, separator: &str| {
            columns.iter().map(|&at| each(at)).collect::<Vec<_>>().join(separator)
        };
        let (target, names) = (&table.name, list(&self.columns, &name, ", "));
        let parameters: Vec<_> = (1..=self.columns.len()).map(|number| format!("${number}::text[]")).collect();
        let aliases = list(&self.columns, &|at| format!("v{at}"), ", ");
        let given = format!("unnest({}) WITH ORDINALITY AS given({aliases}, place)", parameters.join(", "));
        let values = list(&self.columns, &value, ", ");
        let insert = format!("INSERT INTO {target} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {given}");
        let same_key = list(&table.key, &|at| format!("target.{} = {}", name(at), value(at)), " AND ");
        match self.verb {
            Verb::Copy => format!("COPY {target} ({names}) FROM STDIN"),
            Verb::Insert => insert,
            Verb::Delete => format!("DELETE FROM {target} AS target USING {given} WHERE {same_key}"),
            Verb::Upsert => {
                let is_updated = |at: &usize| !table.key.contains(at) && !table.columns[*at].is_identity;
                let others: Vec<_> = self.columns.iter().copied().filter(is_updated).collect();
                let action = match list(&others, &|at| format!("{0} = excluded.{0}", name(at)), ", ") {
                    updates if updates.is_empty() => "NOTHING".into(),
                    updates => format!("UPDATE SET {updates}"),
                };
                let conflict = format!("ON CONFLICT ({}) DO {action}", list(&table.key, &name, ", "));
                let lacks = |at: usize| table.columns[at].is_required && !self.columns.contains(&at);
                if !(0..table.columns.len()).any(lacks) {
                    return format!("{insert} {conflict}");
                }
                // NOT NULL is checked before any conflict is found, so only an UPDATE can leave such a column as it is.
                let found = match list(&others, &|at| format!("{} = {}", name(at), value(at)), ", ") {
                    updates if updates.is_empty() => {
                        format!("SELECT given.place FROM {target} target, {given} WHERE {same_key}")
                    }
                    updates => format!(
                        "UPDATE {target} AS target SET {updates} FROM {given} WHERE {same_key} RETURNING given.place"
                    ),
                };
                format!("WITH found AS ({found}) {insert} WHERE place NOT IN (SELECT place FROM found) {conflict}")
            }
        }
    }

    pub fn parameters<'a>(&self, grid: &'a Grid, rows: Range<usize>) -> Vec<Vec<Option<&'a str>>> {
        let text = |row: usize, column: usize| {
            grid.text(grid.row(row)[column]).map(|text| std::str::from_utf8(text).expect("JSON is UTF-8"))
        };
        self.columns.iter().map(|&column| rows.clone().map(|row| text(row, column)).collect()).collect()
    }

    /// The rows in COPY's text format.
    pub fn copy_data(&self, grid: &Grid, rows: Range<usize>) -> Vec<u8> {
        let mut data = Vec::new();
        for cells in rows.map(|row| grid.row(row)) {
            for &column in &self.columns {
                match grid.text(cells[column]) {
                    Some(text) => escape(text, &mut data),
                    None => data.extend_from_slice(b"\\N"),
                }
                data.push(b'\t');
            }
            data.pop();
            data.push(b'\n');
        }
        data
    }
}

#[inline]
fn escape(text: &[u8], out: &mut Vec<u8>) {
    let mut start = 0;
    loop {
        let at = json::find_special(text, start);
        out.extend_from_slice(&text[start..at]);
        match text.get(at) {
            None => return,
            Some(b'\\') => out.extend_from_slice(b"\\\\"),
            Some(b'\n') => out.extend_from_slice(b"\\n"),
            Some(b'\r') => out.extend_from_slice(b"\\r"),
            Some(b'\t') => out.extend_from_slice(b"\\t"),
            Some(&other) => out.push(other),
        }
        start = at + 1;
    }
}
