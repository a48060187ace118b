//! semel: a Kafka-native exactly-once stream processor.
//!
//! This library is no API. It exists so that the simulation and the fuzzers can live in `tests/`.
#![doc(hidden)]

mod audit;
mod cache;
pub mod cli;
pub mod config;
mod daemon;
pub mod engine;
mod expr;
mod format;
mod http;
pub mod kafka;
pub mod logical;
pub mod model;
pub mod offline;
pub mod plan;
mod registry;
pub mod sinks;
pub mod state;
mod status;
pub mod steps;
mod web;
pub mod worker;
