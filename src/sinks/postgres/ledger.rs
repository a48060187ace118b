//! The table in which sinks note what they have written, in the same transaction as the rows.
//!
//! It lies in the schema of the sink's table. Every `writer` starts with the version of its layout.

use super::literal;
use super::session::{Session, Trouble};
use super::table::Table;
use crate::sinks::names::Names;
use crate::worker::sink::Owner;

/// Starts every `writer`, and so every handle and every id of a prepared transaction.
pub const PREFIX: &str = "semel1:";

/// What the names of a task's ledger rows start with.
pub fn task_prefix(names: &Names<'_>, owner: Owner<'_>) -> String {
    format!("{PREFIX}{}", names.task(owner, ':'))
}

pub fn name(table: &Table) -> String {
    format!("{}.semel_ledger", table.schema)
}

pub fn definition(table: &Table) -> String {
    format!("CREATE TABLE {} (writer text PRIMARY KEY, position bigint NOT NULL, detail text)", name(table))
}

/// The statement that sets a writer's position, and leaves its detail.
pub fn advance(table: &Table, writer: &str, position: i64) -> String {
    format!(
        "INSERT INTO {} (writer, position) VALUES ({}, {position}) \
         ON CONFLICT (writer) DO UPDATE SET position = excluded.position",
        name(table),
        literal(writer)
    )
}

/// Whether the committed ledger has got as far as `position`.
pub fn has_reached(session: &Session, table: &Table, writer: &str, position: i64) -> Result<bool, Trouble> {
    let query = format!("SELECT FROM {} WHERE writer = {} AND position >= {position}", name(table), literal(writer));
    Ok(!session.ask(&query)?.is_empty())
}

/// The end of the message about rows that Kafka holds as written, and the database does not.
pub fn fix_for_loss(table: &Table, writer: &str, position: i64) -> String {
    format!(
        "fix: point `url` and `table` at the database that has them; or clear the table and write it again after \
         `semel reset`; or go on without those rows after running: {}",
        advance(table, writer, position)
    )
}
