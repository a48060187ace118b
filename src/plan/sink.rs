//! Where results go.

use std::path::PathBuf;

use std::sync::OnceLock;

use crate::config::KnownFields;
use crate::expr::Expr;
use crate::format::encode::{Encoding, Subject};
use crate::format::schema::Layout;
use crate::model::record::Format;

pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
    /// The fields of the records that reach it, as far as the file tells.
    #[allow(dead_code)]
    pub fields: KnownFields,
}

impl Sink {
    pub fn kafka(&self) -> Option<&KafkaSink> {
        if let SinkKind::Kafka(sink) = &self.kind { Some(sink) } else { None }
    }

    /// The subjects that its keys and values are written under, each with the place for what the registry says of it.
    pub fn subjects(&self) -> impl Iterator<Item = (&Subject, &OnceLock<Layout>)> {
        self.kafka().into_iter().flat_map(|kafka| [&kafka.key_encoding, &kafka.encoding]).filter_map(|encoding| {
            let Encoding::Registry(subject, settled) = encoding.as_deref()? else { return None };
            Some((subject, settled))
        })
    }
}

pub enum SinkKind {
    Kafka(KafkaSink),
    Postgres(PostgresSink),
    File(FileSink),
    Http(HttpSink),
}

impl SinkKind {
    /// The sink's `type` in the file.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Kafka(_) => "kafka",
            Self::Postgres(_) => "postgres",
            Self::File(_) => "file",
            Self::Http(_) => "http",
        }
    }

    /// Whether its records are committed to a topic first, and delivered from there by a stage of its own.
    pub fn has_outbox(&self) -> bool {
        matches!(self, Self::Http(_) | Self::Postgres(PostgresSink { outbox: true, .. }))
    }
}

pub struct KafkaSink {
    pub topic: String,
    /// `None` writes each value as it is.
    pub format: Option<Format>,
    pub key_format: Option<Format>,
    /// What then becomes of the JSON, where there is a schema.
    pub encoding: Option<Box<Encoding>>,
    pub key_encoding: Option<Box<Encoding>>,
    pub key: Option<Expr>,
    /// Set on top of the record's own headers.
    pub headers: Vec<(String, Expr)>,
    pub timestamp: Option<Expr>,
    pub acks: Acks,
}

/// Anything but `All` takes a sink out of the transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Acks {
    All,
    Leader,
    None,
}

pub struct PostgresSink {
    /// May hold a password.
    pub url: String,
    /// Where the relative paths in `url` start.
    pub folder: PathBuf,
    pub table: TableName,
    /// Empty when fields go to the columns of the same name.
    pub columns: Vec<(String, Expr)>,
    /// Empty when rows are only inserted.
    pub primary_key: Vec<String>,
    pub delete_when: Option<Expr>,
    /// A text that stands for a value that the record does not carry.
    pub unchanged_value: Option<String>,
    pub outbox: bool,
}

#[derive(Default)]
pub struct TableName {
    /// As the file has it, for messages.
    pub written: String,
    /// The table, after its schema if one is given: as SQL reads them, and with their letter case kept.
    pub folded: Vec<String>,
    pub exact: Vec<String>,
}

pub struct FileSink {
    pub path: PathBuf,
    /// A level of folders for each: `name=value`, or the value alone where there is no name.
    pub partition_by: Vec<(Option<String>, Expr)>,
    pub roll_size: u64,
    pub roll_interval: i64,
}

pub struct HttpSink {
    /// The first piece is text, and holds the whole host. It and the headers may hold secrets.
    pub url: Vec<Piece>,
    pub headers: Vec<(String, Vec<Piece>)>,
    pub idempotency_key: Option<Expr>,
    pub concurrency: usize,
    pub timeout: i64,
}

/// A part of a text with `{{ expression }}` in it.
pub enum Piece {
    Text(String),
    Value(Expr),
}
