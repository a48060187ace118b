//! The metrics, the alert rules and the dashboard, on a real Prometheus.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use super::{Served, each_fate, get, sale, sales};
use crate::kit::{Kafka, PATIENCE, Process, free_port, scratch_dir, succeed, wait_for};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn promtool(command: &mut Command) {
    succeed(command.current_dir(ROOT));
}

#[test]
fn each_alert_fires_for_its_fault_alone() {
    promtool(Command::new("promtool").args(["check", "config", "docker/monitoring/prometheus.yml"]));
    promtool(Command::new("promtool").args(["test", "rules", "tests/broker/status/alerts.yml"]));
    let rules = fs::read_to_string(format!("{ROOT}/docker/monitoring/alerts.yml")).unwrap();
    let manual = fs::read_to_string(format!("{ROOT}/docs/monitoring.md")).unwrap();
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(include_str!("alerts.yml").contains(&format!("\"{name}\"")), "{name} has no test");
        assert!(manual.contains(&format!("| `{name}` |")), "{name} is not in the manual");
    }
}

#[test]
fn every_panel_has_data_and_a_dead_letter_raises_its_alert() {
    let kafka = Kafka::shared();
    let (pipeline, input) = sales(kafka);
    let (mut served, folder, port) = (Served::start(&pipeline), scratch_dir(), free_port());
    let config = json!({
        "global": { "scrape_interval": "2s", "evaluation_interval": "1s" },
        "rule_files": [format!("{ROOT}/docker/monitoring/alerts.yml")],
        "scrape_configs": [{ "job_name": "semel", "static_configs": [{ "targets": [format!("127.0.0.1:{}", served.1)] }] }],
    });
    fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=config.yml", "--storage.tsdb.path=data"]).current_dir(folder.path());
    let _prometheus =
        Process::spawn(command.arg(format!("--web.listen-address=127.0.0.1:{port}")), &folder.path().join("log"));
    let wait_for_data = |query: &str| {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        wait_for(&format!("data for {query}"), PATIENCE, || {
            let (code, body) = get(port, &format!("/api/v1/query?query={encoded}")).filter(|(code, _)| *code != 503)?;
            assert_eq!(code, 200, "{query}: {body}");
            let value = serde_json::from_str::<Value>(&body).unwrap()["data"]["result"][0]["value"][1].clone();
            value.as_str()?.parse::<f64>().ok().filter(|value| value.is_finite())
        })
    };
    // A counter must have been seen at zero for its first rise to count.
    wait_for_data("semel_ready == 1");
    kafka.produce(&input, each_fate().into_iter().chain([sale(1, 6, "01:05", 1)]));
    let open = kafka.transaction();
    open.send(&input, [sale(1, 7, "01:06", 1)]);

    wait_for_data(r#"ALERTS{alertname="SemelDeadLetters", component="real", alertstate="firing"}"#);
    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{ROOT}/docker/monitoring/dashboard.json")).unwrap()).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap());
    let queries: Vec<_> =
        queries.map(|query| query.replace("$pipeline", pipeline.name()).replace("$__rate_interval", "10m")).collect();
    assert!(queries.len() >= 15);
    queries.iter().for_each(|query| _ = wait_for_data(query));
    assert_eq!(wait_for_data(r#"semel_records_in_total{kind="source"} >= 8"#), 8.0);
    // The labels by which the rules join their metrics are the real ones.
    wait_for_data(r#"semel_watermark_timestamp_seconds{kind="shuffle", stage="minutes"}"#);
    let rules = get(port, "/api/v1/rules").unwrap().1;
    assert!(rules.contains(r#""health":"ok""#) && !rules.contains(r#""health":"err""#), "{rules}");

    let metrics = served.wait("every metric", "/metrics", |_, text| text.contains("semel_open_transaction_seconds"));
    fs::write(folder.path().join("metrics"), metrics).unwrap();
    promtool(
        Command::new("promtool").args(["check", "metrics"]).stdin(File::open(folder.path().join("metrics")).unwrap()),
    );
    open.abort();
}
