//! The plain values that every other part of semel passes around.

pub mod change;
pub mod decimal;
pub mod event_time;
pub mod interval;
pub mod json;
pub mod key;
pub mod moment;
pub mod notice;
pub mod number;
pub mod prefetch;
pub mod problem;
pub mod record;
mod record_wire;
pub mod redact;
pub mod sizes;
pub mod sortable;
#[cfg(test)]
mod tests;
pub mod time;
pub mod url;
pub mod value;
pub mod wire;
