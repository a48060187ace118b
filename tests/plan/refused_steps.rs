//! Each way that a step, or the graph of them, can be wrong gives one error, at its line, with a fix.

use super::assert_refused;

const COUNT: &str = "aggregate = { n = 'count(*)' }";

fn step(kind: &str, keys: &str) -> String {
    format!("[steps.s]; type = '{kind}'; input = 'a'; {keys}")
}

/// A step whose header is the line at fault.
fn whole_step(kind: &str, keys: &str) -> String {
    step(kind, keys).replace("[steps.s]", "[steps.s] #!")
}

fn window(keys: &str) -> String {
    step("window", &format!("{COUNT}; {keys}"))
}

fn filter(name: &str, input: &str) -> String {
    format!("[steps.{name}]; type = 'filter'; where = 'x'; input = {input}")
}

fn join(keys: &str) -> String {
    format!("[sources.b]; topic = 'b'; [steps.s]; type = 'join'; left = 'a'; left_on = 'k'; {keys}")
}

#[test]
fn types_and_keys() {
    assert_refused(&[
        (
            "[steps.s]; type = 'fliter' #!; input = 'a'; where = 'x'".into(),
            "unknown step type \"fliter\"",
            "\"filter\"?",
        ),
        ("[steps.s]; type = 'sort' #!; input = 'a'".into(), "steps.s.type: unknown step type", "\"join\" or \"top\""),
        ("[steps.s] #!; input = 'a'".into(), "steps.s: \"type\" is missing", "add type = \"filter\""),
        ("[steps.s]; Type = 'map' #!; input = 'a'".into(), "unknown key \"Type\"", "\"type\"?"),
        ("[[steps]] #!; type = 'map'".into(), "each of the steps needs a name", "[steps.NAME]"),
        (step("filter", "wher = 'x' #!"), "steps.s.wher: unknown key \"wher\" in a filter step", "\"where\"?"),
        (step("filter", "where = 'x'; late = 'drop' #!"), "unknown key \"late\"", "remove it"),
        (whole_step("filter", ""), "\"where\" is missing", "where = "),
        (step("filter", "where = ['x'] #!"), "found a list", "single value"),
        (step("filter", "where = 'x >' #!"), "steps.s.where: ", ""),
        (step("filter", "where = 'lowr(x)' #!"), "lowr", "lower"),
    ]);
}

#[test]
fn stateless_steps() {
    assert_refused(&[
        (whole_step("map", ""), "changes nothing", "select, value, set, drop or event_time"),
        (step("map", "drop = 'x'; out_of_orderness = '1m' #!"), "no effect without event_time", "add event_time"),
        (step("map", "select = { at = 't' }; event_time = 't' #!"), "has the field \"t\"", "\"at\""),
        (
            "[steps.once]; type = 'dedup'; input = 'a'; id = 'id'; retention = '1h'; \
             [steps.s]; type = 'map'; input = 'once'; event_time = 't' #!"
                .into(),
            "cannot follow the shuffle of steps.once",
            "move this step before steps.once",
        ),
        (step("map", "select = { a = 'a' }; value = 'b' #!"), "cannot go with select", "keep one"),
        (step("map", "select = {} #!"), "no field is selected", "select = {"),
        (step("map", "select = ['a'] #!"), "expected a table, found a list", "[steps.s.select]"),
        (step("map", "[steps.s.set]; a = '1'; 'a.b' = '2' #!"), "\"a.b\" clashes with \"a\"", "only once"),
        (step("map", "[steps.s.set]; a.b.c = '1'; 'a.b' = '2' #!"), "\"a.b\" clashes with \"a.b.c\"", "only once"),
        (step("map", "[steps.s.set]; a.b = '1'; 'a.b' = '2' #!"), "given twice", "remove one"),
        (step("map", "set = { 'a..b' = '1' } #!"), "a part of it is empty", "dots between"),
        (step("map", "drop = [; 'a',; 'b[0]', #!; ]"), "element of an array", "double quotes"),
        (step("map", "drop = '\"a' #!"), "quote is not closed", "double quotes"),
        (step("map", &format!("drop = 'a{}' #!", ".a".repeat(64))), "more than 64 parts", "write a name"),
        (whole_step("explode", "array = 'items'"), "\"as\" is missing", "as = "),
        (step("lookup", "on = 'k'; as = 'x'; table = 'b' #!"), "no source or step is named \"b\"", "use \"a\""),
        (
            whole_step("lookup", &format!("on = 'k'; as = 'x'; table = 'f'; {}", filter("f", "'a'"))),
            "gives a stream",
            "join",
        ),
    ]);
}

