//! One connection, used from a thread that blocks, and the sorting of its errors.

use std::error::Error as _;
use std::fmt;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::{Client, Error, SimpleQueryMessage};

use super::spec::PostgresSink;
use super::tls::Protection;
use super::url;
use crate::sinks::heartbeat::{self, Heartbeat};
use crate::worker::Fault;

pub enum Trouble {
    Driver(Error),
    /// In words, with the fix if there is one.
    Told(String),
    /// Why a table cannot be written, and the fix.
    Unfit(String, String),
    /// Already sorted for the worker.
    Fault(Fault),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<String> for Trouble {
    fn from(why: String) -> Self {
        Self::Told(why)
    }
}

impl Trouble {
    pub fn is(&self, state: &SqlState) -> bool {
        matches!(self, Self::Driver(error) if error.code() == Some(state))
    }

    /// Whether the server answered with an error, and the connection still works.
    pub fn is_from_server(&self) -> bool {
        matches!(self, Self::Driver(error) if error.as_db_error().is_some_and(|error| !is_fatal(error)))
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Driver(error) if is_refusal(error))
    }
}

fn is_fatal(error: &DbError) -> bool {
    matches!(error.parsed_severity(), Some(Severity::Fatal | Severity::Panic))
}

/// Whether the rows that were being written can be to blame, and not the server, the table or the connection.
pub fn is_refusal(error: &Error) -> bool {
    let Some(error) = error.as_db_error().filter(|error| !is_fatal(error)) else { return false };
    // A trigger may raise any code, so the classes that are listed are those that hold the pipeline.
    const NOT_THE_ROWS: [&str; 28] = [
        "03", "08", "0A", "0B", "0L", "0P", "0Z", "24", "25", "26", "28", "2B", "2D", "2F", "34", "39", "3B", "3D",
        "3F", "40", "42", "53", "55", "57", "58", "72", "F0", "HV",
    ];
    // The server's source files for the SQL in a trigger, for its catalog, and for its own limits.
    const NOT_ABOUT_VALUES: [&str; 11] = [
        "scan.l",
        "gram.y",
        "analyze.c",
        "parse_",
        "pl_",
        "lsyscache.c",
        "relcache.c",
        "heapam.c",
        "varsup.c",
        "multixact.c",
        "md.c",
    ];
    match error.code().code() {
        // A sequence has run out, or the server is damaged.
        "2200H" | "XX001" | "XX002" => false,
        // Row-level security shares its code with missing rights.
        "42501" => error.routine() == Some("ExecWithCheckOptions"),
        // The input functions of tsvector, hstore and others call bad text a syntax error or an internal one. A value
        // that is too large for an index shares its code with a server that has run out of transaction ids.
        "42601" | "XX000" | "54000" => {
            !NOT_ABOUT_VALUES.iter().any(|name| error.file().is_some_and(|file| file.starts_with(name)))
        }
        code => !NOT_THE_ROWS.iter().any(|class| code.starts_with(class)),
    }
}

/// Leaves out PostgreSQL's detail, which quotes whole rows.
impl fmt::Display for Trouble {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver(error) => match (error.as_db_error(), error.source()) {
                // A trigger's own words may quote the row. In this form they are kept out of the log.
                (Some(error), _) if error.routine() == Some("exec_stmt_raise") => {
                    write!(out, "a trigger raised: \"{}\" (SQLSTATE {})", error.message(), error.code().code())
                }
                (Some(error), _) => write!(out, "{} (SQLSTATE {})", error.message(), error.code().code()),
                (None, Some(cause)) => write!(out, "{error}: {cause}"),
                (None, None) => error.fmt(out),
            },
            Self::Told(why) => out.write_str(why),
            Self::Unfit(why, fix) => write!(out, "{why}\n  fix: {fix}"),
            Self::Fault(fault) => fault.fmt(out),
        }
    }
}

/// Dropping it closes the connection, and the server then rolls back what was not prepared.
pub struct Session {
    pub client: Client,
    pub protection: Protection,
    /// The `options` that it was opened with.
    pub options: String,
    runtime: Runtime,
    /// How long the server may take over one call. A network that drops packets gives no other sign.
    limit: Duration,
}

impl Session {
    pub fn connect(config: &PostgresSink, limit: Duration) -> Result<Self, Trouble> {
        let url::Target { config, tls, protection, shown } = url::parse(&config.url, &config.folder)?;
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
        let (client, connection) = wait(&runtime, limit, config.connect(tls), &mut Heartbeat::none()).map_err(|why| {
            format!("cannot connect to {shown}: {why}\n  fix: check the url, and that the server is up and lets this user in")
        })?;
        runtime.spawn(connection);
        Ok(Self { client, protection, options: config.get_options().unwrap_or_default().into(), runtime, limit })
    }

    pub fn wait<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
        heartbeat: &mut Heartbeat<'_>,
    ) -> Result<T, Trouble> {
        wait(&self.runtime, self.limit, call, heartbeat)
    }

    /// Runs statements in one round trip, and gives the rows of all of them, with null as empty text.
    pub fn query(&self, sql: &str, heartbeat: &mut Heartbeat<'_>) -> Result<Vec<Vec<String>>, Trouble> {
        let rows = self.wait(self.client.simple_query(sql), heartbeat)?.into_iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
        });
        Ok(rows.collect())
    }

    /// The same, for statements that wait for no lock.
    pub fn ask(&self, sql: &str) -> Result<Vec<Vec<String>>, Trouble> {
        self.query(sql, &mut Heartbeat::none())
    }
}

fn wait<T>(
    runtime: &Runtime,
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
    heartbeat: &mut Heartbeat<'_>,
) -> Result<T, Trouble> {
    let (mut call, started) = (pin!(call), Instant::now());
    while started.elapsed() < limit {
        heartbeat.beat()?;
        if let Ok(outcome) = runtime.block_on(async { timeout(heartbeat::INTERVAL, &mut call).await }) {
            return outcome.map_err(Trouble::Driver);
        }
    }
    Err(format!("no answer in {} s", limit.as_secs()).into())
}
