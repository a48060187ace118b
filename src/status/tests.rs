//! Answers for clusters that are hard to bring about, and the manual's lists.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Facts, Group, Member, Offsets, PartitionFacts, TaskFacts, TopicFacts, Use};
use super::process::Process;
use super::trend::Trend;
use super::words::{number, span};
use super::{Snapshot, metrics, text};
use crate::engine::{Position, ResumePoint, TaskId};
use crate::model::event_time::{WallTime, Watermark};
use crate::plan::{Plan, from_text};
use crate::worker::checkpoint::{Blocked, Checkpoint, OffsetMetadata};
use crate::worker::status::{Activity, Call, Report};
use crate::worker::surge::Loss;

const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// Its window runs in place, or behind a shuffle.
fn plan(source: &str) -> Plan {
    from_text(&format!(
        "name = 'p'
        sources.a = {{ topic = 'in', {source} }}
        steps.w = {{ type = 'window', input = 'a', size = '1m', group_by = 'k', aggregate = {{ n = 'count(*)' }} }}
        sinks.out = {{ type = 'kafka', input = 'w', topic = 'out' }}"
    ))
}

/// Each task is a stage, its next offset, the end of its partition and its watermark. The last has a window due at 60 s.
fn running(plan: &Plan, taken: i64, tasks: &[(usize, i64, i64, i64)]) -> Facts {
    let mut facts = Facts { taken: WallTime(taken), ..Facts::default() };
    for (index, &(stage, next, end, watermark)) in tasks.iter().enumerate() {
        let used_as = if stage == 0 { Use::Source } else { Use::Shuffle };
        let empty = TopicFacts { used_as, partitions: Vec::new(), min_insync_replicas: Some(2), unfit: None };
        let partitions = &mut facts.topics.entry(plan.stages[stage].topic.clone()).or_insert(empty).partitions;
        let (id, offsets) =
            (TaskId { stage, partition: partitions.len() as i32 }, Offsets { start: 0, stable: end, end });
        partitions.push(PartitionFacts {
            has_leader: true,
            replicas: 3,
            in_sync: 3,
            offsets: Some(offsets),
            open_since: None,
        });
        let mut checkpoint = Checkpoint::first(0, "", ResumePoint::default());
        checkpoint.due.extend((index + 1 == tasks.len()).then(|| ("w".into(), 60_000)));
        let (committed, checkpoint) =
            (Some((next, OffsetMetadata::new(Watermark(watermark)))), Some((checkpoint, WallTime(0))));
        facts.tasks.insert(id, TaskFacts { committed, checkpoint, ..TaskFacts::default() });
    }
    let member = Member { tasks: facts.tasks.keys().copied().collect(), ..Member::default() };
    facts.group = Some(Group { is_rebalancing: false, members: vec![member] });
    facts
}

#[track_caller]
fn assert_says(plan: &Plan, facts: &Facts, process: Option<Process>, words: &str) {
    let text = text::render(&Snapshot::new(plan, Some(facts), process), false);
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}

#[test]
fn two_looks_tell_a_backlog_from_a_stall() {
    let plan = plan("");
    for (then, now, words) in [
        ([(0, 0, 900, 0), (0, 0, 0, 0)], [(0, 10_000, 10_900, 0), (0, 0, 0, 0)], "Progress: Keeping up"),
        ([(0, 0, 9_000, 0), (0, 0, 0, 0)], [(0, 2_000, 10_000, 0), (0, 0, 0, 0)], "It will catch up in about 1m20s"),
        (
            [(0, 0, 9_000, 0), (0, 0, 0, 0)],
            [(0, 1_000, 11_000, 0), (0, 0, 0, 0)],
            "reading 100 a second while 200 arrive",
        ),
        ([(0, 0, 9, 0), (0, 0, 9, 5)], [(0, 0, 9, 0), (0, 0, 9, 5)], "and no commit, for a/0. The log"),
        // The first record after a quiet night is no stall, and nor is a pause behind a slower partition.
        ([(0, 0, 0, 0), (0, 0, 0, 0)], [(0, 0, 1, 0), (0, 0, 0, 0)], "Progress: Keeping up"),
        ([(0, 0, 900, 0), (0, 0, 9, 5)], [(0, 900, 901, 1), (0, 0, 9, 5)], "Progress: Keeping up"),
    ] {
        let mut trend = Trend::default();
        trend.follow(&plan, running(&plan, 0, &then));
        assert_says(&plan, &trend.follow(&plan, running(&plan, 10_000, &now)), None, words);
    }
}

