//! `window` with a `size` or a `calendar`: tumbling, hopping and calendar windows.
//!
//! A window is named by its end. A record belongs to a *pane*: the run of windows, first to last, that hold it and
//! were not yet expired when it came. So a fine slide costs one addition per record, not one for each window.

mod assign;
mod bounds;
mod close;

pub use assign::WindowPreShuffle;
pub use close::WindowOperator;
