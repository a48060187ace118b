//! Where results go.

use std::sync::OnceLock;

use crate::config::KnownFields;
use crate::format::encode::Subject;
use crate::format::schema::Layout;
pub use crate::sinks::SinkKind;
pub use crate::sinks::file::spec::FileSink;
pub use crate::sinks::http::spec::{HttpSink, Piece};
pub use crate::sinks::kafka::spec::{Acks, KafkaSink};
pub use crate::sinks::postgres::spec::{PostgresSink, TableName};

pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
    /// The fields of the records that reach it, as far as the file tells.
    pub fields: KnownFields,
}

impl Sink {
    pub fn kafka(&self) -> Option<&KafkaSink> {
        if let SinkKind::Kafka(sink) = &self.kind { Some(sink) } else { None }
    }

    /// The subjects that its keys and values are written under, each with the place for what the registry says of it.
    pub fn subjects(&self) -> impl Iterator<Item = (&Subject, &OnceLock<Layout>)> {
        self.kind.subjects()
    }
}
