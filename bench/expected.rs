//! What a job has to write, worked out from the input alone, and the check of each record against it.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::Engine;
use crate::input::{Click, Input, number_of};
use crate::job::Job;
use crate::{avro, bare};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// The records that an engine still owes.
pub struct Expected {
    input: Input,
    owed: Owed,
    remaining: u64,
}

enum Owed {
    /// For each click, how many copies of it.
    Clicks(Vec<u8>),
    /// For each click, how many pairs of it and its purchase.
    Pairs(Vec<u8>),
    /// With `updates`, a result may first come out in part.
    Results { results: HashMap<Group, Totals>, updates: bool },
}

/// A window's start, and a hash of the group's name.
type Group = (i64, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Totals {
    end: i64,
    clicks: u64,
    amount: u64,
}

impl Expected {
    pub fn new(engine: Engine, job: Job, input: Input) -> Expected {
        let results = |results| Owed::Results { results, updates: engine == Engine::Streams };
        let owed = match (bare::tenths_written(job).filter(|_| engine == Engine::Bare), job) {
            (Some(tenths), _) => Owed::Clicks(copies(input, |position, _| {
                bare::is_written((position / input.partitions) as i64, tenths)
            })),
            (_, Job::Filter) => Owed::Clicks(copies(input, |_, click| click.amount >= 500)),
            (_, Job::Dedup | Job::DedupDisk) => Owed::Clicks(copies(input, |position, click| click.n == position)),
            (_, Job::Join) => Owed::Pairs(copies(input, |_, click| input.is_purchased(click.n))),
            (_, Job::Window) => results(tumbling(input, 10_000, Click::page_name)),
            (_, Job::OpenGroups) => results(tumbling(input, HOUR_MS, Click::id)),
            (_, Job::Hopping) => results(hopping(input)),
            (_, Job::Sessions) => results(sessions(input)),
        };
        let remaining = match &owed {
            Owed::Clicks(copies) | Owed::Pairs(copies) => copies.iter().map(|&copies| u64::from(copies)).sum(),
            Owed::Results { results, .. } => results.len() as u64,
        };
        Expected { input, owed, remaining }
    }

    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// How much of that belongs to the clicks before `position`, in a job that does not aggregate.
    pub fn owed_before(&self, position: u64) -> u64 {
        match &self.owed {
            Owed::Clicks(copies) | Owed::Pairs(copies) => {
                copies[..position as usize].iter().map(|&c| u64::from(c)).sum()
            }
            Owed::Results { .. } => panic!("a result belongs to no one click"),
        }
    }

    /// Takes one output record. Gives true if it was owed, and false for a harmless partial result.
    pub fn take(&mut self, value: &[u8]) -> Result<bool, String> {
        let taken = match &mut self.owed {
            Owed::Clicks(copies) => take_click(self.input, copies, value).map(|_| true),
            Owed::Pairs(copies) => take_pair(self.input, copies, value).map(|()| true),
            Owed::Results { results, updates } => take_result(self.input, results, *updates, value),
        };
        let owed = taken.map_err(|fault| format!("wrong output, {fault}: {}", String::from_utf8_lossy(value)))?;
        self.remaining -= u64::from(owed);
        Ok(owed)
    }
}

fn take_click(input: Input, copies: &mut [u8], bytes: &[u8]) -> Result<Click, String> {
    let n = if input.avro { avro::number_of(bytes) } else { number_of(bytes) };
    let n = n.filter(|n| input.positions().contains(n)).ok_or("not a click")?;
    let click = input.click(n);
    if input.bytes(&click) != bytes {
        return Err("a click was changed".to_owned());
    }
    copies[n as usize] = copies[n as usize].checked_sub(1).ok_or("a click too many")?;
    Ok(click)
}

fn take_pair(input: Input, copies: &mut [u8], json: &[u8]) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Pair<'a> {
        #[serde(borrow)]
        clicks: &'a RawValue,
        purchases: &'a RawValue,
    }
    let pair: Pair<'_> = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    let click = take_click(input, copies, pair.clicks.get().as_bytes())?;
    if click.purchase_json() == pair.purchases.get().as_bytes() { Ok(()) } else { Err("the wrong purchase".to_owned()) }
}

