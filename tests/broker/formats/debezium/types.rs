//! Every type of PostgreSQL and of its own extensions that Debezium 3.7 supports, and what Debezium loses of them.

pub const DEFINITIONS: &str = "
    create extension citext; create extension hstore; create extension isn; create extension ltree;
    create type mood as enum ('sad', 'a,\"b\"'); create type pair as (a int, b text);
    create domain quantity as int; create domain document as jsonb; create domain flags as bit(4);
    create domain price as numeric(8, 2); create domain instant as timestamptz";

/// What Debezium does with an array of a type.
#[derive(Clone, Copy, PartialEq)]
pub enum Array {
    /// It sends a placeholder for a large one that an update left alone.
    Marked,
    /// It sends null for such a one.
    Unmarked,
    /// As `Unmarked`, and it sends null for one with a null in it.
    WithoutNulls,
    /// It leaves the column out, or always sends null.
    Unsupported,
}
use Array::{Marked, Unmarked, Unsupported, WithoutNulls};

#[rustfmt::skip]
pub const TYPES: &[(&str, Array, &[&str])] = &[
    ("boolean", Unmarked, &["true", "false"]),
    ("smallint", Unmarked, &["-32768", "32767"]),
    ("integer", Marked, &["-2147483648", "2147483647", "95"]),
    ("bigint", Marked, &["-9223372036854775808", "9223372036854775807"]),
    ("oid", Unmarked, &["4294967295", "0"]),
    ("real", Unmarked, &["0.1", "3.4028235e38", "1e-45", "-0", "NaN", "Infinity", "-Infinity"]),
    ("float8", Unmarked, &["0.1", "1.7976931348623157e308", "5e-324", "-0", "NaN", "Infinity", "-Infinity"]),
    ("numeric", Unmarked, &["-1.5", "0", "1e5000", "-1e-16383", "123456789012345678901234567890.123456789012345678901"]),
    ("numeric(12, 2)", Unmarked, &["-19.90", "9999999999.99", "0"]),
    ("numeric(1000, 500)", Unmarked, &["9e499", "-1e-500"]),
    ("money", Unsupported, &["0.01", "-92233720368547758.08", "92233720368547758.07"]),
    ("text", Marked, &["é😀 \"\\ {a,b}\t\n", "NULL", "", "null", "{\"a\": 1}"]),
    ("varchar(5)", Marked, &["abcde", " "]),
    ("char(5)", Marked, &["a", "abcde"]),
    ("\"char\"", Unmarked, &["a"]),
    ("citext", Unmarked, &["Ab"]),
    ("bytea", Marked, &["\\x00ff5c", "\\x"]),
    ("bit(1)", Unsupported, &["1", "0"]),
    ("bit(12)", Unsupported, &["000000000101", "100000000000", "000000000000"]),
    ("bit(24)", Unsupported, &["001101010101110111010011"]),
    ("varbit", Unsupported, &["101", "", "1", "10000000000000000000000000000000000000000000000000000000000000000110"]),
    ("varbit(12)", Unsupported, &["101", "100000000001"]),
    ("date", Marked, &["2026-01-02", "1582-10-10", "12000-02-29", "0044-03-15 BC", "0001-02-29 BC", "4713-01-01 BC",
        "5874897-12-31", "infinity", "-infinity"]),
    ("time", Unmarked, &["23:59:59.999999", "24:00", "00:00"]),
    ("time(3)", Unmarked, &["23:59:59.999", "24:00"]),
    ("timetz", Unmarked, &["10:00:00.000001+00", "24:00+00"]),
    ("timestamp", Unmarked, &["2026-01-02 03:04:05.000006", "1969-12-31 23:59:59.999999", "12000-01-01",
        "0044-03-15 12:00:00.5 BC", "0001-12-31 23:59:59 BC", "4713-01-01 BC", "294246-12-31", "infinity", "-infinity"]),
    ("timestamp(3)", Unmarked, &["1971-01-02 03:04:05.006", "294276-12-31 23:59:59.999", "0044-03-15 BC", "infinity",
        "-infinity"]),
    ("timestamptz", Unmarked, &["2026-01-02 03:04:05.000006+02", "1500-01-01", "12000-01-01", "0044-03-15 12:00:00.5 BC",
        "0001-01-01 BC", "4713-01-01 BC", "294276-12-31 23:59:59.999999", "infinity", "-infinity"]),
    ("interval", Unsupported, &["1 day 02:03:04.000005", "-400 days -01:00", "0", "-00:00:00.000001"]),
    ("uuid", Marked, &["11111111-2222-3333-4444-555555555555"]),
    ("json", Marked, &["{\"b\": 1,\n  \"b\":\"\\u0000\"}", "null", "\"a\"", "1e400", "[1, [null]]"]),
    ("jsonb", Marked, &["{\"a\": [1.50, null]}", "null", "\"null\"", "\"{\\\"a\\\": 1}\"", "[]", "true", "-1.50",
        "{\"semel.json\": \"1\"}", "\"\""]),
    ("xml", Unsupported, &["<a b=\"c\">é</a>", "text"]),
    ("hstore", Unmarked, &["a=>1, \"b\\\"\\\\\"=>NULL, c=>\"NULL\"", ""]),
    ("ltree", Unmarked, &["a.b", ""]),
    ("isbn", WithoutNulls, &["978-0-393-04002-9"]),
    ("inet", Unmarked, &["10.0.0.1/8", "::1"]),
    ("cidr", Unmarked, &["10.0.0.0/8"]),
    ("macaddr", Unmarked, &["08:00:2b:01:02:03"]),
    ("macaddr8", Unmarked, &["08:00:2b:01:02:03:04:05"]),
    ("int4range", Unmarked, &["[1,5)", "empty", "(,)"]),
    ("int8range", Unmarked, &["[-9223372036854775808,5)"]),
    ("numrange", Unmarked, &["(1.50,Infinity]"]),
    ("daterange", Unmarked, &["[0044-03-15 BC,infinity)"]),
    ("tsrange", Unmarked, &["[2026-01-01,12000-01-01)"]),
    ("tstzrange", Unmarked, &["[2026-01-01 10:00+02,)"]),
    ("tsvector", WithoutNulls, &["a:1A 'b c':2", ""]),
    ("point", Unsupported, &["(1,2.5)", "(NaN,-Infinity)", "(1e-300,-0)"]),
    ("line", Unsupported, &["{1,-2.5,3e300}"]),
    ("lseg", Unsupported, &["[(1,2),(3,Infinity)]"]),
    ("box", Unsupported, &["(1,2),(3,4)"]),
    ("path", Unsupported, &["[(1,2),(3,4)]", "((1,2),(3,4),(5,7))", "((1,2))"]),
    ("polygon", Unsupported, &["((1,2),(3,4),(5,7))", "((1,2),(3,4))", "((1,2))"]),
    ("circle", Unsupported, &["<(1,2),0.1>"]),
    ("mood", WithoutNulls, &["sad", "a,\"b\""]),
    ("quantity", Unsupported, &["5"]),
    ("document", Unsupported, &["{\"a\": 1}", "null"]),
    ("flags", Unsupported, &["0101"]),
    ("price", Unsupported, &["1.50"]),
    ("instant", Unsupported, &["12000-01-01"]),
];

