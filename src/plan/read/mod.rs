//! Reads the tables of the file into a logical pipeline and its settings, with every check that needs only one table.
//!
//! A reader looks at all its keys before it gives up on any, so that one pass reports everything.

pub mod components;
pub mod example;
pub mod properties;
mod registry;
mod security;
pub mod settings;
mod source;
mod topic;

use crate::config::keys::{Absent, Declared, Form, Keys, deferred, keys, required};
use crate::steps;

/// Leaves room in a topic's name for that of a step.
const MAX_PIPELINE_NAME: usize = 200;
const NONE: Absent = Absent::Means("none");

/// Every key that a pipeline file may have, at any depth.
pub const TOP: Keys = Keys { title: "the top level", parts: &[TopKeys::ROWS] };

keys! {
    pub struct TopKeys {
        /// Names the consumer group, and starts the name of each internal topic and transactional id. Up to 200
        /// letters, digits, dots, `_` and `-`. A new name is a new pipeline, with no state.
        name: String = required("\"orders\"", |item| Some(item.kafka_name("pipeline", MAX_PIPELINE_NAME)?.text)),
        /// The tables below.
        _kafka: () = deferred(Absent::Means("")).of(Form::Table(&settings::KAFKA)),
        _durability: () = deferred(Absent::Means("")).of(Form::Table(&settings::DURABILITY)),
        _runtime: () = deferred(Absent::Means("")).of(Form::Table(&settings::RUNTIME)),
        _dead_letter: () = deferred(Absent::Means("")).of(Form::Table(&settings::DEAD_LETTER)),
        _registry: () = deferred(Absent::Means("")).of(Form::Table(&registry::REGISTRY)),
        /// A `[topics.NAME]` table for each topic that semel may create.
        _topics: () = deferred(NONE).of(Form::Named(&topic::TOPIC)),
        /// A `[sources.NAME]` table for each.
        _sources: () = deferred(Absent::Required("")).of(Form::Named(&source::SOURCE)),
        /// A `[steps.NAME]` table for each, in any order. They may not form a cycle.
        _steps: () = deferred(NONE).of(Form::Typed(|| steps::TYPES.iter().map(|step| (step.name, step.keys)).collect())),
        /// A `[sinks.NAME]` table for each. The name `dead-letter` is reserved.
        _sinks: () = deferred(Absent::Required(""))
            .of(Form::Typed(|| crate::sinks::types().into_iter().map(|sink| (sink.name, sink.keys)).collect())),
        /// A `[[tests]]` table for each test that `semel test` runs.
        _tests: () = deferred(NONE).of(Form::List(&example::TEST)),
    }
}
