//! Avro's binary encoding, to and from JSON. A schema becomes a table of types that one pass over a value follows.

mod parse;
mod read;
#[cfg(test)]
mod tests;
mod write;

use super::logical::Count;
use super::plain::Name;

#[derive(Debug)]
pub struct Schema {
    types: Vec<Type>,
    root: TypeId,
}

/// An index into [`Schema::types`], which lets a record hold itself.
type TypeId = usize;

#[derive(Debug)]
enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<Name>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
    /// With the type that it is stored as.
    Logical(Logical, TypeId),
}

#[derive(Clone, Copy, Debug)]
enum Logical {
    Count(Count),
    Decimal {
        scale: i32,
        precision: Option<usize>,
    },
    /// Bytes that hold the digits and then the scale.
    BigDecimal,
    /// Debezium's record of a scale and digits, for a `numeric` column with no scale of its own.
    ScaleAndDigits,
    /// Debezium's text of a JSON document.
    Json,
    /// Debezium's bytes of a bit string.
    Bits,
    Uuid,
    Duration,
}

#[derive(Debug)]
struct Field {
    name: Name,
    kind: TypeId,
    /// JSON, as the schema has it.
    default: Option<Vec<u8>>,
}
