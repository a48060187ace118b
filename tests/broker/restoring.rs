//! What a task finds in Kafka when it starts: compacted, blocked, expired, lost or tampered with.

use serde_json::json;

use crate::kit::{Kafka, PATIENCE, Pipeline, Record, wait_until};

/// Running counts by Kafka key.
struct Counter {
    kafka: &'static Kafka,
    input: String,
    output: String,
    state: String,
    pipeline: Pipeline,
}

impl Counter {
    fn new() -> Counter {
        let kafka = Kafka::shared();
        let (input, output) = (kafka.topic("in", 1), kafka.topic("out", 1));
        let pipeline = Pipeline::new(
            kafka,
            &format!(
                r#"
                runtime.workers = 1
                sources.events = {{ topic = "{input}", key_format = "bytes" }}
                steps.counts = {{ type = "aggregate", input = "events", group_by = ["kafka_key() AS key"], aggregate = {{ n = "count(*)", name = "max(name)" }} }}
                sinks.out = {{ type = "kafka", input = "counts", topic = "{output}" }}
                "#
            ),
        );
        Counter { kafka, input, output, state: format!("{}.counts.state", pipeline.name()), pipeline }
    }

    fn send(&self, key: &[u8], name: &str, count: usize) {
        self.kafka.produce(&self.input, vec![Record::json(json!({"name": name})).key(key); count]);
    }

    fn catch_up(&self) {
        self.pipeline.run(&["--until-end"]).expect_exit(0);
    }

    fn wipe(&self) {
        std::fs::remove_dir_all(self.pipeline.state_dir()).unwrap();
    }

    fn count(&self, name: &str) -> u64 {
        self.kafka.read_json(&self.output).iter().rfind(|result| result["name"] == name).unwrap()["n"].as_u64().unwrap()
    }

    #[track_caller]
    fn is_refused_with(&self, text: &str) {
        let stderr = self.pipeline.run(&[]).expect_exit(3).stderr();
        assert!(stderr.contains(text), "{stderr}");
    }

    /// Writes another pipeline around the same topics. `rest` must have a step `counts`.
    fn edit(&self, source: &str, rest: &str) {
        let Counter { input, output, .. } = self;
        let body = format!(
            r#"
            runtime.workers = 1
            sources.events = {{ topic = "{input}", idle_after = "never", {source} }}
            {rest}
            sinks.out = {{ type = "kafka", input = "counts", topic = "{output}" }}
            "#
        );
        self.pipeline.rewrite(self.kafka, &body);
    }
}

#[test]
fn keys_of_any_bytes_stay_apart_through_a_restore() {
    let counter = Counter::new();
    let keys: [&[u8]; 5] = [b"\0", b"\x85\xff", "🦀".as_bytes(), "\u{e9}".as_bytes(), "e\u{301}".as_bytes()];
    for _ in 0..2 {
        keys.iter().zip(1..).for_each(|(key, count)| counter.send(key, &count.to_string(), count));
        counter.catch_up();
        counter.wipe();
    }
    assert_eq!(["1", "2", "3", "4", "5"].map(|name| counter.count(name)), [2, 4, 6, 8, 10]);
}

#[test]
fn a_compacted_changelog_that_ends_in_aborted_data_is_restored() {
    let counter = Counter::new();
    for _ in 0..3 {
        counter.send(b"a", "a", 2);
        counter.catch_up();
    }
    let before = counter.kafka.read(&counter.state).len();
    counter.kafka.alter_config(&counter.state, &[("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.001")]);
    wait_until("compaction", PATIENCE, || {
        counter.kafka.transaction().send(&counter.state, [Record::new("rubbish").key("checkpoint")]).abort();
        counter.kafka.read(&counter.state).len() < before
    });
    counter.wipe();
    counter.send(b"a", "a", 1);
    counter.catch_up();
    assert_eq!(counter.count("a"), 7);
}

