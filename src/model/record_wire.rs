//! A whole record as shuffles and state hold it.

use super::change::Change;
use super::event_time::{EventTime, Watermark};
use super::record::{ElementPath, Format, Headers, Origin, Original, Record};
use super::wire::{Malformed, Put, Reader};

/// The flags of a record.
const HAS_TIMESTAMP: u8 = 1;
const HAS_ORIGINAL: u8 = 2;
const HAS_CHANGE: u8 = 4;
const HAS_RELEASE: u8 = 8;

impl<'a> Record<'a> {
    /// What follows it must not start with the byte 255, which marks an [`ElementPath`].
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let original = self.original;
        let has_original = original.key.or(original.value).is_some();
        let has_release = self.released > self.watermark;
        out.extend_from_slice(&[
            self.key_format.code(),
            self.format.code(),
            u8::from(self.timestamp.is_some()) * HAS_TIMESTAMP
                + u8::from(has_original) * HAS_ORIGINAL
                + u8::from(self.change.is_some()) * HAS_CHANGE
                + u8::from(has_release) * HAS_RELEASE,
        ]);
        self.origin.encode(out);
        out.put_int(self.time.0);
        out.put_int(self.time.0.wrapping_sub(self.watermark.0));
        out.put_int(self.timestamp.map_or(0, |timestamp| timestamp.wrapping_sub(self.time.0)));
        if has_release {
            out.put_int(self.time.0.wrapping_sub(self.released.0));
        }
        out.put_optional(self.key);
        out.put_bytes(self.headers.0);
        out.put_optional(self.value);
        if has_original {
            out.put_optional(original.key);
            out.put_optional(original.value);
            out.push(original.format.code());
        }
        if self.change.is_some() {
            out.put_bytes(self.change.0);
        }
        self.element.encode(out);
    }

    #[inline]
    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let [key_format, format, flags] = reader.array()?;
        let origin = Origin::decode(reader)?;
        let time = reader.int()?;
        Ok(Self {
            key_format: Format::from_code(key_format)?,
            format: Format::from_code(format)?,
            origin,
            time: EventTime(time),
            watermark: Watermark(time.wrapping_sub(reader.int()?)),
            timestamp: Some(time.wrapping_add(reader.int()?)).filter(|_| flags & HAS_TIMESTAMP != 0),
            released: match flags & HAS_RELEASE {
                0 => Watermark::NONE,
                _ => Watermark(time.wrapping_sub(reader.int()?)),
            },
            key: reader.optional()?,
            headers: Headers(reader.bytes()?),
            value: reader.optional()?,
            original: match flags & HAS_ORIGINAL {
                0 => Original::default(),
                _ => Original {
                    key: reader.optional()?,
                    value: reader.optional()?,
                    format: Format::from_code(reader.byte()?)?,
                },
            },
            change: if flags & HAS_CHANGE == 0 { Change::NONE } else { Change(reader.bytes()?) },
            element: ElementPath::decode(reader)?,
        })
    }
}

impl Format {
    pub fn code(self) -> u8 {
        match self {
            Self::Json => 0,
            Self::Text => 1,
            Self::Bytes => 2,
        }
    }

    pub fn from_code(code: u8) -> Result<Self, Malformed> {
        [Self::Json, Self::Text, Self::Bytes].get(usize::from(code)).copied().ok_or(Malformed)
    }
}
