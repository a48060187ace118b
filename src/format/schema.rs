//! A schema in any of the three languages, and the prefix by which a record names one in a registry.

use std::sync::Arc;

use super::misfit::{Fit, check_size};
use super::protobuf::MessageId;
use super::{avro, connect, protobuf};
use crate::model::wire::{Put, Reader};

/// The most schemas that one may refer to, at any remove.
pub const MAX_FILES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Avro,
    Protobuf,
    Connect,
}

impl Language {
    /// The value of `format` for it.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
            Self::Connect => "connect_json",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Connect => "Kafka Connect",
        }
    }
}

/// The text of a schema, or of one that it refers to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchemaFile {
    /// What other files call it.
    pub name: String,
    pub text: String,
}

#[derive(Debug)]
pub enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    Connect(connect::Schema),
}

impl Schema {
    /// Each file comes after those that it refers to, so the last is the schema itself.
    pub fn parse(language: Language, files: &[SchemaFile]) -> Result<Self, String> {
        match language {
            Language::Avro => avro::Schema::parse(files).map(Self::Avro),
            Language::Protobuf => protobuf::Schema::parse(files).map(Self::Protobuf),
            Language::Connect => connect::Schema::parse(files.last().map_or("", |file| &file.text)).map(Self::Connect),
        }
    }

    pub fn language(&self) -> Language {
        match self {
            Self::Avro(_) => Language::Avro,
            Self::Protobuf(_) => Language::Protobuf,
            Self::Connect(_) => Language::Connect,
        }
    }

    /// Appends the JSON of a value with no prefix. Only Protobuf has a use for `message`.
    #[inline]
    pub fn read(&self, message: MessageId, bytes: &[u8], out: &mut Vec<u8>) -> Fit {
        match self {
            Self::Avro(schema) => schema.read(bytes, out)?,
            Self::Protobuf(schema) => schema.read(message, bytes, out)?,
            Self::Connect(_) => connect::Unwrapper::default().read(bytes, out)?,
        }
        check_size(out)
    }
}

/// One type of a schema, and what goes before each value of it.
#[derive(Clone, Debug)]
pub struct Layout {
    pub schema: Arc<Schema>,
    pub message: MessageId,
    /// Empty for a bare value.
    pub prefix: Vec<u8>,
}

impl Layout {
    /// `id` is the schema's in a registry, if values are to name it.
    pub fn new(schema: Arc<Schema>, message: Option<&str>, id: Option<u32>) -> Result<Self, String> {
        let mut prefix: Vec<u8> = id.into_iter().flat_map(|id| [0].into_iter().chain(id.to_be_bytes())).collect();
        let Schema::Protobuf(messages) = &*schema else { return Ok(Self { schema, message: 0, prefix }) };
        let (message, indexes) = messages.find(message)?;
        match &indexes[..] {
            _ if id.is_none() => {}
            [0] => prefix.push(0),
            _ => [indexes.len()].iter().chain(&indexes).for_each(|&number| prefix.put_int(number as i64)),
        }
        Ok(Self { schema, message, prefix })
    }

    /// Appends the prefix and the encoding of valid JSON.
    pub fn write(&self, json: &[u8], out: &mut Vec<u8>) -> Fit {
        out.extend_from_slice(&self.prefix);
        match &*self.schema {
            Schema::Avro(schema) => schema.write(json.trim_ascii(), out)?,
            Schema::Protobuf(schema) => schema.write(self.message, json, out)?,
            Schema::Connect(schema) => schema.write(json, out)?,
        }
        check_size(out)
    }

    /// Replaces `out` with valid JSON as a reader would see it once it had been written.
    pub fn preview(&self, json: &[u8], out: &mut Vec<u8>) -> Fit {
        let mut written = Vec::new();
        self.write(json, &mut written)?;
        out.clear();
        self.schema.read(self.message, &written[self.prefix.len()..], out)
    }
}

/// The schema id that bytes start with, and the rest of them.
#[inline]
pub fn split_prefix(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}

/// Takes the message indexes that follow the id in Protobuf's prefix. None at all stands for the first message.
pub fn message_indexes<'r>(input: &'r mut Reader<'_>) -> impl Iterator<Item = Option<usize>> + 'r {
    let mut number = || input.int().ok().and_then(|number| usize::try_from(number).ok());
    let count = number();
    (0..count.unwrap_or(1).max(1)).map(move |_| if count? == 0 { Some(0) } else { number() })
}
