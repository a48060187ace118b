//! Writes rows inside a transaction, and singles out those that PostgreSQL refuses.

use std::collections::HashMap;
use std::ops::Range;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::maybe_done;
use futures_util::{FutureExt, SinkExt};
use tokio::task::yield_now;
use tokio_postgres::{Error, Statement};

use super::cells::{Converter, Grid};
use super::session::{Session, Trouble};
use super::statements::{self, Shape, Verb};
use super::table::Table;
use crate::engine::rows::SinkRow;
use crate::plan::sink::PostgresSink;
use crate::sink::pulse::Pulse;
use crate::worker::sink::Refusal;

/// The most rows that are converted and tried together. As text, they should fit in the buffers of a socket.
const BLOCK_ROWS: usize = 4_096;
/// COPY's rows are sent in pieces, so that the server reads one while the next is made.
const PIECE_ROWS: usize = 512;
const MAX_STATEMENTS: usize = 256;

pub struct Writer<'p> {
    pub table: Table,
    converter: Converter<'p>,
    /// The block that is being written, and the next.
    grids: [Grid; 2],
    statements: HashMap<Shape, Statement>,
}

/// One block on its way to the server.
struct Block<'a> {
    session: &'a Session,
    table: &'a Table,
    grid: &'a Grid,
    statements: &'a mut HashMap<Shape, Statement>,
    /// Work to do while the server is busy. It may be called any number of times.
    meanwhile: &'a mut dyn FnMut(),
}

/// A statement, and the rows of the grid that it writes.
type Run = (Shape, Statement, Range<usize>);

impl<'p> Writer<'p> {
    pub fn new(session: &Session, sink: &'p str, config: &'p PostgresSink) -> Result<Self, Trouble> {
        let (table, converter) = (Table::read(session, config)?, Converter::new(sink, config));
        Ok(Self { table, converter, grids: Default::default(), statements: HashMap::new() })
    }

    /// Writes the rows from `first` on. The refusals are in order.
    pub fn write(
        &mut self,
        session: &Session,
        rows: &[SinkRow<'_>],
        first: usize,
        pulse: &mut Pulse<'_>,
    ) -> Result<Vec<Refusal>, Trouble> {
        let Self { table, converter, grids: [grid, next], statements } = self;
        let (mut refusals, mut unconverted) = (Vec::new(), rows.iter().enumerate().skip(first));
        grid.clear(table);
        while unconverted.len() > 0 || !grid.rows.is_empty() {
            next.clear(table);
            let mut coming = unconverted.by_ref().take(BLOCK_ROWS);
            let mut convert = || {
                let added = coming.by_ref().map(|(index, row)| (index, converter.add(table, index, row, next)));
                refusals.extend(added.filter_map(|(index, outcome)| Some((index, outcome.err()?))));
            };
            let refused = Block { session, table, grid, statements, meanwhile: &mut convert }.write(pulse)?;
            convert();
            refusals.extend(refused);
            std::mem::swap(grid, next);
        }
        refusals.sort();
        Ok(refusals)
    }
}

impl Block<'_> {
    /// Halves what it tries after a refusal, and doubles it again once past the bad row. So one bad row costs a few
    /// tries, and a batch of nothing else costs one try a row.
    fn write(&mut self, pulse: &mut Pulse<'_>) -> Result<Vec<Refusal>, Trouble> {
        let (count, mut refusals) = (self.grid.rows.len(), Vec::new());
        let (mut start, mut size, mut suspect_end) = (0, count, 0);
        while start < count {
            let end = count.min(start + size);
            match self.try_rows(start..end, pulse)? {
                None => {
                    start = end;
                    size = if end < suspect_end { (suspect_end - end).div_ceil(2) } else { count.min(size * 2) };
                }
                Some(why) if end - start == 1 => {
                    refusals.push((self.grid.rows[start].0, why));
                    (start, suspect_end) = (end, 0);
                }
                Some(_) => (size, suspect_end) = ((end - start) / 2, end),
            }
        }
        Ok(refusals)
    }

    /// Writes all of these rows, or none of them and gives the reason.
    fn try_rows(&mut self, rows: Range<usize>, pulse: &mut Pulse<'_>) -> Result<Option<String>, Trouble> {
        let (session, mut runs) = (self.session, Vec::new());
        for (shape, rows) in statements::runs(self.table, self.grid, rows) {
            let statement = self.statement(&shape, pulse)?;
            runs.push((shape, statement, rows));
        }
        session.query("SAVEPOINT semel", pulse)?;
        let is_copy = |run: &Run| run.0.verb == Verb::Copy;
        let outcome = runs.chunk_by(|left, right| !is_copy(left) && !is_copy(right)).try_for_each(|runs| match runs {
            [run] if is_copy(run) => session.wait(self.copy(run), pulse),
            _ => session.wait(self.execute(runs), pulse),
        });
        match outcome {
            Ok(()) => session.query("RELEASE semel", pulse).map(|_| None),
            Err(trouble) if trouble.is_refusal() => {
                session.query("ROLLBACK TO semel; RELEASE semel", pulse).map(|_| Some(trouble.to_string()))
            }
            Err(trouble) => Err(trouble),
        }
    }

    fn statement(&mut self, shape: &Shape, pulse: &mut Pulse<'_>) -> Result<Statement, Trouble> {
        if let Some(statement) = self.statements.get(shape) {
            return Ok(statement.clone());
        }
        if self.statements.len() == MAX_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.session.wait(self.session.client.prepare(&shape.sql(self.table)), pulse)?;
        self.statements.insert(shape.clone(), statement.clone());
        Ok(statement)
    }

    async fn copy(&mut self, (shape, statement, rows): &Run) -> Result<(), Error> {
        let mut sink = pin!(self.session.client.copy_in(statement).await?);
        for start in rows.clone().step_by(PIECE_ROWS) {
            sink.send(Bytes::from(shape.copy_data(self.grid, start..rows.end.min(start + PIECE_ROWS)))).await?;
            yield_now().await;
        }
        self.finish(vec![sink.finish()]).await
    }

    async fn execute(&mut self, runs: &[Run]) -> Result<(), Error> {
        let (client, grid) = (&self.session.client, self.grid);
        let calls = runs
            .iter()
            .map(|(shape, statement, rows)| client.execute_raw(statement, shape.parameters(grid, rows.clone())));
        self.finish(calls.collect()).await
    }

    /// Sends every call before it waits for the first.
    async fn finish(&mut self, calls: Vec<impl Future<Output = Result<u64, Error>>>) -> Result<(), Error> {
        let mut calls: Vec<_> = calls.into_iter().map(|call| Box::pin(maybe_done(call))).collect();
        // The first poll queues a request, so this is what fixes their order. The connection is a task of this thread,
        // and writes only while this one yields.
        calls.iter_mut().for_each(|call| _ = call.as_mut().now_or_never());
        yield_now().await;
        (self.meanwhile)();
        for mut call in calls {
            call.as_mut().await;
            call.as_mut().take_output().expect("it was awaited")?;
        }
        Ok(())
    }
}
