//! Whether a server and a table are fit for a sink. Each error ends with its fix.

use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use super::database::answer_limit;
use super::session::{Session, Trouble};
use super::spec::PostgresSink;
use super::statements::{Shape, Verb};
use super::table::{Table, find};
use super::{identifier, ledger, literal, sharing};
use crate::config::wording::quoted;
use crate::plan::Plan;
use crate::plan::sink::Sink;
use crate::sinks::Occasion;
use crate::sinks::heartbeat::Heartbeat;

/// Generated columns, which the catalog query asks about, came with this version.
const LEAST_VERSION: u32 = 12;

pub fn probe(plan: &Plan, sink: &Sink, config: &PostgresSink, occasion: Occasion) -> Result<(), String> {
    let run = || {
        let session = Session::connect(config, answer_limit(plan.settings.transaction_timeout))?;
        check_server(&session, config)?;
        let user = user(&session)?;
        if config.table.route.is_none() {
            let table = Table::read(&session, config, None)?;
            check_table(&session, &table, config, &user)?;
            // A run warns of each such field when a row first has it.
            if occasion == Occasion::Check {
                warn_of_left_out_fields(sink, config, &table);
            }
        }
        check_ledger(&session, &ledger::find(&session, config)?, &user, occasion)
    };
    run().map_err(|trouble: Trouble| trouble.to_string())
}

pub fn check_table(session: &Session, table: &Table, config: &PostgresSink, user: &str) -> Result<(), Trouble> {
    if table.is_unlogged {
        let why = format!("{} is unlogged, so a crash would empty it", table.name);
        return Err(Trouble::Unfit(why, format!("ALTER TABLE {} SET LOGGED", table.name)));
    }
    check_statements(session, table, config, user)
}

/// The current role, quoted as SQL needs.
pub fn user(session: &Session) -> Result<String, Trouble> {
    Ok(session.ask("SELECT quote_ident(current_user)")?.concat().concat())
}

/// Warns of two sinks that a foreign key or a table ties together, and that cannot share a transaction.
pub fn probe_sharing(plan: &Plan) -> Result<(), String> {
    let places = sharing::survey(plan)?;
    for (id, config) in sharing::two_phase_sinks(plan) {
        let Some(own) = places.get(&id) else { continue };
        for (&other_id, other) in
            places.iter().filter(|(_, it)| it.database == own.database && it.carrier != own.carrier)
        {
            let session = Session::connect(config, answer_limit(plan.settings.transaction_timeout));
            let referenced = session.and_then(|session| sharing::referenced_tables(&session, own));
            let is_child = other.is_among(&referenced.map_err(|trouble| trouble.to_string())?);
            if let Some((table, other_table)) = own.table.as_ref().zip(other.table.as_ref())
                && (is_child || table == other_table && config.has_key())
            {
                let why = sharing::why_apart(plan, &places, [other_id, id]);
                tracing::warn!("rows of {table} may be refused, or wait for rows of {other_table}: {why}");
            }
        }
    }
    Ok(())
}

fn warn_of_left_out_fields(sink: &Sink, config: &PostgresSink, table: &Table) {
    let is_left_out =
        |name: &&str| config.columns.is_empty() && find(&table.columns, name).is_none() && !config.is_delete_flag(name);
    for name in sink.fields.names().filter(is_left_out) {
        tracing::warn!(
            "sink {}: {} has no column for the field {}, so its values are not written\n  \
             fix: add the column; or remove the field with a map; or list what to write in `columns`",
            sink.name,
            table.name,
            quoted(name)
        );
    }
}

