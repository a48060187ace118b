//! `semel topics plan` and `apply`.

use crate::kit::{Kafka, Pipeline, unique};

fn declaring(input: &str, source: &str, output: &str, topics: &str) -> Pipeline {
    let body = format!(
        "sources.in = {{ topic = '{input}'{source} }}
         sinks.out = {{ type = 'kafka', input = 'in', topic = '{output}' }}
         [topics]
         {topics}"
    );
    Pipeline::new(Kafka::shared(), &body)
}

fn topics(pipeline: &Pipeline, verb: &str, code: i32) -> String {
    let mut semel = pipeline.semel(&["topics", verb], &[], &[]);
    semel.expect_exit(code).stdout() + &semel.stderr()
}

#[test]
fn apply_makes_what_plan_shows_and_keeps_other_settings() {
    let (kafka, input, output) = (Kafka::shared(), unique("in"), unique("out"));
    kafka.create_topic(&input, 1, &[("segment.ms", "123456789"), ("retention.ms", "60000000")]);
    let declared = format!(
        "{input} = {{ partitions = 3, config = {{ retention.ms = 70000000, min.cleanable.dirty.ratio = '0.50' }} }}
         {output} = {{ partitions = 2, config.cleanup.policy = 'compact, delete' }}"
    );
    let pipeline = declaring(&input, "", &output, &declared);

    let plan = topics(&pipeline, "plan", 0);
    for line in [&format!("~ {input}"), "partitions 1 -> 3", "retention.ms 60000000 -> 70000000", "3 changes to make"] {
        assert!(plan.contains(line), "{line}\n{plan}");
    }
    assert!(plan.contains(&format!("+ {output}\n    create: partitions 2, replication factor 1")), "{plan}");
    assert_eq!((kafka.partitions(&input).len(), kafka.partitions(&output).len()), (1, 0));

    assert!(topics(&pipeline, "apply", 0).contains("3 changes made"));
    assert_eq!((kafka.partitions(&input).len(), kafka.partitions(&output).len()), (3, 2));
    let config = kafka.config(&input);
    assert_eq!((&*config["retention.ms"], &*config["segment.ms"]), ("70000000", "123456789"));
    assert!(topics(&pipeline, "apply", 0).contains("the cluster matches the file"));
}

#[test]
fn what_is_not_safe_is_refused_and_the_rest_is_applied() {
    let (kafka, output) = (Kafka::shared(), unique("out"));
    let (input, other) = (kafka.topic("in", 2), kafka.topic("other", 1));
    kafka.create_topic(&output, 3, &[("min.insync.replicas", "2")]);
    let declared = format!(
        "{input}.partitions = 4
         {output} = {{ partitions = 1, config.retention.ms = 70000000 }}
         {other}.replication_factor = 2"
    );
    let said = topics(&declaring(&input, ", partitioned_by = 'user'", &output, &declared), "apply", 3);
    for line in ["`partitioned_by` keeps state", "cannot take partitions away", "factor 1 -> 2", "made, 3 refused"] {
        assert!(said.contains(line), "{line}\n{said}");
    }
    assert_eq!((kafka.partitions(&input).len(), kafka.partitions(&output).len()), (2, 3));
    let config = kafka.config(&output);
    assert_eq!((&*config["retention.ms"], &*config["min.insync.replicas"]), ("70000000", "2"));

    let misspelt = format!("{output} = {{ partitions = 4, config.retension.ms = 1 }}");
    let said = topics(&declaring(&input, "", &output, &misspelt), "apply", 3);
    assert!(said.contains(&format!("changing the settings of topic {output}")), "{said}");
    assert_eq!(kafka.partitions(&output).len(), 3);
}
