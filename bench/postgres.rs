//! semel's inserts beside `COPY` of the same rows into the same table.
//!
//! Both are timed by the growth of the table, from the end of the warm-up to its full size. `COPY` gets its rows ready
//! made, from memory. semel reads them from Kafka as JSON, with one worker.

use std::pin::pin;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{SinkExt, TryStreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls};

use crate::engine::Engine;
use crate::input::Input;
use crate::kit::{Pipeline, Postgres};
use crate::output::STALL;
use crate::report::{Figures, Metric, Report, Row};
use crate::{Bench, Suite};

const COLUMNS: &str =
    r#"n bigint, id text, ts timestamptz, "user" text, page text, amount numeric, country text, device jsonb"#;
const SAMPLE_EVERY: Duration = Duration::from_millis(20);

pub fn inserts(bench: &Bench, report: &mut Report) {
    let (postgres, input) = (Postgres::start(4), Input { repeats: false, ..bench.input() });
    let topic = bench.on_all_cpus(|| input.clicks_topic(&bench.kafka));
    for (mode, key) in [("two_phase", ""), ("two_phase", ", primary key (n)"), ("outbox", ", primary key (n)")] {
        postgres.sql(&format!(
            "drop table if exists clicks; create table clicks ({COLUMNS}{key}) with (autovacuum_enabled = off)"
        ));
        let case = format!("{mode}, {}", if key.is_empty() { "no index" } else { "one index" });
        report.measure(Row::new(Suite::Postgres, case, Engine::Semel, 100), || {
            compare(bench, &postgres, input, &topic, mode)
        });
    }
}

fn compare(bench: &Bench, postgres: &Postgres, input: Input, topic: &str, mode: &str) -> Result<Figures, String> {
    let file = format!(
        "runtime.workers = 1\nsources.clicks.topic = '{topic}'\n\
         sinks.table = {{ type = 'postgres', input = 'clicks', url = '{}', table = 'clicks', mode = '{mode}' }}",
        postgres.url()
    );
    let pipeline = Pipeline::new(&bench.kafka, &file).binary(&bench.semel, bench.engine_cpus().as_deref());
    let warm_share = bench.options.warm_up as f64 / input.positions().end as f64;
    let own = tables_per_second(postgres, warm_share, || {
        let mut semel = pipeline.run(&["--until-end"]);
        if semel.wait(STALL * 10) == Some(0) { Ok(()) } else { Err(format!("semel failed\n{}", semel.stderr())) }
    });
    bench.kafka.delete_topics_starting_with(pipeline.name());
    let own = own?;

    let (count, amount) = (input.positions().end, input.positions().map(|at| input.click(at).amount).sum::<u64>());
    let found = postgres.sql("select count(*), count(distinct n), sum(amount), count(device) from clicks").concat();
    if found != [count, count, amount, count].map(|number| number.to_string()) {
        return Err(format!("the table has {found:?}, for {count} clicks with a total of {amount}"));
    }
    let connection = Connection::to(postgres);
    let rows = connection.copy_out().map_err(|error| format!("COPY TO failed: {error:?}"))?;
    postgres.sql("truncate clicks; checkpoint");
    let copy = tables_per_second(postgres, warm_share, move || {
        connection.copy_in(rows).map_err(|error| format!("COPY FROM failed: {error:?}"))
    })?;
    let count = count as f64;
    Ok(vec![(Metric::Rate, own * count), (Metric::CopyRate, copy * count), (Metric::ShareOfCopy, own / copy)])
}

/// How fast the table grows while `fill` runs, as a share of its full size.
fn tables_per_second(
    postgres: &Postgres,
    warm_share: f64,
    fill: impl FnOnce() -> Result<(), String> + Send,
) -> Result<f64, String> {
    let (connection, mut samples) = (Connection::to(postgres), Vec::new());
    thread::scope(|scope| {
        let filling = scope.spawn(fill);
        while !filling.is_finished() {
            samples.push((connection.size(), Instant::now()));
            sleep(SAMPLE_EVERY);
        }
        filling.join().unwrap_or_else(|_| Err("the run panicked".into()))
    })?;
    let full = connection.size();
    samples.push((full, Instant::now()));
    let first =
        |share: f64| *samples.iter().find(|(size, _)| *size > 0.0 && *size >= full * share).unwrap_or(&samples[0]);
    let ((warm, start), (_, end)) = (first(warm_share), first(1.0));
    if end <= start {
        return Err("the rows came too soon to be timed: raise --records".into());
    }
    Ok((1.0 - warm / full) / (end - start).as_secs_f64())
}

struct Connection(Client, Runtime);

impl Connection {
    fn to(postgres: &Postgres) -> Connection {
        let runtime = Builder::new_current_thread().enable_all().build().expect("a tokio runtime");
        let (client, connection) =
            runtime.block_on(tokio_postgres::connect(&postgres.url(), NoTls)).expect("a connection");
        runtime.spawn(connection);
        Connection(client, runtime)
    }

    fn size(&self) -> f64 {
        let row = self.1.block_on(self.0.query_typed_one("select pg_relation_size('clicks')::float8", &[]));
        row.expect("the table's size").get(0)
    }

    fn copy_out(&self) -> Result<Bytes, tokio_postgres::Error> {
        self.1.block_on(async {
            let (mut stream, mut rows) = (pin!(self.0.copy_out("copy clicks to stdout").await?), Vec::new());
            while let Some(row) = stream.try_next().await? {
                rows.extend_from_slice(&row);
            }
            Ok(rows.into())
        })
    }

    fn copy_in(&self, mut rows: Bytes) -> Result<(), tokio_postgres::Error> {
        self.1.block_on(async {
            let mut sink = pin!(self.0.copy_in("copy clicks from stdin").await?);
            while !rows.is_empty() {
                sink.send(rows.split_to(rows.len().min(256 << 10))).await?;
            }
            sink.finish().await.map(drop)
        })
    }
}
