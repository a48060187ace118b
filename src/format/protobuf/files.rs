//! Compiles `.proto` files, with the imports that a registry has built in and so never hands out.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::FileDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::format::schema::SchemaFile;

/// By file: its package, and the rest.
const BUILT_IN: [(&str, &str, &str); 11] = [
    (
        "confluent/meta.proto",
        "confluent",
        "import 'google/protobuf/descriptor.proto';
         message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
         extend google.protobuf.FileOptions { Meta file_meta = 1088; }
         extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
         extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
         extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
         extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
    ),
    ("confluent/type/decimal.proto", "confluent.type", CONFLUENT_DECIMAL),
    ("confluent/types/decimal.proto", "confluent.type", CONFLUENT_DECIMAL),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/fraction.proto", "google.type", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    (
        "google/type/interval.proto",
        "google.type",
        "import 'google/protobuf/timestamp.proto';
         message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }",
    ),
    (
        "google/type/dayofweek.proto",
        "google.type",
        "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4;
                          FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }",
    ),
];

const CONFLUENT_DECIMAL: &str = "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }";

/// The compiler recurses into each brace, so a file with thousands would overflow the stack.
const MAX_BRACES: usize = 64;

struct Resolver(Vec<SchemaFile>);

impl FileResolver for Resolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let given = self.0.iter().rfind(|file| file.name == name);
        match (GoogleFileResolver::new().open_file(name), given, BUILT_IN.iter().find(|(known, ..)| *known == name)) {
            (Ok(standard), ..) => Ok(standard),
            (_, Some(file), _) => open(file),
            (_, _, Some((_, package, rest))) => {
                File::from_source(name, &format!("syntax = 'proto3'; package {package}; {rest}"))
            }
            (missing, ..) => missing,
        }
    }
}

/// Some clients register a compiled file, in base64, and some registries hand it back so.
fn compiled(file: &SchemaFile) -> Option<FileDescriptorProto> {
    let bytes = BASE64_STANDARD.decode(file.text.trim()).ok().filter(|bytes| !bytes.is_empty())?;
    Some(FileDescriptorProto { name: Some(file.name.clone()), ..FileDescriptorProto::decode(&*bytes).ok()? })
}

fn open(file: &SchemaFile) -> Result<File, protox::Error> {
    let mut depths = file.text.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        Some(*depth)
    });
    if depths.any(|depth| depth > MAX_BRACES) {
        return Err(protox::Error::new(format!("{} nests more than {MAX_BRACES} braces", file.name)));
    }
    compiled(file).map(File::from_file_descriptor_proto).map_or_else(|| File::from_source(&file.name, &file.text), Ok)
}

/// The debug form is the one with the file and the line.
fn explain(error: protox::Error) -> String {
    format!("{error:?}").trim_matches('"').to_owned()
}

pub fn is_built_in(name: &str) -> bool {
    name.starts_with("google/protobuf/") || BUILT_IN.iter().any(|(known, ..)| *known == name)
}

/// The files that one imports.
pub fn imports(file: &SchemaFile) -> Result<Vec<String>, String> {
    Ok(open(file).map_err(explain)?.file_descriptor_proto().dependency.clone())
}

/// Gives the last file, and whether its message indexes count the messages that stand for the entries of maps.
/// They count what the registered schema spells out, and `map<K, V>` does not.
pub(super) fn compile(files: &[SchemaFile]) -> Result<(FileDescriptor, bool), String> {
    let root = files.last().ok_or("it is empty")?;
    let mut compiler = protox::Compiler::with_file_resolver(Resolver(files.to_vec()));
    let pool = compiler.open_file(&root.name).map_err(explain)?.descriptor_pool();
    let file = pool.get_file_by_name(&root.name).ok_or_else(|| format!("{:?} is no name for a file", root.name))?;
    Ok((file, root.text.contains("map_entry") || compiled(root).is_some()))
}
