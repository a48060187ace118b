//! Lets the simulation plant a known bug in the protocol, to show that its checks can fail.
//!
//! Outside the crate's own tests, `planted!` is the constant `false`.

#[cfg(not(test))]
macro_rules! planted {
    ($bug:ident) => {
        false
    };
}

#[cfg(test)]
macro_rules! planted {
    ($bug:ident) => {
        $crate::worker::planted::PLANTED.get() == Some($crate::worker::planted::Bug::$bug)
    };
}

pub(crate) use planted;

#[cfg(test)]
thread_local! {
    pub static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

/// Those that an adapter would have are planted in its fake.
#[cfg(test)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    NoWaitForStableOffset,
    RestoreToLastStableOffset,
    NoOffsetsForTimer,
    NoOffsetsForClaim,
    EpochInMemoryOnly,
    RollBackOtherLeads,
    RollBackWhenCommitSeemsFailed,
    HandleDroppedInCommit,
    HandleDroppedInRecovery,
    SweepOnlyOnce,
    CommitWorkOfLostTask,
    KeepMemoryOfRegainedTask,
    ShortcutOvertakes,
    TrustAnOldEnd,
}

#[cfg(test)]
impl<L> super::Worker<'_, L> {
    /// Makes transactions so small that a few records fill one.
    pub fn limit_transactions(&mut self, bytes: usize) {
        self.env.batch.limit = bytes;
    }
}