/// Values that arrive only under `decimal.handling.mode=string` and `interval.handling.mode=string`.
pub const AS_STRINGS: &[(&str, Array, &[&str])] = &[
    ("numeric", Unsupported, &["1.50", "NaN", "Infinity", "-Infinity"]),
    ("interval", Unsupported, &["1 year 2 mons -3 days 26:00:00.000001", "178000000 years", "-00:00:01.5"]),
];

/// SQL for the text of a value over 8 kB, and whether Debezium sends a placeholder when an update leaves it alone.
pub const LARGE: &[(&str, bool, &str)] = &[
    ("text", true, "repeat('x', 9000)"),
    ("varchar", true, "repeat('x', 9000)"),
    ("char(9000)", true, "'x'"),
    ("citext", true, "repeat('x', 9000)"),
    ("bytea", true, "repeat('x', 9000)"),
    ("json", true, "to_json(repeat('x', 9000))"),
    ("jsonb", true, "repeat('[', 200) || to_json(repeat('x', 9000)) || repeat(']', 200)"),
    ("document", true, "json_build_object('a', repeat('x', 9000))"),
    ("xml", true, "repeat('<a/>', 2500)"),
    ("hstore", true, "'a=>' || repeat('x', 9000)"),
    ("ltree", true, "repeat('abcdefg.', 600) || 'a'"),
    ("tsvector", true, "(select string_agg('word' || n, ' ') from generate_series(1, 1000) n)"),
    ("numrange", true, "'[1,' || repeat('12345678', 2200) || ')'"),
    ("numeric", false, "repeat('12345678', 2200)"),
    ("varbit", false, "repeat('10', 36000)"),
    ("path", false, "'[' || repeat('(1,2),', 600) || '(3,4)]'"),
    ("polygon", false, "'(' || repeat('(1,2),', 600) || '(3,4))'"),
];

/// Two values that differ, and that Debezium sends alike by default. They are SQL.
pub const CONFUSED: &[(&str, &str, &str)] = &[
    ("numeric", "'NaN'", "null"),
    ("numeric", "'Infinity'", "null"),
    ("numeric", "1.50", "1.5"),
    ("numeric[]", "'{1,NaN}'", "null"),
    ("interval", "'4 years'", "'1461 days'"),
    ("interval", "'24 hours'", "'1 day'"),
    ("interval", "'178000000 years'", "'177000000 years'"),
    ("timestamp", "'294276-01-01'", "'294250-01-01'"),
    ("timetz", "'10:00+02'", "'08:00+00'"),
    ("varbit", "'0101'", "'101'"),
    ("polygon", "'((1,2),(3,4),(5,7),(1,2))'", "'((1,2),(3,4),(5,7))'"),
    ("integer[]", "'{{1},{2}}'", "'{null,null}'"),
    ("integer[]", "'[0:0]={1}'", "'{1}'"),
    ("mood[]", "'{sad,null}'", "null"),
    ("isbn[]", "'{null}'", "null"),
    ("tsvector[]", "'{null}'", "null"),
    ("integer default 7", "null", "7"),
    ("name", "'a'", "null"),
    ("int4multirange", "'{[1,2)}'", "null"),
    ("tsquery", "'a & b'", "null"),
    ("jsonpath", "'$.a'", "null"),
    ("pg_lsn", "'1/1'", "null"),
    ("pair", "(1, 'a')", "null"),
];
