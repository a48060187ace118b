use super::check;

pub const ARITHMETIC: &str = r#"
    1 + 2 * 3 - 4 => 3
    (1 + 2) * -3 => -9
    d * 2 => 3.00
    d - d => 0.00
    -0.0 * 1 => 0.0
    -(n - 7) => 0
    +n => 7
    n / 2 => 3.5
    10.00 / 4 => 2.5
    1 / 3 => 0.3333333333333333333333333333
    100 / 3 => 33.33333333333333333333333333
    -2 / 3 => -0.6666666666666666666666666667
    1 / 3 * 1.19 => 0.396666666666666666666666666627
    (1 / 3) * (1 / 3) => 0.11111111111111111111111111108888888889
    1.000000000000000000000000001 / 2 => 0.5000000000000000000000000005
    2.000000000000000000000000001 / 2 => 1
    2.000000000000000000000000003 / 2 => 1.000000000000000000000000002
    1000000000000000000000000000001 / 2 => 500000000000000000000000000000.5
    7.5 % -2 => 1.5
    9223372036854775807 + 1 => 9223372036854775808
    -9223372036854775808 / -1 => 9223372036854775808
    (-9223372036854775807 - 1) % -1 => 0
    99999999999999999999999999999999999998 + 1 => 99999999999999999999999999999999999999
    99999999999999999999999999999999999999 + 1 => error: overflow
    1e37 + 0.01 => error: overflow
    1e20 * 1e20 => error: overflow
    1e37 / 0.001 => error: overflow
    n / 0 => error: division by zero
    d % 0.0 => error: division by zero
    num * 2 => 25.0
    '1e2' + '.5' => 100.5
    s + 1 => error: expected a number, but found text "héllo"
    t + 1 => error: found boolean
    z + 1 => null
    exp => 1e3
    exp + 0 => 1000
    neg0 => -0.0
    neg0 + 0 => 0.0
    long => 123456789012345678901234567890123456789012345
    long + 0 => error: more than 38 digits
    2 ^ 3 ^ 2 => 64
    2 * 3 ^ 2 => 18
    ARRAY[-n ^ 2, -(n ^ 2), 2 ^ -1 ^ 2, 0 - n ^ 2] => [49,-49,0.25,-49]
    5 | 2 => 7
"#;

pub const LOGIC: &str = r#"
    1 = 1.0 => true
    n <> 7 => false
    n != 8 AND n <= 7 AND n >= 7 AND n < 8 AND n > 6.99 => true
    n=-1 OR n<-1 OR n>-1 => true
    'a' < 'b' => true
    '10' < '9' => true
    '10' < 9 => false
    num = 12.50 => true
    s = 1 => error: cannot compare text "héllo" with number 1
    t = 'true' => true
    t = 1 => error: cannot compare
    o = 'x' => error: cannot compare object
    false < true => true
    long > 1e44 AND long < 1e45 AND long <> 123456789012345678901234567890123456789012346 => true
    exp = 1000 AND neg0 = 0 => true
    '{"a":1,"b":2}'::jsonb = '{"b":2.0, "a":1}'::jsonb => true
    ARRAY[1, 10] > ARRAY[1, 9] => true
    'ab'::bytea = 'ab' => true
    null = null => null
    null AND false => false
    null AND true => null
    null OR true => true
    null OR false => null
    NOT null => null
    NOT 1 = 2 AND 1 = 2 => false
    true OR true AND false => true
    n = 0 AND 1 / 0 > 1 => false
    n AND true => error: expected true or false
    z IS NULL AND missing IS NULL AND n IS NOT NULL => true
    1 = 1 IS TRUE => true
    null IS NOT TRUE AND null IS NOT FALSE AND null IS UNKNOWN AND false IS FALSE => true
    null IS NOT DISTINCT FROM null => true
    1 IS DISTINCT FROM null AND 1 IS DISTINCT FROM 1 => false
    1 IS NOT DISTINCT FROM 2 OR true => true
    1 IN (2, 1.0) => true
    1 IN (2, null) => null
    1 NOT IN (2, null) => null
    1 NOT IN (2, 3) => true
    z IN (1) => null
    2 BETWEEN 1 AND 2 AND true => true
    3 NOT BETWEEN 1 AND 2 => true
    3 BETWEEN null AND 2 => false
    1 = ANY(ARRAY[2, 1]) => true
    1 = ANY(ARRAY[2, null]) => null
    3 > ALL(ARRAY[1, 2]) => true
    1 = ANY(n) => error: expected an array
    CASE WHEN z THEN 1 WHEN t THEN 2 ELSE 1 / 0 END => 2
    CASE WHEN false THEN 1 END => null
    CASE n WHEN 1 THEN 'one' WHEN 7 THEN 'seven' END => "seven"
    CASE z WHEN null THEN 1 ELSE 0 END => 0
