//! A `join` with no reach: every pair of rows with equal keys, kept up to date as the rows change.
//!
//! A row whose join key changes leaves one task and enters another. So a pair's own key starts with the join key, and
//! all changes to one pair still come from one task.

mod operator;
mod pairs;
mod pre_shuffle;

pub use operator::TableJoinOperator;
pub use pre_shuffle::TableJoinPreShuffle;
