//! Finds the one message that makes the broker refuse a transaction.
//!
//! Limits are checked before sending, but a broker may have rules that it does not publish, and it refuses a whole
//! batch for one message. So the replay sends messages one at a time, until the culprit fails alone.

use super::fault::Fault;
use super::ports::TxnProducer;
use crate::engine::batch::{Message, Topic};
use crate::engine::limits::{self, Limits};

/// A refusal is forgotten only after this many commits. Those that follow a recovery come before the culprit is read
/// again, so a commit does not show that it is gone.
const COMMITS_TO_FORGET: u32 = 100;

#[derive(Default)]
pub struct RejectedRecordIsolator {
    /// How many messages the open transaction has sent.
    sent: usize,
    /// How many more are to be sent one at a time.
    left: usize,
    /// Recent refusals that no culprit explains, and the commits since the last.
    refusals: u32,
    commits: u32,
}

impl RejectedRecordIsolator {
    /// Whether the topics' limits should be read again. They may have changed, which would explain the refusal.
    pub fn has_recent_refusal(&self) -> bool {
        self.refusals > 0
    }

    pub fn note_refusal(&mut self) {
        self.refusals += 1;
        if self.refusals > 1 {
            // Other tasks' messages may come first on the replay, so a search that found nothing is made longer.
            self.left = self.left.max(self.sent << (self.refusals - 2).min(8));
        }
        (self.sent, self.commits) = (0, 0);
    }

    pub fn note_commit(&mut self) {
        self.sent = 0;
        self.commits = self.commits.saturating_add(1);
        if self.left == 0 && self.commits >= COMMITS_TO_FORGET {
            self.refusals = 0;
        }
    }

    pub fn is_searching(&self) -> bool {
        self.left > 0
    }

    #[inline]
    pub fn send(
        &mut self,
        message: &Message<'_>,
        producer: &mut impl TxnProducer,
        limits: &mut Limits,
    ) -> Result<(), Fault> {
        if !matches!(message.topic, Topic::Sink(_) | Topic::DeadLetter) {
            return producer.send(message);
        }
        self.sent += 1;
        if self.left == 0 {
            return producer.send(message);
        }
        self.left -= 1;
        producer.flush()?;
        producer.send(message).and_then(|()| producer.flush()).inspect_err(|fault| {
            if matches!(fault, Fault::Refused(_)) {
                limits.refused.insert(limits::fingerprint(message));
                self.refusals = 0;
            }
        })
    }
}
