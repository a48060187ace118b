//! The names of the pipeline and its parts, and the references to them.

use std::collections::{BTreeMap, HashSet};

use crate::config::wording::{quoted, suggest};
use crate::config::{Item, Table};
use crate::plan::{Side, SourceId};

/// A source or a step. Steps are numbered here in the order of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Producer {
    Source(SourceId),
    Step(usize),
    /// `STEP.late`.
    Late(usize),
}

impl Producer {
    pub fn step(self) -> Option<usize> {
        match self {
            Self::Source(_) => None,
            Self::Step(step) | Self::Late(step) => Some(step),
        }
    }
}

pub struct Input<'a> {
    pub from: Producer,
    pub side: Side,
    pub item: Item<'a>,
}

/// The one set of names that sources and steps share.
pub struct Names<'a> {
    known: BTreeMap<&'a str, Producer>,
    /// Whether every source and step could be listed. If not, an unknown name may be among the rest.
    complete: bool,
    /// Whether some reference led nowhere, so that what it meant may look unread.
    pub has_loose_ends: bool,
}

impl<'a> Names<'a> {
    pub fn new(sources: &[(&'a str, Item<'a>)], steps: &[(&'a str, Item<'a>)], complete: bool) -> Self {
        let sources = sources.iter().enumerate().map(|(id, entry)| (entry, Producer::Source(id)));
        let steps = steps.iter().enumerate().map(|(id, entry)| (entry, Producer::Step(id)));
        let mut names = Self { known: BTreeMap::new(), complete, has_loose_ends: !complete };
        for ((name, item), producer) in sources.chain(steps) {
            check_component(name, item);
            if *names.known.entry(name).or_insert(producer) != producer {
                item.error(format!("{} is also the name of a source", quoted(name)), "rename the step or the source");
                names.has_loose_ends = true;
            }
        }
        names
    }

    /// The `input` of a step or a sink, less what is wrong in it.
    pub fn inputs(&mut self, table: &Table<'a>) -> Vec<Input<'a>> {
        let items = table.require("input", "\"orders\"").and_then(|item| item.at_least_one("source or step"));
        self.has_loose_ends |= items.is_none();
        let mut seen = HashSet::new();
        let mut inputs = Vec::new();
        for item in items.unwrap_or_default() {
            match self.resolve(&item) {
                Some(from) if seen.insert(from) => inputs.push(Input { from, side: Side::Left, item }),
                Some(_) => item.error(
                    format!("{} is listed twice, so each of its records would count twice", item.shown()),
                    "list it once",
                ),
                None => {}
            }
        }
        inputs
    }

    /// What a required key that holds one name refers to.
    pub fn required(&mut self, table: &Table<'a>, key: &str) -> Option<(Producer, Item<'a>)> {
        let item = table.require(key, "\"orders\"");
        self.has_loose_ends |= item.is_none();
        item.and_then(|item| Some((self.resolve(&item)?, item)))
    }

    fn resolve(&mut self, item: &Item<'a>) -> Option<Producer> {
        let producer = self.find(item);
        self.has_loose_ends |= producer.is_none();
        producer
    }

    fn find(&self, item: &Item<'a>) -> Option<Producer> {
        let text = item.text()?;
        if let Some(producer) = self.known.get(text.as_str()) {
            return Some(*producer);
        }
        let what = format!("no source or step is named {}", item.shown());
        match text.rsplit_once('.').and_then(|(name, suffix)| Some((self.known.get(name)?, suffix))) {
            Some((Producer::Step(step), suffix)) if suffix.eq_ignore_ascii_case("late") => Some(Producer::Late(*step)),
            Some((Producer::Step(_), _)) => item.refuse(what, "only \".late\" may follow the name of a step"),
            Some(_) => item.refuse(what, "write the source's name alone; late records come from a step, as STEP.late"),
            None if self.complete => {
                let written = item.written();
                item.refuse(what, suggest(written.trim_end_matches(".late"), self.known.keys().copied()))
            }
            None => None,
        }
    }
}

/// Whether `name` has only what Kafka allows in the name of a topic.
fn is_legal(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'))
}

/// A dot would make `STEP.late` and the names of internal topics ambiguous.
pub fn check_component(name: &str, item: &Item<'_>) {
    if !is_legal(name) || name.contains('.') {
        item.error(format!("{} is not a valid name", quoted(name)), "use only letters, digits, _ and -");
    }
}

/// A name that becomes part of names in Kafka.
pub fn kafka_name(item: &Item<'_>, noun: &str, longest: usize) -> Option<String> {
    let name = item.text()?;
    is_kafka_name(&name, &item.shown(), item, noun, longest).then_some(name)
}

pub fn is_kafka_name(name: &str, shown: &str, item: &Item<'_>, noun: &str, longest: usize) -> bool {
    let valid = is_legal(name) && name.len() <= longest;
    if !valid {
        let fix = format!("use only letters, digits, dots, _ and -, and at most {longest} of them");
        item.error(format!("{shown} is not a valid {noun} name"), fix);
    }
    valid
}
