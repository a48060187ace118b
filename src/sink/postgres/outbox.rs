//! `mode = "outbox"`: rows that Kafka has committed are written in an ordinary transaction, with their position.
//!
//! The ledger row of a task is locked before anything is written, and rows at or before its position are skipped. So a
//! replay adds nothing, and neither does a worker that has lost the task.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::database::{Database, Link};
use super::session::Trouble;
use super::{ledger, literal};
use crate::crash_point;
use crate::engine::Position;
use crate::engine::rows::SinkRow;
use crate::model::event_time::WallTime;
use crate::sink::pulse::Pulse;
use crate::worker::sink::{Handle, Owner, Patience, Refusal, Sink};
use crate::worker::{Failure, Fault};

/// Then the offset of the last row that was written.
const HANDLE_PREFIX: &str = "outbox1:";

/// The `detail` of a task's ledger row.
#[derive(Default, Serialize, Deserialize)]
struct Detail {
    /// Kafka has committed the task's progress up to here, so no replay starts earlier.
    settled: Position,
    last: Option<Position>,
    /// Their dead letters may not be committed yet. A replay skips these rows too, and must still refuse them.
    refused: Vec<(Position, String)>,
}

pub struct Outbox<'p> {
    database: Database<'p>,
    /// By partition, the offset of the last row: in the open transaction, and known to be committed.
    written: BTreeMap<i32, i64>,
    committed: BTreeMap<i32, i64>,
}

impl<'p> Outbox<'p> {
    pub fn new(database: Database<'p>) -> Self {
        Self { database, written: BTreeMap::new(), committed: BTreeMap::new() }
    }

    fn writer(&self, owner: Owner<'_>) -> String {
        format!("{}outbox", ledger::task_prefix(&self.database.names, owner))
    }
}

impl Sink for Outbox<'_> {
    fn write(
        &mut self,
        owner: Owner<'_>,
        rows: &[SinkRow<'_>],
        worker: &mut dyn Patience,
    ) -> Result<Vec<Refusal>, Fault> {
        let Some(last) = rows.last() else { return Ok(Vec::new()) };
        let (mut pulse, writer) = (Pulse::of(worker), self.writer(owner));
        self.database.begin(owner, &mut pulse)?;
        self.written.insert(owner.partition, last.position.offset);
        self.database.with(|link| apply(link, &writer, rows, &mut pulse))
    }

    /// Commits here and not in `write`, so that a halt at a refused row keeps the rows after it out of the table.
    fn prepare(&mut self, owners: &[Owner<'_>], _: WallTime, closing: bool) -> Result<Vec<Vec<Handle>>, Fault> {
        let written = std::mem::take(&mut self.written);
        if !written.is_empty() {
            self.database.with(|link| {
                assert!(link.in_transaction, "a fault in a write leads to an abort");
                link.in_transaction = false;
                // In a failed transaction COMMIT would roll back and report nothing, but the statement before it fails.
                link.session.ask("SELECT; COMMIT")
            })?;
            crash_point!("postgres-committed");
            self.committed.extend(&written);
        }
        // The handle lets a recovery notice a database that has gone back in time.
        let handles = owners.iter().map(|owner| match written.get(&owner.partition) {
            Some(offset) => vec![format!("{HANDLE_PREFIX}{offset}")],
            None if closing => Vec::new(),
            None => owner.handles.to_vec(),
        });
        Ok(handles.collect())
    }

    fn commit(&mut self, owner: Owner<'_>) -> Result<(), Fault> {
        for handle in owner.handles {
            let offset = handle.strip_prefix(HANDLE_PREFIX).and_then(|offset| offset.parse().ok());
            let offset = offset.ok_or_else(|| self.database.names.foreign_handle())?;
            if self.committed.get(&owner.partition) == Some(&offset) {
                continue;
            }
            let (sink, writer) = (self.database.names.sink, self.writer(owner));
            self.database.with(|Link { session, writer: rows, .. }| {
                if ledger::has_reached(session, &rows.table, &writer, offset)? {
                    return Ok(());
                }
                Err(Trouble::Fault(Fault::Fatal(Failure::Failed(format!(
                    "sink {sink} has lost rows: partition {} of its outbox was written up to offset {offset}, and \
                     PostgreSQL no longer has that. The database was restored or failed over\n  {}",
                    owner.partition,
                    ledger::fix_for_loss(&rows.table, &writer, offset)
                )))))
            })?;
            self.committed.insert(owner.partition, offset);
        }
        Ok(())
    }

    fn abort(&mut self) {
        self.database.abort();
        self.written.clear();
        self.committed.clear();
    }

    fn recover(&mut self, owner: Owner<'_>) -> Result<(), Fault> {
        self.database.end_stale_transactions(owner)
    }

    fn is_due(&self, _: Owner<'_>, _: WallTime) -> bool {
        false
    }
}

fn apply(
    link: &mut Link<'_>,
    writer: &str,
    rows: &[SinkRow<'_>],
    pulse: &mut Pulse<'_>,
) -> Result<Vec<Refusal>, Trouble> {
    let (ledger, writer) = (ledger::name(&link.writer.table), literal(writer));
    let lock = format!(
        "INSERT INTO {ledger} (writer, position) VALUES ({writer}, -1) \
         ON CONFLICT (writer) DO UPDATE SET writer = excluded.writer RETURNING detail"
    );
    let mut detail = match link.session.query(&lock, pulse)?.concat().concat() {
        text if text.is_empty() => Detail::default(),
        text => serde_json::from_str(&text).map_err(|_| format!("the row {writer} of {ledger} cannot be read"))?,
    };
    let (first, last) = (rows[0].position, rows[rows.len() - 1].position);
    if first < detail.settled {
        return Err(Trouble::Told(format!(
            "another worker has got further with this outbox. If its topic was deleted and made again, delete the row \
             {writer} from {ledger}"
        )));
    }
    detail.refused.retain(|(position, _)| *position >= first);
    let again = detail.refused.iter().filter_map(|(position, why)| {
        Some((rows.binary_search_by_key(position, |row| row.position).ok()?, why.clone()))
    });
    let mut refusals: Vec<_> = again.collect();
    let done = rows.partition_point(|row| Some(row.position) <= detail.last);
    if done < rows.len() {
        let fresh = link.writer.write(&link.session, rows, done, pulse)?;
        detail.refused.extend(fresh.iter().map(|(index, why)| (rows[*index].position, why.clone())));
        refusals.extend(fresh);
        let detail = Detail { settled: first, last: Some(last), ..detail };
        let detail = serde_json::to_string(&detail).expect("it is plain data");
        let update = format!("UPDATE {ledger} SET position = {}, detail = $1 WHERE writer = {writer}", last.offset);
        link.session.wait(link.session.client.execute_typed(&update, &[(&detail, Type::TEXT)]), pulse)?;
    }
    Ok(refusals)
}