#[test]
fn only_a_transaction_that_stays_open_is_named() {
    let (plan, mut trend) = (plan(""), Trend::default());
    for (taken, stable, named) in [(0, 5, 0), (2_000, 7, 0), (2_500, 7, 0), (3_000, 7, 1), (4_000, 9, 0)] {
        let mut facts = running(&plan, taken, &[(0, stable, 9, 0)]);
        facts.topics.get_mut("in").unwrap().partitions[0].offsets = Some(Offsets { start: 0, stable, end: 9 });
        let snapshot = Snapshot::new(&plan, Some(&trend.follow(&plan, facts)), None);
        assert_eq!(snapshot.open_transactions.len(), named, "at {taken}");
    }
}

#[test]
fn the_cause_of_an_open_window_is_found() {
    let (shuffled, in_place) = (plan(""), plan("partitioned_by = 'k'"));
    let says = |plan, tasks: &[_], words| assert_says(plan, &running(plan, 0, tasks), None, words);
    says(
        &shuffled,
        &[(0, 1, 1, 70_000), (0, 1, 4, 9_000), (1, 0, 0, 9_000)],
        "51s short. Partition 1 of in holds it back: it has 3",
    );
    says(&shuffled, &[(0, 1, 1, 70_000), (1, 0, 2, 9_000)], "on the way through p.w.shuffle");
    says(
        &in_place,
        &[(0, 1, 1, 0), (0, 1, 1, 9_000)],
        "Partition 1 of in holds it back: it needs a record at or after 1970-01-01T00:01:05",
    );

    let mut facts = running(&shuffled, 0, &[(0, 1, 1, 9_000), (0, 1, 1, 9_000), (1, 0, 0, 9_000)]);
    for (partition, words) in
        [(0, "Partition 1 of in holds it back: it needs"), (1, "advance_when_idle = true on source a")]
    {
        facts.tasks.get_mut(&TaskId { stage: 0, partition }).unwrap().committed.as_mut().unwrap().1.idle = true;
        assert_says(&shuffled, &facts, None, words);
    }
}

#[test]
fn lost_input_and_an_offline_partition_are_critical() {
    let plan = plan("");
    let mut facts = running(&plan, 0, &[(0, 3, 9, 0), (0, 0, 0, 0)]);
    let partitions = &mut facts.topics.get_mut("in").unwrap().partitions;
    partitions[0].offsets = Some(Offsets { start: 6, stable: 9, end: 9 });
    partitions[1] = PartitionFacts { replicas: 3, ..PartitionFacts::default() };
    for words in [
        "(critical)",
        "no leader: in [1].",
        "Offsets 3 to 5 of in partition 0 were deleted",
        "The lag of a/1 is unknown",
    ] {
        assert_says(&plan, &facts, None, words);
    }
}

fn process(plan: &Plan, report: Report) -> Process {
    Process::new(plan, &BTreeMap::from([("worker 0".into(), report)]), None, [WallTime(0), WallTime(9_000)])
        .expecting(plan, [TaskId::default()])
}

#[test]
fn a_restore_or_a_slow_call_is_shown_and_makes_a_process_unready() {
    let plan = plan("");
    let facts = running(&plan, 0, &[(0, 0, 0, 0)]);
    let working = Report { joined: true, tasks: vec![(TaskId::default(), Activity::Working)], ..Report::default() };
    assert!(process(&plan, Report { call: Some((Call::Kafka, WallTime(8_900))), ..working.clone() }).ready);
    let restoring = vec![(TaskId::default(), Activity::Restoring { read: 1, all: 4 })];
    for (report, words) in [
        (Report { tasks: restoring, ..working.clone() }, "State is being read from Kafka for a/0 (25%)"),
        (Report { call: Some((Call::Sink(0), WallTime(2_000))), ..working }, "Waiting for 7s in worker 0: sink out"),
    ] {
        assert!(!process(&plan, report.clone()).ready);
        assert_says(&plan, &facts, Some(process(&plan, report)), words);
    }
}

