//! What a group has seen so far.

use super::sets::Sets;
use super::slots::Gaps;
use super::state::State;
use crate::model::wire::{Malformed, Reader};

#[derive(Clone, Debug)]
pub struct Accumulator {
    /// One for each slot.
    pub(super) states: Vec<State>,
    pub(super) gaps: Gaps,
}

impl Accumulator {
    /// Empties it, and keeps its memory.
    pub fn reset(&mut self) {
        self.states.iter_mut().for_each(State::reset);
        self.forget_gaps();
    }

    /// Where its states lie in memory, for a prefetch.
    pub fn address(&self) -> usize {
        self.states.as_ptr().addr()
    }

    /// Lets each call answer for the records that it has seen, though they are not all.
    pub fn forget_gaps(&mut self) {
        self.gaps.0.fill(0);
    }

    pub(super) fn has_gap(&self, slot: usize) -> bool {
        let added = (slot + self.gaps.0.len()).checked_sub(self.states.len());
        // A lag is the value in one record, whatever the others hold.
        added.is_some_and(|added| self.gaps.0[added] > 0 && !matches!(self.states[slot], State::Lag(_)))
    }

    /// Adds all that an encoded accumulator has seen.
    pub fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), Malformed> {
        let slots = self.states.len() - self.gaps.merge(encoded)?;
        self.states[..slots].iter_mut().try_for_each(|state| state.merge(encoded))
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.gaps.encode(out);
        self.states.iter().for_each(|state| state.encode(out));
    }

    /// Merges what [`Self::encode_with`] wrote, and gives how many slots that has. `sets` become its sets.
    pub(super) fn merge_with(&mut self, sets: &mut Sets, encoded: &mut Reader<'_>) -> Result<usize, Malformed> {
        let slots = self.states.len() - self.gaps.merge(encoded)?;
        sets.read(self.sets_from(slots), encoded)?;
        self.states[..slots].iter_mut().try_for_each(|state| state.merge(encoded)).map(|()| slots)
    }

    /// How many sets there are in this slot and the later ones.
    pub(super) fn sets_from(&self, slot: usize) -> usize {
        self.states[slot..].iter().filter(|state| matches!(state, State::External)).count()
    }

    /// Writes the gaps, the sets and the states.
    pub fn encode_with(&self, sets: &Sets, out: &mut Vec<u8>) {
        self.gaps.encode(out);
        sets.encode(out);
        self.states.iter().for_each(|state| state.encode(out));
    }
}
