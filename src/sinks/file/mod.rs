//! The `file` sink.

pub mod spec;
