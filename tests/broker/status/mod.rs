//! `semel status` and the status server.

mod losses;
mod page;
mod prometheus;
mod replicas;
mod server;
mod waits;

use serde_json::{Value, json};

use crate::kit::{Kafka, PATIENCE, Pipeline, Record, Semel, free_port, unique};

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
    config.build().new_agent()
}

/// The status code and the body, once something listens.
fn get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut response = agent().get(format!("http://127.0.0.1:{port}{path}")).call().ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}

/// A running semel, and its port.
struct Served(Semel, u16);

impl Served {
    fn start(pipeline: &Pipeline) -> Self {
        let port = free_port();
        let mut semel = pipeline.run(&["--listen", &format!("127.0.0.1:{port}"), "--workers", "1"]);
        semel.wait_for_log("the status page is at");
        Self(semel, port)
    }

    fn get(&self, path: &str) -> (u16, String) {
        get(self.1, path).expect("an answer")
    }

    /// The first answer of which `holds` is true.
    #[track_caller]
    fn wait(&mut self, what: &str, path: &str, holds: impl Fn(u16, &str) -> bool) -> String {
        /// Shows the last answer if the wait fails.
        struct Last(String);
        impl Drop for Last {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    eprintln!("---- the last answer ----\n{}", self.0);
                }
            }
        }
        let mut last = Last(String::new());
        self.0.wait_until(what, || {
            let Some((code, body)) = get(self.1, path) else { return false };
            last.0 = body;
            holds(code, &last.0)
        });
        std::mem::take(&mut last.0)
    }

    #[track_caller]
    fn status(&mut self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let body = self.wait(what, "/status", |code, body| code == 200 && holds(&serde_json::from_str(body).unwrap()));
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    fn wait_for_metric(&mut self, name: &str, labels: &str, value: f64) {
        self.wait(&format!("{name} {labels} = {value}"), "/metrics", |_, text| {
            metric(text, name, labels) == Some(value)
        });
    }
}

/// The first sample of a metric whose labels contain this text.
fn metric(text: &str, name: &str, labels: &str) -> Option<f64> {
    let line = text.lines().find(|line| line.starts_with(&format!("{name}{{")) && line.contains(labels))?;
    line.rsplit(' ').next()?.parse().ok()
}

fn command(pipeline: &Pipeline, flags: &[&str]) -> String {
    pipeline.semel(&["status"], flags, &[]).expect_exit(0).stdout()
}

fn command_json(pipeline: &Pipeline) -> Value {
    serde_json::from_str(&command(pipeline, &["--json"])).unwrap()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|found| found["name"] == name).unwrap_or(&Value::Null)
}

fn finding<'a>(status: &'a Value, kind: &str) -> Option<&'a str> {
    let mut all =
        ["safety", "progress", "output"].into_iter().flat_map(|name| status[name]["findings"].as_array().unwrap());
    all.find(|finding| finding["kind"] == kind)?["message"].as_str()
}

/// A filter, a dedup and a window on two partitions, and the name of its source's topic.
fn sales(kafka: &Kafka) -> (Pipeline, String) {
    let (input, output) = (kafka.topic("sales", 2), unique("totals"));
    let body = format!(
        r#"
        runtime.session_timeout = "6s"
        sources.sales = {{ topic = "{input}", event_time = "at", out_of_orderness = "0s", idle_after = "never" }}
        steps.real = {{ type = "filter", input = "sales", where = "amount > 0" }}
        steps.once = {{ type = "dedup", input = "real", id = "id", retention = "1d" }}
        steps.minutes = {{ type = "window", input = "once", size = "1m", aggregate = {{ sum = "sum(amount)" }} }}
        sinks.totals = {{ type = "kafka", input = "minutes", topic = "{output}" }}
        topics.{output}.partitions = 1
        "#
    );
    (Pipeline::new(kafka, &body), input)
}

fn sale(partition: i32, id: u32, time: &str, amount: impl Into<Value>) -> Record {
    Record::json(json!({ "id": id, "at": format!("2025-06-12T10:{time}Z"), "amount": amount.into() }))
        .partition(partition)
}

/// One record of each fate, all in partition 0.
fn each_fate() -> [Record; 7] {
    [
        sale(0, 1, "00:10", 5),
        sale(0, 1, "00:10", 5),
        sale(0, 2, "00:20", 0),
        sale(0, 3, "00:30", "many"),
        sale(0, 4, "01:30", 7),
        sale(0, 5, "00:40", 9),
        Record::new("{"),
    ]
}