#[test]
fn a_restore_waits_behind_an_open_transaction_for_the_newer_state() {
    let counter = Counter::new();
    counter.send(b"a", "a", 1);
    let mut first = counter.pipeline.run(&[]);
    counter.kafka.read_at_least(&counter.output, 1);
    let stranger = counter.kafka.transaction();
    stranger.send(&counter.state, [Record::new("rubbish").key("checkpoint")]);
    counter.send(b"a", "a", 1);
    counter.kafka.read_at_least(&counter.output, 2);
    first.terminate().expect_exit(0);
    counter.wipe();
    counter.send(b"a", "a", 1);
    let mut second = counter.pipeline.run(&["--until-end"]);
    second.wait_for_log("restoring counts/0");
    stranger.abort();
    second.expect_exit(0);
    assert_eq!(counter.count("a"), 3);
}

#[test]
fn an_emptied_changelog_is_reported_as_lost() {
    let counter = Counter::new();
    counter.send(b"a", "a", 1);
    counter.catch_up();
    counter.kafka.alter_config(&counter.state, &[("cleanup.policy", "delete")]);
    counter.is_refused_with("set cleanup.policy=compact");
    counter.kafka.delete_records(&counter.state, 0, counter.kafka.offsets(&counter.state)[0].end);
    counter.kafka.alter_config(&counter.state, &[("cleanup.policy", "compact")]);
    counter.is_refused_with("stored state is lost");
}

#[test]
fn a_checkpoint_older_than_the_groups_offset_is_refused_and_the_advice_works() {
    let counter = Counter::new();
    counter.send(b"a", "a", 4);
    counter.catch_up();
    let last = counter.kafka.read(&counter.state).pop().expect("a checkpoint");
    let mut older = last.json();
    older["number"] = (older["number"].as_u64().expect("its number") - 1).into();
    counter.kafka.produce(&counter.state, [Record::json(older).key("checkpoint").partition(0)]);
    counter.is_refused_with("aborted the state. To go on, stop every process, move the group to offset 0");
    counter.kafka.move_group(counter.pipeline.name(), &counter.state.replace(".state", ".shuffle"), &[0]);
    counter.send(b"a", "a", 1);
    counter.catch_up();
    assert_eq!(counter.count("a"), 5);
}

#[test]
fn a_group_that_someone_moved_is_refused() {
    let counter = Counter::new();
    counter.send(b"a", "a", 4);
    counter.catch_up();
    counter.kafka.move_group(counter.pipeline.name(), &counter.input, &[1]);
    counter.is_refused_with("was moved to 1");
    counter.kafka.move_group(counter.pipeline.name(), &counter.input, &[4]);
    counter.send(b"a", "a", 1);
    counter.catch_up();
    assert_eq!(counter.count("a"), 5);
}

#[test]
fn input_that_retention_removed_stops_the_pipeline_with_the_gap() {
    let counter = Counter::new();
    counter.send(b"a", "a", 2);
    counter.catch_up();
    counter.send(b"a", "a", 5);
    counter.kafka.delete_records(&counter.input, 0, 6);
    counter.is_refused_with("offsets 2 to 5 were deleted before they were read");
}

const BY_NAME: &str =
    r#"steps.counts = { type = "aggregate", input = "events", group_by = ["name"], aggregate = { n = "count(*)" } }"#;

fn noise(length: usize) -> String {
    std::iter::repeat_with(fastrand::lowercase).take(length).collect()
}

