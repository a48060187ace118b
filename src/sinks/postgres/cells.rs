//! Rows as text for the columns of a table.

use std::collections::BTreeMap;

use super::row;
use super::spec::PostgresSink;
use super::table::{self, Table};
use super::values;
use crate::config::wording::quoted;
use crate::engine::rows::SinkRow;
use crate::format::debezium::Placeholder;
use crate::model::json;

/// How many of the fields that have no column are counted by name.
const MAX_NOTED_FIELDS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cell {
    /// The record says nothing about the column.
    Missing,
    Null,
    /// Where its text starts and ends.
    Text(usize, usize),
}

/// Some rows, each with a cell for every column.
#[derive(Default)]
pub struct Grid {
    /// For each row, its index among those given to the sink, and whether it deletes.
    pub rows: Vec<(usize, bool)>,
    cells: Vec<Cell>,
    text: Vec<u8>,
    width: usize,
}

impl Grid {
    pub fn clear(&mut self, table: &Table) {
        self.rows.clear();
        self.cells.clear();
        self.text.clear();
        self.width = table.columns.len();
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[Cell] {
        &self.cells[row * self.width..][..self.width]
    }

    #[inline]
    pub fn text(&self, cell: Cell) -> Option<&[u8]> {
        if let Cell::Text(start, end) = cell { Some(&self.text[start..end]) } else { None }
    }
}

/// A field's name as the JSON spells it, its column, and whether the two are spelt alike.
#[derive(Default)]
struct Match {
    quoted: Vec<u8>,
    column: Option<(usize, bool)>,
    /// Where it is counted in [`Converter::left_out`], if it has no column.
    left_out: Option<usize>,
}

/// Fills a grid for one table.
pub struct Converter<'p> {
    config: &'p PostgresSink,
    unchanged: Option<Placeholder<'p>>,
    /// What was at each place in the last record. The next nearly always has the same names in the same order.
    matches: Vec<Match>,
    /// Each field with no column, and how many rows have had it since they were last counted.
    left_out: Vec<(String, u64)>,
    scratch: Vec<u8>,
}

impl<'p> Converter<'p> {
    pub fn new(config: &'p PostgresSink) -> Self {
        let unchanged = config.unchanged_value.as_deref().map(Placeholder::new);
        Self { config, unchanged, matches: Vec::new(), left_out: Vec::new(), scratch: Vec::new() }
    }

    /// Adds to `counts` the values that have had no column since the last call, by their fields' quoted names.
    pub fn count_left_out(&mut self, counts: &mut BTreeMap<String, u64>) {
        for (name, count) in self.left_out.iter_mut().filter(|(_, count)| *count > 0) {
            *counts.entry(name.clone()).or_default() += std::mem::take(count);
        }
    }

    /// Adds a row to the grid, or says why the table cannot take it.
    pub fn add(&mut self, table: &Table, index: usize, row: &SinkRow<'_>, grid: &mut Grid) -> Result<(), String> {
        let (start, deletes) = (grid.cells.len(), row.deletes());
        grid.cells.resize(start + grid.width, Cell::Missing);
        let mut scratch = std::mem::take(&mut self.scratch);
        let object = row::values(row, &mut scratch);
        let outcome = self.fill(table, object, deletes, &mut grid.cells[start..], &mut grid.text);
        self.scratch = scratch;
        match outcome {
            Ok(()) => grid.rows.push((index, deletes)),
            Err(_) => grid.cells.truncate(start),
        }
        outcome
    }

    fn fill(
        &mut self,
        table: &Table,
        object: &[u8],
        deletes: bool,
        cells: &mut [Cell],
        text: &mut Vec<u8>,
    ) -> Result<(), String> {
        if !json::is_object(object) {
            return Err("the record is not a JSON object; set the sink's `columns`".into());
        }
        for (place, (name, raw)) in json::raw_members(object).enumerate() {
            let Some((index, is_exact)) = self.column_of(table, place, name) else {
                if let Some(at) = self.matches[place].left_out.filter(|_| !deletes) {
                    self.left_out[at].1 += 1;
                }
                continue;
            };
            let column = &table.columns[index];
            if (!is_exact && cells[index] != Cell::Missing)
                || (deletes && !table.key.contains(&index))
                || self
                    .unchanged
                    .as_ref()
                    .is_some_and(|placeholder| placeholder.matches(raw, column.kind == values::Kind::Bytes))
            {
                continue;
            }
            if raw == b"null" {
                cells[index] = Cell::Null;
                continue;
            }
            let start = text.len();
            let write = if column.is_array { values::write_array } else { values::write };
            write(column.kind, raw, text).map_err(|why| format!("column {}: {why}", quoted(&column.name)))?;
            cells[index] = Cell::Text(start, text.len());
        }
        if let Some(&index) = table.key.iter().find(|&&index| !matches!(cells[index], Cell::Text(..))) {
            return Err(format!("the key column {} is null or missing", quoted(&table.columns[index].name)));
        }
        if cells.iter().all(|cell| *cell == Cell::Missing) {
            return Err(format!("the record has no field for any column of {}", table.name));
        }
        Ok(())
    }

    #[inline]
    fn column_of(&mut self, table: &Table, place: usize, quoted_name: &[u8]) -> Option<(usize, bool)> {
        if let Some(known) = self.matches.get(place).filter(|known| known.quoted == quoted_name) {
            return known.column;
        }
        let name = json::read_string(quoted_name);
        let column = table::find(&table.columns, &name).map(|index| (index, table.columns[index].name == name));
        let left_out = (column.is_none() && !self.config.is_delete_flag(&name)).then(|| self.counter_of(&name));
        if place == self.matches.len() {
            self.matches.push(Match::default());
        }
        let known = &mut self.matches[place];
        quoted_name.clone_into(&mut known.quoted);
        (known.column, known.left_out) = (column, left_out);
        column
    }

    /// Where a field with no column is counted. Past the limit, the names share one count.
    #[cold]
    fn counter_of(&mut self, name: &str) -> usize {
        let find = |name: &str| self.left_out.iter().position(|(known, _)| known == name);
        let name = Some(quoted(name)).filter(|name| self.left_out.len() < MAX_NOTED_FIELDS || find(name).is_some());
        let name = name.unwrap_or_else(|| "further fields".into());
        find(&name).unwrap_or_else(|| {
            self.left_out.push((name, 0));
            self.left_out.len() - 1
        })
    }
}
