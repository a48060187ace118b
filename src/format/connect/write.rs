//! Puts a value in the wrapper, as its schema says.

use super::read::{array, object};
use super::{Node, Schema, Type};
use crate::format::misfit::{Fit, Misfit, check_size};
use crate::format::{debezium, logical, plain};
use crate::model::json;
use crate::model::value::Value;

impl Schema {
    pub fn write(&self, raw: &[u8], out: &mut Vec<u8>) -> Fit {
        out.extend_from_slice(br#"{"schema":"#);
        out.extend_from_slice(&self.text);
        out.extend_from_slice(br#","payload":"#);
        self.root.write(raw.trim_ascii(), out)?;
        out.push(b'}');
        Ok(())
    }
}

impl Node {
    fn write(&self, raw: &[u8], out: &mut Vec<u8>) -> Fit {
        check_size(out)?;
        let value = &Value::from_json(raw);
        let stand_in = if self.optional { Some(&b"null"[..]) } else { self.default.as_deref() };
        if let Some(stand_in) = stand_in.filter(|_| value.is_null()) {
            out.extend_from_slice(stand_in);
            return Ok(());
        }
        match &self.kind {
            Type::Integer { bits: 8 } => plain::write_integer(plain::integer::<i8>(value)?, out),
            Type::Integer { bits: 16 } => plain::write_integer(plain::integer::<i16>(value)?, out),
            Type::Integer { bits: 32 } => plain::write_integer(plain::integer::<i32>(value)?, out),
            Type::Integer { .. } => plain::write_integer(plain::integer::<i64>(value)?, out),
            Type::Float => plain::write_float(plain::float::<f64>(value)?, out),
            Type::Boolean => Value::Bool(plain::boolean(value)?).write_json(out),
            Type::String => json::write_string(plain::text(value)?, out),
            Type::Bytes => plain::write_bytes(&plain::bytes(value)?, out),
            Type::Count(count) => plain::write_integer(count.take(value)?, out),
            Type::Decimal { scale, precision } => {
                plain::write_bytes(&logical::unscaled(value, Some(*scale), *precision)?.bytes, out)
            }
            Type::ScaleAndDigits => {
                let number = logical::unscaled(value, None, None)?;
                out.extend_from_slice(format!(r#"{{"scale":{},"value":"#, number.scale).as_bytes());
                plain::write_bytes(&number.bytes, out);
                out.push(b'}');
            }
            Type::Json => json::write_string(&debezium::json_text(raw)?, out),
            Type::Bits => plain::write_bytes(&debezium::bit_bytes(value)?, out),
            Type::Array(items) => array(raw, out, |_, element, out| items.write(element, out))?,
            Type::Map(parts) if matches!(parts[0].kind, Type::String) => {
                object(raw, out, |_, member, out| parts[1].write(member, out))?
            }
            Type::Map(parts) => array(raw, out, |_, pair, out| match plain::elements(pair)?.count() {
                2 => array(pair, out, |index, part, out| parts[index].write(part, out)),
                _ => Err(Misfit::new("expected an array of a key and a value")),
            })?,
            Type::Struct(fields) => {
                out.push(b'{');
                let members = plain::arrange(raw, fields, |(field, _), name| field.text == name)?;
                for ((name, field), member) in fields.iter().zip(members) {
                    name.open(out);
                    match (member, &field.default) {
                        (None, Some(default)) => out.extend_from_slice(default),
                        _ => {
                            field.write(member.unwrap_or(b"null"), out).map_err(|misfit| misfit.in_field(&name.text))?
                        }
                    }
                    out.push(b',');
                }
                plain::close(b'}', out);
            }
        }
        Ok(())
    }
}