#[test]
fn windows() {
    assert_refused(&[
        (whole_step("window", COUNT), "no size, gap or calendar", "add size"),
        (window("szie = '1m' #!; slide = '1s'"), "unknown key", "\"size\"?"),
        (window("size = 60 #!"), "60 has no unit", "\"5s\""),
        (window("size = '60' #!"), "\"60\" has no unit", "\"5s\""),
        (window("size = 'soon' #!; slide = '1s'"), "not a duration", "\"1h30m\""),
        (window("size = '0s' #!"), "too short", "\"1ms\" or more"),
        (window("size = '-1s' #!"), "negative", "or more"),
        (window("size = '1 month' #!"), "no fixed length", "\"30d\""),
        (window("size = '1h30' #!"), "needs a unit after 30", "\"1h30m\""),
        (window("size = '365001d' #!"), "too long", "\"365000d\" or less"),
        (window("size = '5m'; slide = '10m' #!"), "\"10m\" is longer than size (\"5m\")", "\"5m\" or less"),
        (window("size = '10001ms'; slide = '1ms' #!"), "more than 10,000", "longer slide"),
        (window("size = '1m'; gap = '1m' #!"), "gap cannot go with size", "keep one"),
        (window("calendar = 'day'; slide = '1h' #!"), "slide goes with size", "remove it"),
        (window("gap = '1m'; offset = '1s' #!"), "offset goes with size", "remove it"),
        (window("size = '1d'; time_zone = 'UTC' #!"), "time_zone goes with calendar", "calendar in place of size"),
        (window("calendar = 'days' #!"), "unknown calendar unit", "\"day\"?"),
        (window("calendar = 'day'; time_zone = 'Europe/Pariss' #!"), "unknown time zone", "\"Europe/Paris\"?"),
        (window("calendar = 'day'; time_zone = 'Etc/Unknown' #!"), "unknown time zone", "IANA"),
        (window("gap = '1m'; emit = 'updates' #!"), "sessions cannot emit updates", "remove emit"),
        (window("size = '1m'; emit = 'always' #!"), "unknown value", "\"final\" or \"updates\""),
        (window("size = '1m'; late = 'keep' #!"), "unknown value", "\"dead_letter\" or \"drop\""),
    ]);
}

#[test]
fn groups_and_aggregates() {
    assert_refused(&[
        (window("size = '1m'; group_by = ['lower(k)'] #!"), "has no name", "\"lower(k) AS name\""),
        (window("size = '1m'; group_by = ['a.id', 'b.id'] #!"), "\"id\" is taken by another field", " AS "),
        (window("size = '1m'; group_by = ['window_start'] #!"), "that windows add", " AS "),
        (step("window", "gap = '1m'; aggregate = { revision = 'count(*)' } #!"), "that windows add", "another name"),
        (step("aggregate", &format!("group_by = ['n']; {COUNT} #!")), "aggregate.n: the name \"n\"", "another name"),
        (whole_step("aggregate", ""), "\"aggregate\" is missing", "count(*)"),
        (step("aggregate", "aggregate = {} #!"), "there is no aggregate", "count(*)"),
        (step("aggregate", "aggregate = { n = 'amount' } #!"), "steps.s.aggregate.n: ", ""),
        (step("aggregate", &format!("{COUNT}; retention = '0s' #!")), "too short", "or more"),
        (whole_step("trailing", COUNT), "no size or rows", "size = "),
        (step("trailing", "rows = 2 #!; aggregate.x = 'lag(x, 2)'"), "always be null", "3 or more"),
        (step("trailing", "rows = 2; aggregate.x = 'lag(x, y)' #!"), "constant number", "lag(price, 2)"),
        (step("aggregate", "aggregate.x = 'lag(x)' #!"), "a whole group", "trailing step"),
        (whole_step("dedup", "id = 'k'"), "\"retention\" is missing", "\"24h\""),
        (step("dedup", "retention = '1h'; id = [] #!"), "the list is empty", "one expression"),
    ]);
}

