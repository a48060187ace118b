//! Estimates how many different hashes it has seen: exactly while they are few, then by HyperLogLog.

use crate::model::wire::{Malformed, Put, Reader};

/// 2^13 registers have a standard error of 1.15%.
const INDEX_BITS: u32 = 13;
const REGISTERS: usize = 1 << INDEX_BITS;
const MAX_RANK: u8 = (u64::BITS - INDEX_BITS + 1) as u8;
const MAX_HASHES: usize = 512;
/// Stands where the number of hashes would.
const DENSE: u64 = MAX_HASHES as u64 + 1;

/// At most one of the two is in use. Which, and what it holds, depends only on the set of hashes.
#[derive(Clone, Debug, Default)]
pub struct DistinctSketch {
    /// In order.
    hashes: Vec<u64>,
    registers: Vec<u8>,
}

impl DistinctSketch {
    pub fn clear(&mut self) {
        self.hashes.clear();
        self.registers.clear();
    }

    #[inline]
    pub fn add(&mut self, hash: u64) {
        if !self.registers.is_empty() {
            note(&mut self.registers, hash);
        } else if let Err(at) = self.hashes.binary_search(&hash) {
            self.hashes.insert(at, hash);
            if self.hashes.len() > MAX_HASHES {
                self.make_dense();
            }
        }
    }

    /// `None` once they are too many to keep.
    pub fn hashes(&self) -> Option<&[u64]> {
        self.registers.is_empty().then_some(&self.hashes)
    }

    fn make_dense(&mut self) {
        self.registers.resize(REGISTERS, 0);
        self.hashes.drain(..).for_each(|hash| note(&mut self.registers, hash));
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(if self.registers.is_empty() { self.hashes.len() as u64 } else { DENSE });
        out.extend(self.hashes.iter().flat_map(|hash| hash.to_le_bytes()));
        out.extend_from_slice(&self.registers);
    }

    pub fn merge(&mut self, encoded: &mut Reader<'_>) -> Result<(), Malformed> {
        match encoded.uint()? {
            count @ ..DENSE => {
                (0..count).try_for_each(|_| encoded.array().map(|hash| self.add(u64::from_le_bytes(hash))))
            }
            DENSE => {
                let theirs = encoded.take(REGISTERS)?;
                if theirs.iter().fold(0, |highest, rank| highest.max(*rank)) > MAX_RANK {
                    return Err(Malformed);
                }
                self.make_dense();
                self.registers.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
                Ok(())
            }
            _ => Err(Malformed),
        }
    }

    /// Ertl's estimator, which needs no table of biases. It uses no library function that could differ by platform.
    pub fn estimate(&self) -> u64 {
        if self.registers.is_empty() {
            return self.hashes.len() as u64;
        }
        let mut with_rank = [0_u32; MAX_RANK as usize + 1];
        self.registers.iter().for_each(|rank| with_rank[usize::from(*rank)] += 1);
        let registers = REGISTERS as f64;
        let occupied = with_rank[1..].iter().rev().fold(0.0, |sum, count| (sum + f64::from(*count)) / 2.0);
        let empty = registers * sigma(f64::from(with_rank[0]) / registers);
        (registers * registers / (2.0 * std::f64::consts::LN_2 * (occupied + empty))).round() as u64
    }
}

#[inline]
fn note(registers: &mut [u8], hash: u64) {
    let register = &mut registers[(hash >> (u64::BITS - INDEX_BITS)) as usize];
    *register = (*register).max(((hash << INDEX_BITS).leading_zeros() as u8 + 1).min(MAX_RANK));
}

/// x + x^2 + 2x^4 + 4x^8 + ..., which corrects for the share `x` of registers that are still empty.
fn sigma(share: f64) -> f64 {
    let (mut sum, mut power, mut weight) = (share, share, 1.0);
    for _ in 0..32 {
        power *= power;
        sum += power * weight;
        weight *= 2.0;
    }
    sum
}
