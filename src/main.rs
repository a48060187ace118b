//! semel: a Kafka-native exactly-once stream processor.

mod audit;
mod cache;
mod cli;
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

fn main() {
    cli::exit(cli::main())
}
