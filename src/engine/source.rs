//! Turns a message from a source's topic into a record: decodes it and gives it its event time.

use super::dead_letter::Reason;
use crate::expr::Row;
use crate::format::decode::{Decoder, Decoding, MissingSchema, Schemas, Undecoded, behind_prefix};
use crate::format::fields::{Fields, Slots};
use crate::format::{self, DecodeError};
use crate::model::event_time::{EventTime, WallTime};
use crate::model::record::{Format, Headers, MAX_RECORD_BYTES, Record, SchemaHeaders};
use crate::plan::Source;
use crate::steps::event_time::AssignedTime;

/// Why a message gave no record.
pub enum Unread {
    Bad(Reason, String),
    NeedsSchema(MissingSchema),
}

/// Holds the JSON of a key and of a value that have a schema.
#[derive(Default)]
pub struct Decoders {
    key: Decoder,
    value: Decoder,
}

/// Fills in the record's formats and time, and finds its fields. A tombstone needs no time of its own.
#[inline(always)]
pub fn read<'a>(
    (source, fields): (&Source, &Fields),
    record: &mut Record<'a>,
    (decoders, slots): (&'a mut Decoders, &mut Slots),
    schemas: &mut Schemas,
    now: WallTime,
) -> Result<Option<AssignedTime>, Unread> {
    decode((source, fields), record, (decoders, slots), schemas, now)?;
    match source.time.assign(Row { record, slots }, now) {
        Ok(assigned) => {
            record.time = assigned.time;
            Ok(Some(assigned))
        }
        Err(_) if record.value.is_none() => Ok(None),
        Err(error) => Err(Unread::Bad(Reason::EventTime, error)),
    }
}

/// The same, but its time is only its Kafka timestamp.
#[inline(always)]
pub fn decode<'a>(
    (source, fields): (&Source, &Fields),
    record: &mut Record<'a>,
    (decoders, slots): (&'a mut Decoders, &mut Slots),
    schemas: &mut Schemas,
    now: WallTime,
) -> Result<(), Unread> {
    (record.format, record.key_format) = (source.format, source.key_format);
    record.time = EventTime(record.timestamp.unwrap_or(now.0).min(now.plus(source.time.max_ahead).0));
    let mut decode = |decoders: &'a mut Decoders| {
        if record.size() > MAX_RECORD_BYTES {
            return Err(Undecoded::Bad(format!("the record has {} bytes, and the limit is 16 MiB", record.size())));
        }
        if record.headers == Headers::UNREADABLE {
            return Err(Undecoded::Bad(
                "the record has more than 100,000 headers, which librdkafka cannot read".into(),
            ));
        }
        decode_key(source, record, &mut decoders.key, schemas)?;
        decode_value((source, fields), record, (&mut decoders.value, slots), schemas)
    };
    decode(decoders).map_err(|undecoded| match undecoded {
        Undecoded::Bad(error) => Unread::Bad(Reason::Decode, error),
        Undecoded::NeedsSchema(schema) => Unread::NeedsSchema(schema),
    })
}

#[inline]
pub(super) fn decode_key<'a>(
    source: &Source,
    record: &mut Record<'a>,
    decoder: &'a mut Decoder,
    schemas: &mut Schemas,
) -> Result<(), Undecoded> {
    // Keys are often binary where nothing reads them, so text is checked only where an expression asks for it.
    let Some(key) = record.key.filter(|_| record.key_format == Format::Json) else { return Ok(()) };
    let json = match &source.key_decoding {
        Some(decoding) => decoder.decode(decoding, (key, record.headers.schema_id(SchemaHeaders::KEY)), schemas),
        None => match format::validate(key, Format::Json) {
            Ok(()) => return Ok(()),
            Err(error) => behind_prefix(key).ok_or_else(|| Undecoded::Bad(error.to_string())),
        },
    };
    record.key = Some(json.map_err(|undecoded| match undecoded {
        Undecoded::Bad(error) => Undecoded::Bad(format!("the key: {error}")),
        wanted => wanted,
    })?);
    record.original.key = source.key_decoding.as_ref().map_or(Some(Format::Bytes), Decoding::original).and(Some(key));
    Ok(())
}

#[inline(always)]
pub(super) fn decode_value<'a>(
    (source, fields): (&Source, &Fields),
    record: &mut Record<'a>,
    (decoder, slots): (&'a mut Decoder, &mut Slots),
    schemas: &mut Schemas,
) -> Result<(), Undecoded> {
    let Some(value) = record.value else {
        slots.clear();
        return Ok(());
    };
    let bad = |error: DecodeError| Undecoded::Bad(error.to_string());
    let (json, original) = match &source.decoding {
        Some(decoding) => {
            // If it cannot be decoded, this is what is set aside.
            record.format = decoding.original().unwrap_or(Format::Json);
            let header = record.headers.schema_id(SchemaHeaders::VALUE);
            (decoder.decode(decoding, (value, header), schemas)?, decoding.original())
        }
        None => match fields.scan(value, record.format, slots) {
            Ok(()) => return Ok(()),
            Err(error) => {
                let json = behind_prefix(value).filter(|_| record.format == Format::Json);
                (json.ok_or_else(|| bad(error))?, Some(Format::Bytes))
            }
        },
    };
    (record.value, record.format) = (Some(json), Format::Json);
    (record.original.value, record.original.format) = (original.and(Some(value)), original.unwrap_or_default());
    fields.scan(json, Format::Json, slots).map_err(bad)
}
