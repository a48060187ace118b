//! Copies of the records that leave a source or a step, for `tap` and `try --step`.

use crate::model::record::Record;
use crate::model::wire::Reader;

/// What one component has given in one transaction.
#[derive(Default)]
pub struct Sample {
    /// `sources.NAME` or `steps.NAME`.
    pub component: String,
    /// How many records there was no room for.
    pub skipped: u64,
    bytes: Vec<u8>,
}

impl Sample {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut reader = Reader(&self.bytes);
        std::iter::from_fn(move || Record::decode(&mut reader).ok())
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Drops the records, and counts them as skipped.
    pub fn skip_all(&mut self) {
        self.skipped += self.records().count() as u64;
        self.bytes = Vec::new();
    }
}

#[derive(Default)]
pub struct Samples {
    wanted: Vec<Sample>,
    /// A sample takes no more records once it has this many bytes.
    limit: usize,
}

impl Samples {
    /// From now on, records are copied for exactly these components. Says whether they are others than before.
    pub fn want(&mut self, components: &[String], limit: usize) -> bool {
        let is_new = !self.wanted.iter().map(|sample| &sample.component).eq(components);
        if is_new {
            let sample = |component: &String| Sample { component: component.clone(), ..Sample::default() };
            *self = Self { wanted: components.iter().map(sample).collect(), limit };
        }
        is_new
    }

    #[inline]
    pub(super) fn are_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    #[cold]
    pub(super) fn offer(&mut self, component: &str, record: &Record<'_>) {
        match self.wanted.iter_mut().find(|sample| sample.component == component) {
            Some(sample) if sample.bytes.len() < self.limit => {
                Record { original: Default::default(), change: Default::default(), ..*record }
                    .encode(&mut sample.bytes);
            }
            Some(sample) => sample.skipped += 1,
            None => {}
        }
    }

    /// What has been copied since the last call.
    pub fn take(&mut self) -> Vec<Sample> {
        let taken = self.wanted.iter_mut().filter(|sample| !sample.bytes.is_empty());
        taken
            .map(|sample| {
                std::mem::replace(sample, Sample { component: sample.component.clone(), ..Sample::default() })
            })
            .collect()
    }
}
