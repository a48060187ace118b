//! The `postgres` sink.
//!
//! [`two_phase`] and [`outbox`] are its two ways to be exactly once. Both work through a [`database`], whose
//! [`writer`] turns rows into [`cells`] for the columns of the [`table`] and sends them with [`statements`].

mod cells;
mod database;
mod geometry;
mod inspector;
mod ledger;
mod outbox;
mod probe;
mod session;
mod statements;
mod table;
mod two_phase;
mod unchanged;
mod url;
mod values;
mod writer;

use super::names::Names;
use crate::plan::sink::PostgresSink;
use crate::worker::sink::Sink;
use database::Database;
pub use inspector::{Inspector, Value};
pub use probe::probe;

pub fn open<'p>(names: Names<'p>, config: &'p PostgresSink, transaction_timeout: i64) -> Box<dyn Sink + 'p> {
    let database = Database::new(names, config, transaction_timeout);
    if config.outbox { Box::new(outbox::Outbox::new(database)) } else { Box::new(two_phase::TwoPhase::new(database)) }
}

/// Text as a SQL string, whatever `standard_conforming_strings` says. Values from records go as parameters instead.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
