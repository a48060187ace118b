//! When a stateful step may skip its shuffle.
//!
//! A wrong yes splits one key's state over several tasks and gives wrong answers in silence. A wrong no costs
//! a shuffle. So every doubt is a no.

use super::step::{FieldPath, Grouping, Map, MapBase, StepKind};
use crate::expr::Expr;

/// Whether all records with one key of this step share one value of `partitioned_by`.
pub fn is_keyed_by(kind: &StepKind, partitioned_by: &Expr) -> bool {
    let wanted = partitioned_by.canonical();
    match kind {
        StepKind::Dedup(dedup) => dedup.id.iter().any(|id| id.canonical() == wanted),
        _ => kind.grouping().is_some_and(|grouping| grouping.keys.iter().any(|(_, key)| key.canonical() == wanted)),
    }
}

/// Whether `partitioned_by` has the same value on what this step gives out as on what it took in.
pub fn preserves(kind: &StepKind, partitioned_by: &Expr) -> bool {
    let roots = partitioned_by.roots();
    // `kafka_value()` names no field, yet sees every change.
    let reads_only_roots = !partitioned_by.reads().whole_value;
    let spares = |path: &FieldPath| reads_only_roots && !roots.contains(&path[0]);
    match kind {
        StepKind::Filter(_) | StepKind::Dedup(_) => true,
        StepKind::Map(Map { base, set, drop }) => {
            let kept = match base {
                MapBase::Input => true,
                MapBase::Select(select) => roots.iter().all(|root| select.iter().any(|field| copies(field, root))),
                MapBase::Value(_) => roots.is_empty(),
            };
            kept && reads_only_roots && set.iter().map(|(path, _)| path).chain(drop).all(spares)
        }
        StepKind::Explode(explode) => explode.remove.iter().chain([&explode.into]).all(spares),
        StepKind::Lookup(lookup) => spares(&lookup.into),
        StepKind::Trailing(trailing) => {
            trailing.grouping.aggregates.names().all(|name| spares(&vec![name.to_string()]))
        }
        StepKind::Window(_) | StepKind::Session(_) | StepKind::Totals(_) => {
            kind.grouping().is_some_and(|grouping| keeps_name(grouping, partitioned_by))
        }
        StepKind::Join(_) => false,
    }
}

/// Whether this entry of a `select` is `root = "root"`.
fn copies((path, value): &(FieldPath, Expr), root: &str) -> bool {
    *path == [root] && value.as_path().is_some_and(|from| from == [root])
}

/// A result is a new record, with a new key and origin. Only a top-level field that is a group key lives on in it.
fn keeps_name(grouping: &Grouping, partitioned_by: &Expr) -> bool {
    let Some(path) = partitioned_by.as_path() else { return false };
    grouping.keys.iter().any(|(name, key)| path == [name.as_str()] && key.as_path().as_ref() == Some(&path))
}