fn check_server(session: &Session, config: &PostgresSink) -> Result<(), Trouble> {
    let settings = session.ask(
        "SELECT current_setting('server_version_num')::int / 10000, \
         current_setting('transaction_read_only'), current_setting('max_prepared_transactions')",
    )?;
    let [version, read_only, slots] = settings.concat().try_into().expect("three were selected");
    if version.parse().is_ok_and(|version: u32| version < LEAST_VERSION) {
        return Err(format!("the server is PostgreSQL {version}\n  fix: use version {LEAST_VERSION} or later").into());
    }
    if read_only == "on" {
        return Err("the server or this user is read-only\n  fix: point `url` at the primary".to_owned().into());
    }
    if !config.outbox && slots == "0" {
        return Err(Trouble::Told(
            "two-phase commit needs prepared transactions, and the server's max_prepared_transactions is 0\n  \
             fix: raise max_prepared_transactions to at least 1 for each worker of each instance and restart \
             PostgreSQL, or set mode = \"outbox\" on the sink"
                .into(),
        ));
    }
    Ok(())
}

/// Has the server plan what the sink will run, which tries the rights and the key.
fn check_statements(session: &Session, table: &Table, config: &PostgresSink, user: &str) -> Result<(), Trouble> {
    let deletes = config.delete_when.is_some() || config.mirrored.is_some();
    let (verb, rights) = match (table.key.is_empty(), deletes) {
        (true, _) => (Verb::Insert, "INSERT"),
        (false, false) => (Verb::Upsert, "SELECT, INSERT, UPDATE"),
        (false, true) => (Verb::Upsert, "SELECT, INSERT, UPDATE, DELETE"),
    };
    if table.columns.is_empty() {
        return Err(Trouble::Unfit(format!("{} has no column that can be written", table.name), "add some".into()));
    }
    let write = Shape { verb, columns: (0..table.columns.len()).collect() };
    let delete = deletes.then(|| Shape { verb: Verb::Delete, columns: table.key.clone() });
    for shape in [write].into_iter().chain(delete) {
        let nothing = Vec::<&str>::new();
        let parameters = vec![(&nothing as &(dyn ToSql + Sync), Type::TEXT_ARRAY); shape.columns.len()];
        let (name, sql) = (&table.name, format!("EXPLAIN {}", shape.sql(table)));
        let Err(trouble) = session.wait(session.client.query_typed(&sql, &parameters), &mut Heartbeat::none()) else {
            continue;
        };
        let fix = if trouble.is(&SqlState::INSUFFICIENT_PRIVILEGE) {
            format!("GRANT {rights} ON {name} TO {user}")
        } else if trouble.is(&SqlState::INVALID_COLUMN_REFERENCE) {
            let key: Vec<_> = table.key.iter().map(|&at| identifier(&table.columns[at].name)).collect();
            format!("set primary_key to the table's key, or CREATE UNIQUE INDEX ON {name} ({})", key.join(", "))
        } else {
            "correct the table, or the sink's `columns`".into()
        };
        return Err(Trouble::Unfit(format!("cannot write to {name}: {trouble}"), fix));
    }
    Ok(())
}

fn check_ledger(session: &Session, name: &str, user: &str, occasion: Occasion) -> Result<(), Trouble> {
    let definition = ledger::definition(name);
    let grant = format!("GRANT SELECT, INSERT, UPDATE ON {name} TO {user}");
    // Instances that start together must not both create it.
    let exists = format!("BEGIN; SELECT pg_advisory_xact_lock(hashtext({0})); SELECT to_regclass({0})", literal(name));
    if session.ask(&exists)?.concat().concat().is_empty() {
        session.ask(&definition).map_err(|trouble| {
            format!("cannot create {name}: {trouble}\n  fix: as the schema's owner, run: {definition}; {grant}")
        })?;
    }
    let end = if occasion == Occasion::Start { "COMMIT" } else { "ROLLBACK" };
    let outcome = session.ask(&format!("EXPLAIN {} RETURNING detail; {end}", ledger::advance(name, "", 0)));
    outcome.map(drop).map_err(|trouble| format!("cannot write to {name}: {trouble}\n  fix: {grant}").into())
}
