//! Rows as text for the columns of a table.

use std::collections::BTreeSet;

use super::table::{self, Table};
use super::unchanged::Placeholder;
use super::values;
use crate::config::wording::quoted;
use crate::engine::outside::postgres;
use crate::engine::rows::SinkRow;
use crate::model::json;
use crate::plan::sink::PostgresSink;

/// How many of the fields that have no column are named in the log.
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
}

/// Fills a grid for one table.
pub struct Converter<'p> {
    sink: &'p str,
    unchanged: Option<Placeholder<'p>>,
    /// What was at each place in the last record. The next nearly always has the same names in the same order.
    matches: Vec<Match>,
    noted: BTreeSet<String>,
    scratch: Vec<u8>,
}

impl<'p> Converter<'p> {
    pub fn new(sink: &'p str, config: &'p PostgresSink) -> Self {
        let unchanged = config.unchanged_value.as_deref().map(Placeholder::new);
        Self { sink, unchanged, matches: Vec::new(), noted: BTreeSet::new(), scratch: Vec::new() }
    }

    /// Adds a row to the grid, or says why the table cannot take it.
    pub fn add(&mut self, table: &Table, index: usize, row: &SinkRow<'_>, grid: &mut Grid) -> Result<(), String> {
        let (start, deletes) = (grid.cells.len(), postgres::deletes(row));
        grid.cells.resize(start + grid.width, Cell::Missing);
        let mut scratch = std::mem::take(&mut self.scratch);
        let object = postgres::values(row, &mut scratch);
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
            let Some((index, is_exact)) = self.column_of(table, place, name) else { continue };
            let column = &table.columns[index];
            if (!is_exact && cells[index] != Cell::Missing)
                || (deletes && !table.key.contains(&index))
                || self.unchanged.as_ref().is_some_and(|placeholder| placeholder.matches(raw, column))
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
        if column.is_none() && self.noted.len() < MAX_NOTED_FIELDS && self.noted.insert(quoted(&name)) {
            tracing::info!("sink {}: {} has no column for the field {}", self.sink, table.name, quoted(&name));
        }
        if place == self.matches.len() {
            self.matches.push(Match::default());
        }
        let known = &mut self.matches[place];
        quoted_name.clone_into(&mut known.quoted);
        known.column = column;
        column
    }
}
