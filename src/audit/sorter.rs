//! Sorts more items of one size than fit in memory: sorted runs in one file, merged as they are read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Read;

use super::scratch::{Scratch, Spool, failed};
use crate::worker::Failure;

/// Each run takes a buffer during the merge, so runs must not be tiny.
const LEAST_BYTES: usize = 1 << 20;

pub struct Sorter<const N: usize> {
    unsorted: Vec<[u8; N]>,
    most: usize,
    spool: Spool,
    /// Where each run starts, and how many items it has.
    runs: Vec<(u64, usize)>,
}

impl<const N: usize> Sorter<N> {
    pub fn new(scratch: &Scratch, memory: usize) -> Result<Self, Failure> {
        Ok(Self { unsorted: Vec::new(), most: memory.max(LEAST_BYTES) / N, spool: scratch.spool()?, runs: Vec::new() })
    }

    pub fn push(&mut self, item: [u8; N]) -> Result<(), Failure> {
        self.unsorted.push(item);
        if self.unsorted.len() >= self.most { self.write_run() } else { Ok(()) }
    }

    fn write_run(&mut self) -> Result<(), Failure> {
        self.unsorted.sort_unstable();
        self.runs.push((self.spool.length(), self.unsorted.len()));
        self.spool.write(self.unsorted.as_flattened())?;
        self.unsorted.clear();
        Ok(())
    }

    /// Visits all items so far, in order. More may be pushed afterwards.
    pub fn visit(&mut self, mut each: impl FnMut(&[u8; N])) -> Result<(), Failure> {
        self.write_run()?;
        self.spool.flush()?;
        let mut runs: Vec<_> = self.runs.iter().map(|&(start, count)| (self.spool.from(start), count)).collect();
        let mut heads = BinaryHeap::new();
        let mut advance = |run: usize, heads: &mut BinaryHeap<_>| {
            let ((reader, left), mut item) = (&mut runs[run], [0; N]);
            if *left > 0 {
                *left -= 1;
                reader.read_exact(&mut item).map_err(failed)?;
                heads.push(Reverse((item, run)));
            }
            Ok(())
        };
        (0..self.runs.len()).try_for_each(|run| advance(run, &mut heads))?;
        while let Some(Reverse((item, run))) = heads.pop() {
            each(&item);
            advance(run, &mut heads)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_in_order_from_many_runs_and_again_after_more() {
        let mut sorter = Sorter::<4>::new(&Scratch::new(&std::env::temp_dir()), 0).unwrap();
        sorter.most = 100;
        let (mut random, mut all) = (fastrand::Rng::with_seed(1), Vec::new());
        for count in [0, 1_050, 150] {
            for item in (0..count).map(|_| random.u32(..700).to_be_bytes()) {
                sorter.push(item).unwrap();
                all.push(item);
            }
            let mut sorted = Vec::new();
            sorter.visit(|item| sorted.push(*item)).unwrap();
            all.sort();
            assert_eq!(sorted, all);
        }
    }
}
