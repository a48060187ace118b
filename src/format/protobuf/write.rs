//! From JSON to Protobuf's bytes.

use super::known::Known;
use super::wire::{DELIMITED, GROUP_END, put_delimited, put_tag};
use super::{Field, Message, MessageId, Schema, Shape, Type};
use crate::format::misfit::{Fit, Misfit, descend};
use crate::format::plain::{self, integer};
use crate::model::json;
use crate::model::value::Value;
use crate::model::wire::Put;

impl Schema {
    /// Appends the encoding of valid JSON as a message. Null and missing fields are left unset.
    pub fn write(&self, id: MessageId, raw: &[u8], out: &mut Vec<u8>) -> Fit {
        self.write_message(id, raw.trim_ascii(), 0, out)
    }

    fn write_message(&self, id: MessageId, raw: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        let (message, depth) = (&self.messages[id], descend(depth, out)?);
        let fields = &message.fields;
        match (message.known, Value::from_json(raw)) {
            (None, _) => self.write_fields(message, raw, depth, out),
            (Some(Known::AnyJson), value) => {
                let (index, raw) = match value {
                    Value::Null => (0, &b"0"[..]),
                    Value::Text(_) => (2, raw),
                    Value::Bool(_) => (3, raw),
                    Value::Json(_) => (4 + usize::from(json::is_array(raw)), raw),
                    _ => (1, raw),
                };
                self.write_field(&fields[index], raw, depth, out)
            }
            (Some(Known::Wrapper), _) => self.write_field(&fields[0], raw, depth, out),
            (Some(known), value) => known.write(&value, out),
        }
    }

    fn write_fields(&self, message: &Message, raw: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        let members =
            plain::arrange(raw, &message.fields, |field, name| field.name.text == name || field.json_name == name)?;
        let given = |index: usize| members[index].filter(|raw| *raw != b"null");
        for &(_, index) in &message.numbers {
            let field = &message.fields[index];
            let rival =
                || (0..index).find(|&other| message.fields[other].oneof == field.oneof && given(other).is_some());
            let written = match (given(index), field.oneof.and_then(|_| rival())) {
                (None, _) if field.shape == Shape::Required => Err(Misfit::new("it is required, but null or missing")),
                (None, _) => Ok(()),
                (Some(raw), None) => self.write_field(field, raw, depth, out),
                (Some(_), Some(other)) => Err(Misfit::new(format!(
                    "it is in one oneof with {}, and both are set",
                    message.fields[other].name.text
                ))),
            };
            written.map_err(|misfit| misfit.in_field(&field.name.text))?;
        }
        Ok(())
    }

    fn write_field(&self, field: &Field, raw: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        match (field.shape, field.kind) {
            (Shape::Map, Type::Message(entry)) => plain::members(raw)?.try_for_each(|(name, member)| {
                let [key, value] = &self.messages[entry].fields[..] else {
                    return Err(Misfit::new("the entry of a map is not a key and a value"));
                };
                let mut quoted = Vec::new();
                json::write_string(&name, &mut quoted);
                let is_truth = key.kind == Type::Bool && matches!(&*name, "true" | "false");
                put_tag(field.number, DELIMITED, out);
                let written = put_delimited(out, |out| {
                    self.write_tagged(key, if is_truth { name.as_bytes() } else { &quoted }, depth, out)?;
                    self.write_tagged(value, member, depth, out)
                });
                written.map_err(|misfit| misfit.in_field(&name))
            }),
            (Shape::List { packed: true }, kind) => {
                let mut elements = plain::elements(raw)?.peekable();
                if elements.peek().is_none() {
                    return Ok(());
                }
                put_tag(field.number, DELIMITED, out);
                put_delimited(out, |out| {
                    elements.try_for_each(|(index, element)| {
                        self.write_payload(kind, element, depth, out).map_err(|misfit| misfit.in_element(index))
                    })
                })
            }
            (Shape::List { packed: false }, _) => plain::elements(raw)?.try_for_each(|(index, element)| {
                self.write_tagged(field, element, depth, out).map_err(|misfit| misfit.in_element(index))
            }),
            (Shape::Implicit, kind) => {
                // Keys are compared by their bytes, so a zero is left out as every other writer leaves it out.
                let start = out.len();
                put_tag(field.number, kind.wire(), out);
                let payload = out.len();
                self.write_payload(kind, raw, depth, out)?;
                if out[payload..].iter().all(|byte| *byte == 0) {
                    out.truncate(start);
                }
                Ok(())
            }
            _ => self.write_tagged(field, raw, depth, out),
        }
    }

    fn write_tagged(&self, field: &Field, raw: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        put_tag(field.number, field.kind.wire(), out);
        self.write_payload(field.kind, raw, depth, out)?;
        if let Type::Group(_) = field.kind {
            put_tag(field.number, GROUP_END, out);
        }
        Ok(())
    }

    fn write_payload(&self, kind: Type, raw: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        let value = &Value::from_json(raw);
        match kind {
            Type::Double => out.extend(plain::float::<f64>(value)?.to_le_bytes()),
            Type::Float => out.extend(plain::float::<f32>(value)?.to_le_bytes()),
            Type::Int32 => out.put_uint(integer::<i32>(value)? as u64),
            Type::Int64 => out.put_uint(integer::<i64>(value)? as u64),
            Type::Uint32 => out.put_uint(integer::<u32>(value)?.into()),
            Type::Uint64 => out.put_uint(integer(value)?),
            Type::Sint32 => out.put_int(integer::<i32>(value)?.into()),
            Type::Sint64 => out.put_int(integer(value)?),
            Type::Fixed32 => out.extend(integer::<u32>(value)?.to_le_bytes()),
            Type::Fixed64 => out.extend(integer::<u64>(value)?.to_le_bytes()),
            Type::Sfixed32 => out.extend(integer::<i32>(value)?.to_le_bytes()),
            Type::Sfixed64 => out.extend(integer::<i64>(value)?.to_le_bytes()),
            Type::Bool => out.push(plain::boolean(value)?.into()),
            Type::String => out.put_bytes(plain::text(value)?.as_bytes()),
            Type::Bytes => out.put_bytes(&plain::bytes(value)?),
            Type::Enum(_) if value.is_number() => out.put_uint(integer::<i32>(value)? as u64),
            Type::Enum(id) => {
                let (symbols, text) = (&self.enums[id], plain::text(value)?);
                let (number, _) = symbols.iter().find(|(_, name)| name.text == text).ok_or_else(|| {
                    let names: Vec<_> = symbols.iter().take(20).map(|(_, name)| &*name.text).collect();
                    Misfit::expected(&format!("one of {}", names.join(", ")), value)
                })?;
                out.put_uint(*number as u64);
            }
            Type::Message(id) => put_delimited(out, |out| self.write_message(id, raw, depth, out))?,
            Type::Group(id) => self.write_message(id, raw, depth, out)?,
        }
        Ok(())
    }
}
