//! A `trailing` step gives up what it holds, and nothing else moves because of that.

use serde_json::json;

use super::{Job, SECONDS};
use crate::kit::Record;

/// A `trailing` step and a window, which both read `input`: the source, or a step after one or two shuffles.
fn beside_a_window(source: &str, input: &str) -> Job {
    let dedups = r#"
        steps.once = { type = "dedup", input = "swipes", id = "id", retention = "1h" }
        steps.twice = { type = "dedup", input = "once", id = "t", retention = "1h" }
        sinks.copies = { type = "kafka", input = "twice", topic = "@copies" }"#;
    let body = format!(
        r#"
        sources.swipes = {{ topic = "@swipes", {SECONDS}, out_of_orderness = "30s", {source} }}
        {}
        steps.recent = {{ type = "trailing", input = "{input}", size = "1h", aggregate = {{ n = "count(*)" }} }}
        steps.minutes = {{ type = "window", input = "{input}", size = "1m", aggregate = {{ n = "count(*)" }} }}
        sinks.recent = {{ type = "kafka", input = "recent", topic = "@recent" }}
        sinks.late = {{ type = "kafka", input = "recent.late", topic = "@late" }}
        sinks.minutes = {{ type = "kafka", input = "minutes", topic = "@minutes" }}
        "#,
        if input == "swipes" { "" } else { dedups }
    );
    Job::new(&[("swipes", 3), ("copies", 1), ("recent", 1), ("late", 1), ("minutes", 1)], &body)
}

#[test]
fn until_end_lets_all_out_and_only_trailing_finds_older_records_late() {
    for input in ["swipes", "twice"] {
        let job = beside_a_window(r#"idle_after = "never""#, input);
        job.send("swipes", 0, [50, 70]);
        job.send("swipes", 1, [55]);
        job.pipeline.run(&["--until-end"]).expect_exit(0);
        assert_eq!((job.numbers("recent", "n"), job.read("minutes").len()), (vec![1, 2, 3], 0));

        job.send("swipes", 1, [58, 71]);
        job.send("swipes", 2, [59]);
        job.pipeline.run(&["--drain"]).expect_exit(0);
        assert_eq!((job.numbers("recent", "t"), job.numbers("late", "t")), (vec![50, 55, 70, 71], vec![58, 59]));
        assert_eq!((job.numbers("minutes", "n"), job.dead_letters()), (vec![2, 4], 0));
        job.audit();
    }
}

#[test]
fn idleness_lets_all_out_again_and_again() {
    for input in ["swipes", "once"] {
        let job = beside_a_window(r#"idle_after = "300ms""#, input);
        job.send("swipes", 0, [50, 70]);
        let mut semel = job.pipeline.run(&[]);
        job.expect(&mut semel, "recent", "t", &[50, 70]);
        semel.kill();
        job.send("swipes", 1, [58, 75]);
        let mut semel = job.pipeline.run(&[]);
        job.expect(&mut semel, "recent", "t", &[50, 70, 75]);
        semel.terminate().expect_exit(0);
        assert_eq!((job.numbers("late", "t"), job.read("minutes").len()), (vec![58], 0));
        job.audit();
    }
}

#[test]
fn a_release_goes_no_further_for_a_fast_clock() {
    let job = beside_a_window(r#"idle_after = "never""#, "swipes");
    let now = jiff::Timestamp::now().as_second();
    let swipe = |t: i64, arrival: i64| Record::json(json!({"t": t})).partition(0).timestamp(arrival * 1_000);
    job.produce("swipes", [swipe(now - 20, now - 20), swipe(now + 3_000, now - 19)]);
    job.pipeline.run(&["--until-end"]).expect_exit(0);
    job.produce("swipes", [swipe(now - 10, now - 10)]);
    job.pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!((job.numbers("recent", "t"), job.read("late").len()), (vec![now - 20, now - 10], 0));
}
