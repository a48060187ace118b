//! A row of a `postgres` sink. Its payload says whether it is a delete, and holds what `columns` gave as an object.

use super::Bad;
use crate::engine::rows::SinkRow;
use crate::expr::{Expr, Row};
use crate::model::json;
use crate::model::record::Format;
use crate::plan::sink::PostgresSink;
use crate::step::json_of;

pub(super) fn encode(sink: &PostgresSink, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Bad> {
    let deletes = sink.delete_when.as_ref().map_or(Ok(false), |condition| condition.test(row))?;
    out.push(deletes.into());
    if sink.columns.is_empty() {
        return Ok(());
    }
    out.push(b'{');
    // A record that deletes often has nothing for the other columns to be computed from.
    for (name, expr) in sink.columns.iter().filter(|(name, _)| !deletes || sink.primary_key.contains(name)) {
        let value = expr.eval(row)?;
        if value.is_null() && is_missing(expr, row) {
            continue;
        }
        if out.last() != Some(&b'{') {
            out.push(b',');
        }
        json::write_string(name, out);
        out.push(b':');
        value.write_json(out);
    }
    out.push(b'}');
    Ok(())
}

/// Whether the expression only names a field, and the record lacks that field.
fn is_missing(expr: &Expr, row: Row<'_>) -> bool {
    let value = row.record.value.filter(|_| row.record.format == Format::Json).unwrap_or_default();
    expr.as_path().is_some_and(|path| path.iter().try_fold(value, |object, name| json::member(object, name)).is_none())
}

pub fn deletes(row: &SinkRow<'_>) -> bool {
    row.payload[0] != 0
}

/// The row's values by name, as JSON. It is an object unless the record is not one.
#[inline]
pub fn values<'a>(row: &SinkRow<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if row.payload.len() > 1 { &row.payload[1..] } else { json_of(&row.record, scratch) }
}

pub(super) fn show(row: &SinkRow<'_>, out: &mut Vec<u8>) {
    let (before, after) = if deletes(row) { (r#"{"semel.delete":"#, "}") } else { ("", "") };
    out.extend_from_slice(before.as_bytes());
    out.extend_from_slice(values(row, &mut Vec::new()).trim_ascii());
    out.extend_from_slice(after.as_bytes());
}
