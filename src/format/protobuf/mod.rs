//! Protobuf's binary encoding, to and from JSON. Each message of a schema becomes a table of its fields.

mod built_in;
pub mod files;
mod known;
mod read;
#[cfg(test)]
mod tests;
mod wire;
mod write;

use std::collections::HashMap;

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::plain::{self, Name};
use super::schema::SchemaFile;
use known::Known;

#[derive(Debug)]
pub struct Schema {
    messages: Vec<Message>,
    /// Each enum's values, in the order of the file.
    enums: Vec<Vec<(i32, Name)>>,
    /// The messages at the top of the schema's own file.
    top: Vec<MessageId>,
}

/// An index into [`Schema::messages`].
pub type MessageId = usize;

#[derive(Debug)]
struct Message {
    full_name: String,
    /// In the order of the file.
    fields: Vec<Field>,
    /// Each field's number and index, by number.
    numbers: Vec<(u32, usize)>,
    /// The messages inside it, as message indexes count them.
    nested: Vec<MessageId>,
    known: Option<Known>,
}

#[derive(Debug)]
struct Field {
    name: Name,
    json_name: String,
    number: u32,
    kind: Type,
    shape: Shape,
    /// Its `oneof`, by the number of that one's first field.
    oneof: Option<u32>,
    /// The JSON for when it is not on the wire.
    absent: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    /// Its zero is not written.
    Implicit,
    Optional,
    Required,
    List {
        packed: bool,
    },
    /// A list of entries, each a message of a key and a value.
    Map,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Type {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    Enum(usize),
    Message(MessageId),
    Group(MessageId),
}

/// The index of each message and each enum, by full name.
type Indexes = HashMap<String, usize>;

impl Schema {
    /// The last file is the schema, and the others are what it imports.
    pub fn parse(files: &[SchemaFile]) -> Result<Self, String> {
        let (root, counts_map_entries) = files::compile(files)?;
        let pool = root.parent_pool();
        let messages = pool.all_messages().enumerate().map(|(id, message)| (message.full_name().to_owned(), id));
        let enums = pool.all_enums().enumerate().map(|(id, symbols)| (symbols.full_name().to_owned(), id));
        let indexes: Indexes = messages.chain(enums).collect();
        let symbols = |symbols: prost_reflect::EnumDescriptor| {
            symbols
                .enum_descriptor_proto()
                .value
                .iter()
                .map(|value| (value.number(), Name::new(value.name())))
                .collect()
        };
        Ok(Self {
            messages: pool.all_messages().map(|message| Message::new(&message, &indexes, counts_map_entries)).collect(),
            enums: pool.all_enums().map(symbols).collect(),
            top: root.messages().map(|message| indexes[message.full_name()]).collect(),
        })
    }

    /// The message that a registry's message indexes lead to.
    pub fn at(&self, indexes: impl IntoIterator<Item = Option<usize>>) -> Option<MessageId> {
        indexes.into_iter().try_fold(None, |outer: Option<MessageId>, index| {
            outer.map_or(&self.top, |outer| &self.messages[outer].nested).get(index?).copied().map(Some)
        })?
    }

    /// A message of the schema's own file and its indexes: the one with this name, whole or in part, or else the first.
    pub fn find(&self, name: Option<&str>) -> Result<(MessageId, Vec<usize>), String> {
        let mut all: Vec<_> = self.top.iter().enumerate().map(|(index, &id)| (id, vec![index])).collect();
        let mut next = 0;
        while let Some((id, path)) = all.get(next).cloned() {
            let nested = self.messages[id].nested.iter().enumerate();
            all.extend(nested.map(|(index, &inner)| (inner, [&path[..], &[index]].concat())));
            next += 1;
        }
        let name_of = |(id, _): &(MessageId, _)| &*self.messages[*id].full_name;
        let Some(name) = name else { return all.into_iter().next().ok_or("it defines no message".into()) };
        let whole = all.iter().find(|message| name_of(message) == name.trim_start_matches('.'));
        let ending: Vec<_> = all.iter().filter(|message| name_of(message).ends_with(&format!(".{name}"))).collect();
        match (whole, &ending[..]) {
            (Some(found), _) | (None, &[found]) => Ok(found.clone()),
            _ => {
                let names: Vec<_> = all.iter().map(name_of).collect();
                Err(format!("the name is not that of one message; it defines {}", names.join(", ")))
            }
        }
    }
}

impl Message {
    fn new(message: &MessageDescriptor, indexes: &Indexes, counts_map_entries: bool) -> Self {
        let written =
            message.descriptor_proto().field.iter().filter_map(|field| message.get_field(field.number() as u32));
        let fields: Vec<_> = written.map(|field| Field::new(&field, indexes)).collect();
        let mut numbers: Vec<_> = fields.iter().enumerate().map(|(index, field)| (field.number, index)).collect();
        numbers.sort_unstable();
        let nested = message.child_messages().filter(|inner| counts_map_entries || !inner.is_map_entry());
        Self {
            full_name: message.full_name().into(),
            known: Known::of(message.full_name(), &fields),
            nested: nested.map(|inner| indexes[inner.full_name()]).collect(),
            fields,
            numbers,
        }
    }

