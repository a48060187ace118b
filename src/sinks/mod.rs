//! The types of sink. Each has a folder with its keys and its spec, and a line in [`TYPES`].

pub mod file;
pub mod http;
pub mod kafka;
pub mod postgres;

use std::sync::OnceLock;

use crate::config::Table;
use crate::config::keys::Keys;
use crate::format::encode::{Encoding, Subject};
use crate::format::schema::Layout;
use file::spec::FileSink;
use http::spec::HttpSink;
use kafka::spec::KafkaSink;
use postgres::spec::PostgresSink;

pub const TYPES: &[SinkType] = &[kafka::spec::TYPE, postgres::spec::TYPE, file::spec::TYPE, http::spec::TYPE];

#[derive(Clone, Copy)]
pub struct SinkType {
    /// Its `type` in the file.
    pub name: &'static str,
    pub keys: &'static Keys,
    /// The keys that say where it has put what it has not finished.
    pub target_keys: &'static [&'static str],
    /// `None` after an error.
    pub read: fn(&Table<'_>) -> Option<SinkKind>,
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

    /// The subjects that its keys and values are written under, each with the place for what the registry says of it.
    pub fn subjects(&self) -> impl Iterator<Item = (&Subject, &OnceLock<Layout>)> {
        let kafka = if let Self::Kafka(sink) = self { Some(sink) } else { None };
        kafka.into_iter().flat_map(|kafka| [&kafka.key_encoding, &kafka.encoding]).filter_map(|encoding| {
            let Encoding::Registry(subject, settled) = encoding.as_deref()? else { return None };
            Some((subject, settled))
        })
    }
}
