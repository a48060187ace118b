//! The text that says how a step's stored state is to be read.
//!
//! Its digest is kept in checkpoints, so any change to this layout makes every running pipeline refuse its own state.

use sha2::{Digest, Sha256};

use super::step::{CalendarUnit, Shape, StepKind};
use crate::expr::Expr;

/// The digest of that text. It is empty for a step that keeps no state.
pub fn of(kind: &StepKind, in_place: bool) -> String {
    let mut parts = vec![match kind {
        StepKind::Filter(_) | StepKind::Map(_) | StepKind::Explode(_) | StepKind::Lookup(_) => return String::new(),
        StepKind::Dedup(dedup) => format!("dedup; id {}; version {}", list(&dedup.id), list(&dedup.version)),
        StepKind::Window(window) => format!("window; {}", shape(&window.shape)),
        StepKind::Session(session) => format!("window; gap {}ms", session.gap),
        StepKind::Totals(_) => "aggregate".into(),
        StepKind::Trailing(trailing) => format!("trailing; size {}ms", trailing.size),
        StepKind::Join(join) => {
            let kind = match join.keep_unmatched {
                [false, false] => "inner",
                [true, false] => "left",
                [false, true] => "right",
                [true, true] => "full",
            };
            let (left, right) = (list(&join.on[0]), list(&join.on[1]));
            format!("join; {kind}; left_on {left}; right_on {right}; before {}ms; after {}ms", join.before, join.after)
        }
    }];
    if let Some(grouping) = kind.grouping() {
        parts.push(format!("group_by {}", list(grouping.keys.iter().map(|(_, key)| key))));
        parts.push(format!("aggregate [{}]", grouping.aggregates.canonical()));
    }
    parts.push(if in_place { "in place" } else { "shuffled" }.into());
    digest(&parts.join("; "))
}

/// What is stored in place of a text, which may hold the value of a variable.
pub fn digest(text: &str) -> String {
    Sha256::digest(text)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn shape(shape: &Shape) -> String {
    match shape {
        Shape::Fixed { size, slide, offset } => format!("size {size}ms; slide {slide}ms; offset {offset}ms"),
        Shape::Calendar { unit, zone } => {
            let unit = match unit {
                CalendarUnit::Day => "day",
                CalendarUnit::Week => "week",
                CalendarUnit::Month => "month",
                CalendarUnit::Year => "year",
            };
            format!("calendar {unit} in {}", zone.iana_name().unwrap_or("UTC"))
        }
    }
}

fn list<'a>(expressions: impl IntoIterator<Item = &'a Expr>) -> String {
    format!("[{}]", expressions.into_iter().map(Expr::canonical).collect::<Vec<_>>().join(", "))
}
