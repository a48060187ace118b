//! Seeded random expressions, on semel and on real PostgreSQL. Every difference must be in the manual's list.
//!
//! `SEMEL_EXPRESSION_SEEDS=0..100` runs other seeds.

mod engines;
mod grammar;

use std::collections::{BTreeMap, BTreeSet};

use engines::{Answer, Engines};
use grammar::{Expression, Grammar, Rule};
use serde_json::Value;

const MANUAL: &str = include_str!("../../../docs/expressions.md");
/// Each round builds on the expressions on which both agreed, so a difference is found in its smallest form.
const ROUNDS: usize = 4;
const DRAWS_PER_RULE: usize = 3;
/// For a rule that has given only errors and NULL so far.
const DRAWS_PER_IDLE_RULE: usize = 60;

/// The text under a heading of the manual.
fn section(heading: &str) -> &'static str {
    MANUAL.split("\n## ").find(|section| section.starts_with(heading)).expect(heading)
}

/// The cells of each row in the tables of a section.
fn rows(heading: &str) -> impl Iterator<Item = Vec<String>> {
    let tables = section(heading).split("\n\n").filter(|block| block.starts_with('|'));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    rows.map(|row| row[2..row.len() - 2].split(" | ").map(|cell| cell.replace("\\|", "|")).collect())
}

#[test]
fn the_manual_s_differences_are_real() {
    let rows: Vec<_> = rows("Differences from PostgreSQL").collect();
    let examples: Vec<_> = rows.iter().map(|row| Expression::same(row[2].trim_matches('`'))).collect();
    let answers = Engines::new(&Grammar::read()).scalars(&examples);
    for (row, (ours, theirs)) in rows.iter().zip(answers) {
        assert_ne!(row[3], row[4], "{} is no difference", row[0]);
        let shown = |answer: &Answer| answer.as_ref().map_or("An error".to_owned(), |json| format!("`{json}`"));
        assert_eq!([shown(&ours), shown(&theirs)], row[3..], "{}: {ours:?} and {theirs:?}", row[0]);
    }
}

#[test]
fn random_expressions_give_postgresql_s_answers() {
    let grammar = Grammar::read();
    let listed: BTreeSet<_> = rows("Differences from PostgreSQL").map(|row| row[0].clone()).collect();
    let unlisted: Vec<_> = grammar.differences().filter(|name| !listed.contains(*name)).collect();
    assert!(unlisted.is_empty(), "the grammar allows for differences that the manual does not list: {unlisted:?}");

    let seeds = std::env::var("SEMEL_EXPRESSION_SEEDS").unwrap_or("0..2".into());
    let [first, end] = <[&str; 2]>::from(seeds.split_once("..").expect("FIRST..END")).map(|seed| seed.parse().unwrap());
    let engines = Engines::new(&grammar);
    let (mut unexplained, mut proven, mut count) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new(), 0);
    for seed in first..end {
        let (mut random, mut pools) = (fastrand::Rng::with_seed(seed), grammar.leaves.clone());
        for round in 0..=ROUNDS {
            // Aggregates come last, since nothing is built on them.
            let rules = grammar.rules.iter().filter(|rule| (rule.kind == "aggregate") == (round == ROUNDS));
            let is_idle = |rule: &Rule| (1..ROUNDS).contains(&round) && !proven.contains(&rule.semel);
            let draws =
                rules.flat_map(|rule| vec![rule; if is_idle(rule) { DRAWS_PER_IDLE_RULE } else { DRAWS_PER_RULE }]);
            let (rules, drawn): (Vec<_>, Vec<_>) =
                draws.filter_map(|rule| Some((rule, grammar.draw(rule, &pools, &mut random)?))).unzip();
            let answers = match round {
                ROUNDS => engines.aggregates(&drawn, &grammar.shuffled_records(&mut random)),
                _ => engines.scalars(&drawn),
            };
            count += drawn.len();
            for ((rule, expression), (ours, theirs)) in rules.into_iter().zip(drawn).zip(answers) {
                if !agree(&grammar, rule, &ours, &theirs) {
                    let Expression { semel, postgres } = grammar.with_values(&expression);
                    let found = format!(
                        "  seed {seed}: {semel}\n    as {postgres}\n    semel {ours:?}\n    PostgreSQL {theirs:?}\n"
                    );
                    unexplained.entry(&rule.semel).or_default().push(found);
                } else if let (Ok(ours), Ok(theirs)) = (ours, theirs) {
                    proven.extend((ours != "null").then_some(&rule.semel));
                    // NULL spreads and long values multiply, so few of either are built on.
                    if ours == theirs && ours.len() < 100 && (ours != "null" || random.u8(..8) == 0) {
                        pools.entry(rule.kind.clone()).or_default().push(expression);
                    }
                }
            }
        }
    }
    let report = unexplained.iter().map(|(rule, found)| {
        let shortest = found.iter().min_by_key(|found| found.len()).unwrap();
        format!("{rule}, {} times, such as:\n{shortest}", found.len())
    });
    assert!(unexplained.is_empty(), "\n{}", report.collect::<String>());
    let idle: Vec<_> = grammar.rules.iter().map(|rule| &rule.semel).filter(|rule| !proven.contains(rule)).collect();
    assert!(idle.is_empty(), "these rules never gave a value on both sides: {idle:?}");
    println!("{count} expressions from {} rules", grammar.rules.len());
}

