//! The `http` sink.

pub mod spec;
