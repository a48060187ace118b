//! The `http` sink against a receiver that misbehaves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use native_tls::TlsAcceptor;
use serde_json::json;

use super::{numbered, pipeline, refused, run_with, sorted_numbers};
use crate::kit::{Kafka, PATIENCE, Record, scratch_dir};
use crate::web::{self, Connection};

#[derive(Clone, Debug)]
pub struct Request {
    line: String,
    /// By name in lower case.
    headers: BTreeMap<String, String>,
    n: i64,
    at: Instant,
}

pub struct Receiver {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    /// `answer` gets a record's `n` and how often it came before. It gives a status with any headers, or nothing to
    /// close the connection.
    pub fn start(answer: impl Fn(i64, usize) -> &'static str + Send + Sync + 'static) -> Self {
        Self::with_tls(None, answer)
    }

    fn with_tls(tls: Option<TlsAcceptor>, answer: impl Fn(i64, usize) -> &'static str + Send + Sync + 'static) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        Self {
            requests: requests.clone(),
            url: web::listen(tls, move |connection| serve(connection, &requests, &answer)),
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Checks that each of these records came, always under one key of its own, and no other did.
    #[track_caller]
    pub fn assert_one_key_each(&self, numbers: std::ops::Range<i64>) {
        let pairs: BTreeSet<_> = self
            .requests()
            .into_iter()
            .map(|request| (request.n, request.headers["idempotency-key"].clone()))
            .collect();
        assert_eq!(pairs.iter().map(|(n, _)| *n).collect::<Vec<_>>(), numbers.collect::<Vec<_>>());
        assert_eq!(pairs.iter().map(|(_, key)| key).collect::<BTreeSet<_>>().len(), pairs.len());
    }
}

fn serve(
    mut connection: Connection,
    requests: &Mutex<Vec<Request>>,
    answer: &dyn Fn(i64, usize) -> &'static str,
) -> Option<()> {
    loop {
        let web::Request { line, headers, body } = web::Request::read(&mut connection)?;
        let n = serde_json::from_slice::<serde_json::Value>(&body).unwrap()["n"].as_i64().unwrap();
        let mut all = requests.lock().unwrap();
        let before = all.iter().filter(|request| request.n == n).count();
        all.push(Request { line, headers, n, at: Instant::now() });
        drop(all);
        let status = Some(answer(n, before)).filter(|status| !status.is_empty())?;
        connection
            .get_mut()
            .write_all(format!("HTTP/1.1 {status}\r\nContent-Length: 17\r\n\r\nbad hunter2secret").as_bytes())
            .ok()?;
    }
}

pub fn http_sink(url: &str) -> String {
    format!("[sinks.calls]\ntype = 'http'\ninput = 'in'\nurl = '{url}'\n")
}

#[test]
fn a_receiver_that_fails_stalls_and_limits_gets_every_record_under_one_key() {
    let (kafka, topic) = (Kafka::shared(), Kafka::shared().topic("calls", 1));
    let receiver = Receiver::start(|n, before| match (n, before) {
        (1, 0) => "500 Internal Server Error",
        (1, 1) => "408 Request Timeout",
        (2, 0) => "429 Too Many Requests\r\nRetry-After: 1",
        (3, 0) => "",
        (4, 0) => {
            sleep(PATIENCE);
            ""
        }
        (5, _) => "422 Unprocessable Entity",
        (6, _) => "307 Temporary Redirect\r\nLocation: /elsewhere",
        _ => "200 OK",
    });
    kafka.produce(&topic, numbered(0..20, 1));
    kafka.transaction().send(&topic, numbered(100..110, 1)).abort();
    let keys = "timeout = '2s'\nheaders = { Authorization = 'Bearer hunter2secret', X-Number = '#{{ n }}' }";
    let pipeline = pipeline(kafka, &topic, &(http_sink(&format!("{}/to/{{{{ n }}}}", receiver.url)) + keys));
    let said = pipeline.run(&["--drain"]).expect_exit(0).stderr();
    assert!(said.contains("sink calls is waiting") && !said.contains("hunter2"), "{said}");

    receiver.assert_one_key_each(0..20);
    let requests = receiver.requests();
    for Request { line, headers, n, .. } in &requests {
        assert_eq!(*line, format!("POST /to/{n} HTTP/1.1"));
        let found = ["authorization", "x-number", "content-type"].map(|name| &headers[name]);
        assert_eq!(found, ["Bearer hunter2secret", &format!("#{n}"), "application/json"]);
    }
    let times = |n| requests.iter().filter(|request| request.n == n).map(|request| request.at).collect::<Vec<_>>();
    assert!(times(1).len() >= 3 && times(3).len() >= 2 && times(4).len() >= 2, "{requests:#?}");
    assert!(times(2)[1] - times(2)[0] >= Duration::from_secs(1), "Retry-After was ignored");
    let wanted = [
        (5, "the receiver answered 422 Unprocessable Entity: bad ***".to_owned()),
        (6, "the receiver answered 307 Temporary Redirect, and redirects are not followed".to_owned()),
    ];
    assert_eq!(refused(kafka, &pipeline, "calls"), wanted);
}

#[test]
fn an_https_receiver_gets_nothing_until_its_certificate_is_trusted() {
    let (kafka, topic, dir) = (Kafka::shared(), Kafka::shared().topic("calls", 1), scratch_dir());
    web::make_certificate(dir.path(), "receiver");
    let tls = web::tls(dir.path(), "receiver.crt", "receiver.key");
    let receiver = Receiver::with_tls(Some(tls), |_, _| "200 OK");
    kafka.produce(&topic, numbered(0..3, 1));
    let pipeline = pipeline(kafka, &topic, &http_sink(&receiver.url));
    let mut semel = pipeline.run(&[]);
    semel.wait_for_log("certificate verify failed");
    semel.terminate().expect_exit(0);
    assert!(receiver.requests().is_empty());

    let certificate = dir.path().join("receiver.crt");
    pipeline.env("SSL_CERT_FILE", &certificate.to_string_lossy()).run(&["--until-end"]).expect_exit(0);
    receiver.assert_one_key_each(0..3);
}

#[test]
fn nothing_is_sent_before_its_commit_and_a_kill_changes_no_key() {
    let (kafka, topic) = (Kafka::shared(), Kafka::shared().topic("calls", 1));
    let receiver = Receiver::start(|_, _| "202 Accepted");
    kafka.produce(&topic, numbered(0..30, 1));
    let pipeline = pipeline(kafka, &topic, &http_sink(&receiver.url));
    let mut semel = run_with(&pipeline, &[], "SEMEL_CRASH_AT", "http-answered");
    assert_eq!(semel.wait(PATIENCE), None);
    let before = receiver.requests().len();
    assert!(before > 0);

    // An outbox entry that was never committed: the same bytes again, in a transaction that aborts.
    let outbox = format!("{}.sink.calls.shuffle", pipeline.name());
    let copies = kafka.read(&outbox).into_iter().map(|message| Record::new(message.value.unwrap()));
    kafka.transaction().send(&outbox, copies).abort();
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert!(receiver.requests().len() >= 30 + before, "the batch that was not committed is sent again");
    receiver.assert_one_key_each(0..30);
}

#[test]
fn concurrency_is_bounded_a_key_keeps_its_order_and_a_slow_receiver_holds_up_no_other_sink() {
    static OPEN: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    static GATE: std::sync::RwLock<()> = std::sync::RwLock::new(());
    let closed = GATE.write().unwrap();
    let receiver = Receiver::start(|_, _| {
        MOST.fetch_max(OPEN.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        drop(GATE.read());
        sleep(Duration::from_millis(fastrand::u64(..5)));
        OPEN.fetch_sub(1, Ordering::SeqCst);
        "200 OK"
    });
    let kafka = Kafka::shared();
    let (topic, copy) = (kafka.topic("calls", 1), kafka.topic("copy", 1));
    let record = |n: i64| Record::json(json!({ "n": n })).key((n / 10).to_string());
    let rest = format!(
        "{}concurrency = 3\ntimeout = '5m'\nidempotency_key = \"'é-' || n\"\n\
         [sinks.copy]\ntype = 'kafka'\ninput = 'in'\ntopic = '{copy}'",
        http_sink(&receiver.url)
    );
    let pipeline = pipeline(kafka, &topic, &rest);
    kafka.transaction().send(&topic, (0..50).map(record)).commit();
    let mut semel = pipeline.run(&[]);
    semel.wait_until("three requests at once", || OPEN.load(Ordering::SeqCst) >= 3);
    kafka.produce(&topic, (50..60).map(record));
    assert_eq!(sorted_numbers(kafka.read_at_least(&copy, 60).iter().map(|message| message.json())).len(), 60);
    drop(closed);
    semel.wait_until("every request", || receiver.requests().len() >= 60);
    semel.terminate().expect_exit(0);

    assert_eq!(MOST.load(Ordering::SeqCst), 3);
    receiver.assert_one_key_each(0..60);
    let mut requests = receiver.requests();
    assert!(requests.iter().all(|request| request.headers["idempotency-key"] == format!("é-{}", request.n)));
    requests.sort_by_key(|request| request.n / 10);
    assert!(requests.is_sorted_by_key(|request| request.n), "{requests:#?}");
}
