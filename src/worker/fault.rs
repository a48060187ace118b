//! Errors, named for what happens next. Each adapter sorts its library's errors into these once.

use std::fmt;
use std::io;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing has changed, and the same call may work later.
    Retry(String),
    /// Drop all uncommitted work and recover. If the commit was under way, it may still have gone through.
    Abort(String),
    /// As `Abort`, but the broker would not take some message, and will not on a replay either.
    Refused(String),
    /// As `Abort`, but the transaction met an outage, and the tasks that met it are held.
    Held,
    /// As `Abort`, but the transaction met a bad record that halts the pipeline. It is done again up to that record.
    Halting,
    Fatal(Failure),
}

/// Why the process must exit. The text names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Exit code 1.
    Failed(String),
    /// Exit code 2: the command or the pipeline file is wrong.
    Usage(String),
    /// Exit code 3: the cluster, a sink or the stored state is out of reach or unfit.
    Unfit(String),
}

impl Fault {
    pub fn unfit(why: impl Into<String>) -> Self {
        Self::Fatal(Failure::Unfit(why.into()))
    }

    /// For a call that is part of a commit, and cannot be made again by itself.
    pub fn no_retry(self) -> Self {
        if let Self::Retry(why) = self { Self::Abort(why) } else { self }
    }

    pub(super) fn local(error: &io::Error) -> Self {
        Self::Abort(format!("the local store failed, and is rebuilt from Kafka: {error}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(why) | Self::Usage(why) | Self::Unfit(why)) = self;
        out.write_str(why)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retry(why) | Self::Abort(why) | Self::Refused(why) => out.write_str(why),
            Self::Held => out.write_str("nearly every record is refused"),
            Self::Halting => out.write_str("a bad record halts the pipeline"),
            Self::Fatal(failure) => failure.fmt(out),
        }
    }
}
