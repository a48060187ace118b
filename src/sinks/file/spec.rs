//! The keys of a `file` sink, and what they become.

use std::fmt;
use std::path::PathBuf;

use crate::config::keys::{Declared, InputKey, Keys, TypeKey, default, keys, optional, or_empty, required};
use crate::config::{Item, Table, all};
use crate::expr::Expr;
use crate::format::columns::Column;
use crate::model::url;
use crate::sinks::spec::{Delivery, Destination, Holds, Properties, RowKey, SinkSpec, SinkType};

pub const TYPE: SinkType = SinkType {
    name: "file",
    keys: &Keys { title: "a file sink", parts: &[TypeKey::ROWS, InputKey::ROWS, FileKeys::ROWS] },
    target_keys: &["path", "format", "compression"],
    read,
};

pub const PLAIN_LINES: &str = ".jsonl";
const MAX_LEVELS: usize = 8;
const MAX_PREFIX_BYTES: usize = 512;
/// A file that is written whole is in memory meanwhile.
const MAX_WHOLE_FILE: u64 = 1 << 30;
const TYPES: &str = "use boolean, smallint, integer, bigint, real, double, decimal(p, s), text, bytea, uuid, json, date, \
                     time, timestamp, timestamptz, T[], struct(name T, ...) or map(text, T)";

keys! {
    struct FileKeys {
        /// A folder, created if it is missing, which all instances must see. Or `"s3://bucket/prefix"`.
        path: Result<Location, String> = required("\"out/orders\"", |item| {
            Some(location(&item.clone().for_connection()).ok_or_else(|| item.written()))
        }),
        /// The URL of a store that is not Amazon's, such as MinIO.
        endpoint: Option<String> = optional("the variable `AWS_ENDPOINT_URL`, or Amazon S3", |item| {
            item.clone().for_connection().parse("a URL", endpoint).or_else(|| Some(item.written()))
        }).free(),
        /// `"json"` for JSON lines, or `"parquet"`.
        format: bool = default("\"json\"", |item| item.keyword("format", &[("json", false), ("parquet", true)])),
        /// Needed by `parquet`: a table from the names of fields to [SQL types](sinks.md#parquet).
        columns: Option<Columns> = optional("", columns),
        /// `"none"`, `"gzip"` or `"zstd"`, and for Parquet also `"snappy"`.
        compression: Option<Compression> = optional("`\"snappy\"` for Parquet, and else `\"none\"`", |item| {
            use Compression::*;
            item.keyword("compression", &[("none", None), ("snappy", Snappy), ("gzip", Gzip), ("zstd", Zstd)])
        }),
        /// A list of up to 8 fields or `"expression AS name"`, each a level of folders `name=value`. An expression with
        /// no name gives the value alone.
        partition_by: Vec<(Option<String>, Expr)> = or_empty("none", |item| match item.one_or_many() {
            levels if levels.len() <= MAX_LEVELS => all(levels.iter().map(Item::named_expression)),
            _ => item.refuse("there are too many levels of folders", format!("use {MAX_LEVELS} or fewer")),
        }),
        /// A file is finished once its rows have this size, before any compression.
        roll_size: u64 = default("\"128MiB\"", |item| match item.size(0)? {
            0 => item.refuse("no file is this small", "give a size, such as \"128MiB\""),
            size => Some(size as u64),
        }).free(),
        /// A file is finished this long after its first row.
        roll_interval: i64 = default("\"1m\"", |item| item.positive_duration()).free(),
    }
}

pub struct FileSink {
    pub location: Location,
    pub format: FileFormat,
    pub compression: Compression,
    /// A level of folders for each: `name=value`, or the value alone where there is no name.
    pub partition_by: Vec<(Option<String>, Expr)>,
    pub roll_size: u64,
    pub roll_interval: i64,
}

pub enum Location {
    Folder(PathBuf),
    S3(S3Prefix),
}

pub struct S3Prefix {
    pub bucket: String,
    /// Empty, or with a slash at its end.
    pub prefix: String,
    pub endpoint: Option<String>,
}

pub enum FileFormat {
    Json,
    Parquet(Columns),
}

pub struct Columns {
    pub types: Vec<Column>,
    /// The field for each.
    pub fields: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Snappy,
    Gzip,
    Zstd,
}

impl Location {
    /// Offline, a variable in the path may be unset, and then stands for itself.
    fn unknown(written: String) -> Self {
        match written.strip_prefix("s3://") {
            Some(rest) => Self::S3(S3Prefix { bucket: rest.into(), prefix: String::new(), endpoint: None }),
            None => Self::Folder(written.into()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.components().collect::<PathBuf>().display().fmt(out),
            Self::S3(S3Prefix { bucket, prefix, .. }) => {
                format!("s3://{bucket}/{prefix}").trim_end_matches('/').fmt(out)
            }
        }
    }
}

impl FileSink {
    /// Whether its files must be written whole.
    pub fn gathers(&self) -> bool {
        matches!(self.location, Location::S3(_)) || self.suffix() != PLAIN_LINES
    }

