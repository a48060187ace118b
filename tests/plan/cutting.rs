//! Where stages are cut, and when a step runs in place.

use super::{from_text, pipeline};
use semel::plan::{Edge, Plan, Role, Side, explain};

const COUNT: &str = "aggregate = { n = 'count(*)' }";

/// A line for each stage: its topic, the stages that write to it, and its nodes. After `>` come a node's readers,
/// and after `~` the readers of its late records; `r` marks a join's right side.
fn sketch(plan: &Plan) -> Vec<String> {
    let edges = |mark: &str, edges: &[Edge]| -> String {
        edges
            .iter()
            .map(|edge| format!("{mark}{}{}", edge.to, if edge.side == Side::Right { "r" } else { "" }))
            .collect()
    };
    let stages = plan.stages.iter().map(|stage| {
        let nodes = stage.nodes.iter().map(|node| {
            let role = match node.role {
                Role::Source(source) => plan.sources[source].name.clone(),
                Role::Step(step) => plan.steps[step].name.clone(),
                Role::Send(step, to) => format!("send({},{to})", plan.steps[step].name),
                Role::Receive(step) => format!("receive({})", plan.steps[step].name),
                Role::Sink(sink) => plan.sinks[sink].name.clone(),
                other => format!("{other:?}"),
            };
            role + &edges(">", &node.out) + &edges("~", &node.late)
        });
        format!("{} {:?}: {}", stage.topic, stage.upstream, nodes.collect::<Vec<_>>().join(" "))
    });
    stages.collect()
}

#[test]
fn stages() {
    let sources = "[sources.a]; topic = 'in'; [sources.b]; topic = 'in2'";
    let filter = "type = 'filter'; where = 'x'";
    let window = format!("type = 'window'; size = '1m'; {COUNT}");
    let join = "type = 'join'; left_on = 'k'; right_on = 'k'; after = '1s'";
    let cases: [(String, &[&str]); 7] = [
        (format!("{sources}; [steps.s]; {filter}; input = ['b', 'a']"), &["in []: a>1 s>2 out", "in2 []: b>1 s>2 out"]),
        (
            format!("[steps.s]; {window}; input = 'w'; [steps.w]; {window}; input = 'a'"),
            &["in []: a>1 send(w,1)", "p.w.shuffle [0]: receive(w)>1 send(s,2)", "p.s.shuffle [1]: receive(s)>1 out"],
        ),
        (
            format!("{sources}; [steps.w]; {window}; input = ['a', 'b']; [steps.s]; {filter}; input = ['w', 'w.late']"),
            &[
                "in []: a>1 send(w,2)~2 s>3 out",
                "in2 []: b>1 send(w,2)~2 s>3 out",
                "p.w.shuffle [0, 1]: receive(w)>1 s>2 out",
            ],
        ),
        (
            format!("{sources}; [steps.s]; {join}; left = 'b'; right = 'a'"),
            &["in []: a>1r send(s,2)", "in2 []: b>1 send(s,2)", "p.s.shuffle [0, 1]: receive(s)>1 out"],
        ),
        (
            format!("[steps.f]; {filter}; input = 'a'; [steps.s]; {join}; left = 'a'; right = 'f'"),
            &["in []: a>1>2 f>2r send(s,1)", "p.s.shuffle [0]: receive(s)>1 out"],
        ),
        (
            format!("{sources}; [steps.s]; type = 'lookup'; input = 'a'; table = 'b'; on = 'k'; as = 'x'"),
            &["in []: a>1 s>2 out", "in2 []: b"],
        ),
        (
            format!(
                "[sources.a]; topic = 'in'; partitioned_by = 'k'; [steps.s]; {window}; input = 'a'; group_by = 'k'; \
                 [sinks.late]; type = 'kafka'; input = 's.late'; topic = 'l'"
            ),
            &["in []: a>1 s>3~2 late out"],
        ),
    ];
    for (lines, wanted) in cases {
        assert_eq!(sketch(&from_text(&pipeline(&lines))), wanted, "{lines}");
    }
}

fn runs_in_place(lines: &str) -> bool {
    let plan = from_text(&pipeline(lines));
    let step = plan.steps.iter().position(|step| step.name == "s").unwrap();
    plan.stages[0].nodes.iter().any(|node| node.role == Role::Step(step))
}

