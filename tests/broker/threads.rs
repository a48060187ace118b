//! No thread dies alone.

use std::io::Write;
use std::net::TcpStream;

use crate::kit::{Kafka, Pipeline, free_port};

#[test]
fn a_panic_in_the_watcher_or_another_thread_ends_the_process() {
    let kafka = Kafka::shared();
    let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
    let body =
        format!("sources.in.topic = '{input}'\nsinks.out = {{ type = 'kafka', input = 'in', topic = '{output}' }}");
    let pipeline = Pipeline::new(kafka, &body);
    for point in ["inspected", "status-read"] {
        let address = format!("127.0.0.1:{}", free_port());
        let mut semel = pipeline.semel(&["run"], &["--listen", &address], &[("SEMEL_PANIC_AT", point)]);
        semel.wait_for_log("is running as instance");
        let mut stream = TcpStream::connect(&address).unwrap();
        write!(stream, "GET /status HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        assert!(semel.expect_exit(1).stderr().contains("met a bug in semel"), "{point}");
    }
}
