//! Reads each table of the file into the types of a plan, with every check that needs only that table.
//!
//! A reader looks at all its keys before it gives up on any, so that one pass reports everything.

pub mod example;
mod expression;
mod formats;
pub mod names;
pub mod properties;
pub mod registry;
mod reshape;
mod security;
pub mod settings;
pub mod sink;
mod sink_file;
mod sink_http;
pub mod sink_postgres;
pub mod source;
mod stateful;
pub mod step;
pub mod topic;
mod window;

/// Like collecting into an `Option`, but goes on after a failure so that the rest report theirs too.
fn all<T>(results: impl IntoIterator<Item = Option<T>>) -> Option<Vec<T>> {
    let results: Vec<_> = results.into_iter().collect();
    results.into_iter().collect()
}
