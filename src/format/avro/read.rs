//! From Avro's bytes to JSON, with no tree between. Nothing is allocated for what a length or a count claims.

use super::{Logical, Schema, Type, TypeId};
use crate::format::misfit::{Fit, Misfit, check_size, descend};
use crate::format::{debezium, logical, plain};
use crate::model::interval::{DAY, Interval};
use crate::model::value::Value;
use crate::model::wire::Reader;

#[inline]
fn int(input: &mut Reader<'_>) -> Fit<i32> {
    input.int()?.try_into().map_err(|_| Misfit::new("an int has more than 32 bits"))
}

#[inline]
fn bytes<'a>(input: &mut Reader<'a>) -> Fit<&'a [u8]> {
    let length = usize::try_from(input.int()?).map_err(|_| Misfit::new("a length is negative"))?;
    Ok(input.take(length)?)
}

/// One of `choices`, by its number.
#[inline]
fn choose<'c, T>(choices: &'c [T], what: &str, input: &mut Reader<'_>) -> Fit<&'c T> {
    let index = input.int()?;
    let chosen = usize::try_from(index).ok().and_then(|index| choices.get(index));
    chosen.ok_or_else(|| Misfit::new(format!("the schema has no {what} number {index}")))
}

/// The items of an array or a map, which come in blocks.
fn blocks<'a>(
    input: &mut Reader<'a>,
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut Reader<'a>, &mut Vec<u8>) -> Fit,
) -> Fit {
    let mut index = 0;
    loop {
        let count = input.int()?;
        match count {
            0 => return Ok(()),
            // The size of the block follows, for readers that skip it.
            ..0 => drop(input.int()?),
            _ => {}
        }
        for _ in 0..count.unsigned_abs() {
            check_size(out)?;
            item(input, out).map_err(|misfit| misfit.in_element(index))?;
            out.push(b',');
            index += 1;
        }
    }
}

impl Schema {
    /// Appends the JSON of a value, which must take up all of `bytes`.
    pub fn read(&self, bytes: &[u8], out: &mut Vec<u8>) -> Fit {
        let mut input = Reader(bytes);
        self.read_any(self.root, &mut input, 0, out)?;
        match input.0.len() {
            0 => Ok(()),
            left => Err(Misfit::new(format!("{left} bytes are left after the end of the value"))),
        }
    }

    /// Inlined, so that a record's plain fields cost no call.
    #[inline(always)]
    fn read_any(&self, id: TypeId, input: &mut Reader<'_>, depth: usize, out: &mut Vec<u8>) -> Fit {
        let kind = match &self.types[id] {
            Type::Union(branches) => &self.types[*choose(branches, "union branch", input)?],
            kind => kind,
        };
        match kind {
            Type::Null => out.extend_from_slice(b"null"),
            Type::Long => plain::write_integer(input.int()?, out),
            Type::Int => plain::write_integer(int(input)?, out),
            Type::String => plain::write_text(bytes(input)?, out)?,
            Type::Enum(symbols) => out.extend_from_slice(&choose(symbols, "enum symbol", input)?.quoted),
            Type::Logical(logical, stored) => self.read_logical(*logical, &self.types[*stored], input, out)?,
            kind => self.read_other(kind, input, depth, out)?,
        }
        Ok(())
    }

    fn read_other(&self, kind: &Type, input: &mut Reader<'_>, depth: usize, out: &mut Vec<u8>) -> Fit {
        match kind {
            Type::Record(fields) => {
                let depth = descend(depth, out)?;
                out.push(b'{');
                for field in fields {
                    field.name.open(out);
                    self.read_any(field.kind, input, depth, out).map_err(|misfit| misfit.in_field(&field.name.text))?;
                    out.push(b',');
                }
                plain::close(b'}', out);
            }
            Type::Array(items) => {
                let depth = descend(depth, out)?;
                out.push(b'[');
                blocks(input, out, |input, out| self.read_any(*items, input, depth, out))?;
                plain::close(b']', out);
            }
            Type::Map(values) => {
                let depth = descend(depth, out)?;
                out.push(b'{');
                blocks(input, out, |input, out| {
                    plain::write_text(bytes(input)?, out)?;
                    out.push(b':');
                    self.read_any(*values, input, depth, out)
                })?;
                plain::close(b'}', out);
            }
            Type::Boolean => match input.byte()? {
                0 => out.extend_from_slice(b"false"),
                1 => out.extend_from_slice(b"true"),
                _ => return Err(Misfit::new("a boolean is neither 0 nor 1")),
            },
            Type::Float => plain::write_float(f32::from_le_bytes(input.array()?), out),
            Type::Double => plain::write_float(f64::from_le_bytes(input.array()?), out),
            Type::Bytes => plain::write_bytes(bytes(input)?, out),
            Type::Fixed(size) => plain::write_bytes(input.take(*size)?, out),
            _ => unreachable!("read_any takes the rest, and no union holds a union"),
        }
        Ok(())
    }

    fn read_logical(&self, logical: Logical, stored: &Type, input: &mut Reader<'_>, out: &mut Vec<u8>) -> Fit {
        match (logical, stored) {
            (Logical::Count(count), Type::Int) => count.write(int(input)?.into(), out),
            (Logical::Count(count), _) => count.write(input.int()?, out),
            (Logical::Decimal { scale, .. }, Type::Fixed(size)) => {
                logical::write_decimal(input.take(*size)?, scale, out)?
            }
            (Logical::Decimal { scale, .. }, _) => logical::write_decimal(bytes(input)?, scale, out)?,
            (Logical::BigDecimal, _) => {
                let inner = &mut Reader(bytes(input)?);
                logical::write_decimal(bytes(inner)?, int(inner)?, out)?;
            }
            (Logical::ScaleAndDigits, _) => {
                let scale = int(input)?;
                logical::write_decimal(bytes(input)?, scale, out)?;
            }
            (Logical::Uuid, Type::String) => plain::write_text(bytes(input)?, out)?,
            (Logical::Uuid, _) => logical::write_uuid(input.array()?, out),
            (Logical::Json, _) => {
                let text = str::from_utf8(bytes(input)?).map_err(|_| Misfit::new("a string is not UTF-8"))?;
                debezium::read_json(text, out);
            }
            (Logical::Bits, _) => {
                debezium::read_bits(bytes(input)?, out);
                check_size(out)?;
            }
            (Logical::Duration, _) => {
                let [months, days, millis] = [input.array()?, input.array()?, input.array()?].map(u32::from_le_bytes);
                let micros = i128::from(days) * i128::from(DAY) + i128::from(millis) * 1000;
                let (Ok(months), Ok(micros)) = (months.try_into(), micros.try_into()) else {
                    return Err(Misfit::new("a duration is too long"));
                };
                Value::Interval(Interval { months, micros }).write_json(out);
            }
        }
        Ok(())
    }
}