    #[inline]
    fn index_of(&self, number: u32) -> Option<usize> {
        self.numbers.binary_search_by_key(&number, |(number, _)| *number).ok().map(|at| self.numbers[at].1)
    }
}

impl Field {
    fn new(field: &FieldDescriptor, indexes: &Indexes) -> Self {
        let kind = match field.kind() {
            Kind::Double => Type::Double,
            Kind::Float => Type::Float,
            Kind::Int32 => Type::Int32,
            Kind::Int64 => Type::Int64,
            Kind::Uint32 => Type::Uint32,
            Kind::Uint64 => Type::Uint64,
            Kind::Sint32 => Type::Sint32,
            Kind::Sint64 => Type::Sint64,
            Kind::Fixed32 => Type::Fixed32,
            Kind::Fixed64 => Type::Fixed64,
            Kind::Sfixed32 => Type::Sfixed32,
            Kind::Sfixed64 => Type::Sfixed64,
            Kind::Bool => Type::Bool,
            Kind::String => Type::String,
            Kind::Bytes => Type::Bytes,
            Kind::Enum(symbols) => Type::Enum(indexes[symbols.full_name()]),
            Kind::Message(message) if field.is_group() => Type::Group(indexes[message.full_name()]),
            Kind::Message(message) => Type::Message(indexes[message.full_name()]),
        };
        let shape = match field.supports_presence() {
            _ if field.is_map() => Shape::Map,
            _ if field.is_list() => Shape::List { packed: field.is_packed() },
            _ if field.is_required() => Shape::Required,
            true => Shape::Optional,
            false => Shape::Implicit,
        };
        Self {
            name: Name::new(field.name()),
            json_name: field.json_name().into(),
            number: field.number(),
            kind,
            shape,
            oneof: field.containing_oneof().and_then(|oneof| oneof.fields().next()).map(|first| first.number()),
            absent: absent(field, shape),
        }
    }
}

/// Null where the wire can tell that a field was not set and the schema gives no default; else the default.
fn absent(field: &FieldDescriptor, shape: Shape) -> Vec<u8> {
    use prost_reflect::Value;
    let has_default = field.field_descriptor_proto().default_value.is_some() && field.containing_oneof().is_none();
    if matches!(shape, Shape::Optional | Shape::Required) && !has_default && !field.parent_message().is_map_entry() {
        return b"null".into();
    }
    let mut out = Vec::new();
    match field.default_value() {
        Value::Bool(truth) => out.extend(truth.to_string().bytes()),
        Value::I32(number) => plain::write_integer(number, &mut out),
        Value::I64(number) => plain::write_integer(number, &mut out),
        Value::U32(number) => plain::write_integer(number, &mut out),
        Value::U64(number) => plain::write_integer(number, &mut out),
        Value::F32(float) => plain::write_float(float, &mut out),
        Value::F64(float) => plain::write_float(float, &mut out),
        Value::String(text) => out = Name::new(&text).quoted,
        Value::Bytes(bytes) => plain::write_bytes(&bytes, &mut out),
        Value::EnumNumber(number) => {
            let symbol = field.kind().as_enum().and_then(|symbols| symbols.get_value(number));
            out = symbol.map_or_else(|| number.to_string().into(), |symbol| Name::new(symbol.name()).quoted);
        }
        Value::List(_) => out.extend(b"[]"),
        Value::Map(_) => out.extend(b"{}"),
        Value::Message(_) => out.extend(b"null"),
    }
    out
}
