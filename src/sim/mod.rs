//! Tests of the engine and the worker as a whole. Nothing here is part of the binary.

mod cases;
mod direct;
mod fake;
mod files;
mod fuzz;
mod halts;
mod histories;
mod model;
mod ports;
mod process;
mod properties;
mod scenarios;
mod seeds;
mod thread;
mod weather;
mod world;

use std::collections::BTreeMap;

/// The values of each sink, and the dead letters, in the order in which they became visible.
type Outputs = BTreeMap<String, Vec<String>>;
