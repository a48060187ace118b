//! The ACLs in the manual are enough, and a missing one is named.

use super::login;
use super::secured::{PASSWORD, Secured};
use crate::kit::{Pipeline, unique};

const MANUAL: &str = include_str!("../../../docs/security.md");

/// A pipeline with a shuffle, whose user has the ACLs of the manual's table less `left_out`. Also its two topics.
fn restricted(left_out: Option<(&str, &str, &str)>) -> (Pipeline, String, String) {
    let Secured { kafka, sasl_plain, .. } = Secured::get();
    let (user, input, output) = (unique("user"), kafka.topic("in", 1), unique("out"));
    let body = format!(
        "sources.in = {{ topic = '{input}' }}
         steps.once = {{ type = 'dedup', input = 'in', id = 'id', retention = '1h' }}
         sinks.out = {{ type = 'kafka', input = 'once', topic = '{output}' }}
         topics.{output} = {{ partitions = '${{WIDTH:-1}}', config.retention.ms = '${{WIDTH:-1}}00000000' }}
         runtime.workers = 1
         [kafka]
         brokers = '127.0.0.1:{sasl_plain}'
         {}",
        login("SCRAM-SHA-512", &user, PASSWORD)
    );
    let pipeline = Pipeline::new(kafka, &body);
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("| Resource")).skip(2);
    let mut grants = Vec::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let name = match cells[2] {
            "each source's" => input.clone(),
            "each sink's" | "each one under `[topics]`" => output.clone(),
            name => name.trim_matches('`').replace("NAME", pipeline.name()),
        };
        let operations = cells[3].split(", ").filter(|&operation| left_out != Some((operation, cells[1], cells[2])));
        grants.extend(operations.map(|operation| (operation, cells[1], name.clone())));
    }
    kafka.add_scram_user(&user, PASSWORD);
    kafka.allow(&user, grants.iter().map(|(operation, kind, name)| (*operation, *kind, name.as_str())));
    kafka.produce(&input, [r#"{"id":1}"#, r#"{"id":1}"#, "broken"]);
    (pipeline, input, output)
}

#[test]
fn the_acls_in_the_manual_are_enough_for_every_command() {
    let (kafka, (pipeline, input, output)) = (&Secured::get().kafka, restricted(None));
    let log = pipeline.run(&["--until-end"]).expect_exit(0).stderr();
    assert!(!log.contains("ACL"), "{log}");
    assert_eq!(kafka.read(&output).len(), 1);
    kafka.add_partitions(&input, 2);
    pipeline.semel(&["topics", "apply"], &[], &[("WIDTH", "2")]).expect_exit(0);
    pipeline.semel(&["check"], &["--connect"], &[]).expect_exit(0);
    pipeline.semel(&["dead-letters", "replay"], &[], &[]).expect_exit(0);
    pipeline.run(&["--until-end"]).expect_exit(0);
    assert_eq!(pipeline.semel(&["dead-letters", "list"], &[], &[]).expect_exit(0).stdout().lines().count(), 2);
    pipeline.semel(&["status"], &[], &[]).expect_exit(0);
    pipeline.semel(&["reset"], &["--to=earliest", "--yes"], &[]).expect_exit(0);
}

#[test]
fn a_missing_acl_stops_the_start() {
    for (left_out, cause) in [
        (("Read", "Topic", "each source's"), "topic in_"),
        (("Write", "Topic", "each sink's"), "out_"),
        (("Create", "Topic", "`NAME.*`"), "uthorization failed"),
        (("Read", "Group", "`NAME`"), "Group authorization failed"),
        (("Write", "TransactionalId", "`NAME.*`"), "Transactional Id authorization failed"),
    ] {
        let log = restricted(Some(left_out)).0.run(&[]).expect_exit(3).stderr();
        let error = log.split("error: ").nth(1).unwrap_or_default();
        assert!(error.contains(cause) && error.contains("ACL"), "{left_out:?}\n{log}");
    }
}
