//! Takes the payload out of its wrapper, and turns its decimals, times and documents into what expressions read.

use super::{Node, Type};
use crate::format::misfit::{Fit, Misfit, check_size};
use crate::format::{debezium, logical, plain};
use crate::model::json;
use crate::model::record::Format;
use crate::model::value::Value;

/// Every record repeats its schema, and a topic has few.
const KEPT_SCHEMAS: usize = 16;
const SCHEMA_FIRST: &[u8] = br#"{"schema":"#;
const THEN_PAYLOAD: &[u8] = br#","payload":"#;

/// Remembers the schemas that it met last, by their text.
#[derive(Default)]
pub struct Unwrapper {
    schemas: Vec<(Vec<u8>, Node)>,
}

/// The schema and the payload of valid JSON.
fn parts(raw: &[u8]) -> Option<(&[u8], &[u8])> {
    json::member(raw, "schema").zip(json::member(raw, "payload"))
}

pub fn is_wrapped(bytes: &[u8]) -> bool {
    parts(bytes).is_some()
}

impl Unwrapper {
    /// Appends the payload.
    pub fn read(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Fit {
        if let Some((node, payload)) = self.usual(bytes) {
            return node.read(payload.trim_ascii(), out);
        }
        crate::format::validate(bytes, Format::Json).map_err(|error| Misfit::new(error.to_string()))?;
        let (schema, payload) = parts(bytes).ok_or_else(|| {
            Misfit::new("it has no \"schema\" and \"payload\"; with schemas.enable=false, use the format \"json\"")
        })?;
        if schema == b"null" {
            out.extend_from_slice(payload);
            return Ok(());
        }
        let index = match self.schemas.iter().position(|(text, _)| text == schema) {
            Some(index) => index,
            None => {
                let node = Node::parse(schema).map_err(|why| Misfit::new(format!("its schema is wrong: {why}")))?;
                self.schemas.truncate(KEPT_SCHEMAS - 1);
                self.schemas.insert(0, (schema.to_vec(), node));
                0
            }
        };
        self.schemas[index].1.read(payload, out)
    }

    /// A known schema, laid out as Connect writes it. That is most of the bytes, and it need only be compared.
    fn usual<'a>(&self, bytes: &'a [u8]) -> Option<(&Node, &'a [u8])> {
        let inside = bytes.strip_prefix(SCHEMA_FIRST)?.strip_suffix(b"}")?;
        let (node, rest) =
            self.schemas.iter().find_map(|(text, node)| Some((node, inside.strip_prefix(&text[..])?)))?;
        let payload = rest.strip_prefix(THEN_PAYLOAD)?;
        crate::format::validate(payload, Format::Json).is_ok().then_some((node, payload))
    }
}

impl Node {
    /// A null stays null, even where the schema has a default.
    fn read(&self, raw: &[u8], out: &mut Vec<u8>) -> Fit {
        if !self.has_logical || raw == b"null" {
            out.extend_from_slice(raw);
            return Ok(());
        }
        check_size(out)?;
        let value = &Value::from_json(raw);
        match &self.kind {
            Type::Count(count) => count.write(plain::integer(value)?, out),
            // With decimal.format=numeric.
            Type::Decimal { .. } if value.is_number() => out.extend_from_slice(raw),
            Type::Decimal { scale, .. } => logical::write_decimal(&plain::bytes(value)?, *scale, out)?,
            Type::ScaleAndDigits => {
                let [digits, scale] =
                    ["value", "scale"].map(|key| json::member(raw, key).map_or(Value::Null, Value::from_json));
                logical::write_decimal(&plain::bytes(&digits)?, plain::integer(&scale)?, out)?;
            }
            Type::Json => debezium::read_json(plain::text(value)?, out),
            Type::Bits => debezium::read_bits(&plain::bytes(value)?, out),
            Type::Struct(fields) => {
                let mut next = 0;
                return object(raw, out, |name, member, out| {
                    // Members come in the schema's order.
                    match (next..fields.len()).chain(0..next).find(|&index| fields[index].0.text == name) {
                        Some(index) => {
                            next = index + 1;
                            return fields[index].1.read(member, out);
                        }
                        None => out.extend_from_slice(member),
                    }
                    Ok(())
                });
            }
            Type::Map(parts) if json::is_object(raw) => object(raw, out, |_, member, out| parts[1].read(member, out))?,
            Type::Map(parts) => array(raw, out, |_, pair, out| {
                array(pair, out, |index, part, out| parts[index.min(1)].read(part, out))
            })?,
            Type::Array(items) => array(raw, out, |_, element, out| items.read(element, out))?,
            _ => unreachable!("no other type has a logical one in it"),
        }
        Ok(())
    }
}

/// Appends an object with each member as `each` writes it.
pub(super) fn object(raw: &[u8], out: &mut Vec<u8>, mut each: impl FnMut(&str, &[u8], &mut Vec<u8>) -> Fit) -> Fit {
    out.push(b'{');
    for (name, member) in plain::members(raw)? {
        json::write_string(&name, out);
        out.push(b':');
        each(&name, member, out).map_err(|misfit| misfit.in_field(&name))?;
        out.push(b',');
    }
    plain::close(b'}', out);
    Ok(())
}

/// Appends an array with each element as `each` writes it.
pub(super) fn array(raw: &[u8], out: &mut Vec<u8>, mut each: impl FnMut(usize, &[u8], &mut Vec<u8>) -> Fit) -> Fit {
    out.push(b'[');
    for (index, element) in plain::elements(raw)? {
        each(index, element, out).map_err(|misfit| misfit.in_element(index))?;
        out.push(b',');
    }
    plain::close(b']', out);
    Ok(())
}