#[test]
fn uncommitted_work_leaves_nothing_in_the_local_store() {
    let counter = Counter::new();
    // Behind a shuffle, the kill would come before the records had reached the count.
    counter.edit(r#"partitioned_by = "name""#, BY_NAME);
    counter.send(b"a", "a", 5);
    counter.catch_up();
    let state = format!("{}.events.state", counter.pipeline.name());
    let before = counter.kafka.read(&state).len();
    let mut semel = counter.pipeline.semel(&["run"], &[], &[("SEMEL_CRASH_AT", "state-sent:2")]);
    semel.wait_until("the commit that follows a restore", || counter.kafka.read(&state).len() > before);
    counter.send(b"a", "a", 3);
    assert_eq!(semel.wait(PATIENCE), None);
    assert_eq!(counter.kafka.committed(counter.pipeline.name(), &counter.input), [Some(5)]);
    counter.catch_up();
    assert_eq!(counter.count("a"), 8);
}

#[test]
fn the_end_of_an_empty_changelog_is_not_taken_for_that_of_a_large_one() {
    let counter = Counter::new();
    let names: Vec<_> = (0..20_000).map(|_| noise(100)).collect();
    let send = |names: &[String]| counter.kafka.produce(&counter.input, names.iter().map(|name| json!({"name": name})));
    counter.edit("", BY_NAME);
    send(&names);
    counter.catch_up();

    // A step that is new has an empty changelog, and the one worker restores partition 0 of both.
    let other = counter.kafka.topic("other", 1);
    let added = format!(
        r#"{BY_NAME}
        steps.added = {{ type = "aggregate", input = "events", aggregate = {{ n = "count(*)" }} }}
        sinks.added = {{ type = "kafka", input = "added", topic = "{other}" }}"#
    );
    counter.edit("", &added);
    counter.wipe();
    let again: Vec<_> = names.iter().rev().step_by(100).cloned().collect();
    send(&again);
    counter.catch_up();
    let results = counter.kafka.read_json(&counter.output);
    let counts: Vec<_> = results[names.len()..].iter().map(|result| result["n"].as_u64().unwrap()).collect();
    assert_eq!(counts, vec![2; again.len()]);
    assert_eq!(counter.kafka.read_json(&other).last().unwrap()["n"], again.len());
}

#[test]
fn one_key_may_have_more_state_than_a_message_holds() {
    let counter = Counter::new();
    counter.kafka.alter_config(&counter.input, &[("max.message.bytes", "8000000")]);
    let aggregate = r#"{ n = "count(distinct user)", longest = "length(max(user))" }"#;
    let step = format!(r#"type = "aggregate", input = "events", group_by = ["name"], aggregate = {aggregate}"#);
    counter.edit("", &format!("steps.counts = {{ {step} }}"));
    // Noise, since the broker's limit is on compressed bytes.
    let users: Vec<_> = (0..2_000).map(|number| format!("{number}{}", noise(1_000))).collect();
    for last in [format!("z{}", noise(1_999_999)), "0".into()] {
        let records = users.iter().chain([&last]).map(|user| json!({"name": "a", "user": user}));
        counter.kafka.produce(&counter.input, records);
        counter.catch_up();
        counter.wipe();
    }
    let results = counter.kafka.read_json(&counter.output);
    assert_eq!(results.last(), Some(&json!({"name": "a", "n": 2_002, "longest": 2_000_000})));
    assert!(counter.kafka.read(&counter.pipeline.dead_letter_topic()).is_empty());
}

#[test]
fn state_that_has_expired_is_no_loss_but_a_missing_checkpoint_is() {
    let counter = Counter::new();
    counter.edit(
        r#"event_time = "t", time_format = "epoch_s""#,
        r#"steps.named = { type = "filter", input = "events", where = "name IS NOT NULL" }
        steps.counts = { type = "aggregate", input = "named", group_by = ["name"], retention = "10s", aggregate = { n = "count(*)" } }"#,
    );
    for t in [0, 1_000] {
        counter.kafka.produce(&counter.input, [json!({"t": t, "name": "a"}), json!({"t": t + 500})]);
        counter.catch_up();
        counter.wipe();
        assert_eq!(counter.count("a"), 1);
    }
    // The checkpoint goes with the rows, and only it could tell that they had expired.
    counter.kafka.alter_config(&counter.state, &[("cleanup.policy", "delete")]);
    counter.kafka.delete_records(&counter.state, 0, counter.kafka.offsets(&counter.state)[0].end);
    counter.kafka.alter_config(&counter.state, &[("cleanup.policy", "compact")]);
    counter.is_refused_with("stored state is lost");
}
