//! Headers that name the schema of a key or a value.

use crate::kit::{Kafka, Pipeline, Record};

const OF_KEY: [&str; 2] = ["__key_schema_id", "apicurio.key.globalId"];
const OF_VALUE: [&str; 3] = ["__value_schema_id", "apicurio.value.contentId", "apicurio.value.msgType"];

#[test]
fn a_schema_header_goes_on_only_with_the_bytes_that_it_describes() {
    let kafka = Kafka::shared();
    let (json, avro) = (kafka.topic("json", 1), kafka.topic("avro", 1));
    let names = || OF_KEY.into_iter().chain(OF_VALUE).chain(["trace"]);
    let record = |value: &[u8]| names().fold(Record::new(value).key("k"), |record, name| record.header(name, "old"));
    kafka.produce(&json, [record(br#"{"id":1,"items":[2]}"#)]);
    kafka.produce(&avro, [record(&[2])]);
    // The sink's keys, and whether the headers of the key and of the value stay.
    let cases = [
        ("input = 'json'", true, true),
        ("input = 'json', format = 'json', key = \"'k'\"", true, true),
        ("input = 'avro'", true, true),
        ("input = 'once'", true, true),
        ("input = 'same'", true, true),
        ("input = 'json', key = 'id'", false, true),
        ("input = 'avro', format = 'json'", true, false),
        ("input = 'edited'", true, false),
        ("input = 'edited_once', key = 'id'", false, false),
        ("input = 'items'", true, false),
        ("input = 'running'", true, false),
    ];
    let topics = cases.map(|_| kafka.topic("out", 1));
    let replaced = kafka.topic("replaced", 1);
    let mut file = format!(
        r#"runtime.workers = 1
        sources.json.topic = "{json}"
        sources.avro = {{ topic = "{avro}", format = "avro", schema = "id.avsc" }}
        steps.once = {{ type = "dedup", input = "json", id = "id", retention = "1h" }}
        steps.same = {{ type = "map", input = "json", set = {{ id = "id" }} }}
        steps.edited = {{ type = "map", input = "json", set = {{ id = "id + 1" }} }}
        steps.edited_once = {{ type = "dedup", input = "edited", id = "id", retention = "1h" }}
        steps.items = {{ type = "explode", input = "json", array = "items", as = "item" }}
        steps.running = {{ type = "trailing", input = "json", size = "1h", aggregate = {{ n = "count(*)" }} }}
        sinks.replaced = {{ type = "kafka", input = "edited", topic = "{replaced}", headers = {{ __value_schema_id = "'new'" }} }}
        "#
    );
    for (index, ((keys, ..), topic)) in cases.iter().zip(&topics).enumerate() {
        file += &format!("sinks.s{index} = {{ type = 'kafka', {keys}, topic = '{topic}' }}\n");
    }
    let pipeline = Pipeline::new(kafka, &file);
    std::fs::write(pipeline.dir().join("id.avsc"), r#""long""#).unwrap();
    pipeline.run(&["--drain"]).expect_exit(0);

    for ((keys, key_stays, value_stays), topic) in cases.into_iter().zip(&topics) {
        let message = &kafka.read(topic)[0];
        let stays = |name: &&str| (key_stays || !OF_KEY.contains(name)) && (value_stays || !OF_VALUE.contains(name));
        let found: Vec<_> = names().filter(|name| message.header(name).is_some()).collect();
        assert_eq!(found, names().filter(stays).collect::<Vec<_>>(), "{keys}");
    }
    assert_eq!(kafka.read(&replaced)[0].header("__value_schema_id"), Some("new"));
}
