//! The tags and payloads that a Protobuf message is a row of.

use super::Type;
use crate::format::MAX_NESTING;
use crate::format::misfit::{Fit, Misfit};
use crate::model::wire::{Put, Reader};

pub const VARINT: u8 = 0;
const BITS_64: u8 = 1;
pub const DELIMITED: u8 = 2;
pub const GROUP: u8 = 3;
pub const GROUP_END: u8 = 4;
const BITS_32: u8 = 5;

/// One field on the wire. Its wire type says which of `bits` and `bytes` it has.
#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    pub number: u32,
    pub wire: u8,
    pub bits: u64,
    pub bytes: &'a [u8],
}

impl Type {
    pub(super) fn wire(self) -> u8 {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => BITS_64,
            Self::Float | Self::Fixed32 | Self::Sfixed32 => BITS_32,
            Self::String | Self::Bytes | Self::Message(_) => DELIMITED,
            Self::Group(_) => GROUP,
            _ => VARINT,
        }
    }

    pub(super) fn is_packable(self) -> bool {
        !matches!(self.wire(), DELIMITED | GROUP)
    }
}

#[inline]
fn tag(input: &mut Reader<'_>) -> Fit<(u32, u8)> {
    match u32::try_from(input.uint()?) {
        Ok(tag @ 8..) => Ok((tag >> 3, tag as u8 & 7)),
        _ => Err(Misfit::new("a field number is out of range")),
    }
}

#[inline]
pub fn next<'a>(input: &mut Reader<'a>) -> Fit<Item<'a>> {
    let (number, wire) = tag(input)?;
    payload(number, wire, input)
}

#[inline]
pub fn payload<'a>(number: u32, wire: u8, input: &mut Reader<'a>) -> Fit<Item<'a>> {
    let mut item = Item { number, wire, bits: 0, bytes: &[] };
    match wire {
        VARINT => item.bits = input.uint()?,
        BITS_64 => item.bits = u64::from_le_bytes(input.array()?),
        BITS_32 => item.bits = u32::from_le_bytes(input.array()?).into(),
        DELIMITED => item.bytes = input.bytes()?,
        GROUP => item.bytes = group(number, input)?,
        _ => return Err(Misfit::new(format!("field number {number} has the wire type {wire}, which cannot be here"))),
    }
    Ok(item)
}

/// What lies before the end of a group that has begun.
#[inline(never)]
fn group<'a>(number: u32, input: &mut Reader<'a>) -> Fit<&'a [u8]> {
    let (start, mut open) = (input.0, vec![number]);
    loop {
        let length = start.len() - input.0.len();
        match tag(input)? {
            (number, GROUP) if open.len() < MAX_NESTING => open.push(number),
            (_, GROUP) => return Err(Misfit::new(format!("nesting is deeper than {MAX_NESTING}"))),
            (number, GROUP_END) if open.pop_if(|last| *last == number).is_some() => {
                if open.is_empty() {
                    return Ok(&start[..length]);
                }
            }
            (number, wire) => drop(payload(number, wire, input)?),
        }
    }
}

pub fn put_tag(number: u32, wire: u8, out: &mut Vec<u8>) {
    out.put_uint(u64::from(number) << 3 | u64::from(wire));
}

/// Appends what `body` writes, after its length.
pub fn put_delimited(out: &mut Vec<u8>, body: impl FnOnce(&mut Vec<u8>) -> Fit) -> Fit {
    let start = out.len();
    body(out)?;
    let end = out.len();
    out.put_uint((end - start) as u64);
    let length = out.len() - end;
    out[start..].rotate_right(length);
    Ok(())
}
