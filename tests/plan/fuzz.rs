//! Damaged files give a sound plan or a reason, and never a panic.

use fastrand::Rng;

use super::{EVERYTHING, compile_with};
use semel::plan::{Plan, Purpose, Role, explain};

const VALUES: &[&str] = &[
    "''",
    "0",
    "-1",
    "1e400",
    "nan",
    "99999999999999999999999999999999999999999",
    "true",
    "[]",
    "[[]]",
    "{}",
    "{ a = {} }",
    "{ '' = '' }",
    "1979-05-27",
    "07:32:00",
    "'${X}'",
    "'${'",
    "'${file:}'",
    "'é\u{301}'",
    "'1ms'",
    "'0s'",
    "'365000d'",
    "'-9223372036854775808ms'",
    "'99999999999999999999999999TiB'",
    "'.late'",
    "'once'",
    "'once.late'",
    "'hops'",
    "'people'",
    "['orders', 'people']",
    "['visits.late', 'bare']",
    "'id'",
    "'count(*)'",
    "'never'",
];

fn mutate(rng: &mut Rng) -> Vec<u8> {
    let mut lines: Vec<String> = EVERYTHING.lines().map(str::to_owned).collect();
    for _ in 0..rng.usize(1..4) {
        let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
        let key = lines[at].split(" = ").next().unwrap().to_owned();
        match rng.u8(..6) {
            0 => lines[at].clear(),
            1 => lines.swap(at, other),
            2 => lines[at] = format!("{key} = {}", lines[other].split_once(" = ").map_or("1", |(_, value)| value)),
            _ if key != lines[at] => lines[at] = format!("{key} = {}", rng.choice(VALUES).unwrap()),
            _ => {}
        }
    }
    let mut bytes = lines.join("\n").into_bytes();
    let at = rng.usize(..bytes.len());
    match rng.u8(..12) {
        0 => bytes.truncate(at),
        1 => bytes[at] = rng.u8(..),
        2 => drop(bytes.remove(at)),
        _ => {}
    }
    bytes
}

/// What the engine takes on trust.
fn is_sound(plan: &Plan) -> bool {
    plan.stages.iter().enumerate().all(|(id, stage)| {
        let nodes_are_sound = stage.nodes.iter().enumerate().all(|(at, node)| {
            let forward = node.out.iter().chain(&node.late).all(|edge| at < edge.to && edge.to < stage.nodes.len());
            forward
                && match node.role {
                    Role::Send(step, to) => {
                        let next = &plan.stages[to];
                        let is_upstream = next.upstream.contains(&id) || next.table_upstream.contains(&id);
                        node.out.is_empty() && is_upstream && next.nodes[0].role == Role::Receive(step)
                    }
                    Role::Enqueue(sink, to) => {
                        plan.stages[to].upstream.contains(&id) && plan.stages[to].nodes[0].role == Role::Deliver(sink)
                    }
                    Role::Source(_) | Role::Deliver(_) => at == 0 && node.late.is_empty(),
                    Role::Receive(_) => at == 0,
                    _ => at > 0,
                }
        });
        nodes_are_sound && stage.upstream.iter().all(|&upstream| upstream < id)
    })
}

#[test]
fn damaged_files() {
    let mut plans = 0;
    for seed in 0..600 {
        let bytes = mutate(&mut Rng::with_seed(seed));
        let purpose = if seed % 2 == 0 { Purpose::Connect } else { Purpose::Offline };
        let compiled = std::panic::catch_unwind(|| compile_with(&bytes, &[], purpose));
        let compiled = compiled.unwrap_or_else(|_| panic!("seed {seed}"));
        assert_eq!(compiled.plan.is_none(), compiled.problems.iter().any(|problem| problem.is_error()), "seed {seed}");
        let lines = 1..=bytes.split(|&byte| byte == b'\n').count();
        for problem in &compiled.problems {
            assert!(lines.contains(&problem.line) && !problem.fix.is_empty(), "seed {seed}: {problem}");
        }
        if let Some(plan) = compiled.plan {
            assert!(is_sound(&plan), "seed {seed}: {}", explain(&plan));
            assert!(explain(&plan).contains(&plan.control_topic), "seed {seed}");
            plans += 1;
        }
    }
    assert!((50..1450).contains(&plans), "{plans} of the files compiled, so one side is hardly tested");
}
