//! semel: a Kafka-native exactly-once stream processor.
//!
//! This library is no API. It exists so that the simulation and the fuzzers can live in `tests/`.
#![doc(hidden)]

mod audit;
mod cache;
pub mod cli;
mod config;
mod daemon;
mod engine;
mod expr;
mod format;
mod http;
mod kafka;
mod model;
mod offline;
mod plan;
mod registry;
#[cfg(test)]
mod sim;
mod sink;
mod state;
mod status;
mod step;
mod web;
mod worker;
