//! The page, in headless Chromium.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Served, agent, each_fate, get, sale, sales};
use crate::kit::{Kafka, PATIENCE, Process, Record, free_port, scratch_dir, wait_until};

/// Chromium, driven through ChromeDriver.
struct Browser {
    session: String,
    _driver: Process,
    _folder: TempDir,
}

fn post(url: &str, body: &Value) -> Value {
    let mut response = agent().post(url).send(body.to_string()).expect("an answer from chromedriver");
    let answer: Value = serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
    assert_eq!(response.status(), 200, "{answer}");
    answer["value"].clone()
}

impl Browser {
    fn open(url: &str) -> Self {
        let (folder, port) = (scratch_dir(), free_port());
        let driver =
            Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")), &folder.path().join("log"));
        wait_until("chromedriver to listen", PATIENCE, || get(port, "/status").is_some());
        let profile = format!("--user-data-dir={}", folder.path().join("profile").display());
        let mut flags = vec!["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"];
        flags.extend(["--disable-background-networking", "--disable-component-update", "--no-proxy-server", &profile]);
        // SAFETY: it takes nothing and cannot fail.
        if unsafe { libc::geteuid() } == 0 {
            // Chromium does not start as root without it.
            flags.push("--no-sandbox");
        }
        let sessions = format!("http://127.0.0.1:{port}/session");
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let made = post(&sessions, &json!({ "capabilities": { "alwaysMatch": wanted } }));
        let session = format!("{sessions}/{}", made["sessionId"].as_str().unwrap());
        post(&format!("{session}/url"), &json!({ "url": url }));
        Self { session, _driver: driver, _folder: folder }
    }

    fn evaluate(&self, expression: &str) -> Value {
        post(
            &format!("{}/execute/sync", self.session),
            &json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    fn count(&self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length"))
    }

    #[track_caller]
    fn wait_for_text(&self, selector: &str, text: &str) {
        let has_it = format!("document.querySelector({selector:?})?.textContent.includes({text:?})");
        wait_until(&format!("{text:?} in {selector}"), PATIENCE, || self.evaluate(&has_it) == true);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = agent().delete(&self.session).call();
    }
}

#[test]
fn the_page_draws_the_pipeline_and_record_text_stays_text() {
    let kafka = Kafka::shared();
    let (pipeline, input) = sales(kafka);
    let markup = "<b id=\"bold\">6 & 7</b>";
    let mut served = Served::start(&pipeline);
    let address = format!("http://127.0.0.1:{}/", served.1);
    let browser = Browser::open(&address);
    browser.wait_for_text("#output", "No record has arrived");

    kafka.produce(&input, each_fate().into_iter().chain([Record::new(markup), sale(0, 9, "01:31", markup)]));
    browser.wait_for_text("title", pipeline.name());
    browser.wait_for_text("#graph", "9 read");
    browser.wait_for_text("#graph", "/s");
    browser.wait_for_text("#tasks", "2025-06-12 10:01:31");
    browser.wait_for_text("#output", "holds it back");
    browser.wait_for_text("#topics", "1 of 1");
    browser.wait_for_text("#letters", markup);
    wait_until("the charts", PATIENCE, || browser.count(".line") == 4);
    assert_eq!([".node", ".edge", "#bold"].map(|selector| browser.count(selector)), [5, 4, 0]);
    let foreign =
        format!("performance.getEntriesByType('resource').filter((entry) => !entry.name.startsWith({address:?}))");
    assert_eq!(browser.evaluate(&foreign), json!([]));
    assert_eq!(post(&format!("{}/se/log", browser.session), &json!({ "type": "browser" })), json!([]));

    served.0.kill();
    browser.wait_for_text("#lost:not([hidden])", "does not answer");
}
