//! How a pipeline is doing: is it safe, is it keeping up, and why is there no output?
//!
//! [`facts`] are what Kafka says, and [`process`] what the workers of one process add. [`Snapshot`] is made from both
//! with no I/O, and is shown as JSON, as [`text`] and as [`metrics`].

mod answers;
mod components;
pub mod facts;
pub mod history;
mod holder;
pub mod metrics;
pub mod process;
mod snapshot;
#[cfg(test)]
mod tests;
pub mod text;
pub mod trend;
pub mod waits;
mod words;

pub use snapshot::Snapshot;
