//! Functions of objects and arrays.

use std::borrow::Cow;
use std::collections::HashSet;

use super::call::{Call, Outcome, Stop, fail};
use super::{Function, Prepared, function};
use crate::expr::eval::{element, inside};
use crate::expr::{EvalError, convert};
use crate::model::json;
use crate::model::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function(&["?"], "json, name", has),
    function(&["#>"], "json, path", |call| {
        let (root, path) = (call.json(0)?, call.array(1)?);
        json::elements(&path).try_fold(root, |parent, raw| match Value::from_json(raw) {
            Value::Null => Err(Stop::Null),
            name => Ok(step(parent, &name.to_text())),
        })
    }),
    function(&["json_extract_path", "jsonb_extract_path"], "json, step, ...", extract_path),
    function(&["json_extract_path_text", "jsonb_extract_path_text"], "json, step, ...", |call| {
        match extract_path(call)? {
            Value::Null => Ok(Value::Null),
            found => Ok(Value::Text(convert::any_text(found)?)),
        }
    }),
    function(&["json_build_array", "jsonb_build_array"], "[value, ...]", |call| array_of(call.rest(0))),
    function(&["json_build_object", "jsonb_build_object"], "[name, value, ...]", build_object).prepared_by(|call| {
        if call.args.len().is_multiple_of(2) { Ok(Prepared::Nothing) } else { fail("the last name has no value") }
    }),
    function(&["json_array_length", "jsonb_array_length", "cardinality"], "array", |call| {
        Ok(Value::Int(json::elements(&call.array(0)?).count() as i64))
    }),
    function(&["array_length"], "array[, dimension]", |call| {
        let length = json::elements(&call.array(0)?).count() as i64;
        // PostgreSQL's own form, with a dimension, gives NULL for an empty array.
        Ok(if call.has(1) && (call.integer(1)? != 1 || length == 0) { Value::Null } else { Value::Int(length) })
    }),
    function(&["array_contains"], "array, value", |call| {
        let (array, wanted) = (call.array(0)?, call.value(1)?);
        Ok(Value::Bool(json::elements(&array).any(|raw| Value::from_json(raw).total_cmp(&wanted).is_eq())))
    }),
    function(&["json_keys"], "object", |call| {
        array_of(json::members(&convert::object(call.json(0)?)?).map(|(name, _)| Ok(Value::Text(name))))
    }),
    function(&["json_typeof", "jsonb_typeof"], "value", |call| {
        let name = call.json(0)?.type_name();
        Ok(Value::Text(if matches!(name, "boolean" | "number" | "object" | "array") { name } else { "string" }.into()))
    }),
    function(&["json_strip_nulls", "jsonb_strip_nulls"], "json", |call| match call.json(0)? {
        Value::Json(raw) => strip_nulls(&raw).map(|stripped| Value::Json(stripped.into_owned().into())),
        other => Ok(other),
    }),
    function(&["to_json", "to_jsonb"], "value", |call| Ok(Value::from_json(&serialize(&call.value(0)?)).into_owned())),
    function(&["json_serialize"], "value", |call| {
        Ok(Value::Text(convert::any_text(Value::Bytes(serialize(&call.value(0)?).into()))?))
    }),
];

/// An array or an object that is being written.
struct Builder(Vec<u8>);

impl Builder {
    fn array() -> Self {
        Self(vec![b'['])
    }

    fn object() -> Self {
        Self(vec![b'{'])
    }

    /// Where to write the next value. A member of an object has a name.
    fn next(&mut self, name: Option<&str>) -> Result<&mut Vec<u8>, EvalError> {
        EvalError::check_size(self.0.len())?;
        if self.0.len() > 1 {
            self.0.push(b',');
        }
        if let Some(name) = name {
            json::write_string(name, &mut self.0);
            self.0.push(b':');
        }
        Ok(&mut self.0)
    }

    fn finish(mut self) -> Cow<'static, [u8]> {
        self.0.push(if self.0[0] == b'[' { b']' } else { b'}' });
        Cow::Owned(self.0)
    }
}

