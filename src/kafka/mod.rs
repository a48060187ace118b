//! All that speaks to Kafka. [`native`] wraps librdkafka and holds every `unsafe`; the rest is built on it.

mod alter;
mod closing;
pub mod cluster;
pub mod control;
pub mod declared;
pub mod durability;
mod log;
mod member;
mod native;
mod oauth;
mod probe;
mod producer;
mod reader;
mod retention;
mod security;
mod settings;
pub mod standstill;
mod tail;
pub mod topics;

pub use cluster::Cluster;
pub use log::{KafkaLog, Seat};
pub use native::end_process;
pub use probe::KafkaProbe;