"#;

pub const TEXT_AND_JSON: &str = r#"
    'a' || 1.50 || true => "a1.50true"
    'a' || null => null
    'a' || 1 + 2 => "a3"
    s LIKE 'h_l%' => true
    'a.c' LIKE 'a.c' AND 'abc' NOT LIKE 'a.c' => true
    'abc' LIKE 'b' => false
    E'a\nb' LIKE 'a%' => true
    '50%' LIKE '50\%' AND '50x' NOT LIKE '50\%' => true
    'a_' LIKE 'a!_' ESCAPE '!' => true
    'HÉLLO' ILIKE s => true
    'a' NOT ILIKE 'A' => false
    'a' LIKE null => null
    n LIKE '7' => error: expected text
    s LIKE 'a\' => refused: escape character
    s ~ re => true
    'ABC' ~* 'b' AND 'ABC' !~ 'b' AND NOT 'ABC' !~* 'b' => true
    s ~ '(' => refused: invalid regular expression: unclosed group
    s ~ (s || '(') => error: invalid regular expression
    s ~ '(\w{900}){900}' => refused: size limit
    o.a.b[2].c => "deep"
    o.a.b[n - 6] => 20
    o.a.b[3] => null
    o.a.b[-4] => null
    o.a.b[0.5] => error: whole number
    o._id + o.from => 3
    ARRAY[o][0]._id => 1
    'é._' || (o)._id || (o)._id => "é._11"
    (o).a.b[0] => 10
    n.a[0] => null
    o -> 'a' -> 'b' -> -1 ->> 'c' = 'deep' => true
    o->'a'->>'b' => "[10,20,{\"c\":\"deep\"}]"
    arr ->> 1 => null
    o #>> '{a,b,1}' => "20"
    arr ? 'x' AND NOT o ? 'b' => true
    '{"a":1,"b":2}'::jsonb || '{"b":3}'::jsonb => {"a":1,"b":3}
    ARRAY[1] || ARRAY[2] => [1,2]
    ARRAY[] => []
    0 || arr || 3 || s || '{4,NULL}' || '["y"]' => [0,1,null,"x",3,"héllo","4",null,"y"]
    ARRAY[] || '{1}' => [1]
    o - 'a' || '{"z":1}' => {"_id":1,"from":2,"z":1}
    'arr: ' || arr => "arr: [1,null,\"x\"]"
    s = ANY('{a, "héllo"}') => true
    s = ANY('{a,}') => error: expected an array
"#;

