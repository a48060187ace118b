//! The groups or windows whose result has changed and has yet to come out.
//!
//! A commit normally emits all of them. Those that do not fit in its transaction become rows, which have no value.

use std::collections::BTreeMap;

use super::operator::Output;
use crate::state::Store;

const DIRTY: u8 = b'D';
/// What a key costs a transaction beside its bytes. This bounds the memory of the set.
const KEY_COST: usize = 64;

#[derive(Default)]
pub struct DirtyKeys {
    /// With whether the key has a row.
    keys: BTreeMap<Vec<u8>, bool>,
    is_loaded: bool,
}

fn row(key: &[u8]) -> Vec<u8> {
    [&[DIRTY], key].concat()
}

impl DirtyKeys {
    /// Reads the rows after a restore. Later calls do nothing.
    #[inline]
    pub fn load(&mut self, store: &Store) {
        if !std::mem::replace(&mut self.is_loaded, true) {
            let rows = store.keys(&[DIRTY], &[DIRTY + 1], usize::MAX);
            self.keys.extend(rows.into_iter().map(|row| (row[1..].to_vec(), true)));
        }
    }

    pub fn save(&mut self, store: &mut Store) {
        for (key, has_row) in self.keys.iter_mut().filter(|(_, has_row)| !**has_row) {
            store.put(&row(key), &[], None);
            *has_row = true;
        }
    }

    pub fn first(&self) -> Option<&[u8]> {
        self.keys.first_key_value().map(|(key, _)| &key[..])
    }

    /// Says whether the key is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8], out: &mut dyn Output) -> bool {
        let is_new = !self.keys.contains_key(key);
        if is_new {
            self.keys.insert(key.to_vec(), false);
            out.charge(key.len() + KEY_COST);
        }
        is_new
    }

    pub fn pop_first(&mut self, store: &mut Store) -> Option<Vec<u8>> {
        let (key, has_row) = self.keys.pop_first()?;
        if has_row {
            store.delete(&row(&key));
        }
        Some(key)
    }

    /// Says whether the key was there.
    pub fn remove(&mut self, key: &[u8], store: &mut Store) -> bool {
        let has_row = self.keys.remove(key);
        if has_row == Some(true) {
            store.delete(&row(key));
        }
        has_row.is_some()
    }
}
