//! From Protobuf's bytes to JSON. Fields may come in any order, so one pass finds them and a second writes them.

use super::known::Known;
use super::wire::{self, DELIMITED, Item};
use super::{Field, Message, MessageId, Schema, Shape, Type};
use crate::format::misfit::{Fit, Misfit, check_size, descend};
use crate::format::plain;
use crate::model::record::MAX_RECORD_BYTES;
use crate::model::wire::Reader;

/// Where a field is in its message: from the start of its first item to the end of its last.
#[derive(Clone, Copy, Default)]
struct Found<'a> {
    start: usize,
    end: usize,
    last: Item<'a>,
    count: usize,
}

impl Schema {
    /// Appends the JSON of a message. Fields that the schema lacks are passed over.
    pub fn read(&self, id: MessageId, bytes: &[u8], out: &mut Vec<u8>) -> Fit {
        self.read_message(id, bytes, 0, out)
    }

    fn read_message(&self, id: MessageId, bytes: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        let (message, depth) = (&self.messages[id], descend(depth, out)?);
        let found = find(message, bytes)?;
        let mut fields = message.fields.iter().zip(&found);
        match message.known {
            Some(Known::Wrapper) => return self.read_field(&message.fields[0], &found[0], bytes, depth, out),
            Some(Known::AnyJson) => match fields.skip(1).find(|(_, found)| found.count > 0) {
                Some((field, found)) => return self.read_field(field, found, bytes, depth, out),
                None => out.extend_from_slice(b"null"),
            },
            Some(known) => known
                .read(std::array::from_fn(|index| found.get(index).map(|found| found.last).unwrap_or_default()), out)?,
            None => {
                out.push(b'{');
                fields.try_for_each(|(field, found)| {
                    field.name.open(out);
                    let read = self.read_field(field, found, bytes, depth, out);
                    out.push(b',');
                    read.map_err(|misfit| misfit.in_field(&field.name.text))
                })?;
                plain::close(b'}', out);
            }
        }
        Ok(())
    }

    fn read_field(&self, field: &Field, found: &Found<'_>, bytes: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        let mut input = Reader(&bytes[found.start..found.end]);
        // The first pass has checked them.
        let mut items = std::iter::from_fn(|| (!input.is_empty()).then(|| wire::next(&mut input).ok())?)
            .filter(|item| item.number == field.number);
        match (field.shape, field.kind) {
            (Shape::Required, _) if found.count == 0 => return Err(Misfit::new("it is required, and missing")),
            _ if found.count == 0 => out.extend_from_slice(&field.absent),
            (Shape::Map, Type::Message(entry)) => {
                out.push(b'{');
                items.try_for_each(|item| self.read_entry(&self.messages[entry], item.bytes, depth, out))?;
                plain::close(b'}', out);
            }
            (Shape::List { .. }, kind) => {
                let mut index = 0;
                let mut element = |item, out: &mut Vec<u8>| {
                    index += 1;
                    self.read_item(kind, item, depth, out).map_err(|misfit| misfit.in_element(index - 1))?;
                    out.push(b',');
                    check_size(out)
                };
                out.push(b'[');
                for item in items {
                    if item.wire == kind.wire() {
                        element(item, out)?;
                        continue;
                    }
                    let mut packed = Reader(item.bytes);
                    while !packed.is_empty() {
                        element(wire::payload(item.number, kind.wire(), &mut packed)?, out)?;
                    }
                }
                plain::close(b']', out);
            }
            // The parts of a message that comes more than once are merged.
            (_, Type::Message(id) | Type::Group(id)) if found.count > 1 => {
                // Each level holds its own copy, so a deep pile of them could take many times the record's size.
                if depth * (found.end - found.start) > MAX_RECORD_BYTES {
                    return Err(Misfit::new("it comes in parts that take more than 16 MiB to merge"));
                }
                let whole: Vec<u8> = items.flat_map(|item| item.bytes).copied().collect();
                self.read_message(id, &whole, depth, out)?;
            }
            (_, kind) => self.read_item(kind, found.last, depth, out)?,
        }
        Ok(())
    }

    fn read_entry(&self, entry: &Message, bytes: &[u8], depth: usize, out: &mut Vec<u8>) -> Fit {
        let ([key, value], found) = (&entry.fields[..], find(entry, bytes)?) else {
            return Err(Misfit::new("the entry of a map is not a key and a value"));
        };
        let quote = (key.kind != Type::String).then_some(b'"');
        out.extend(quote);
        self.read_field(key, &found[0], bytes, depth, out)?;
        out.extend(quote);
        out.push(b':');
        self.read_field(value, &found[1], bytes, depth, out)?;
        out.push(b',');
        check_size(out)
    }

    fn read_item(&self, kind: Type, Item { bits, bytes, .. }: Item<'_>, depth: usize, out: &mut Vec<u8>) -> Fit {
        let unzigzag = |bits: u64| (bits >> 1) as i64 ^ -((bits & 1) as i64);
        match kind {
            Type::Double => plain::write_float(f64::from_bits(bits), out),
            Type::Float => plain::write_float(f32::from_bits(bits as u32), out),
            Type::Int32 | Type::Sfixed32 => plain::write_integer(bits as i32, out),
            Type::Int64 | Type::Sfixed64 => plain::write_integer(bits as i64, out),
            Type::Uint32 | Type::Fixed32 => plain::write_integer(bits as u32, out),
            Type::Uint64 | Type::Fixed64 => plain::write_integer(bits, out),
            Type::Sint32 => plain::write_integer(unzigzag((bits as u32).into()), out),
            Type::Sint64 => plain::write_integer(unzigzag(bits), out),
            Type::Bool => out.extend_from_slice(if bits == 0 { b"false" } else { b"true" }),
            Type::String => plain::write_text(bytes, out)?,
            Type::Bytes => plain::write_bytes(bytes, out),
            Type::Enum(id) => match self.enums[id].iter().find(|(number, _)| *number == bits as i32) {
                Some((_, name)) => out.extend_from_slice(&name.quoted),
                None => plain::write_integer(bits as i32, out),
            },
            Type::Message(id) | Type::Group(id) => self.read_message(id, bytes, depth, out)?,
        }
        Ok(())
    }
}

fn find<'a>(message: &Message, bytes: &'a [u8]) -> Fit<Vec<Found<'a>>> {
    let (mut found, mut input) = (vec![Found::default(); message.fields.len()], Reader(bytes));
    while !input.is_empty() {
        let start = bytes.len() - input.0.len();
        let last = wire::next(&mut input)?;
        let Some(index) = message.index_of(last.number) else { continue };
        let field = &message.fields[index];
        let is_packed = last.wire == DELIMITED && matches!(field.shape, Shape::List { .. }) && field.kind.is_packable();
        if last.wire != field.kind.wire() && !is_packed {
            return Err(Misfit::new("it was written as another type").in_field(&field.name.text));
        }
        if found[index].count == 0 {
            if field.oneof.is_some() {
                let rivals = message.fields.iter().zip(&mut found).filter(|(other, _)| other.oneof == field.oneof);
                rivals.for_each(|(_, found)| *found = Found::default());
            }
            found[index].start = start;
        }
        found[index] = Found { end: bytes.len() - input.0.len(), last, count: found[index].count + 1, ..found[index] };
    }
    Ok(found)
}
