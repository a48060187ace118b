//! A blocked Bloom filter: one cache line answers "not in this run" for about 99 absent keys in 100.

use crate::model::wire::{Malformed, Put, Reader};

const BITS_PER_KEY: usize = 11;
const ODD: [u32; 8] =
    [0x9e37_79b1, 0x85eb_ca77, 0xc2b2_ae3d, 0x27d4_eb2f, 0x1656_67b1, 0xd3a2_646d, 0xfd70_46c5, 0xb55a_4f09];

pub struct Filter(Vec<Block>);

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Block([u32; 8]);

pub fn hash(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key)
}

impl Filter {
    pub fn for_keys(keys: usize) -> Self {
        Self(vec![Block::default(); keys * BITS_PER_KEY / 256 + 1])
    }

    #[inline]
    fn probe(&self, hash: u64) -> (usize, [u32; 8]) {
        let block = ((hash >> 32) * self.0.len() as u64) >> 32;
        (block as usize, ODD.map(|odd| 1 << ((hash as u32).wrapping_mul(odd) >> 27)))
    }

    pub fn add(&mut self, hash: u64) {
        let (block, bits) = self.probe(hash);
        self.0[block].0.iter_mut().zip(bits).for_each(|(word, bit)| *word |= bit);
    }

    #[inline]
    pub fn may_hold(&self, hash: u64) -> bool {
        let (block, bits) = self.probe(hash);
        self.0[block].0.iter().zip(bits).fold(0, |missing, (word, bit)| missing | (bit & !word)) == 0
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * size_of::<Block>()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_uint(self.bytes() as u64);
        out.extend(self.0.iter().flat_map(|block| block.0).flat_map(u32::to_le_bytes));
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (blocks, []) = reader.bytes()?.as_chunks::<32>() else { return Err(Malformed) };
        let block = |bytes: &[u8; 32]| Block(std::array::from_fn(|at| u32::from_le_bytes(bytes.as_chunks().0[at])));
        if blocks.is_empty() { Err(Malformed) } else { Ok(Self(blocks.iter().map(block).collect())) }
    }
}
