use apache_avro::types::Value as Theirs;

use super::Schema;
use crate::format::schema::SchemaFile;
use crate::format::validate;
use crate::model::record::Format;
use crate::model::wire::Put;

fn schema(text: &str) -> Schema {
    Schema::parse(&[SchemaFile { name: String::new(), text: text.into() }]).unwrap()
}

fn read(schema: &Schema, bytes: &[u8]) -> Result<String, String> {
    let mut out = Vec::new();
    schema.read(bytes, &mut out).map(|()| String::from_utf8(out).unwrap()).map_err(|misfit| misfit.to_string())
}

fn write(schema: &Schema, json: &str) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    schema.write(json.as_bytes(), &mut out).map(|()| out).map_err(|misfit| misfit.to_string())
}

fn longs(numbers: &[i64]) -> Vec<u8> {
    let mut out = Vec::new();
    numbers.iter().for_each(|number| out.put_int(*number));
    out
}

const TREE: &str = r#"{"type": "record", "name": "Tree", "namespace": "a.b", "fields": [
    {"name": "id", "type": "long"},
    {"name": "label", "type": ["null", "string", "double"]},
    {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["OAK", "ELM"]}},
    {"name": "tags", "type": {"type": "map", "values": "boolean"}},
    {"name": "children", "type": {"type": "array", "items": "a.b.Tree"}}]}"#;

/// As the other library has it, and as JSON.
fn tree(random: &mut fastrand::Rng, depth: usize) -> (Theirs, serde_json::Value) {
    let (id, kind) = (random.i64(..) >> random.u32(..64), random.usize(..2));
    let text: String = (0..random.usize(..20)).map(|_| random.choice(['a', '"', '\n', 'é', '😀']).unwrap()).collect();
    let number = f64::from(random.i32(..)) / 8.0;
    let (branch, label, shown) = match random.u32(..3) {
        0 => (0, Theirs::Null, serde_json::Value::Null),
        1 => (1, Theirs::String(text.clone()), text.clone().into()),
        _ => (2, Theirs::Double(number), number.into()),
    };
    let (children, shown_children): (Vec<_>, Vec<_>) =
        (0..random.usize(..=depth)).map(|_| tree(random, depth - 1)).unzip();
    let name = ["OAK", "ELM"][kind];
    let fields = [
        ("id", Theirs::Long(id)),
        ("label", Theirs::Union(branch, Box::new(label))),
        ("kind", Theirs::Enum(kind as u32, name.into())),
        ("tags", Theirs::Map([(text.clone(), Theirs::Boolean(kind == 0))].into())),
        ("children", Theirs::Array(children)),
    ];
    let json = serde_json::json!({"id": id, "label": shown, "kind": name, "tags": {text: kind == 0}, "children": shown_children});
    (Theirs::Record(fields.map(|(name, value)| (name.to_owned(), value)).into()), json)
}

#[test]
fn another_library_writes_the_same_bytes_and_damaged_ones_never_give_broken_json() {
    let (ours, theirs, random) =
        (schema(TREE), apache_avro::Schema::parse_str(TREE).unwrap(), &mut fastrand::Rng::with_seed(9));
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&theirs).build().unwrap();
    for _ in 0..500 {
        let (value, json) = tree(random, 3);
        let mut bytes = writer.write_value_to_vec(value).unwrap();
        assert_eq!(serde_json::from_str::<serde_json::Value>(&read(&ours, &bytes).unwrap()).unwrap(), json);
        assert_eq!(write(&ours, &json.to_string()).unwrap(), bytes);
        assert!(read(&ours, &bytes[..random.usize(..bytes.len())]).is_err());
        for _ in 0..10 {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            assert!(read(&ours, &bytes).iter().all(|json| validate(json.as_bytes(), Format::Json).is_ok()));
        }
    }
}