fn agree(grammar: &Grammar, rule: &Rule, ours: &Answer, theirs: &Answer) -> bool {
    let allows = |name: &str| rule.differences.iter().any(|allowed| allowed == name);
    match (ours, theirs) {
        (Ok(ours), Ok(theirs)) if ours == theirs => true,
        (Ok(ours), Ok(theirs)) if allows("JSON text") && ours.starts_with('"') => {
            let inner = |text: &str| serde_json::from_str::<Value>(&serde_json::from_str::<String>(text).ok()?).ok();
            inner(ours).is_some_and(|ours| Some(ours) == inner(theirs))
        }
        (Ok(ours), Ok(theirs)) => {
            let Some((our_number, their_number)) = ours.parse::<f64>().ok().zip(theirs.parse::<f64>().ok()) else {
                return false;
            };
            let is_near = |absolute: f64| (our_number - their_number).abs() <= their_number.abs() * 1e-13 + absolute;
            let trimmed = |number: &str| match number.contains('.') {
                true => number.trim_end_matches('0').trim_end_matches('.').to_owned(),
                false => number.to_owned(),
            };
            (allows("Trailing zeros") && trimmed(ours) == trimmed(theirs))
                || (allows("Floating point") && is_near(1e-15))
                || (allows("Quotients") && is_near(1e-38))
                || (allows("Digits") && theirs.bytes().filter(u8::is_ascii_digit).count() > 38 && is_near(1e-38))
        }
        // SQLSTATE class 42 means that the rule is no valid SQL, which would prove nothing.
        (Err(_), Err(theirs)) => !theirs.starts_with("42"),
        (Err(error), Ok(_)) => grammar.excuses("semel", error, rule),
        (Ok(_), Err(error)) => grammar.excuses("postgres", error, rule),
    }
}

/// A unit test holds the manual's tables to the tables of functions in the code.
#[test]
fn the_grammar_has_every_operator_cast_and_function_that_postgresql_has() {
    let rules: String = Grammar::read().written().map(|text| format!(" {text} ")).collect();
    let quoted = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
    let named = |heading| rows(heading).flat_map(|row| quoted(&row[0])).collect::<Vec<_>>();
    let before_parenthesis = |name: &String| name.split('(').next().unwrap().to_owned();

    let syntax = ["coalesce", "nullif", "greatest", "least", "trim"].map(String::from);
    let theirs = [&crate::kit::Postgres::shared().sql("select proname from pg_proc").concat()[..], &syntax].concat();
    let functions = ["Functions", "Aggregates"].into_iter().flat_map(named).map(|name| before_parenthesis(&name));
    let functions: Vec<_> = functions.filter(|name| theirs.contains(name)).map(|name| format!(" {name}(")).collect();
    assert!(functions.len() > 100, "only {functions:?} were found");
    let casts = named("Casts").into_iter().map(|name| format!("::{}", before_parenthesis(&name)));
    let operators = named("Operators").into_iter().map(|name| name.rsplit("] ").next().unwrap().to_owned());
    let operators = operators.map(|name| if name == "::" { name } else { format!(" {name} ") });
    let missing: Vec<_> =
        functions.into_iter().chain(casts).chain(operators).filter(|name| !rules.contains(name)).collect();
    assert_eq!(missing, [""; 0]);
}
