//! What a user should know about a source, step or sink that gives no error. A notice holds no text from a record.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// A sentence that names the cause and the fix.
    Text(String),
    /// A type that a key has had. One type is no news, but two are, and each may be seen by a different task.
    KeyType { key: String, type_name: String },
}

/// By `sources.NAME`, `steps.NAME` or `sinks.NAME`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notices(BTreeMap<String, BTreeSet<Notice>>);

impl Notices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, component: &str, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            self.0.entry(component.into()).or_default().insert(notice);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(component, notices)| self.add(component, notices.iter().cloned()));
    }

    /// Each component, with a sentence about it.
    pub fn sentences(&self) -> Vec<(&str, String)> {
        let mut sentences = Vec::new();
        for (component, notices) in &self.0 {
            let mut types: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
            for notice in notices {
                match notice {
                    Notice::Text(text) => sentences.push((&**component, text.clone())),
                    Notice::KeyType { key, type_name } => types.entry(key).or_default().push(type_name),
                }
            }
            for (key, types) in types.into_iter().filter(|(_, types)| types.len() > 1) {
                let types = types.join(" and ");
                let fix = "cast to one type, with ::text or ::numeric";
                sentences.push((component, format!("{key} has had the types {types}, which never match; {fix}")));
            }
        }
        sentences
    }
}
