//! A stream of clicks with known faults. Its totals are counted as it is made, with no window or watermark.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use crate::kit::Record;

pub const PARTITIONS: usize = 3;
const CLICKS: i64 = 30_000;
const START_MS: i64 = 1_748_772_000_000; // 2025-06-01T10:00:00Z
const MINUTE_MS: i64 = 60_000;
const PAGES: [&str; 6] = ["/", "/", "/", "/docs", "/docs", "/pricing"];

/// The start of a minute, and a page.
pub type Group = (Timestamp, String);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub records: u64,
    pub clicks: u64,
}

#[derive(Default)]
pub struct Stream {
    pub records: Vec<Record>,
    pub totals: BTreeMap<Group, Totals>,
    pub repeats: u64,
    pub stragglers: Vec<String>,
    pub broken: Vec<String>,
}

impl Stream {
    /// Five minutes of clicks, a hundred a second.
    pub fn generate() -> Stream {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stream = Stream::default();
        for number in 0..CLICKS {
            let now = START_MS + number * 10;
            let page = PAGES[random.usize(..PAGES.len())];
            // Up to three seconds out of order, which is within what the pipeline waits for.
            let time = (now - random.i64(0..3_000)).max(START_MS);
            let copies = if random.u8(..10) == 0 { 2 } else { 1 };
            for _ in 0..copies {
                stream.push(&click(&format!("click-{number}"), page, time));
            }
            let totals = stream.totals.entry((instant(time - time % MINUTE_MS), page.to_owned())).or_default();
            totals.records += copies;
            totals.clicks += 1;
            stream.repeats += copies - 1;

            if number % 1_000 == 999 {
                // Two minutes behind: its minute ended long ago, whichever partition it lands on.
                let straggler = click(&format!("straggler-{number}"), page, now - 2 * MINUTE_MS);
                stream.push(&straggler);
                stream.stragglers.push(straggler);
            }
            if number == CLICKS / 3 {
                let broken = r#"{"id":"cut-short","page":"/do"#;
                stream.push(broken);
                stream.broken.push(broken.to_owned());
            }
        }
        stream
    }

    /// Deals records out in turn, so a repeat never lands on the partition of its original.
    fn push(&mut self, value: &str) {
        self.records.push(Record::new(value).partition((self.records.len() % PARTITIONS) as i32));
    }
}

fn click(id: &str, page: &str, time_ms: i64) -> String {
    json!({ "id": id, "page": page, "ts": instant(time_ms).to_string() }).to_string()
}

fn instant(epoch_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(epoch_ms).expect("a time in 2025")
}
