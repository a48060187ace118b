//! The `postgres` sink.

pub mod spec;
