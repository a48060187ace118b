//! The kit does what the other tests take for granted.

use std::path::Path;
use std::process::Command;

use crate::kit::{
    Kafka, Message, PATIENCE, Pipeline, Postgres, Process, Record, scratch_dir, unique, wait_for, wait_until,
};

fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

#[test]
fn records_come_back_as_written() {
    let kafka = Kafka::shared();
    let topic = unique("round_trip");
    kafka.create_topic(&topic, 2, &[("retention.ms", "-1")]);
    let odd = Record::new([0xff, 0]).key([0xfe]).header([0xc3, 0x28], "a").null_header("n").header("n", "");
    let records = [odd.timestamp(1_000).partition(0), Record::tombstone("gone").partition(1)];
    kafka.producer(&[("compression.type", "zstd")]).send(&topic, records);

    let read = kafka.read(&topic);
    let headers = vec![(vec![0xc3, 0x28], Some(b"a".to_vec())), (b"n".to_vec(), None), (b"n".to_vec(), Some(vec![]))];
    let (key, value) = (Some(vec![0xfe]), Some(vec![0xff, 0]));
    assert_eq!(read[0], Message { partition: 0, offset: 0, timestamp: Some(1_000), key, value, headers });
    assert_eq!((read.len(), read[1].partition, read[1].key_text(), &read[1].value), (2, 1, Some("gone"), &None));
}

#[test]
fn only_committed_transactions_are_read() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("transactions", 1);
    kafka.transaction().send(&topic, ["aborted"]).abort();
    kafka.transaction().send(&topic, ["committed"]).commit();
    let open = kafka.transaction();
    open.send(&topic, ["open"]);
    kafka.produce(&topic, ["behind"]);

    assert_eq!(texts(&kafka.read(&topic)), ["committed"]);
    assert_eq!(texts(&kafka.read_uncommitted(&topic)), ["aborted", "committed", "open", "behind"]);
    open.commit();
    assert_eq!(texts(&kafka.read_at_least(&topic, 3)), ["committed", "open", "behind"]);
}

#[test]
fn topics_and_groups_can_be_changed() {
    let (kafka, topic, group) = (Kafka::shared(), unique("admin"), unique("group"));
    kafka.create_topic(&topic, 1, &[("retention.ms", "-1")]);
    kafka.produce(&topic, ["a", "b", "c"]);
    kafka.alter_config(&topic, &[("max.message.bytes", "5000")]);
    assert_eq!(kafka.config(&topic)["retention.ms"], "-1");

    kafka.add_partitions(&topic, 2);
    kafka.delete_records(&topic, 0, 2);
    assert_eq!(kafka.offsets(&topic), [2..3, 0..0]);
    kafka.move_group(&group, &topic, &[3]);
    assert_eq!(kafka.committed(&group, &topic), [Some(3), None]);

    kafka.delete_topic(&topic);
    assert!(kafka.partitions(&topic).is_empty());
}

#[test]
fn a_cluster_outlives_a_broker() {
    let kafka = Kafka::cluster(3);
    let topic = kafka.topic("replicated", 1);
    kafka.produce(&topic, ["before"]);
    let leader = kafka.partitions(&topic)[0].leader.expect("a leader");

    kafka.kill_broker(leader);
    wait_until("two replicas in sync", PATIENCE, || kafka.partitions(&topic)[0].in_sync.len() == 2);
    kafka.produce(&topic, ["after"]);
    kafka.start_broker(leader);
    wait_until("three replicas in sync", PATIENCE, || kafka.partitions(&topic)[0].in_sync.len() == 3);
    kafka.stop_broker(leader % 3 + 1);
    assert_eq!(texts(&kafka.read(&topic)), ["before", "after"]);
}

#[test]
fn a_prepared_transaction_outlives_a_crash() {
    let postgres = Postgres::start(2);
    postgres.sql("create table t (n int, note text)");
    postgres.sql("begin; insert into t values (7, null); prepare transaction 'p'");
    postgres.crash();
    assert!(postgres.try_sql("select 1").is_err());

    postgres.restart();
    assert_eq!(postgres.value("select count(*) from t"), "0");
    postgres.sql("commit prepared 'p'");
    assert_eq!(postgres.sql("select * from t"), [["7", "NULL"]]);
}

#[test]
fn a_pipeline_gets_only_the_boilerplate_that_it_lacks() {
    let kafka = Kafka::shared();
    let pipeline = Pipeline::new(kafka, "durability.min_insync_replicas = 2");
    let file: toml::Table = std::fs::read_to_string(pipeline.path()).unwrap().parse().unwrap();
    assert_eq!(file["name"].as_str(), Some(pipeline.name()));
    assert_eq!(file["kafka"]["brokers"].as_str(), Some(kafka.brokers()));
    assert_eq!(file["durability"]["min_insync_replicas"].as_integer(), Some(2));
}

/// Runs itself again as a process that starts a child, and kills that process with no warning.
#[test]
fn nothing_outlives_a_killed_test_process() {
    const ROLE: &str = "SEMEL_KIT_VICTIM";
    let dir = scratch_dir();
    if std::env::var_os(ROLE).is_some() {
        let mut child = Process::spawn(Command::new("sleep").arg("600"), &dir.path().join("log"));
        println!("\nstarted {} {}", child.id(), dir.path().display());
        child.wait(PATIENCE);
        return;
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["nothing_outlives_a_killed_test_process", "--nocapture"]).env(ROLE, "1");
    let mut victim = Process::spawn(&again, &dir.path().join("log"));
    let started = wait_for("the child", PATIENCE, || {
        Some(victim.log().split_once("\nstarted ")?.1.split_once('\n')?.0.to_owned())
    });
    let (child, folder) = started.split_once(' ').unwrap();
    let is_alive = || {
        let state = Command::new("ps").args(["-o", "stat=", "-p", child]).output().expect("running ps").stdout;
        state.trim_ascii().first().is_some_and(|&state| state != b'Z')
    };
    assert!(is_alive() && Path::new(folder).exists());

    victim.kill();
    wait_until("the child and its folder to go", PATIENCE, || !is_alive() && !Path::new(folder).exists());
}
