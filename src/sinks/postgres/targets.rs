//! The tables that one sink writes over one connection: its only one, or those that its rows choose.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::session::{Session, Trouble};
use super::spec::PostgresSink;
use super::table::Table;
use super::writer::Writer;
use super::{ledger, probe, row};
use crate::engine::rows::SinkRow;
use crate::sinks::heartbeat::Heartbeat;
use crate::sinks::names::Names;
use crate::worker::sink::Refusal;

/// Each open table holds statements on the server, so past this many they are opened anew.
const MAX_OPEN_TABLES: usize = 1_000;

pub struct Targets<'p> {
    names: Names<'p>,
    config: &'p PostgresSink,
    ledger: String,
    /// By the name of the table.
    writers: BTreeMap<String, Writer<'p>>,
    /// For each route that has been used, the name of its table. A sink with one table has only the route `None`.
    tables: BTreeMap<Option<String>, String>,
    /// The tables that the open transaction has seen to be as their writers know them.
    checked: BTreeSet<String>,
}

impl<'p> Targets<'p> {
    pub fn new(session: &Session, names: Names<'p>, config: &'p PostgresSink) -> Result<Self, Trouble> {
        let (ledger, (writers, tables, checked)) = (ledger::find(session, config)?, Default::default());
        Ok(Self { names, config, ledger, writers, tables, checked })
    }

    pub fn ledger(&self) -> &str {
        &self.ledger
    }

    /// Has each table looked at again before its next row, since it may have been altered.
    pub fn begin_transaction(&mut self) {
        self.checked.clear();
        if self.tables.len() > MAX_OPEN_TABLES {
            (self.writers, self.tables) = Default::default();
        }
    }

    /// Writes the rows from `first` on, and counts the fields that have no column. The refusals are in order.
    pub fn write(
        &mut self,
        session: &Session,
        (rows, first): (&[SinkRow<'_>], usize),
        left_out: &mut BTreeMap<String, u64>,
        heartbeat: &mut Heartbeat<'_>,
    ) -> Result<Vec<Refusal>, Trouble> {
        if self.config.table.route.is_none() {
            let table = self.open(session, None, heartbeat)??;
            return self.writers.get_mut(&table).expect("it is open").write(session, rows, first, left_out, heartbeat);
        }
        let (mut refusals, mut opened) = (Vec::new(), BTreeMap::new());
        for route in rows[first..].iter().map(row::route) {
            if let Entry::Vacant(entry) = opened.entry(route) {
                entry.insert(self.open(session, route, heartbeat)?);
            }
        }
        // Tables that a foreign key ties to others get their rows in order. Any other gets them all at once.
        let (mut tied, mut apart) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, row) in rows.iter().enumerate().skip(first) {
            match &opened[&row::route(row)] {
                Ok(table) if self.writers[table].table.has_foreign_keys => tied.push((table, index)),
                Ok(table) => apart.entry(table).or_default().push((table, index)),
                Err(_) if row.is_set_aside() => {}
                Err(why) if row.replay.is_none() && heartbeat.hold(row.position, why) => return Ok(Vec::new()),
                Err(why) => refusals.push((index, why.clone())),
            }
        }
        for run in tied.chunk_by(|one, other| one.0 == other.0).chain(apart.values().map(Vec::as_slice)) {
            let (writer, own) = (self.writers.get_mut(run[0].0), Vec::from_iter(run.iter().map(|(_, at)| rows[*at])));
            let refused = writer.expect("it is open").write(session, &own, 0, left_out, heartbeat)?;
            refusals.extend(refused.into_iter().map(|(at, why)| (run[at].1, why)));
        }
        refusals.sort();
        Ok(refusals)
    }

    /// Gives the name of a route's table, whose writer is then up to date, or why that table cannot be written.
    fn open(
        &mut self,
        session: &Session,
        route: Option<&str>,
        heartbeat: &mut Heartbeat<'_>,
    ) -> Result<Result<String, String>, Trouble> {
        if let Some(name) = self.tables.get(&route.map(Into::into)) {
            let signature = || Ok::<_, Trouble>(session.query(&Table::signature_query(name), heartbeat)?.concat());
            if self.checked.contains(name) || { signature }()?.concat() == self.writers[name].table.signature {
                self.checked.insert(name.clone());
                return Ok(Ok(name.clone()));
            }
        }
        let table = match route {
            None => Table::read(session, self.config, None)?,
            Some(route) => match self.probe(session, route)? {
                Ok(table) => table,
                Err(why) => return Ok(Err(why)),
            },
        };
        let name = table.name.clone();
        self.writers.insert(name.clone(), Writer::new((table, &self.ledger), self.names, self.config));
        self.tables.insert(route.map(Into::into), name.clone());
        self.checked.insert(name.clone());
        Ok(Ok(name))
    }

    /// Makes the checks that a sink's only table gets at the start, and leaves the transaction fit to go on.
    fn probe(&self, session: &Session, route: &str) -> Result<Result<Table, String>, Trouble> {
        session.ask("SAVEPOINT semel_probe")?;
        let table = Table::read(session, self.config, Some(route));
        let table = table
            .and_then(|table| probe::check_table(session, &table, self.config, &probe::user(session)?).map(|()| table));
        session.ask("ROLLBACK TO semel_probe; RELEASE semel_probe")?;
        // The message of a held task quotes this reason and ends with a `fix:` line of its own.
        Ok(table.map_err(|trouble| match trouble {
            Trouble::Unfit(why, fix) => format!("{why}; {fix}"),
            other => other.to_string(),
        }))
    }
}
