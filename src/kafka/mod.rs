//! All that speaks to Kafka. [`native`] wraps librdkafka and holds every `unsafe`; the rest is built on it.

mod alter;
mod clients;
mod closing;
pub mod cluster;
pub mod control;
pub mod declared;
pub mod durability;
mod fetcher;
mod member;
mod native;
mod oauth;
mod probe;
mod producer;
mod reader;
mod retention;
mod security;
mod settings;
pub mod stopped;
mod tail;
pub mod topics;
mod txn_producer;

pub use clients::{KafkaClients, MemberIdentity};
pub use cluster::Cluster;
pub use fetcher::KafkaFetcher;
pub use member::Member;
pub use native::end_process;
pub use probe::KafkaProbe;
pub use settings::check_properties;
pub use txn_producer::KafkaProducer;
