//! From JSON to Avro's bytes.

use super::{Field, Logical, Schema, Type, TypeId};
use crate::format::misfit::{Fit, Misfit, descend};
use crate::format::{debezium, logical, plain};
use crate::model::interval::{DAY, Interval};
use crate::model::json;
use crate::model::value::Value;
use crate::model::wire::Put;

struct Writer<'a> {
    types: &'a [Type],
    out: &'a mut Vec<u8>,
    /// Whether the JSON is a field's default, in which a logical type is given as it is stored.
    in_default: bool,
    /// How many more branches may be tried. Unions of records inside each other could otherwise take for ever.
    tries: usize,
}

impl Schema {
    /// Appends the encoding of valid JSON.
    pub fn write(&self, raw: &[u8], out: &mut Vec<u8>) -> Fit {
        Writer { types: &self.types, out, in_default: false, tries: 10_000 + 16 * raw.len() }.any(self.root, raw, 0)
    }
}

fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.put_int(bytes.len() as i64);
    out.extend_from_slice(bytes);
}

impl Writer<'_> {
    fn any(&mut self, id: TypeId, raw: &[u8], depth: usize) -> Fit {
        let (value, types) = (&Value::from_json(raw), self.types);
        match &types[id] {
            Type::Null if value.is_null() => {}
            Type::Null => return Err(Misfit::expected("null", value)),
            Type::Boolean => self.out.push(plain::boolean(value)?.into()),
            Type::Int => self.out.put_int(plain::integer::<i32>(value)?.into()),
            Type::Long => self.out.put_int(plain::integer(value)?),
            Type::Float => self.out.extend(plain::float::<f32>(value)?.to_le_bytes()),
            Type::Double => self.out.extend(plain::float::<f64>(value)?.to_le_bytes()),
            Type::String => put_bytes(plain::text(value)?.as_bytes(), self.out),
            Type::Bytes => put_bytes(&self.bytes(value)?, self.out),
            Type::Fixed(size) => {
                let bytes = Some(self.bytes(value)?).filter(|bytes| bytes.len() == *size);
                self.out.extend(bytes.ok_or_else(|| Misfit::expected(&format!("{size} bytes"), value))?);
            }
            Type::Enum(symbols) => {
                let text = plain::text(value)?;
                let index = symbols.iter().position(|symbol| symbol.text == text).ok_or_else(|| {
                    let symbols: Vec<_> = symbols.iter().take(20).map(|symbol| &*symbol.text).collect();
                    Misfit::expected(&format!("one of {}", symbols.join(", ")), value)
                })?;
                self.out.put_int(index as i64);
            }
            Type::Array(items) => {
                let depth = descend(depth, self.out)?;
                self.block(plain::elements(raw)?.count());
                for (index, element) in plain::elements(raw)? {
                    self.any(*items, element, depth).map_err(|misfit| misfit.in_element(index))?;
                }
                self.out.push(0);
            }
            Type::Map(values) => {
                let depth = descend(depth, self.out)?;
                self.block(plain::members(raw)?.count());
                for (name, member) in plain::members(raw)? {
                    put_bytes(name.as_bytes(), self.out);
                    self.any(*values, member, depth).map_err(|misfit| misfit.in_field(&name))?;
                }
                self.out.push(0);
            }
            Type::Record(fields) => {
                let depth = descend(depth, self.out)?;
                let members = plain::arrange(raw, fields, |field, name| field.name.text == name)?;
                for (field, member) in fields.iter().zip(members) {
                    self.field(field, member, depth).map_err(|misfit| misfit.in_field(&field.name.text))?;
                }
            }
            Type::Union(branches) => self.union(branches, raw, value, depth)?,
            Type::Logical(_, stored) if self.in_default => self.any(*stored, raw, depth)?,
            Type::Logical(logical, stored) => self.logical(*logical, &types[*stored], raw, value)?,
        }
        Ok(())
    }

    fn block(&mut self, count: usize) {
        if count > 0 {
            self.out.put_int(count as i64);
        }
    }

    fn bytes(&self, value: &Value<'_>) -> Fit<Vec<u8>> {
        if !self.in_default {
            return plain::bytes(value);
        }
        let bytes = plain::text(value)?.chars().map(u8::try_from).collect::<Result<_, _>>();
        bytes.map_err(|_| Misfit::new("its default is not bytes"))
    }

    /// A missing field takes its default. So does a null one, if its type has no null.
    fn field(&mut self, field: &Field, member: Option<&[u8]>, depth: usize) -> Fit {
        let takes_null = || match &self.types[field.kind] {
            Type::Union(branches) => branches.iter().any(|&branch| matches!(self.types[branch], Type::Null)),
            _ => false,
        };
        match (member, &field.default) {
            (Some(raw), _) if raw != b"null" || takes_null() => self.any(field.kind, raw, depth),
            (_, None) => self.any(field.kind, b"null", depth),
            (_, Some(default)) => {
                let outer = std::mem::replace(&mut self.in_default, true);
                let outcome = self.any(field.kind, default, depth);
                self.in_default = outer;
                outcome
            }
        }
    }

    /// Takes the most natural branch that fits, and the first of equals. The error is that of the most natural.
    fn union(&mut self, branches: &[TypeId], raw: &[u8], value: &Value<'_>, depth: usize) -> Fit {
        let (start, mut first) = (self.out.len(), None);
        for rank in 0..=UNLIKELY {
            for (index, &branch) in branches.iter().enumerate() {
                if self.rank(branch, value) != rank || (rank == UNLIKELY && first.is_some()) {
                    continue;
                }
                self.tries = self.tries.checked_sub(1).ok_or_else(|| Misfit::new("no branch of the union fits"))?;
                self.out.put_int(index as i64);
                let Err(misfit) = self.any(branch, raw, depth) else { return Ok(()) };
                self.out.truncate(start);
                first.get_or_insert(misfit);
            }
        }
        Err(first.unwrap_or_else(|| Misfit::expected("null", value)))
    }

    fn rank(&self, id: TypeId, value: &Value<'_>) -> u8 {
        let is_decimal =
            |logical| matches!(logical, Logical::Decimal { .. } | Logical::BigDecimal | Logical::ScaleAndDigits);
        match (&self.types[id], value) {
            (Type::Logical(_, stored), _) if self.in_default => self.rank(*stored, value),
            (Type::Null, Value::Null) | (Type::Boolean, Value::Bool(_)) => 0,
            (Type::Null, _) => UNLIKELY + 1,
            (Type::Record(_), Value::Json(raw)) if json::is_object(raw) => 0,
            (Type::Map(_), Value::Json(raw)) if json::is_object(raw) => 1,
            (Type::Logical(Logical::Json, _), Value::Json(_) | Value::Bool(_)) => 2,
            (Type::Array(_), Value::Json(raw)) if json::is_array(raw) => 0,
            (Type::Int | Type::Long, Value::Int(_)) => 0,
            (Type::Logical(logical, _), _) if value.is_number() => 1 + 3 * u8::from(!is_decimal(*logical)),
            (Type::Double, _) if value.is_number() => 2,
            (Type::Float, _) if value.is_number() => 3,
            (Type::Int | Type::Long, _) if value.is_number() => 4,
            (Type::Enum(_), Value::Text(_)) => 0,
            (Type::String, Value::Text(_)) => 1,
            (Type::Logical(logical, _), Value::Text(_)) if !is_decimal(*logical) => 2,
            (Type::Bytes | Type::Fixed(_), Value::Text(_)) => 3,
            (Type::Int | Type::Long | Type::Float | Type::Double | Type::Logical(..), Value::Text(_)) => 4,
            _ => UNLIKELY,
        }
    }

    fn logical(&mut self, logical: Logical, stored: &Type, raw: &[u8], value: &Value<'_>) -> Fit {
        let out = &mut *self.out;
        match (logical, stored) {
            (Logical::Count(count), Type::Int) => {
                out.put_int(plain::integer::<i32>(&Value::Int(count.take(value)?))?.into());
            }
            (Logical::Count(count), _) => out.put_int(count.take(value)?),
            (Logical::Decimal { scale, precision }, _) => {
                let bytes = logical::unscaled(value, Some(scale), precision)?.bytes;
                let Type::Fixed(size) = stored else {
                    put_bytes(&bytes, out);
                    return Ok(());
                };
                let padding = size.checked_sub(bytes.len()).filter(|padding| *padding <= logical::MAX_DECIMAL_BYTES);
                let padding = padding.ok_or_else(|| Misfit::expected(&format!("a decimal of {size} bytes"), value))?;
                out.resize(out.len() + padding, if bytes[0] >= 0x80 { 0xff } else { 0 });
                out.extend(bytes);
            }
            (Logical::BigDecimal, _) => {
                let (number, mut inner) = (logical::unscaled(value, None, None)?, Vec::new());
                put_bytes(&number.bytes, &mut inner);
                inner.put_int(number.scale.into());
                put_bytes(&inner, out);
            }
            (Logical::ScaleAndDigits, _) => {
                let number = logical::unscaled(value, None, None)?;
                out.put_int(number.scale.into());
                put_bytes(&number.bytes, out);
            }
            (Logical::Json, _) => put_bytes(debezium::json_text(raw)?.as_bytes(), out),
            (Logical::Bits, _) => put_bytes(&debezium::bit_bytes(value)?, out),
            (Logical::Uuid, _) => {
                let text = plain::text(value).unwrap_or_default();
                let is_shaped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !text.starts_with('+');
                let number = u128::from_str_radix(&text.replace('-', ""), 16).ok().filter(|_| is_shaped);
                match (number, stored) {
                    (None, _) => return Err(Misfit::expected("a UUID", value)),
                    (Some(_), Type::String) => put_bytes(text.as_bytes(), out),
                    (Some(number), _) => out.extend(number.to_be_bytes()),
                }
            }
            (Logical::Duration, _) => {
                let interval = plain::text(value).ok().and_then(Interval::parse);
                let Some(Interval { months: months @ 0.., micros: micros @ 0.. }) = interval else {
                    return Err(Misfit::expected("an interval that is not negative", value));
                };
                let parts = [months as u32, (micros / DAY) as u32, (micros % DAY / 1000) as u32];
                out.extend_from_slice(parts.map(u32::to_le_bytes).as_flattened());
            }
        }
        Ok(())
    }
}

/// The rank of a branch that is tried only for its error.
const UNLIKELY: u8 = 5;