    /// How the name of a finished file ends.
    pub fn suffix(&self) -> &'static str {
        match (&self.format, self.compression) {
            (FileFormat::Parquet(_), _) => ".parquet",
            (_, Compression::Gzip) => ".jsonl.gz",
            (_, Compression::Zstd) => ".jsonl.zst",
            (_, Compression::None | Compression::Snappy) => PLAIN_LINES,
        }
    }
}

impl SinkSpec for FileSink {
    fn properties(&self) -> Properties {
        let (location, is_parquet) = (&self.location, matches!(self.format, FileFormat::Parquet(_)));
        Properties {
            description: format!("{}files in {location}, exactly once", if is_parquet { "Parquet " } else { "" }),
            place: format!("folder {location}"),
            address: location.to_string(),
            schema: None,
            holds: Holds::Lines,
            row_key: RowKey::None,
            route: Vec::new(),
            delivery: if self.gathers() { Delivery::Gathered(self.roll_interval) } else { Delivery::InCommit },
            reads_fields: is_parquet || !self.partition_by.is_empty(),
        }
    }

    fn destination(&self) -> Destination<'_> {
        Destination::Outside(self)
    }
}

fn read(table: &Table<'_>) -> Option<Box<dyn SinkSpec>> {
    let keys = FileKeys::read(table);
    let refuse = |key, what: &str, fix: &str| table.get(key)?.refuse::<()>(what, fix);
    let (path, compression) = (keys.path?, keys.compression?);
    let (is_known, mut location) = (path.is_ok(), path.unwrap_or_else(Location::unknown));
    match (&mut location, keys.endpoint?) {
        (Location::S3(place), endpoint) => place.endpoint = endpoint,
        (Location::Folder(_), Some(_)) if is_known => refuse(
            "endpoint",
            "this has no effect on a folder",
            "set path to \"s3://bucket/prefix\", or remove this key",
        )?,
        _ => {}
    }
    let (format, usual) = if keys.format? {
        table.require("columns", "{ id = \"bigint\", amount = \"decimal(12, 2)\" }")?;
        (FileFormat::Parquet(keys.columns??), Compression::Snappy)
    } else {
        refuse("columns", "JSON lines have no columns", "set format = \"parquet\", or choose fields in a map step");
        if compression == Some(Compression::Snappy) {
            refuse("compression", "snappy is only for Parquet", "use \"gzip\" or \"zstd\"")?;
        }
        (FileFormat::Json, Compression::None)
    };
    let (partition_by, roll_size, roll_interval) = (keys.partition_by?, keys.roll_size?, keys.roll_interval?);
    let compression = compression.unwrap_or(usual);
    let sink = FileSink { location, format, compression, partition_by, roll_size, roll_interval };
    if sink.gathers() && roll_size > MAX_WHOLE_FILE {
        refuse("roll_size", "such a file is made in memory, so the limit is 1GiB", "give a smaller size")?;
    }
    Some(Box::new(sink))
}

fn location(item: &Item<'_>) -> Option<Location> {
    let text = item.text()?;
    let Some(rest) = text.strip_prefix("s3://") else { return item.path().map(Location::Folder) };
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(is_plain) {
        return item.refuse("this does not name a bucket", "write it as \"s3://bucket/prefix\", with no login");
    }
    let is_wrong = |part: &str| ["", ".", ".."].contains(&part) || part.contains(char::is_control);
    if prefix.contains("{{") {
        return item.refuse("a path cannot hold {{ }}", "use partition_by to make a folder for each value");
    }
    if prefix.len() > MAX_PREFIX_BYTES || prefix.split_terminator('/').any(is_wrong) {
        let fix = format!("give it at most {MAX_PREFIX_BYTES} bytes, and no part that is empty, . or ..");
        return item.refuse("this is not a prefix in a bucket", fix);
    }
    let prefix = prefix.split_terminator('/').map(|part| format!("{part}/")).collect();
    Some(Location::S3(S3Prefix { bucket: bucket.into(), prefix, endpoint: None }))
}

fn endpoint(text: &str) -> Result<String, crate::config::Mistake> {
    match url::parse(text.trim()).filter(|_| !text.contains(['@', '?', '#'])) {
        Some(_) => Ok(text.trim().trim_end_matches('/').into()),
        None => Err(("this is not the URL of a store".into(), "write it as https://host:port, with no login".into())),
    }
}

fn columns(table: &Item<'_>) -> Option<Columns> {
    let mut names = std::collections::BTreeSet::new();
    let column = |(name, item): (&str, Item<'_>)| {
        if !names.insert(name.to_lowercase()) {
            return item.refuse("another column differs from this only in case", "rename one in a map step");
        }
        item.parse("a SQL type", |sql| {
            let column =
                Column::parse(name, sql).map_err(|why| (format!("this is not a type: {why}"), TYPES.into()))?;
            Ok((column, item.embedded_expression(&format!("\"{}\"", name.replace('"', "\"\"")), Some(name))?))
        })
    };
    let (types, fields): (Vec<_>, _) = all(table.entries()?.into_iter().map(column))?.into_iter().unzip();
    if types.is_empty() {
        return table.refuse("there are no columns", "name each field with its type, as in id = \"bigint\"");
    }
    Some(Columns { types, fields })
}