fn blocked(held_by: Option<&str>) -> Blocked {
    Blocked { held_by: held_by.map(Into::into), position: Position { offset: 7, entry: 0 }, since: 0, why: "no".into() }
}

#[test]
fn a_task_that_is_stuck_or_has_no_owner_is_critical_and_makes_a_process_unready() {
    let plan = plan("");
    let mut facts = running(&plan, 9_000, &[(0, 7, 9, 0)]);
    let idle = Report { joined: true, ..Report::default() };
    assert_eq!(process(&plan, idle.clone()).not_ready, ["no worker is known to have a/0"]);
    let tasks = vec![(TaskId::default(), Activity::Working)];
    let stuck = Report { tasks, blocked: vec![(TaskId::default(), blocked(None))], ..idle };
    assert!(process(&plan, stuck.clone()).not_ready[0].contains("task a/0 is stuck at offset 7"));
    let words = "Progress: Stuck (critical)\n  For 9s, task a/0 is stuck at offset 7";
    assert_says(&plan, &facts, Some(process(&plan, stuck)), words);
    facts.group.as_mut().unwrap().members[0].tasks.clear();
    assert_says(&plan, &facts, None, "A task has no owner (critical)\n  No worker has a/0.");
}

#[test]
fn the_manual_lists_exactly_the_metrics_and_nothing_queries_another() {
    let plan = plan("");
    let mut facts = running(&plan, 5_000, &[(0, 0, 0, 0)]);
    facts.topics.get_mut("in").unwrap().partitions[0].open_since = Some(WallTime(0));
    let blocked =
        vec![(TaskId::default(), blocked(None)), (TaskId { stage: 1, partition: 0 }, blocked(Some("sinks.out")))];
    let mut report = Report { blocked, ..Report::default() };
    report.surges.insert(("steps.w".into(), Loss::Late));
    report.totals.last_commit = Some(WallTime(0));
    report.totals.counts.entry("steps.w".into()).or_default().late_rows = 1;
    let all = metrics::all(&Snapshot::new(&plan, Some(&facts), Some(process(&plan, report))));
    let rows = all.iter().map(|metric| {
        let labels = metric.samples[0].0.iter().map(|(name, _)| format!("`{name}`")).collect::<Vec<_>>();
        [format!("`semel_{}`", metric.name), metric.kind.as_str().into(), labels.join(", ")].to_vec()
    });
    let listed = MANUAL.lines().filter(|line| line.starts_with("| `semel_"));
    let listed =
        listed.map(|line| line.split('|').skip(1).take(3).map(|cell| cell.trim().to_owned()).collect::<Vec<_>>());
    assert_eq!(listed.collect::<BTreeSet<_>>(), rows.collect());

    let queries = concat!(
        include_str!("../../docker/monitoring/alerts.yml"),
        include_str!("../../docker/monitoring/dashboard.json")
    );
    for word in queries.split(|c: char| !c.is_alphanumeric() && c != '_').filter_map(|word| word.strip_prefix("semel_"))
    {
        let name = word.trim_end_matches("_bucket").trim_end_matches("_count");
        assert!(all.iter().any(|metric| metric.name == name), "there is no semel_{word}");
    }
}

#[test]
fn numbers_and_spans_are_easy_to_read() {
    assert_eq!([0, 999, 1_000, 12_345_678].map(number), ["0", "999", "1,000", "12,345,678"]);
    assert_eq!(
        [-5, 250, 1_999, 61_500, 3_725_000, 90_061_000].map(span),
        ["0s", "250ms", "1s", "1m1s", "1h2m", "1d1h"]
    );
}
