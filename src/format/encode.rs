//! How a sink that has a schema writes its keys or its values.

use std::sync::OnceLock;

use super::schema::{Language, Layout, SchemaFile};

#[derive(Debug)]
pub enum Encoding {
    Local(Layout),
    /// The driver settles the layout with the registry before the first record.
    Registry(Subject, OnceLock<Layout>),
    /// With no Kafka: JSON, as a reader of this schema would see it.
    Preview(Layout),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub name: String,
    pub language: Language,
    pub message: Option<String>,
    /// The schema to register, after what it imports. With none, the subject's latest is taken.
    pub files: Vec<SchemaFile>,
}