#[test]
fn in_place_needs_the_expression_to_survive_the_steps_between() {
    let cases = [
        ("k", "type = 'filter'; where = 'x'", true),
        ("k", "type = 'map'; set = { j = 'k' }; drop = ['x']", true),
        ("k", "type = 'map'; set = { k = 'j' }", false),
        ("u.id", "type = 'map'; drop = ['u.name']", false),
        ("u.id", "type = 'map'; set = { u.name = 'j' }", false),
        ("u.id", "type = 'map'; select = { u = 'u' }", true),
        ("k", "type = 'map'; select = { k = 'j' }", false),
        ("k", "type = 'map'; select = { k = 'k' }; set = { k = 'j' }", false),
        ("k || j", "type = 'map'; select = { k = 'k', j = 'x' }", false),
        ("k", "type = 'map'; value = 'payload'", false),
        ("kafka_key()", "type = 'map'; value = 'payload'", true),
        ("md5(KAFKA_VALUE())", "type = 'map'; set = { j = '1' }", false),
        ("k", "type = 'explode'; array = 'xs'; as = 'x'", true),
        ("k", "type = 'explode'; array = 'xs'; as = 'k'", false),
        ("u.id", "type = 'explode'; array = 'u.xs'; as = 'x'", false),
        ("k", "type = 'lookup'; table = 'a'; on = 'k'; as = 'x'", true),
        ("k", "type = 'lookup'; table = 'a'; on = 'k'; as = 'k.x'", false),
        ("k", "type = 'dedup'; id = ['j', 'k']; retention = '1h'", true),
        ("k", "type = 'dedup'; id = 'j'; retention = '1h'", false),
        ("k", "type = 'trailing'; size = '1m'; group_by = 'k'; aggregate.n = 'count(*)'", true),
        ("k", "type = 'trailing'; size = '1m'; group_by = 'k AS j'; aggregate.k = 'count(*)'", false),
        ("k", "type = 'window'; size = '1m'; group_by = 'k'; aggregate.n = 'count(*)'", true),
        ("k", "type = 'window'; size = '1m'; group_by = ['k AS j', 'j AS k']; aggregate.n = 'count(*)'", false),
        ("u.id", "type = 'window'; gap = '1m'; group_by = ['u.id', 'x AS u']; aggregate.n = 'count(*)'", false),
        ("kafka_key()", "type = 'aggregate'; group_by = 'kafka_key() AS k'; aggregate.n = 'count(*)'", false),
    ];
    for (key, between, wanted) in cases {
        let lines = format!(
            "[sources.a]; topic = 'in'; partitioned_by = '{key}'; [steps.m]; input = 'a'; {between}; \
             [steps.s]; type = 'dedup'; input = 'm'; id = '{key}'; retention = '1h'"
        );
        assert_eq!(runs_in_place(&lines), wanted, "{key} through {between}");
    }
}

#[test]
fn in_place_needs_one_input_from_one_source_and_the_expression_in_the_key() {
    let around = "[sources.a]; topic = 'in'; partitioned_by = 'lower(k)'; \
        [sources.b]; topic = 'in2'; partitioned_by = 'lower(k)'; \
        [steps.f]; type = 'filter'; where = 'x'; input = 'a'; \
        [steps.changed]; type = 'map'; set.k = 'j'; input = 'a'; \
        [steps.same]; type = 'filter'; where = 'x'; input = ['a', 'f']; \
        [steps.mixed]; type = 'filter'; where = 'x'; input = ['a', 'changed']; \
        [steps.both]; type = 'filter'; where = 'x'; input = ['a', 'b']";
    for (input, group_by, wanted) in [
        ("'a'", "['j', 'LOWER( k ) AS x']", true),
        ("'a'", "['k']", false),
        ("'a'", "[]", false),
        ("['a', 'f']", "'lower(k) AS x'", false),
        ("'same'", "'lower(k) AS x'", true),
        ("'mixed'", "'lower(k) AS x'", false),
        ("'both'", "'lower(k) AS x'", false),
    ] {
        let lines = format!("{around}; [steps.s]; type = 'aggregate'; {COUNT}; input = {input}; group_by = {group_by}");
        assert_eq!(runs_in_place(&lines), wanted, "{input} by {group_by}");
    }
}

#[test]
fn peers_are_the_sources_that_meet_in_a_stateful_step() {
    let plan = from_text(&pipeline(&format!(
        "[sources.a]; topic = 'a'; [sources.b]; topic = 'b'; [sources.c]; topic = 'c'; [sources.d]; topic = 'd'; \
         [steps.l]; type = 'lookup'; input = ['a', 'b']; table = 'd'; on = 'k'; as = 'x'; \
         [steps.s]; type = 'aggregate'; input = 'l'; {COUNT}; \
         [steps.t]; type = 'aggregate'; input = ['b', 'c']; {COUNT}"
    )));
    let peers: Vec<_> = plan.sources.iter().map(|source| source.peers.clone()).collect();
    assert_eq!(peers, [vec![0, 1], vec![0, 1, 2], vec![1, 2], vec![]]);
}

#[test]
fn a_chain_as_long_as_a_file_allows_does_not_overflow_the_stack() {
    let link = |n: usize| format!("[steps.s{n}]; type = 'filter'; where = 'x'; input = 's{}'; ", n + 1);
    let chain: String = (0..15_000).map(link).collect();
    let plan = from_text(&pipeline(&chain.replace("[steps.s0]", "[steps.s]").replace("'s15000'", "'a'")));
    assert_eq!(plan.stages[0].nodes.len(), 15_002);
}

#[test]
fn explain_names_stages_shuffles_and_topics() {
    let plan = from_text(&pipeline(&format!(
        "[sources.a]; topic = 'in'; partitioned_by = 'id'; \
         [steps.once]; type = 'dedup'; input = 'a'; id = 'id'; retention = '1h'; \
         [steps.s]; type = 'window'; input = 'once'; size = '1m'; group_by = ['page', 'site']; {COUNT}; \
         [sinks.late]; type = 'kafka'; input = 's.late'; topic = 'l'; acks = 1"
    )));
    let wanted = "\
Pipeline p: 2 stages, 1 shuffle

Stage 1: a, reading in
  a          source
               partitioned_by: id
               -> once
  once       dedup, in place: no shuffle
               id: id
               retention: 1h
               -> s
  s          shuffle to stage 2, by page, site
               late -> sink late
  sink late  kafka topic l, outside the transaction

Stage 2: s, reading p.s.shuffle
  s         window
              size: 1m
              group_by: page, site
              aggregate: { n = count(*) }
              -> sink out
  sink out  kafka topic out, exactly once

What timing can change
  a     which records are late after a partition was idle
  a     which records are set aside by the clock, if a Kafka timestamp is in the future
  once  which of two unlike copies is kept

Internal topics
  p.a.state      checkpoints and state of stage 1
  p.s.shuffle    records on their way to stage 2
  p.s.state      checkpoints and state of stage 2
  p.control      what all instances share
  p.dead-letter  bad and late records
";
    assert_eq!(explain(&plan), wanted);
}
