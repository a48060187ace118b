//! `mode = "two_phase"`: the rows of one commit are one prepared transaction, whose id is the handle.
//!
//! A worker has one such transaction for all its tasks, since two that touched a row would wait on each other for
//! ever. The id names one of those tasks, the lead, with its epoch and a sequence number. Any owner whose checkpoint
//! has the id may commit it, and only a later owner of the lead may roll it back. PostgreSQL forgets an id either way,
//! so the transaction also notes its sequence number in the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::database::{Database, Link};
use super::session::Trouble;
use super::{ledger, literal};
use crate::crash_point;
use crate::engine::rows::SinkRow;
use crate::model::event_time::WallTime;
use crate::sink::names::{TaskKey, task_key};
use crate::sink::pulse::Pulse;
use crate::worker::sink::{Handle, Owner, Patience, Refusal, Sink};
use crate::worker::{Failure, Fault};

/// How often to try while another session is finishing the same transaction.
const BUSY_TRIES: u32 = 100;

pub struct TwoPhase<'p> {
    database: Database<'p>,
    /// The ledger's name for the lead of the open transaction, and the tasks with rows in it.
    open: Option<(String, BTreeSet<TaskKey>)>,
    sequence: i64,
    /// The last handle of each task that is known to be committed.
    committed: BTreeMap<TaskKey, Handle>,
}

impl<'p> TwoPhase<'p> {
    pub fn new(database: Database<'p>) -> Self {
        Self { database, open: None, sequence: 0, committed: BTreeMap::new() }
    }
}

impl Sink for TwoPhase<'_> {
    fn write(
        &mut self,
        owner: Owner<'_>,
        rows: &[SinkRow<'_>],
        worker: &mut dyn Patience,
    ) -> Result<Vec<Refusal>, Fault> {
        let mut pulse = Pulse::of(worker);
        self.database.begin(owner, &mut pulse)?;
        let lead = || format!("{}{}", ledger::task_prefix(&self.database.names, owner), owner.epoch);
        self.open.get_or_insert_with(|| (lead(), BTreeSet::new())).1.insert(task_key(owner));
        self.database.with(|link| link.writer.write(&link.session, rows, 0, &mut pulse))
    }

    fn prepare(&mut self, owners: &[Owner<'_>], _: WallTime, closing: bool) -> Result<Vec<Vec<Handle>>, Fault> {
        let (mut id, mut writers) = (String::new(), BTreeSet::new());
        if let Some((lead, tasks)) = self.open.take() {
            crash_point!("postgres-written");
            self.sequence += 1;
            (id, writers) = (format!("{lead}:{}", self.sequence), tasks);
            self.database.with(|link| {
                assert!(link.in_transaction, "a fault in a write leads to an abort");
                // In a failed transaction PREPARE would roll back and report nothing, but the statement before it fails.
                let note = ledger::advance(&link.writer.table, &lead, self.sequence);
                link.session.ask(&format!("{note}; PREPARE TRANSACTION {}", literal(&id)))?;
                link.in_transaction = false;
                Ok(())
            })?;
            crash_point!("postgres-prepared");
        }
        // A quiet task keeps its last handle, so that a recovery notices a database that has gone back in time.
        let handles = owners.iter().map(|&owner| match writers.contains(&task_key(owner)) {
            true => vec![id.clone()],
            false if closing => Vec::new(),
            false => owner.handles.to_vec(),
        });
        Ok(handles.collect())
    }

    fn commit(&mut self, owner: Owner<'_>) -> Result<(), Fault> {
        for id in owner.handles {
            if !self.committed.values().any(|known| known == id) {
                let parts = id.rsplit_once(':').and_then(|(lead, sequence)| Some((lead, sequence.parse().ok()?)));
                let names = self.database.names;
                let parts = parts.filter(|_| id.starts_with(ledger::PREFIX)).ok_or_else(|| names.foreign_handle())?;
                self.database.with(|link| commit(link, names.sink, id, parts))?;
            }
            self.committed.insert(task_key(owner), id.clone());
        }
        Ok(())
    }

    fn abort(&mut self) {
        self.database.abort();
        self.open = None;
        self.committed.clear();
    }

    fn recover(&mut self, owner: Owner<'_>) -> Result<(), Fault> {
        self.database.end_stale_transactions(owner)?;
        let (sink, prefix) = (self.database.names.sink, ledger::task_prefix(&self.database.names, owner));
        let is_stale = |id: &String| {
            let epoch = id.strip_prefix(&prefix).and_then(|rest| rest.split(':').next()?.parse::<u64>().ok());
            epoch.is_some_and(|epoch| epoch < owner.epoch) && !owner.handles.contains(id)
        };
        self.database.with(|link| {
            let pending = link.session.ask("SELECT gid FROM pg_prepared_xacts WHERE database = current_database()")?;
            for id in pending.concat().into_iter().filter(is_stale) {
                match link.session.ask(&format!("ROLLBACK PREPARED {}", literal(&id))) {
                    Ok(_) => tracing::info!("sink {sink}: rolled back {id}, which Kafka never committed"),
                    Err(trouble) if trouble.is(&SqlState::UNDEFINED_OBJECT) || is_busy(&trouble) => {}
                    Err(trouble) => return Err(trouble),
                }
            }
            Ok(())
        })
    }

    fn is_due(&self, _: Owner<'_>, _: WallTime) -> bool {
        false
    }
}

fn is_busy(trouble: &Trouble) -> bool {
    trouble.is(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE)
}

/// The ledger is asked only once the transaction is gone. Asked first, it would miss a commit made in between.
fn commit(link: &Link<'_>, sink: &str, id: &str, (lead, sequence): (&str, i64)) -> Result<(), Trouble> {
    crash_point!("postgres-committing");
    for tries in 1.. {
        match link.session.ask(&format!("COMMIT PREPARED {}", literal(id))) {
            Err(trouble) if is_busy(&trouble) && tries < BUSY_TRIES => sleep(Duration::from_millis(20)),
            Err(trouble) if trouble.is(&SqlState::UNDEFINED_OBJECT) => break,
            outcome => return outcome.map(drop),
        }
    }
    let table = &link.writer.table;
    if ledger::has_reached(&link.session, table, lead, sequence)? {
        return Ok(());
    }
    Err(Trouble::Fault(Fault::Fatal(Failure::Failed(format!(
        "sink {sink} has lost rows: Kafka committed the prepared transaction {id}, and PostgreSQL has it neither \
         prepared nor committed. It was rolled back by hand, or the database was restored or failed over\n  {}",
        ledger::fix_for_loss(table, lead, sequence)
    )))))
}
