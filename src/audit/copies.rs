//! Which copy of an id a `dedup` keeps depends on timing when the copies come from several partitions.
//!
//! That matters only where they are unlike. So the copies are noted on their way through the shuffle, and if a sink
//! then differs, the pipeline is recomputed with none of the unlike copies and with all of them. A result that is the
//! same both ways is judged as usual.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::flow::is_ordered;
use super::mark::hash;
use super::scratch::Scratch;
use super::sorter::Sorter;
use super::targets::Targets;
use crate::engine::shuffle::{self, Entry, Header};
use crate::model::record::Record;
use crate::model::wire::{Malformed, Reader};
use crate::plan::StageId;
use crate::worker::{Failure, Pipeline};

/// The payload for a `dedup` starts with its id's hash.
const ID: usize = 16;
/// Past this many, the ids that raced are not kept in memory, and nothing downstream is judged.
const MOST_RACES: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Natural,
    NoCopy,
    EveryCopy,
}

pub struct Copies<'a> {
    pipeline: &'a Pipeline<'a>,
    stages: &'a BTreeMap<StageId, bool>,
    reads_origins: bool,
    /// Of each copy: its id, its sender, and a hash of all that later steps can see of it.
    seen: Sorter<32>,
    count: u64,
    races: HashSet<[u8; ID]>,
    /// The parts so far of a body that was too long for one message.
    body: Vec<u8>,
}

impl<'a> Copies<'a> {
    pub fn new(
        pipeline: &'a Pipeline<'a>,
        targets: &'a Targets<'a>,
        scratch: &Scratch,
        reads_origins: bool,
    ) -> Result<Self, Failure> {
        let seen = Sorter::new(scratch, pipeline.plan.settings.state_memory / 8)?;
        Ok(Self {
            pipeline,
            stages: &targets.races,
            reads_origins,
            seen,
            count: 0,
            races: HashSet::new(),
            body: Vec::new(),
        })
    }

    /// Gives what a stage is to get in place of a shuffled message, if anything yet.
    pub fn tap(&mut self, variant: Variant, to: StageId, message: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        const OWN: &str = "the engine has just made this message";
        let Some(&is_timed) = self.stages.get(&to) else { return Ok(Some(message.to_vec())) };
        let mut rest = shuffle::unseal(message).expect(OWN);
        let header = Header::decode(&mut rest).expect(OWN);
        self.body.extend_from_slice(rest.0);
        if header.more > 0 {
            return Ok(None);
        }
        let (body, mut out) = (std::mem::take(&mut self.body), Vec::with_capacity(message.len()));
        Header { part: 0, ..header }.encode(&mut out);
        let from = self.pipeline.plan.stages.iter().position(|stage| stage.name == header.from).expect(OWN);
        let sender = is_ordered(self.pipeline, from).then_some((from as u64) << 32 | header.partition as u64 | 1 << 63);
        let mut entries = Reader(&body);
        while !entries.is_empty() {
            let before = entries.0;
            if let Entry::Record(payload, Some(record)) =
                Entry::decode(&mut entries).unwrap_or_else(|Malformed| unreachable!("{OWN}"))
            {
                self.count += 1;
                let id = hash([Some(&payload[..ID]), Some(&to.to_le_bytes())]).to_be_bytes();
                if variant == Variant::Natural {
                    let likeness = self.likeness(&payload[ID..], &record, is_timed);
                    let item = [&id[..], &sender.unwrap_or(self.count).to_be_bytes(), &likeness.to_be_bytes()].concat();
                    self.seen.push(item.try_into().expect("the parts make up the size"))?;
                } else if self.races.contains(&id) {
                    if variant == Variant::EveryCopy {
                        let unique = [&self.count.to_be_bytes(), &payload[8..]].concat();
                        shuffle::put_record(&mut out, &unique, Some(&record));
                    }
                    continue;
                }
            }
            out.extend_from_slice(&before[..before.len() - entries.0.len()]);
        }
        shuffle::seal(&mut out);
        Ok(Some(out))
    }

    fn likeness(&self, version: &[u8], record: &Record<'_>, is_timed: bool) -> u64 {
        // A later step may find one copy late and another not.
        if self.reads_origins || (is_timed && record.time.is_behind(record.watermark)) {
            return self.count;
        }
        hash([Some(version), record.key, record.value, Some(record.headers.0), Some(&record.time.0.to_le_bytes())])
            as u64
    }

    /// Finds the ids with unlike copies from several senders, and says whether they are few enough to follow.
    pub fn find_races(&mut self) -> Result<bool, Failure> {
        let (mut first, mut differs) = ([0; 32], [false; 2]);
        self.seen.visit(|item| {
            if item[..ID] != first[..ID] {
                (first, differs) = (*item, [false; 2]);
            }
            differs = [differs[0] || item[ID..24] != first[ID..24], differs[1] || item[24..] != first[24..]];
            if differs == [true; 2] && self.races.len() <= MOST_RACES {
                self.races.insert(item[..ID].try_into().expect("an id"));
            }
        })?;
        let is_few = self.races.len() <= MOST_RACES;
        if !is_few {
            self.races = HashSet::new();
        }
        Ok(is_few)
    }

    pub fn has_races(&self) -> bool {
        !self.races.is_empty()
    }
}
