//! `map`: a new value for each record.

use super::{Map, MapBase};
use crate::config::FieldPath;
use crate::expr::{Expr, Row};
use crate::format::edit::Edits;
use crate::model::json;
use crate::model::notice::Notice;
use crate::model::record::Format;
use crate::model::value::Value;
use crate::steps::change::ChangeWriter;
use crate::steps::operator::{Output, RowChange, StepError, Transform};
use crate::steps::result::{edit, json_of};

pub struct MapOperator<'p> {
    mapper: Mapper<'p>,
    /// For a change, the result of the old row.
    old: Vec<u8>,
    changes: ChangeWriter,
}

/// Computes new values.
struct Mapper<'p> {
    plan: &'p Map,
    select: Assignments<'p>,
    set: Assignments<'p>,
    base: Vec<u8>,
    value: Vec<u8>,
}

/// Fields to set from expressions.
#[derive(Default)]
struct Assignments<'p> {
    fields: &'p [(FieldPath, Expr)],
    /// The name of each as JSON, unless any lies inside another field.
    flat_names: Option<Vec<Vec<u8>>>,
    edits: Edits,
    texts: Vec<u8>,
    ends: Vec<usize>,
}

impl<'p> Assignments<'p> {
    fn new(fields: &'p [(FieldPath, Expr)]) -> Self {
        let mut edits = Edits::default();
        fields.iter().enumerate().for_each(|(index, (path, _))| edits.set(path, index));
        let flat_name = |(path, _): &(FieldPath, Expr)| {
            let ([name], mut quoted) = (&path[..], Vec::new()) else { return None };
            json::write_string(name, &mut quoted);
            Some(quoted)
        };
        Self { fields, flat_names: fields.iter().map(flat_name).collect(), edits, ..Self::default() }
    }

    /// Replaces `out` with an object of these fields alone.
    fn build(&mut self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), StepError> {
        let Some(names) = &self.flat_names else { return self.apply(row, b"{}", out) };
        out.clear();
        out.push(b'{');
        for (name, (_, expr)) in names.iter().zip(self.fields) {
            out.extend_from_slice(name);
            out.push(b':');
            expr.write_json(row, out)?;
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
        Ok(())
    }

    fn apply(&mut self, row: Row<'_>, base: &[u8], out: &mut Vec<u8>) -> Result<(), StepError> {
        self.texts.clear();
        self.ends.clear();
        for (_, expr) in self.fields {
            expr.write_json(row, &mut self.texts)?;
            self.ends.push(self.texts.len());
        }
        edit(&self.edits, base, &self.texts, &self.ends, out)
    }
}

impl<'p> MapOperator<'p> {
    pub fn new(plan: &'p Map) -> Self {
        let select = match &plan.base {
            MapBase::Select(fields) => Assignments::new(fields),
            MapBase::Input | MapBase::Value(_) => Assignments::default(),
        };
        let mut set = Assignments::new(&plan.set);
        plan.drop.iter().for_each(|path| set.edits.remove(path));
        let mapper = Mapper { plan, select, set, base: Vec::new(), value: Vec::new() };
        Self { mapper, old: Vec::new(), changes: ChangeWriter::default() }
    }
}

impl Mapper<'_> {
    #[inline]
    fn map<'a>(&'a mut self, row: Row<'a>) -> Result<(&'a [u8], Format), StepError> {
        let edits = !(self.plan.set.is_empty() && self.plan.drop.is_empty());
        let mut value = match &self.plan.base {
            MapBase::Input if !edits => return Ok((row.record.value.unwrap_or_default(), row.record.format)),
            MapBase::Input => json_of(row.record, &mut self.base),
            MapBase::Select(_) => {
                self.select.build(row, &mut self.base)?;
                &self.base
            }
            MapBase::Value(expr) => {
                self.base.clear();
                match expr.eval(row)? {
                    Value::Bytes(bytes) if !edits => {
                        self.base.extend_from_slice(&bytes);
                        return Ok((&self.base, Format::Bytes));
                    }
                    value => value.write_json(&mut self.base),
                }
                &self.base
            }
        };
        if edits {
            self.set.apply(row, value, &mut self.value)?;
            value = &self.value;
        }
        Ok((value, Format::Json))
    }
}

impl Transform for MapOperator<'_> {
    fn apply(&mut self, row: Row<'_>, out: &mut dyn Output) -> Result<(), StepError> {
        let (value, format) = self.mapper.map(row)?;
        out.emit_with_value(row.record, value, format);
        Ok(())
    }

    fn apply_change(&mut self, change: RowChange<'_>, _: Option<&[u8]>, out: &mut dyn Output) -> Result<(), StepError> {
        let mut old = None;
        if let Some(row) = change.old
            && let Ok((value, format)) = self.mapper.map(row)
        {
            value.clone_into(&mut self.old);
            old = Some(row.record.with_value(&self.old, format));
        }
        if let Some(new) = change.new {
            let (value, format) = self.mapper.map(new)?;
            out.emit_with_value(&self.changes.attach(change.key, old.as_ref(), new.record), value, format);
        } else if let Some(old) = old {
            self.changes.delete(change.key, &old, change.watermark, out);
        }
        Ok(())
    }

    fn inspect(&self, row: Row<'_>, _: &mut dyn Output) -> Vec<Notice> {
        let Mapper { plan, select, set, .. } = &self.mapper;
        let whole = if let MapBase::Value(expr) = &plan.base { Some(expr) } else { None };
        let fields = select.fields.iter().chain(set.fields).map(|(_, expr)| expr);
        fields.chain(whole).filter_map(|expr| expr.inspect(row)).collect()
    }
}
