//! Compiles `.proto` files, with the imports that a registry has built in and so never hands out.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::FileDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::built_in;
use crate::format::schema::SchemaFile;

/// The compiler recurses into each brace, so a file with thousands would overflow the stack.
const MAX_BRACES: usize = 64;

struct Resolver(Vec<SchemaFile>);

impl FileResolver for Resolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let given = self.0.iter().rfind(|file| file.name == name);
        match (GoogleFileResolver::new().open_file(name), given, built_in::source(name)) {
            (Ok(standard), ..) => Ok(standard),
            (_, Some(file), _) => open(file),
            (_, _, Some(source)) => File::from_source(name, &source),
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

/// Whether a registry takes a schema that imports this file without being given the file.
pub fn is_built_in(name: &str) -> bool {
    // This is the one file of `google/type` that Confluent's registry lacks.
    let is_lacking = name == "google/type/localized_text.proto";
    name.starts_with("google/protobuf/") || built_in::source(name).is_some() && !is_lacking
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