pub fn array_of<'a>(values: impl Iterator<Item = Outcome<'a>>) -> Outcome<'static> {
    let mut array = Builder::array();
    for value in values {
        value?.write_json(array.next(None)?);
    }
    Ok(Value::Json(array.finish()))
}

fn build_object<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let mut object = Builder::object();
    for index in (0..call.args.len()).step_by(2) {
        let name = match call.nullable(index)? {
            name @ (Value::Null | Value::Json(_)) => return Err(EvalError::expected("a field name", &name).into()),
            name => convert::any_text(name)?,
        };
        call.nullable(index + 1)?.write_json(object.next(Some(&name))?);
    }
    Ok(Value::Json(object.finish()))
}

/// `||`: two objects are merged, the right one winning. Otherwise the result is an array of the elements of both.
pub fn merge(left: &[u8], right: &[u8]) -> Outcome<'static> {
    if json::is_object(left) && json::is_object(right) {
        let replaced: HashSet<_> = json::members(right).map(|(name, _)| name).collect();
        let mut object = Builder::object();
        for (name, raw) in json::members(left).filter(|(name, _)| !replaced.contains(name)).chain(json::members(right))
        {
            object.next(Some(&name))?.extend_from_slice(raw);
        }
        return Ok(Value::Json(object.finish()));
    }
    let mut array = Builder::array();
    for raw in
        [left, right].into_iter().flat_map(|raw| json::elements(raw).chain((!json::is_array(raw)).then_some(raw)))
    {
        array.next(None)?.extend_from_slice(raw);
    }
    Ok(Value::Json(array.finish()))
}

/// `-`: an object without a field, or an array without a position or without every copy of a text.
pub fn without(raw: &[u8], part: &Value<'_>) -> Result<Value<'static>, EvalError> {
    let mut out = if json::is_object(raw) { Builder::object() } else { Builder::array() };
    if json::is_object(raw) {
        let dropped = convert::text(part.borrowed())?;
        for (name, value) in json::members(raw).filter(|(name, _)| *name != dropped) {
            out.next(Some(&name))?.extend_from_slice(value);
        }
    }
    let position = if matches!(part, Value::Text(_)) { None } else { Some(convert::integer(part)?) };
    let position = position.map(|at| if at < 0 { at + json::elements(raw).count() as i64 } else { at });
    for (at, element) in (0..).zip(json::elements(raw)) {
        if position.map_or_else(|| Value::from_json(element).total_cmp(part).is_ne(), |position| position != at) {
            out.next(None)?.extend_from_slice(element);
        }
    }
    Ok(Value::Json(out.finish()))
}

fn has<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    let (container, name) = (call.json(0)?, call.text(1)?);
    let is_name = |raw: &[u8]| raw.starts_with(b"\"") && json::string_equals(raw, &name);
    Ok(Value::Bool(match container {
        Value::Json(raw) => json::member(&raw, &name).is_some() || json::elements(&raw).any(is_name),
        Value::Text(text) => text == name,
        _ => false,
    }))
}

/// One step of a path: a name in an object, or a position in an array.
fn step<'a>(parent: Value<'a>, step: &str) -> Value<'a> {
    inside(parent, |raw| if json::is_object(raw) { json::member(raw, step) } else { element(raw, step.parse().ok()?) })
}

fn extract_path<'a>(call: &Call<'a, '_>) -> Outcome<'a> {
    (1..call.args.len()).try_fold(call.json(0)?, |parent, index| Ok(step(parent, &call.value(index)?.to_text())))
}

fn strip_nulls(raw: &[u8]) -> Result<Cow<'_, [u8]>, Stop> {
    let mut out = match raw.first() {
        Some(b'{') => Builder::object(),
        Some(b'[') => Builder::array(),
        _ => return Ok(Cow::Borrowed(raw)),
    };
    for (name, value) in json::members(raw).filter(|(_, value)| *value != b"null") {
        out.next(Some(&name))?.extend_from_slice(&strip_nulls(value)?);
    }
    for value in json::elements(raw) {
        out.next(None)?.extend_from_slice(&strip_nulls(value)?);
    }
    Ok(out.finish())
}

pub fn serialize(value: &Value<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    value.write_json(&mut out);
    out
}
