//! The pipeline file as it is written: TOML with positions, variables and typed values.
//!
//! A getter here that returns `None` has already reported why, so callers go on to the next key and say nothing.
//! The one exception is described at [`Item::for_connection`].

pub mod encoding;
mod item;
mod json;
pub mod keys;
mod known_fields;
mod scalar;
pub mod schema;
mod table;
mod variables;
pub mod wording;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use crate::expr::Reads;
use crate::model::problem::{Problem, Severity};
pub use item::Item;
pub use known_fields::KnownFields;
pub use table::Table;

/// The largest pipeline file, and the largest file that `${file:}` takes in.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// The world outside the file.
pub trait Environment {
    fn var(&self, name: &str) -> Option<String>;
    fn read(&self, path: &Path) -> std::io::Result<Vec<u8>>;
}

/// A place in the file.
#[derive(Clone, Debug)]
pub struct Span {
    /// The whole path of a key, such as `steps.totals.size`.
    pub key: String,
    pub line: usize,
}

/// What one expression in the file reads.
pub struct FieldUse {
    pub span: Span,
    pub reads: Reads,
}

/// One file being read, and the problems found in it so far.
pub struct Document<'a> {
    path: &'a Path,
    env: &'a dyn Environment,
    /// Whether the command does without the connection that this key is for.
    is_unneeded: fn(&str) -> bool,
    /// Where each newline is.
    newlines: Vec<usize>,
    problems: RefCell<Vec<Problem>>,
    /// Of the expressions in the source, step or sink that is being read.
    uses: RefCell<Vec<FieldUse>>,
}

impl<'a> Document<'a> {
    pub fn new(path: &'a Path, env: &'a dyn Environment, is_unneeded: fn(&str) -> bool) -> Self {
        Self { path, env, is_unneeded, newlines: Vec::new(), problems: RefCell::default(), uses: RefCell::default() }
    }

    /// Parses the file and hands its top level to `build`. Gives the result if there was no error, and every
    /// problem in line order.
    pub fn read<T>(mut self, bytes: &[u8], build: impl FnOnce(Item<'_>) -> Option<T>) -> (Option<T>, Vec<Problem>) {
        let built = match encoding::decode(bytes) {
            Ok(text) => {
                self.newlines = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
                self.parse(&text).and_then(|root| build(Item::root(&self, &root)))
            }
            Err(error) => {
                self.report(Severity::Error, error.line, "", format!("the file {}", error.what), error.fix.into());
                None
            }
        };
        let mut problems = self.problems.into_inner();
        problems.sort_by_key(|problem| problem.line);
        (built.filter(|_| !problems.iter().any(Problem::is_error)), problems)
    }

    /// What the parser makes of broken TOML is a guess, so a syntax error ends the reading.
    fn parse<'t>(&self, text: &'t str) -> Option<DeValue<'t>> {
        let (root, mut errors) = DeTable::parse_recoverable(text);
        if errors.is_empty() {
            return Some(DeValue::Table(root.into_inner()));
        }
        let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
        errors.sort_by_key(start);
        let mut reported = 0;
        for error in &errors {
            let (line, message) = (self.line_at(start(error)), error.message());
            if line > reported {
                let fix = if let Some(fix) = encoding::pasted(text.split('\n').nth(line - 1).unwrap_or_default()) {
                    fix
                } else if message.contains("duplicate") {
                    "give each key and each table once"
                } else if message.contains("escape") {
                    "double each backslash, or put the string in '''three single quotes'''"
                } else {
                    "close every quote and bracket, and put text, durations and ${VARIABLES} in quotes"
                };
                self.report(Severity::Error, line, "", format!("this is not valid TOML: {message}"), fix.into());
                reported = line;
            }
            // After an open bracket or quote, every later line looks wrong too.
            if ["array", "inline table", "multi-line"].iter().any(|open| message.contains(open)) {
                break;
            }
        }
        None
    }

    fn line_at(&self, position: usize) -> usize {
        self.newlines.partition_point(|&newline| newline < position) + 1
    }

    /// The error is what is wrong, to follow "the file", and the fix.
    fn read_text(&self, path: &Path) -> Result<String, (String, &'static str)> {
        let fix = "check the path and its permissions; a relative path starts at the pipeline file's folder";
        let bytes = self.env.read(path).map_err(|error| (format!("cannot be read: {}", error.kind()), fix))?;
        encoding::decode(&bytes).map_err(|error| (error.what.into(), error.fix))
    }

    fn resolve(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    fn report(&self, severity: Severity, line: usize, key: &str, what: String, fix: String) {
        let file = self.path.display().to_string();
        self.problems.borrow_mut().push(Problem { severity, file, line, key: key.into(), what, fix });
    }
}
