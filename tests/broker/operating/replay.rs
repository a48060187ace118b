//! `semel dead-letters`.

use serde_json::{Value, json};

use super::{Rig, assert_says};
use crate::kit::Record;
use crate::sinks::sorted_numbers;

fn list(rig: &Rig) -> Vec<Value> {
    let lines = rig.start("dead-letters list", &[]).expect_exit(0).stdout();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The component and the fate of each dead letter, sorted.
fn fates(rig: &Rig) -> Vec<String> {
    let fate = |letter: &Value| format!("{} {}", letter["component"], letter["replay"]).replace('"', "");
    let mut fates: Vec<_> = list(rig).iter().map(fate).collect();
    fates.sort();
    fates
}

#[test]
fn each_dead_letter_goes_back_to_its_own_component_and_to_no_other() {
    let file = "
        steps.once = { type = 'dedup', input = 'in', id = 'n', retention = '1000d' }
        steps.share = { type = 'map', input = 'once', set.share = '10 / parts' }
        steps.sums = { type = 'window', input = 'in', size = '100s', aggregate.n = 'sum(n / weight)' }
        sinks.raw = { input = 'once', OUT }
        sinks.shares = { type = 'kafka', input = 'share', topic = 'SHARES', key = 'CAST(tag AS INT)' }
        sinks.sums = { type = 'kafka', input = 'sums', topic = 'SUMS' }";
    let rig = Rig::new("");
    let (shares, sums) = (rig.kafka.topic("shares", 1), rig.kafka.topic("sums", 1));
    let file = file.replace("SHARES", &shares).replace("SUMS", &sums);
    rig.edit(&file);
    let own = |record: Record| record.key("k").header("semel.reason", "mine").header("h", "v");
    let records = [
        Record::json(json!({"n": 101, "parts": 1, "weight": 1})),
        own(Record::json(json!({"n": 102, "parts": 0, "weight": 1}))).partition(0),
        Record::json(json!({"n": 103, "parts": 1, "weight": 0})),
        Record::json(json!({"n": 104, "parts": 1, "weight": 1, "tag": "x"})),
        Record::json(json!({"at": 105, "parts": 1, "weight": 1})),
        Record::json(json!({"n": 6, "parts": 1, "weight": 1})),
        Record::new("broken"),
    ];
    rig.kafka.produce(&rig.input, records);
    rig.semel("run --until-end", 0);
    let before = ["in waiting", "in waiting", "share waiting", "shares waiting", "sums skipped", "sums waiting"];
    assert_eq!(fates(&rig), before);
    assert!(list(&rig).iter().any(|letter| letter["value"] == "broken" && letter["offset"] == 6));

    // The map also moves, to before the shuffle.
    let mended = file.replace("10 / parts", "10 / greatest(parts, 1)").replace("CAST(", "TRY_CAST(");
    rig.edit(&mended.replace("input = 'once', set", "input = 'in', set"));
    assert_says(&rig.semel("dead-letters replay", 0), &["skipped 1 dead letter: late", "queued 5 dead letters"]);
    assert_says(&rig.semel("dead-letters replay", 0), &["queued the dead letters of an earlier replay"]);
    rig.semel("run --until-end", 0);
    assert_eq!(rig.results(), [6, 101, 102, 103, 104]);
    let written = rig.kafka.read(&shares);
    assert_eq!(sorted_numbers(written.iter().map(|message| message.json())), [6, 101, 102, 103, 104]);
    let (first, again) =
        (&rig.kafka.read(&rig.input)[1], written.iter().find(|found| found.json()["n"] == 102).unwrap());
    assert_eq!((&again.headers, again.timestamp), (&first.headers, first.timestamp));
    // What failed again is there twice, and only the new copy waits.
    let (done, waiting): (Vec<_>, Vec<_>) = fates(&rig).into_iter().partition(|fate| fate.ends_with("replayed"));
    assert_eq!((done.len(), waiting.join(", ")), (5, "in waiting, in waiting, sums skipped, sums waiting".into()));
}

#[test]
fn a_replay_survives_kills_and_counts_each_letter_once() {
    let file = "steps.cents = { type = 'map', input = 'in', set.cents = 'n / 0' }
                steps.sums = { type = 'window', input = 'cents', size = '1d', aggregate.n = 'sum(cents)' }
                sinks.out = { input = 'sums', OUT }";
    let rig = Rig::new(file);
    // With a short one, a busy machine would get through these in tiny transactions.
    let rig = Rig { pipeline: rig.pipeline.env("TIMEOUT", "2m"), ..rig };
    // More than a worker reads at once.
    rig.send(0..5_200);
    rig.semel("run --until-end", 0);
    rig.edit(&file.replace("n / 0", "n"));
    rig.crash("dead-letters replay", "replay-asked");
    rig.semel("dead-letters replay", 0);
    for point in ["state-sent", "committed"] {
        rig.crash("run", point);
    }
    rig.semel("run --drain", 0);
    assert_eq!(rig.results(), [(0..5_200).sum::<i64>()]);
}

#[test]
fn a_letter_that_fails_again_still_knows_its_side_of_a_join() {
    let rig = Rig::new(
        "steps.left = { type = 'filter', input = 'in', where = 'n = 0' }
         steps.right = { type = 'filter', input = 'in', where = 'n = 1' }
         steps.pairs = { type = 'join', left = 'left', right = 'right', left_on = 'n', right_on = 'n / 0', after = '9s' }
         sinks.out = { input = 'pairs', OUT }",
    );
    rig.send(0..2);
    let mut semel = rig.start("run", &[]);
    rig.kafka.read_at_least(&rig.pipeline.dead_letter_topic(), 1);
    // Only the right side's key fails.
    for _ in 0..2 {
        assert_says(&rig.semel("dead-letters replay", 0), &["replayed 1 dead letter"]);
    }
    semel.terminate().expect_exit(0);
    assert_eq!(fates(&rig), ["pairs replayed", "pairs replayed", "pairs waiting"]);
}
