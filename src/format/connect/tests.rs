use super::{Schema, Unwrapper};

const SCHEMA: &str = r#"{"type":"struct","fields":[
    {"field":"id","type":"int16"},
    {"field":"price","type":"bytes","optional":true,"default":"AA==","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
    {"field":"ratio","type":"struct","optional":true,"name":"io.debezium.data.VariableScaleDecimal","fields":[]},
    {"field":"seen","type":"array","items":{"type":"int64","name":"io.debezium.time.MicroTimestamp"}},
    {"field":"doc","type":"string","optional":true,"name":"io.debezium.data.Json"},
    {"field":"flags","type":"bytes","optional":true,"name":"io.debezium.data.Bits"},
    {"field":"due","type":"map","keys":{"type":"int32"},"values":{"type":"int32","name":"org.apache.kafka.connect.data.Date"}}]}"#;
const STORED: &str = r#"{"id":1,"price":"+Do=","ratio":{"scale":3,"value":"AQ=="},"doc":"[1]","flags":"BQ==","seen":[1000001],"due":[[7,1]]}"#;
const PLAIN: &str = r#"{"id":1,"price":-19.90,"ratio":0.001,"doc":[1],"flags":"101","seen":["1970-01-01T00:00:01.000001"],"due":[[7,"1970-01-02"]]}"#;

fn read(unwrapper: &mut Unwrapper, wrapped: &str) -> Result<String, String> {
    let mut out = Vec::new();
    let read = unwrapper.read(wrapped.as_bytes(), &mut out);
    read.map(|()| String::from_utf8(out).unwrap()).map_err(|misfit| misfit.to_string())
}

#[test]
fn a_payload_is_read_by_its_own_schema_known_or_not() {
    let unwrapper = &mut Unwrapper::default();
    for _ in 0..2 {
        for (payload, wanted) in [
            (STORED, Ok(PLAIN)),
            (r#"{"price":null,"new":[1]}"#, Ok(r#"{"price":null,"new":[1]}"#)),
            (r#"{"price":1.5}"#, Ok(r#"{"price":1.5}"#)),
            (r#"{"price":"?"}"#, Err(r#"field price: expected bytes, as base64, but found text "?""#)),
            (r#"{"seen":[1,"x"]}"#, Err(r#"field seen[1]: expected a whole number, but found text "x""#)),
            (r#"1,"payload":null"#, Ok("null")),
        ] {
            let found = read(unwrapper, &format!(r#"{{"schema":{SCHEMA},"payload":{payload}}}"#));
            assert_eq!(found.as_deref().map_err(String::as_str), wanted);
        }
        assert_eq!(read(unwrapper, &format!(r#"{{ "payload": {STORED}, "schema": {SCHEMA} }}"#)).unwrap(), PLAIN);
        let rescaled = SCHEMA.replace(r#""2""#, r#""1""#);
        assert!(
            read(unwrapper, &format!(r#"{{"schema":{rescaled},"payload":{STORED}}}"#)).unwrap().contains("-199.0,")
        );
    }
    assert_eq!(read(unwrapper, r#"{"schema":null,"payload":[1]}"#).unwrap(), "[1]");
    assert!(read(unwrapper, STORED).unwrap_err().contains("schemas.enable=false"));
    assert!(
        read(unwrapper, &format!(r#"{{"schema":{SCHEMA},"payload":{{"id":}}}}"#)).unwrap_err().contains("invalid JSON")
    );
}

#[test]
fn a_result_is_wrapped_or_its_field_is_named() {
    let write = |json: &str| {
        let mut out = Vec::new();
        Schema::parse(SCHEMA)
            .unwrap()
            .write(json.as_bytes(), &mut out)
            .map(|()| out)
            .map_err(|misfit| misfit.to_string())
    };
    let wanted: serde_json::Value =
        serde_json::from_str(&format!(r#"{{"schema":{SCHEMA},"payload":{STORED}}}"#)).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&write(PLAIN).unwrap()).unwrap(), wanted);
    assert!(write(r#"{"id":40000}"#).unwrap_err().starts_with("field id: number 40000 is out of the range"));
    assert!(write(r#"{"id":1}"#).unwrap_err().starts_with("field seen: expected an array"));
}
