//! A time column and a schema's time read a value as sources and casts do.

use serde_json::json;

use super::{assert_each_contains, dead_letters};
use crate::kit::{Kafka, Pipeline, Postgres, unique};

#[test]
fn a_sink_reads_times_as_expressions_do_and_can_name_their_unit() {
    let (kafka, postgres, table) = (Kafka::shared(), Postgres::shared(), unique("times"));
    let (input, output) = (kafka.topic("times", 1), kafka.topic("counts", 1));
    postgres.sql(&format!("create table {table} (guessed timestamptz, named timestamp, day date)"));
    kafka.produce(
        &input,
        [
            json!({"at": 31_536_000_000_i64, "ms": 1_500, "day": "20210506"}),
            json!({"at": "20210506", "ms": -1, "day": 365}),
            json!({"at": 20_210_506, "ms": 0, "day": null}),
            json!({"at": 0, "ms": 0, "day": "365"}),
        ],
    );
    let pipeline = Pipeline::new(
        kafka,
        &format!(
            r#"runtime.workers = 1
            sources.in.topic = "{input}"
            steps.at = {{ type = "map", input = "in", value = "at" }}
            sinks.counts = {{ type = "kafka", input = "at", topic = "{output}", format = "connect_json", schema = "time.json" }}
            [sinks.table]
            type = "postgres"
            input = "in"
            url = "{}"
            table = "{table}"
            columns = {{ guessed = "at", named = "to_timestamp(ms, 'epoch_ms')", day = "day" }}"#,
            postgres.url()
        ),
    );
    let schema = json!({"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"});
    std::fs::write(pipeline.dir().join("time.json"), schema.to_string()).unwrap();
    pipeline.run(&["--until-end"]).expect_exit(0);

    assert_eq!(
        postgres.sql(&format!("set time zone 'UTC'; select * from {table} order by 1")),
        [
            ["1971-01-01 00:00:00+00", "1970-01-01 00:00:01.5", "2021-05-06"],
            ["2021-05-06 00:00:00+00", "1969-12-31 23:59:59.999", "1971-01-01"],
        ]
    );
    let counts: Vec<_> = kafka.read_json(&output).iter().map(|value| value["payload"].as_i64().unwrap()).collect();
    assert_eq!(counts, [31_536_000_000, 1_620_259_200_000, 0]);
    let either = "could be a date or an epoch number";
    assert_each_contains(&dead_letters(kafka, &pipeline), &[either, either, "nor a number of days"]);
}
