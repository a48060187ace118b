//! A sink's connection and transaction, whichever mode it has.

use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;
use xxhash_rust::xxh3::xxh3_64;

use super::ledger;
use super::session::{Session, Trouble};
use super::table::Table;
use super::writer::Writer;
use crate::plan::sink::PostgresSink;
use crate::sink::names::Names;
use crate::sink::pulse::Pulse;
use crate::worker::Fault;
use crate::worker::sink::Owner;

/// How long a worker that has met a deadlock takes turns with the others.
const TURN_TAKING: Duration = Duration::from_secs(600);

pub struct Database<'p> {
    pub names: Names<'p>,
    config: &'p PostgresSink,
    /// The pipeline's `transaction_timeout`, which sets the scale of every limit here.
    timeout: i64,
    link: Option<Link<'p>>,
    deadlocked: Option<Instant>,
}

pub struct Link<'p> {
    pub session: Session,
    pub writer: Writer<'p>,
    pub in_transaction: bool,
}

/// How long to wait for any answer. The server's own limits come first.
pub fn answer_limit(transaction_timeout: i64) -> Duration {
    Duration::from_millis(2 * transaction_timeout as u64 + 10_000)
}

impl<'p> Database<'p> {
    pub fn new(names: Names<'p>, config: &'p PostgresSink, timeout: i64) -> Self {
        Self { names, config, timeout, link: None, deadlocked: None }
    }

    /// Does some work, connecting first if need be. Any trouble closes the connection and leads to a recovery, which
    /// asks the ledger again: the next connection may be to a replica that has lost commits.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Link<'p>) -> Result<T, Trouble>) -> Result<T, Fault> {
        let outcome = self.link.take().map_or_else(|| self.connect(), Ok).and_then(|mut link| {
            let value = work(&mut link)?;
            self.link = Some(link);
            Ok(value)
        });
        outcome.map_err(|trouble| self.sort(trouble))
    }

    fn connect(&self) -> Result<Link<'p>, Trouble> {
        let session = Session::connect(self.config, answer_limit(self.timeout))?;
        let writer = Writer::new(&session, self.names.sink, self.config)?;
        Ok(Link { session, writer, in_transaction: false })
    }

    fn sort(&mut self, trouble: Trouble) -> Fault {
        let hint = match trouble {
            Trouble::Fault(fault) => return fault,
            _ if trouble.is(&SqlState::T_R_DEADLOCK_DETECTED) => {
                self.deadlocked = Some(Instant::now());
                "; workers will take turns, since they write the same rows. Partition the input by the key to avoid it"
            }
            _ if trouble.is(&SqlState::LOCK_NOT_AVAILABLE) => {
                "; if this goes on, look in pg_prepared_xacts and pg_stat_activity for what holds the lock"
            }
            _ if trouble.to_string().contains("PREPARE") || trouble.to_string().contains("prepared transactions") => {
                "; mode = \"outbox\" prepares nothing"
            }
            _ => "",
        };
        Fault::Abort(format!("sink {}: {trouble}{hint}", self.names.sink))
    }

    /// What a transaction that `owner` leads shows as its `application_name`. Later epochs sort later.
    fn label(&self, owner: Owner<'_>, epoch: u64) -> String {
        format!("semel {:016x} {epoch:020}", xxh3_64(ledger::task_prefix(&self.names, owner).as_bytes()))
    }

    /// Begins a transaction, unless one is open, with `owner` as its lead.
    pub fn begin(&mut self, owner: Owner<'_>, pulse: &mut Pulse<'_>) -> Result<(), Fault> {
        if self.link.as_ref().is_some_and(|link| link.in_transaction) {
            return Ok(());
        }
        let (names, config, label) = (self.names, self.config, self.label(owner, owner.epoch));
        // A lock must be waited for longer than the second after which the server looks for deadlocks.
        let (idle, statement, lock) = (self.timeout, 2 * self.timeout, (self.timeout / 4).max(1_500));
        let sharing = if self.deadlocked.is_some_and(|at| at.elapsed() < TURN_TAKING) { "" } else { "_shared" };
        let turn = xxh3_64(format!("{}:{}", names.pipeline, names.sink).as_bytes()) >> 1;
        self.with(|link| {
            // A deferred constraint would fail the whole commit, on every replay, with no row to blame.
            let sql = format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE; \
                 SET LOCAL application_name = '{label}'; SET LOCAL lock_timeout = {lock}; \
                 SET LOCAL statement_timeout = {statement}; SET LOCAL idle_in_transaction_session_timeout = {idle}; \
                 SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'; \
                 SELECT pg_advisory_xact_lock{sharing}({turn}); {}",
                Table::signature_query(&link.writer.table.name)
            );
            let signature = link.session.query(&sql, pulse)?.pop().unwrap_or_default().concat();
            link.in_transaction = true;
            if signature != link.writer.table.signature {
                link.writer = Writer::new(&link.session, names.sink, config)?;
            }
            Ok(())
        })
    }

    /// Drops a transaction that was not prepared.
    pub fn abort(&mut self) {
        self.link.take_if(|link| link.in_transaction);
    }

    /// Ends the transactions that earlier owners of this task still have open. No time-out ends a COPY whose client
    /// has frozen, and it holds its locks.
    pub fn end_stale_transactions(&mut self, owner: Owner<'_>) -> Result<(), Fault> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = session_user \
             AND application_name COLLATE \"C\" >= '{}' AND application_name COLLATE \"C\" < '{}'",
            self.label(owner, 0),
            self.label(owner, owner.epoch)
        );
        self.with(|link| match link.session.ask(&sql) {
            Err(trouble) if !trouble.is(&SqlState::INSUFFICIENT_PRIVILEGE) => Err(trouble),
            _ => Ok(()),
        })
    }
}
