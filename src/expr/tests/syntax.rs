use sqlparser::keywords::ALL_KEYWORDS;

use super::{SAMPLE, cases, check, check_all, functions, holding, operators, outcome};
use crate::expr::Expr;
use crate::expr::aggregate::{Aggregates, NAMES};
use crate::expr::functions::{find, hints};
use crate::format::fields::Fields;

fn compile(text: &str) -> Expr {
    Expr::compile(text, &mut Fields::default()).unwrap()
}

#[test]
fn sql_words_are_field_names() {
    let reserved =
        ["null", "true", "false", "not", "current_date", "current_time", "current_timestamp", "localtimestamp"];
    let words =
        ALL_KEYWORDS.iter().map(|word| word.to_lowercase()).chain(["@timestamp".to_owned(), "größe".to_owned()]);
    for word in words.filter(|word| !reserved.contains(&word.as_str()) && !word.contains('-')) {
        let table = "W => 2
            1<W AND W IS NOT NULL AND W IN (W) AND W BETWEEN W AND W AND W NOT IN (1) => true
            CASE WHEN W = 2 THEN W - 1 ELSE W END => 1
            coalesce(W, 0) + x.W + CAST(W AS int) + W::int + (W) => 11";
        let record = format!(r#"{{"{word}":2,"x":{{"{word}":3}}}}"#);
        let table = table.replace("WHEN", "when").replace("BETWEEN", "between").replace('W', &word);
        check_all(&holding(&record), cases(&table));
    }
}

#[test]
fn mistakes_are_refused_with_a_fix() {
    check(
        "/* nothing */ => refused: empty
        n + => refused: found the end
        n n => refused: expected an operator
        'open => refused: single quotes
        n = 1; DROP TABLE x => refused: found ;
        lowr(s) => refused: did you mean lower()
        summ(n) => refused: did you mean sum()
        lower(s, s) => refused: write lower(text)
        kafka_header() => refused: write kafka_header(name)
        s.lower() => refused: lower(name)
        now() => refused: same result
        random() => refused: same result
        CURRENT_TIMESTAMP => refused: event_time()
        sum(n) => refused: aggregate function
        lower(DISTINCT s) => refused: not an aggregate
        count(*) OVER () => refused: trailing
        n AS m => refused: cannot be named
        t && t => refused: write AND
        (1, 2) => refused: ARRAY
        arr[1:2:1] => refused: stride
        transform(arr, n) => refused: write transform(array, x -> value)
        lower(x=>s) => refused: plain values
        (SELECT 1) => refused: cannot be read
        n == 7 => true
        N => null",
    );
}

#[test]
fn the_functions_of_other_dialects_get_a_hint() {
    check(
        "IF(t, 1, 2) => refused: CASE WHEN
        JSON_VALUE(s, '$.a' RETURNING INT) => refused: write a path
        DATE_FORMAT(iso, 'yyyy-MM-dd') => refused: to_char(
        TIMESTAMPDIFF(SECOND, iso, iso) => refused: extract(epoch
        ROW_NUMBER() OVER (PARTITION BY n ORDER BY ms DESC) = 1 => refused: dedup step
        sum(abs(n)) FILTER (WHERE t) OVER (ORDER BY ms ROWS 3 PRECEDING) => refused: sum() OVER
        collect_list(n) => refused: array_agg(x)
        max_by(s, n) => refused: put it under `aggregate`
        LATEST_BY_OFFSET(n) => refused: last(x)
        sinh(n) => refused: has no such function
        array_lenght(arr) => refused: did you mean array_length()
        array_reverse(arr) => refused: has no such function
        foo(n) => refused: has no such function",
    );
    let exists = |name: &str| find(name).is_ok() || NAMES.contains(&name);
    for (names, hint) in hints::HINTS {
        assert_eq!(names.split(' ').find(|name| exists(name)), None, "a function that exists needs no hint");
        for before in hint.split('(').rev().skip(1) {
            let name = before.rsplit(|next: char| !next.is_alphanumeric() && next != '_').next().unwrap();
            let is_syntax = ["", "CAST", "TRY_CAST", "extract", "position"].contains(&name);
            assert!(is_syntax || exists(name), "the hint for {names} names {name}()");
        }
    }
}

#[test]
fn names_paths_and_roots() {
    for (text, name, path, roots) in [
        ("a", Some("a"), Some("a"), "a"),
        ("user.\"b c\".end", Some("end"), Some("user/b c/end"), "user"),
        ("a[0].b", Some("b"), None, "a"),
        ("a[i]", None, None, "a,i"),
        ("kafka_key().id", Some("id"), None, ""),
        ("lower(b) || a || b as From", Some("From"), None, "b,a"),
        ("CAST(a AS int) AS \"x y\"", Some("x y"), None, "a"),
        ("CAST(a AS int)", None, None, "a"),
    ] {
        let (found, expr) = Expr::compile_named(text, &mut Fields::default()).unwrap();
        assert_eq!(found.as_deref(), name, "{text}");
        assert_eq!(expr.as_path().map(|path| path.join("/")).as_deref(), path, "{text}");
        assert_eq!((expr.roots().join(",").as_str(), expr.text()), (roots, text));
    }
}

#[test]
fn canonical_text_is_fixed() {
    for (spellings, canonical) in [
        (["a.b[0]+1.50*-c", "( \"a\".b [0] ) + (1.50 * - c)"], r#"+(index("a"."b",0),*(1.50,-("c")))"#),
        (["a!='it''s' and not b", "a <> 'it''s' AND NOT (b)"], r#"and(<>("a",'it''s'),not("b"))"#),
        (["a::timestamp at time zone 'UTC'", "timezone('UTC', a)"], r#"timezone('UTC',"a")"#),
        (["CEILING(a::int4)", "ceil(cast(a as INTEGER))"], r#"ceil(cast<integer>("a"))"#),
        (
            ["a not like 'x' or a in (1+1)", "NOT a LIKE 'x' OR a IN (1 + 1)"],
            r#"or(not(LIKE("a",'x')),in("a",+(1,1)))"#,
        ),
        (
            ["case when a is null then 1 end", "CASE WHEN a IS NULL THEN 1 ELSE NULL END"],
            r#"case(is_null("a"),1,null)"#,
        ),
    ] {
        assert_eq!(spellings.map(|text| compile(text).canonical()), [canonical; 2]);
    }
}

/// Test threads have 2 MiB of stack, and frames are at their largest in a debug build.
#[test]
fn no_depth_overflows_the_stack() {
    let shapes = [
        ("(", ")"),
        ("abs(", ")"),
        ("- ", ""),
        ("NOT ", ""),
        ("ARRAY[", "]"),
        ("CAST(", " AS int)"),
        ("arr[", "]"),
        ("CASE WHEN t THEN ", " END"),
        ("position('a' IN ", ")"),
        ("trim(", ")"),
        ("substring(", ", 1)"),
        ("extract(day FROM ", ")"),
        ("n IN (", ")"),
        ("o.f(", ")"),
        ("n = ANY(", ")"),
        ("n IS DISTINCT FROM ", ""),
        ("", " + n"),
        ("", " || s"),
        ("", ".a"),
        ("", "[0]"),
        ("", "::int"),
        ("", " IS NULL"),
        ("", " -> 'a'"),
    ];
    for (before, after) in shapes {
        for depth in [10, 19, 41, 63, 120, 900, 1999, 5000] {
            let text = format!("{}n{}", before.repeat(depth), after.repeat(depth));
            let refused = outcome(&text, &holding(SAMPLE)).starts_with("refused");
            assert!(refused || depth < 900, "{before}n{after} at {depth}");
            assert!(!refused || depth > 19 || ["o.f(", "n = ANY("].contains(&before), "{before}n{after} at {depth}");
            // Left open, so that the parser tries every other reading before it gives up.
            assert!(outcome(&format!("{}+", before.repeat(depth)), &holding(SAMPLE)).starts_with("refused"));
        }
    }
    for suffix in ["[]".repeat(1900), "[]".repeat(20_000)] {
        assert!(outcome(&format!("n::int{suffix}"), &holding(SAMPLE)).starts_with("refused"));
    }
    assert!(outcome(&format!("n::{}int", "ARRAY<".repeat(900)), &holding(SAMPLE)).starts_with("refused"));
    check(&format!("{}n = 7 => true", "n = 0 OR ".repeat(900)));
    check(&format!("n IN ({}7) => true", "-1, ".repeat(20_000)));
}

#[test]
fn mangled_expressions_never_panic() {
    let tables =
        [operators::ARITHMETIC, operators::LOGIC, operators::TEXT_AND_JSON, operators::TIMES, operators::CASTS];
    let tables = tables.into_iter().chain([
        functions::TEXT,
        functions::NUMBERS,
        functions::TIMES,
        functions::JSON_AND_ENCODINGS,
    ]);
    let mut seeds: Vec<_> = tables.flat_map(cases).map(|(text, _)| text).collect();
    seeds.extend(["count(DISTINCT n) FILTER (WHERE t)", "sum(n) / count(*)", "approx_percentile(n, 0.5)"].repeat(20));
    let mut random = fastrand::Rng::with_seed(3);
    let mut evaluated = 0;
    for _ in 0..6_000 {
        let mut pick = || seeds[random.usize(..seeds.len())].split_inclusive([' ', '(', ')', '\'']).collect::<Vec<_>>();
        let (mut pieces, donor) = (pick(), pick());
        let at = random.usize(..pieces.len());
        let replaced = at..at + random.usize(..2);
        pieces.splice(replaced, donor.into_iter().skip(random.usize(..4)).take(random.usize(..3)));
        let text = pieces.concat();
        evaluated += usize::from(!outcome(&text, &holding(SAMPLE)).starts_with("refused"));
        let mut aggregates = Aggregates::default();
        if aggregates.push("x", &text, &mut Fields::default()).is_ok() {
            let mut columns = 0;
            let finished = aggregates.finish(&aggregates.start(), &aggregates.start_sets(), |_, _| columns += 1);
            assert_eq!(columns, usize::from(finished.is_ok()), "{text}");
        }
    }
    assert!(evaluated > 600, "only {evaluated} compiled, so evaluation was hardly tried");
}