pub const TIMES: &str = r#"
    iso + INTERVAL '1 month' => "2026-02-28T10:20:30.456Z"
    ms - INTERVAL '1 day 30 minutes' => "2026-01-30T09:50:30.456Z"
    INTERVAL '2' HOUR + iso => "2026-01-31T12:20:30.456Z"
    iso + INTERVAL 5 MINUTE => "2026-01-31T10:25:30.456Z"
    iso::timestamp + '1 hour' - '30 minutes' => "2026-01-31T10:50:30.456Z"
    iso + n * INTERVAL '1 second' => "2026-01-31T10:20:37.456Z"
    iso - '2026-01-30T00:00:00Z' => "1 day 10:20:30.456"
    ms::timestamp - ms => "00:00:00"
    iso::timestamp + 1 => error: expected an interval
    iso + INTERVAL '9000 years' => error: years 0 to 9999
    DATE '2026-03-01' - 1 => "2026-02-28"
    DATE '2026-03-01' - DATE '2026-02-01' => 28
    INTERVAL '1 year 14 months' => "2 years 2 mons"
    INTERVAL '1.5 months' => "1 mon 15 days"
    INTERVAL '1 hour' / 8 => "00:07:30"
    INTERVAL '1 month' / 3 => "10 days"
    -INTERVAL '1 day 01:00:00' => "-1 days -01:00:00"
    INTERVAL '1 hour' - INTERVAL '90 seconds' => "00:58:30"
    INTERVAL '1 day' > '23 hours' => true
    INTERVAL '1 fortnight' => refused: expected an interval
    TIMESTAMP 'soon' => refused: expected a time
    iso::timestamp = ms AND ms::timestamp > '2026-01-31' => true
    iso < TIMESTAMP WITH TIME ZONE '2026-01-31 11:00:00+01' => false
    iso AT TIME ZONE zone => "2026-01-31T15:50:30.456"
    (iso AT TIME ZONE zone + INTERVAL '1 day') AT TIME ZONE zone => "2026-02-01T10:20:30.456Z"
    TIMESTAMP '2026-10-25 02:30' AT TIME ZONE 'Europe/Berlin' => "2026-10-25T01:30:00.000Z"
    TIMESTAMP '2026-03-29 02:30' AT TIME ZONE 'Europe/Berlin' => "2026-03-29T01:30:00.000Z"
    ('2026-07-01 12:00' + INTERVAL '1 hour') AT TIME ZONE 'Europe/Berlin' => "2026-07-01T11:00:00.000Z"
    date_bin('1 hour', '2026-07-01 12:30') AT TIME ZONE 'Europe/Berlin' => "2026-07-01T10:00:00.000Z"
    iso::timestamptz::timestamp AT TIME ZONE zone => "2026-01-31T04:50:30.456Z"
    iso::timestamp AT TIME ZONE zone => "2026-01-31T15:50:30.456"
    '2026-01-31T10:00:05Z' BETWEEN '2026-01-31T11:00:05+01' AND '2026-01-31T10:00:05.000006Z' => true
    '2026-01-31' + 1 - '2026-01-01' => 31
    '01:00:00' + INTERVAL '1 hour' + iso => "2026-01-31T12:20:30.456Z"
    iso AT TIME ZONE 'Mars/Olympus' => refused: expected a time zone
    iso AT TIME ZONE s => error: expected a time zone
"#;

pub const CASTS: &str = r#"
    2.5::int => 3
    (-2.5)::integer => -3
    ' 42 '::bigint => 42
    '1.5'::int => error: whole number
    32768::smallint => error: out of range
    CAST(-2147483648 AS int) => -2147483648
    2147483648::int => error: cast to integer
    true::int => 1
    1.005::numeric(4, 2) => 1.01
    99.995::decimal(4, 2) => error: out of range
    num::double precision => 12.5
    'NaN'::numeric => error: expected a number
    'héllo'::varchar(2) => "hé"
    true::text => "true"
    'off'::boolean => false
    2::boolean => true
    '9999-12-31 23:59:59.999999999'::timestamp => "9999-12-31T23:59:59.999999999"
    '1969-12-31 23:00'::timestamptz::date => "1969-12-31"
    ' "a" '::json => "a"
    '{'::json => error: invalid JSON
    '\xff'::bytea::text => error: not UTF-8
    'x'::uuid => error: expected a UUID
    null::int => null
    TRY_CAST(s AS int) => null
    TRY_CAST(n / 0 AS int) => error: division by zero
    n::money => refused: not a type
    n::int[] => refused: not a type
    n::numeric(50, 2) => refused: not a type
"#;

#[test]
fn arithmetic() {
    check(ARITHMETIC);
}

#[test]
fn comparisons_and_logic() {
    check(LOGIC);
}

#[test]
fn text_and_json() {
    check(TEXT_AND_JSON);
}

#[test]
fn times() {
    check(TIMES);
}

#[test]
fn casts() {
    check(CASTS);
}