#[test]
fn joins() {
    let right = "right = 'b'; right_on = 'k'";
    assert_refused(&[
        (join(&format!("{right}; after = '-1s' #!")), "negative", "\"0s\" or more"),
        (join(&format!("{right}; after = '1s'; kind = 'outer' #!")), "unknown kind of join", "\"full\""),
        (join(&format!("{right}; after = '1s'; input = 'a' #!")), "unknown key \"input\"", "\"left\""),
        (join("after = '1s'; right = 'b'; right_on = ['k', 'j'] #!"), "left_on has 1 and right_on has 2", "as many"),
        (join("after = '1s'; right_on = 'k'; right = 'a' #!"), "on both sides", "filter or a map"),
        (join("after = '1s'; right_on = 'k'; right = ['b'] #!"), "expected a string, found a list", "one value"),
        (
            join(
                "after = '1s'; right_on = 'k'; right = 'd.late' #!; \
                 [steps.d]; type = 'dedup'; input = 'b'; id = 'k'; retention = '1h'",
            ),
            "not a plain name",
            "filter or a map",
        ),
    ]);
}

#[test]
fn names_and_edges() {
    let late_sink = "[sinks.l]; type = 'kafka'; topic = 'l'; input = 's.late' #!";
    assert_refused(&[
        (format!("{}; {}", filter("orders", "'a'"), filter("s", "'ordres' #!")), "named \"ordres\"", "\"orders\"?"),
        (filter("s", "[] #!"), "the list is empty", "one source or step"),
        (filter("s", "['a', 'a'] #!"), "listed twice", "list it once"),
        (filter("s", "'a.late' #!"), "named \"a.late\"", "come from a step"),
        (format!("{}; {}", filter("f", "'a'"), filter("s", "'f.out' #!")), "named \"f.out\"", "only \".late\""),
        (format!("{}; {late_sink}", filter("s", "'a'")), "no record is ever late", "dedup, window or trailing"),
        (step("aggregate", &format!("{COUNT}; {late_sink}")), "no record is ever late", "dedup, window"),
        (window(&format!("size = '1m'; late = 'drop'; {late_sink}")), "nothing would arrive", "remove that key"),
        (filter("s", "['a', 's'] #!"), "cycle: s -> s", "one way"),
        (
            [filter("s", "['a', 'u']"), filter("t", "'s' #!"), filter("u", "'t'")].join("; "),
            "cycle: s -> t -> u -> s",
            "one way",
        ),
        (filter("a", "'a'").replace("a]", "a] #!"), "also the name of a source", "rename"),
        (
            format!("{}; {}", filter("'x y'", "'a'").replace(']', "] #!"), filter("s", "'x y'")),
            "not a valid name",
            "letters",
        ),
        (
            format!("{}; {}", filter("'x.y'", "'a'").replace(']', "] #!"), filter("s", "'x.y'")),
            "not a valid name",
            "letters",
        ),
        (
            format!(
                "[steps.{0}] #!; type = 'aggregate'; input = 'a'; {COUNT}; {1}",
                "n".repeat(240),
                filter("s", &format!("['a', '{}']", "n".repeat(240)))
            ),
            "longer than 249",
            "shorten",
        ),
    ]);
}

#[test]
fn aggregating_revisions() {
    let after = |first: &str, second: &str, input: &str| {
        let between = format!(
            "{}; [steps.d]; type = 'dedup'; input = 'f'; id = 'k'; retention = '1h'",
            filter("f", "['a', 'r']")
        );
        format!(
            "[steps.r]; input = 'a'; {COUNT}; {first}; {between}; [steps.s]; {COUNT}; {second}; input = '{input}' #!"
        )
    };
    let fixed = "type = 'window'; size = '1m'";
    let totals = "type = 'aggregate'";
    assert_refused(&[
        (
            after(&format!("{fixed}; allowed_lateness = '1s'"), fixed, "d"),
            "steps.r revises its results (it has allowed",
            "steps.r",
        ),
        (after(&format!("{fixed}; emit = 'updates'"), totals, "d"), "emit = \"updates\"", "take old rows back"),
        (after(totals, "type = 'trailing'; size = '1m'", "d"), "running totals", "steps.r"),
        (after(totals, "type = 'window'; gap = '1m'", "d.late"), "count twice", "steps.r"),
    ]);
}