fn take_result(input: Input, results: &mut HashMap<Group, Totals>, updates: bool, json: &[u8]) -> Result<bool, String> {
    #[derive(Deserialize)]
    struct Written<'a> {
        window_start: &'a str,
        window_end: &'a str,
        #[serde(alias = "page", alias = "user", alias = "id")]
        group: &'a str,
        clicks: u64,
        amount: u64,
    }
    let written: Written<'_> = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    let time = |text: &str| text.parse().map(Timestamp::as_millisecond).map_err(|_| format!("{text} is not a time"));
    let group = (time(written.window_start)?, hash(written.group));
    let found = Totals { end: time(written.window_end)?, clicks: written.clicks, amount: written.amount };
    match results.get(&group) {
        Some(totals) if *totals == found => Ok(results.remove(&group).is_some()),
        Some(totals) if updates && found.clicks < totals.clicks => Ok(false),
        Some(totals) => Err(format!("expected {totals:?}")),
        None if updates && found.end > input.closing_time() => Ok(false),
        None => Err("a result too many".to_owned()),
    }
}

fn hash(group: &str) -> u64 {
    xxh3_64(group.as_bytes())
}

fn copies(input: Input, passes: impl Fn(u64, &Click) -> bool) -> Vec<u8> {
    let mut copies = vec![0; input.positions().end as usize];
    for position in input.positions() {
        let click = input.click(position);
        copies[click.n as usize] += u8::from(passes(position, &click));
    }
    copies
}

/// The clicks whose windows close.
fn counted(input: Input) -> impl Iterator<Item = Click> {
    (0..input.count).map(move |position| input.click(position))
}

fn add(results: &mut HashMap<Group, Totals>, group: Group, more: Totals) {
    let totals = results.entry(group).or_insert(Totals { end: more.end, clicks: 0, amount: 0 });
    *totals = Totals { end: more.end, clicks: totals.clicks + more.clicks, amount: totals.amount + more.amount };
}

fn tumbling(input: Input, size_ms: i64, group: fn(&Click) -> String) -> HashMap<Group, Totals> {
    let mut results = HashMap::new();
    for click in counted(input) {
        let start = click.time - click.time % size_ms;
        add(
            &mut results,
            (start, hash(&group(&click))),
            Totals { end: start + size_ms, clicks: 1, amount: click.amount },
        );
    }
    results
}

fn hopping(input: Input) -> HashMap<Group, Totals> {
    let mut results = HashMap::new();
    for ((minute, page), totals) in tumbling(input, MINUTE_MS, Click::page_name) {
        for start in (0..60).map(|back| minute - back * MINUTE_MS) {
            add(&mut results, (start, page), Totals { end: start + HOUR_MS, ..totals });
        }
    }
    results
}

fn sessions(input: Input) -> HashMap<Group, Totals> {
    let mut clicks: Vec<_> = counted(input).map(|click| (hash(&click.user_name()), click.time, click.amount)).collect();
    clicks.sort_unstable();
    let same_session = |one: &(u64, i64, u64), next: &(u64, i64, u64)| one.0 == next.0 && next.1 - one.1 <= 30_000;
    let result = |session: &[(u64, i64, u64)]| {
        let ((user, start, _), (_, last, _)) = (session[0], session[session.len() - 1]);
        let amount = session.iter().map(|(_, _, amount)| amount).sum();
        ((start, user), Totals { end: last + 30_000, clicks: session.len() as u64, amount })
    };
    clicks.chunk_by(same_session).map(result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_or_changed_click_is_caught() {
        let input = Input::standard(100);
        let mut expected = Expected::new(Engine::Semel, Job::Dedup, input);
        assert_eq!(expected.remaining(), 90 + input.partitions);
        assert_eq!(expected.take(&input.click(3).json()), Ok(true));
        assert!(expected.take(&input.click(3).json()).unwrap_err().contains("too many"));
        let changed = String::from_utf8(input.click(4).json()).unwrap().replace("Mozilla", "Godzilla");
        assert!(expected.take(changed.as_bytes()).unwrap_err().contains("changed"));
    }

    #[test]
    fn only_an_engine_that_gives_updates_may_give_a_partial_result() {
        let input = Input { pages: 1, ..Input::standard(100) };
        let amount: u64 = counted(input).map(|click| click.amount).sum();
        let result = |clicks| {
            let window = r#""window_start":"2025-01-01T00:00:00Z","window_end":"2025-01-01T00:00:10.000Z""#;
            format!(r#"{{{window},"page":"/products/0","clicks":{clicks},"amount":{amount}}}"#).into_bytes()
        };
        assert!(Expected::new(Engine::Semel, Job::Window, input).take(&result(99)).is_err());

        let mut expected = Expected::new(Engine::Streams, Job::Window, input);
        assert_eq!((expected.take(&result(99)), expected.remaining()), (Ok(false), 1));
        assert!(expected.take(&result(101)).is_err());
        assert_eq!((expected.take(&result(100)), expected.remaining()), (Ok(true), 0));
        assert!(expected.take(&result(100)).is_err());
    }
}
