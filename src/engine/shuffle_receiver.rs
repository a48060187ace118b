//! The receiving end of a shuffle: each sender's watermark, and the parts of bodies that are not whole yet.

use std::collections::BTreeMap;

use super::checkpoint::ResumePoint;
use super::layout::Layout;
use super::marks::common_release;
use super::shuffle::Header;
use crate::model::event_time::Watermark;
use crate::model::wire::{Malformed, Put};
use crate::plan::{Plan, StageId};
use crate::state::{Store, after_prefix};

/// The name of the store of parts. No step can have it.
pub const PARTS: &str = ".parts";

pub struct ShuffleReceiver<'p> {
    /// For each upstream stage, the watermark of each of its tasks.
    senders: Vec<(&'p str, Vec<Watermark>)>,
    /// The same for releases, by the name of the stage. A task that has given none may be missing.
    releases: BTreeMap<String, Vec<Watermark>>,
    /// Other senders' messages, and commits, may come between the parts of one body, so they are state.
    pub parts: Store,
}

impl<'p> ShuffleReceiver<'p> {
    pub fn new(plan: &'p Plan, layout: &Layout, stage: StageId, stored: &ResumePoint, parts: Store) -> Self {
        let senders = plan.stages[stage].upstream.iter().map(|&upstream| {
            let name = &*plan.stages[upstream].name;
            let mut watermarks = stored.upstream.get(name).cloned().unwrap_or_default();
            watermarks.resize(watermarks.len().max(layout.widths[upstream] as usize), Watermark::NONE);
            (name, watermarks)
        });
        Self { senders: senders.collect(), releases: stored.upstream_releases.clone(), parts }
    }

    pub fn upstream_watermarks(&self) -> BTreeMap<String, Vec<Watermark>> {
        self.senders.iter().map(|(name, watermarks)| (name.to_string(), watermarks.clone())).collect()
    }

    /// The sender of a message. `None` if an edit has cut it off, so that its watermark no longer counts.
    pub fn sender(&mut self, header: &Header<'_>) -> Option<(usize, usize)> {
        let stage = self.senders.iter().position(|(name, _)| *name == header.from)?;
        let watermarks = &mut self.senders[stage].1;
        watermarks.resize(watermarks.len().max(header.width as usize), Watermark::NONE);
        Some((stage, header.partition as usize))
    }

    /// Notes a sender's watermark, and gives the lowest of all if that can now be past `own`.
    #[inline]
    pub fn advance(
        &mut self,
        (stage, partition): (usize, usize),
        watermark: Watermark,
        own: Watermark,
    ) -> Option<Watermark> {
        let slot = &mut self.senders[stage].1[partition];
        let before = std::mem::replace(slot, watermark.max(*slot));
        (before <= own).then(|| self.lowest())
    }

    pub fn lowest(&self) -> Watermark {
        self.senders.iter().flat_map(|(_, watermarks)| watermarks).min().copied().unwrap_or_default()
    }

    pub fn upstream_releases(&self) -> BTreeMap<String, Vec<Watermark>> {
        self.releases.clone()
    }

    pub fn note_release(&mut self, (stage, partition): (usize, usize), released: Watermark) {
        let releases = self.releases.entry(self.senders[stage].0.into()).or_default();
        releases.resize(releases.len().max(partition + 1), Watermark::NONE);
        releases[partition] = released.max(releases[partition]);
    }

    /// The release that all senders agree on.
    pub fn released(&self) -> Watermark {
        common_release(self.senders.iter().flat_map(|(name, watermarks)| {
            let releases = self.releases.get(*name).into_iter().flatten().copied();
            watermarks.iter().copied().zip(releases.chain(std::iter::repeat(Watermark::NONE)))
        }))
    }

    fn prefix(header: &Header<'_>) -> Vec<u8> {
        let mut prefix = Vec::new();
        prefix.put_bytes(header.from.as_bytes());
        prefix.put_sortable(header.partition.into());
        prefix
    }

    pub fn keep_part(&mut self, header: &Header<'_>, bytes: &[u8]) {
        let mut key = Self::prefix(header);
        key.put_sortable(header.part as i64);
        self.parts.put(&key, bytes, None);
    }

    /// The whole body that `last` ends.
    pub fn join_parts(&self, header: &Header<'_>, last: &[u8]) -> Result<Vec<u8>, Malformed> {
        let (prefix, mut body, mut parts) = (Self::prefix(header), Vec::new(), 0);
        self.parts.scan(&prefix, &after_prefix(&prefix), |part| {
            body.extend_from_slice(part.value);
            parts += 1;
            true
        });
        body.extend_from_slice(last);
        // What is left of a body may well read as other entries.
        if parts == header.part { Ok(body) } else { Err(Malformed) }
    }

    pub fn drop_parts(&mut self, header: &Header<'_>) {
        let prefix = Self::prefix(header);
        for key in self.parts.keys(&prefix, &after_prefix(&prefix), usize::MAX) {
            self.parts.delete(&key);
        }
    }
}