#[test]
fn logical_types_go_both_ways() {
    let logical = |stored: &str, name: &str| format!(r#"{{"type": "{stored}", "logicalType": "{name}"}}"#);
    let debezium =
        |stored: &str, name: &str| format!(r#"{{"type": "{stored}", "connect.name": "io.debezium.time.{name}"}}"#);
    let fixed = |size: usize, rest: &str| format!(r#"{{"type": "fixed", "name": "F", "size": {size}, {rest}}}"#);
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 60, "scale": 2}"#;
    let bits = r#"{"type": "bytes", "connect.name": "io.debezium.data.Bits"}"#;
    let document = r#"{"type": "string", "connect.name": "io.debezium.data.Json"}"#;
    let string = |text: &str| [longs(&[text.len() as i64]), text.into()].concat();
    for (text, bytes, json) in [
        (logical("int", "date"), longs(&[-1]), r#""1969-12-31""#),
        (logical("int", "time-millis"), longs(&[34_200_001]), r#""09:30:00.001""#),
        (logical("long", "time-micros"), longs(&[86_400_000_000]), r#""24:00:00.000000""#),
        (logical("long", "timestamp-millis"), longs(&[-1]), r#""1969-12-31T23:59:59.999Z""#),
        (logical("long", "timestamp-nanos"), longs(&[1]), r#""1970-01-01T00:00:00.000000001Z""#),
        (logical("long", "local-timestamp-micros"), longs(&[1]), r#""1970-01-01T00:00:00.000001""#),
        (logical("long", "date"), longs(&[3]), "3"),
        (logical("bytes", "big-decimal"), vec![6, 2, 0x85, 4], "-1.23"),
        (debezium("long", "MicroTimestamp"), longs(&[1_500_000]), r#""1970-01-01T00:00:01.500""#),
        (debezium("long", "MicroTimestamp"), longs(&[i64::MAX]), r#""infinity""#),
        (logical("int", "date"), longs(&[i32::MIN.into()]), r#""-infinity""#),
        (logical("long", "timestamp-millis"), longs(&[253_402_300_800_000]), r#""+010000-01-01T00:00:00.000Z""#),
        (debezium("int", "Date"), longs(&[-735_160]), r#""-000043-03-15""#),
        (debezium("long", "MicroDuration"), longs(&[-86_400_000_001]), r#""-1 days -00:00:00.000001""#),
        (bits.into(), vec![4, 0x05, 0x08], r#""100000000101""#),
        (document.into(), string(r#"{"a": [1.50]}"#), r#"{"a": [1.50]}"#),
        (document.into(), string(r#""null""#), r#""null""#),
        (document.into(), string("null"), r#"{"semel.json":"null"}"#),
        (document.into(), string(r#"{"semel.json":"1"}"#), r#"{"semel.json":"{\"semel.json\":\"1\"}"}"#),
        (document.into(), string("__debezium_unavailable_value"), r#""__debezium_unavailable_value""#),
        (decimal.into(), vec![4, 0x00, 0x80], "1.28"),
        (decimal.into(), vec![2, 0x00], "0.00"),
        (decimal.into(), [&[40, 0xff][..], &[0; 19]].concat(), "-57089907708238395242331438777979805455309864.96"),
        (fixed(3, r#""logicalType": "decimal", "precision": 5, "scale": 1"#), vec![0xff; 3], "-0.1"),
        (fixed(16, r#""logicalType": "uuid""#), (0..16).collect(), r#""00010203-0405-0607-0809-0a0b0c0d0e0f""#),
        (
            fixed(12, r#""logicalType": "duration""#),
            vec![1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0],
            r#""1 mon 2 days 00:00:00.003""#,
        ),
        (fixed(2, r#""doc": """#), vec![0xff, 0], r#""/wA=""#),
        (r#""float""#.into(), 0.1_f32.to_le_bytes().into(), "0.1"),
        (r#""double""#.into(), f64::NEG_INFINITY.to_le_bytes().into(), r#""-Infinity""#),
    ] {
        assert_eq!(read(&schema(&text), &bytes).as_deref(), Ok(json), "{text}");
        assert_eq!(write(&schema(&text), json), Ok(bytes), "{text}");
    }
    let (any, longest) =
        (schema(&logical("bytes", "big-decimal")), format!("-{}.{}", "9".repeat(131_072), "9".repeat(16_383)));
    assert!(read(&any, &write(&any, &longest).unwrap()).unwrap() == longest);
    assert!(write(&any, &format!("{longest}9")).is_err() && write(&schema(decimal), "1e100000").is_err());
    assert_eq!(write(&schema(decimal), "1.2800e0"), Ok(vec![4, 0x00, 0x80]));
}

#[test]
fn no_count_or_length_takes_more_than_the_limits() {
    let nest = r#"{"type": "record", "name": "N", "fields": [{"name": "n", "type": ["null", "N"]}]}"#;
    for (text, bytes, wanted) in [
        (r#""string""#, longs(&[i64::MAX]), "end too soon"),
        (r#""bytes""#, longs(&[-5]), "negative"),
        (r#"{"type": "array", "items": "null"}"#, longs(&[i64::MAX]), "16 MiB"),
        (r#"{"type": "array", "items": "int"}"#, longs(&[i64::MIN, 0, 1]), "field [1]: the bytes end"),
        (nest, vec![2; 500], "deeper than 128"),
        (r#""int""#, longs(&[1, 1]), "1 bytes are left"),
        (r#"["null", "int"]"#, longs(&[2]), "no union branch number 2"),
    ] {
        let error = read(&schema(text), &bytes).unwrap_err();
        assert!(error.contains(wanted), "{text}: {error}");
    }
    assert_eq!(read(&schema(r#"{"type": "array", "items": "int"}"#), &longs(&[-1, 1, 7, 1, 8, 0])).unwrap(), "[7,8]");
}

#[test]
fn a_result_takes_defaults_and_a_misfit_names_its_field() {
    let order = schema(
        r#"{"type": "record", "name": "Order", "fields": [
        {"name": "note", "type": ["string", "null"], "default": "none"},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}, "default": 1},
        {"name": "mark", "type": "bytes", "default": "\u00ff"},
        {"name": "any", "type": ["null", "float", "long", "string"]},
        {"name": "lines", "default": [], "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
            {"name": "n", "type": "int"},
            {"name": "price", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}]}]}}}]}"#,
    );
    let through = |json| write(&order, json).map(|bytes| read(&order, &bytes).unwrap());
    assert_eq!(through("{}").unwrap(), r#"{"note":"none","day":"1970-01-02","mark":"/w==","any":null,"lines":[]}"#);
    assert_eq!(
        through(r#"{"lines":[{"price":"5","n":2.0}],"any":16777217,"note":null,"other":null}"#).unwrap(),
        r#"{"note":null,"day":"1970-01-02","mark":"/w==","any":16777217,"lines":[{"n":2,"price":5.00}]}"#
    );
    for (json, wanted) in [
        (r#"{"lines":[{"n":1},{}]}"#, "field lines[1].n: expected a whole number, but it is null or missing"),
        (r#"{"lines":[{"n":2147483648}]}"#, "field lines[0].n: number 2147483648 is out of the range"),
        (r#"{"lines":[{"n":1,"price":0.125}]}"#, "field lines[0].price: number 0.125 has more than 2 decimal places"),
        (r#"{"lines":[{"n":1,"price":100}]}"#, "field lines[0].price: number 100 has too many digits"),
        (r#"{"lines":[{"n":1,"price":1e999999999}]}"#, "too many digits"),
        (r#"{"note":5}"#, "field note: expected text, but found number 5"),
        (r#"{"day":"2026-01-01T10:00:00Z"}"#, "field day: expected a date"),
        (r#"{"total":1}"#, "field total: the schema has no such field"),
        ("[]", "expected an object"),
    ] {
        let error = through(json).unwrap_err();
        assert!(error.contains(wanted), "{json}: {error}");
    }
}

#[test]
fn unions_of_records_inside_each_other_do_not_take_for_ever() {
    let twins = schema(
        r#"{"type": "record", "name": "A", "fields": [{"name": "n", "type": ["A",
            {"type": "record", "name": "B", "fields": [{"name": "n", "type": ["A", "B"]}]}]}]}"#,
    );
    assert!(write(&twins, &format!("{}1{}", r#"{"n":"#.repeat(60), "}".repeat(60))).is_err());
}
