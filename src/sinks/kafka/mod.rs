//! The `kafka` sink.

pub mod spec;
