//! Where the server listens, and what it refuses. No broker is needed: it answers from the start.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::{Served, finding, get};
use crate::kit::{Kafka, Pipeline, Record, Semel, free_port};

/// A pipeline whose broker takes connections and never answers.
fn unconnected(more: &str) -> (Pipeline, TcpListener) {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let text = format!(
        r#"
        name = "p"
        kafka.brokers = "{}"
        sources.in = {{ topic = "in" }}
        sinks.out = {{ type = "kafka", input = "in", topic = "out" }}
        {more}
        "#,
        broker.local_addr().unwrap()
    );
    (Pipeline::verbatim(&text), broker)
}

fn address(semel: &mut Semel) -> String {
    semel.wait_for_log("the status page is at");
    semel.stderr().split("http://").nth(1).unwrap().split('/').next().unwrap().into()
}

fn ask(port: u16, request: &str, host: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn by_default_each_process_finds_a_port_on_loopback() {
    let (pipeline, _broker) = unconnected("");
    let mut processes = [pipeline.run(&[]), pipeline.run(&[])];
    let [first, second] = processes.each_mut().map(address);
    assert_ne!(first, second);
    for address in [first, second] {
        let port = address.strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
        assert_eq!(get(port, "/healthz"), Some((200, "ok\n".into())));
    }
}

#[test]
fn an_address_that_is_taken_or_wrong_is_refused() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (pipeline, _broker) = unconnected(&format!("runtime.listen = \"{}\"", taken.local_addr().unwrap()));
    assert!(pipeline.run(&[]).expect_exit(2).stderr().contains("cannot listen on 127.0.0.1:"));
    assert!(pipeline.run(&["--listen", "9464"]).expect_exit(2).stderr().contains("host:port"));
    let (pipeline, _broker) = unconnected("runtime.listen = 9464");
    assert!(pipeline.run(&[]).expect_exit(2).stderr().contains("runtime.listen: 9464 is not an address"));
}

#[test]
fn it_answers_before_kafka_does_and_only_reads() {
    let (pipeline, _broker) = unconnected("");
    let mut served = Served::start(&pipeline);
    let (code, why) = served.get("/readyz");
    assert!(code == 503 && why.contains("checking the cluster"), "{why}");
    assert!(ask(served.1, "POST /status", "localhost").starts_with("HTTP/1.1 405"));
    assert!(ask(served.1, "GET /page/none.js", "localhost").starts_with("HTTP/1.1 404"));
    assert!(ask(served.1, "GET /status", "elsewhere.example").starts_with("HTTP/1.1 403"));
    assert!(ask(served.1, "GET /", "localhost").contains("content-security-policy: default-src 'none'"));
    let status = served.status("an answer", |_| true);
    assert!(status["state"] == "unknown" && finding(&status, "kafka_unreachable").is_some(), "{status}");
}

#[test]
fn beyond_loopback_no_route_shows_a_record_unless_the_file_asks() {
    let kafka = Kafka::shared();
    let [input, output] = ["in", "out"].map(|name| kafka.topic(name, 1));
    let file = format!(
        r#"
        sources.in = {{ topic = "{input}" }}
        steps.big = {{ type = "filter", input = "in", where = "card + 1 > 0" }}
        sinks.out = {{ type = "kafka", input = "big", topic = "{output}" }}
        "#
    );
    let pipeline = Pipeline::new(kafka, &file);
    kafka.produce(&input, [Record::new(r#"{"card": "private value"}"#).key("private key")]);
    let serve = || {
        let port = free_port();
        let mut served = Served(pipeline.run(&["--listen", &format!("0.0.0.0:{port}"), "--workers", "1"]), port);
        let status = served.status("a dead letter", |status| status["dead_letters"][0]["offset"] == 0);
        (served, status["dead_letters"][0].clone())
    };
    let (mut served, letter) = serve();
    assert_eq!([&letter["reason"], &letter["component"]], ["expression", "big"]);
    for path in ["/status", "/metrics", "/readyz", "/page/history"] {
        let (_, body) = served.get(path);
        assert!(!body.contains("private"), "{path}: {body}");
    }
    assert!(!served.0.terminate().expect_exit(0).stderr().contains("private"));
    pipeline.rewrite(kafka, &format!("runtime.expose_records = true\n{file}"));
    let (_served, letter) = serve();
    assert!(["error", "value"].iter().all(|part| letter[part].as_str().unwrap().contains("private value")), "{letter}");
}
