//! The loaded lookup tables in the local store, so that a restart reads only the rows that came since.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::ports::TaskStore;
use crate::engine::Tables;
use crate::format::decode::Decoding;
use crate::model::event_time::WallTime;
use crate::model::wire::Malformed;
use crate::plan::Plan;
use crate::plan::manifest::digest;
use crate::state::{RunFile, Store};
use crate::steps::lookup::Lookup;

const MANIFEST: &str = "manifest";

/// How far one partition of a table has been read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ReadTo {
    pub next: i64,
    /// Compaction keeps every tombstone that is still unread until at least `delete.retention.ms` after this.
    pub current_at: WallTime,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    fingerprint: String,
    /// For each lookup in turn, its cold runs and a copy of its hot rows.
    stores: Vec<(Vec<RunFile>, Option<RunFile>)>,
    /// By the name of the task.
    partitions: BTreeMap<String, ReadTo>,
}

pub struct TableFiles<'p> {
    plan: &'p Plan,
    task_store: Box<dyn TaskStore>,
    /// The last copy of each table's hot rows.
    hot: Vec<Option<RunFile>>,
}

/// All that decides what is made of the rows. Another release may evaluate a `table_key` differently.
fn fingerprint(plan: &Plan) -> String {
    let mut text = env!("CARGO_PKG_VERSION").to_owned();
    for step in plan.steps.iter().filter(|step| !step.is_stateful()) {
        let Some((source, lookup)) = step.table.map(|source| &plan.sources[source]).zip(step.downcast::<Lookup>())
        else {
            continue;
        };
        let schemas = [&source.decoding, &source.key_decoding].map(|decoding| match decoding {
            Some(Decoding::Local { layout, .. }) => Some(layout),
            _ => None,
        });
        let keys = plan.manifest.components.get(&format!("sources.{}", source.name));
        text += &format!("; {}; {keys:?}; {schemas:?}", lookup.fingerprint());
    }
    digest(&text)
}

impl<'p> TableFiles<'p> {
    pub fn new(plan: &'p Plan, task_store: Box<dyn TaskStore>) -> Self {
        Self { plan, task_store, hot: Vec::new() }
    }

    /// The tables as they were last saved, if they are this file's and `can_go_on` from where they were read to.
    pub fn open(
        &mut self,
        can_go_on: impl FnOnce(&BTreeMap<String, ReadTo>) -> bool,
    ) -> io::Result<Option<(Tables, BTreeMap<String, ReadTo>)>> {
        let Some(bytes) = self.task_store.get(MANIFEST)? else { return Ok(None) };
        // No checkpoint vouches for these rows, so a damaged offset would skip some in silence.
        let checked = bytes.split_last_chunk().filter(|(json, sum)| xxh3_64(json).to_le_bytes() == **sum);
        let manifest: Manifest = serde_json::from_slice(checked.ok_or(Malformed)?.0)?;
        if manifest.fingerprint != fingerprint(self.plan) || !can_go_on(&manifest.partitions) {
            return Ok(None);
        }
        self.hot = manifest.stores.iter().map(|(_, hot)| *hot).collect();
        let mut stores = manifest.stores.into_iter();
        let tables = Tables::new(self.plan, || {
            let (runs, hot) = stores.next().ok_or(Malformed)?;
            let mut store = Store::on_disk(self.task_store.disk(), &runs)?;
            hot.map_or(Ok(()), |hot| store.load_hot(hot)).map(|()| store)
        })?;
        Ok(Some((tables, manifest.partitions)))
    }

    /// Throws away what was saved, and gives empty tables.
    pub fn wipe(&mut self) -> io::Result<Tables> {
        self.task_store.wipe()?;
        self.hot.clear();
        Tables::new(self.plan, || Store::on_disk(self.task_store.disk(), &[]))
    }

    /// Saves the tables, and deletes the files that they no longer need. With no `partitions`, the next start must
    /// not go on from here, and nothing is saved.
    pub fn save(
        &mut self,
        tables: &Tables,
        has_changed: bool,
        partitions: Option<BTreeMap<String, ReadTo>>,
    ) -> io::Result<()> {
        if partitions.is_none() {
            self.hot.clear();
        } else if has_changed || self.hot.is_empty() {
            self.hot = tables.iter().map(|table| table.read(Store::save_hot)).collect::<io::Result<_>>()?;
        }
        let mut in_use: BTreeSet<_> = self.hot.iter().flatten().map(|file| file.id).collect();
        tables.iter().for_each(|table| table.read(|store| in_use.extend(store.files_in_use())));
        let manifest = partitions.map(|partitions| {
            let stores = tables.iter().map(|table| table.read(Store::files)).zip(self.hot.iter().copied()).collect();
            let manifest = Manifest { fingerprint: fingerprint(self.plan), stores, partitions };
            let mut bytes = serde_json::to_vec(&manifest).expect("a manifest is plain data");
            bytes.extend(xxh3_64(&bytes).to_le_bytes());
            bytes
        });
        self.task_store.apply(&[(MANIFEST.into(), manifest)])?;
        self.task_store.keep_files(&in_use)
    }
}
