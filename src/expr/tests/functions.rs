//! Edge cases. The manual's examples, which are tested too, cover the plain use of each function.

use super::{SAMPLE, check, holding, outcome};
use crate::expr::functions;

pub const TEXT: &str = r#"
    coalesce(z, missing, n, 1 / 0) => 7
    coalesce(null, null) => null
    nullif(1, null) => 1
    greatest(null, null) => null
    least(2, '10', 3) => 2
    LOWER('ÀB') => "àb"
    lower(z) => null
    lower(n) => error: lower: expected text, but found number 7
    upper(lower(n)) => error: lower: expected
    initcap('o''neil 2nd-try') => "O'Neil 2nd-Try"
    trim('  a  ') || trim(BOTH FROM ' b ') || trim(TRAILING 'x' FROM 'xcx') || trim('xdx', 'x') => "abxcd"
    trim(LEADING FROM ' a ') => "a "
    trim(FROM ' a ') => "a"
    substr('héllo', 0, 3) => "hé"
    substr('héllo', -5, 3) => ""
    substr('héllo', 9) => ""
    substr('héllo', 2, -1) => error: negative
    substring('héllo' FROM 2 FOR 2) || substring('héllo', 4) || substring('héllo' FOR 1) => "élloh"
    substring('foobar' FROM 'o(.)a') => "b"
    left('héllo', 9) || left('héllo', -9) => "héllo"
    right('héllo', -1) => "éllo"
    right('héllo', 0) => ""
    position('l' IN 'héllo') => 3
    position(s IN s) => 1
    strpos('a', 'b') => 0
    strpos('a', '') => 1
    split_part('a,b,c', ',', -1) => "c"
    split_part('a,b,c', ',', 4) => ""
    split_part('a,b', '', 1) => "a,b"
    split_part('a', ',', 0) => error: counted from 1
    replace('aaa', '', 'b') => "aaa"
    concat(null) => ""
    concat_ws(null, 'a') => null
    concat_ws(',', '', null, 'a') => ",a"
    lpad('héllo', 2) => "hé"
    lpad('a', 4, 'éy') => "éyéa"
    rpad('a', 3, '') => "a"
    lpad('a', -1) => ""
    repeat('a', -1) => ""
    ascii('') => 0
    chr(0) => error: not the code
    string_to_array('', ',') => []
    string_to_array('a,,b', ',') => ["a","","b"]
    array_to_string(arr, '-') => "1-x"
    regexp_replace('aaa', 'a', '[\&\\$1]') => "[a\\$1]aa"
    regexp_replace('aAa', 'a', '', 'gi') => ""
    regexp_replace('abc', 'x*', '-', 'g') => "-a-b-c-"
    regexp_replace(s, 'a', '', 'q') => refused: flags
    regexp_like(E'a\nb', '^b', 'n') => true
    regexp_extract('ab', '(a)(b)', 2) => "b"
    regexp_extract('ab', 'x') => null
    regexp_extract('ab', 'a', 1) => error: no group 1
    regexp_match('a', '(a)|(b)') => ["a",null]
    regexp_match('a', 'b') => null
    regexp_split_to_array('abc', '') => ["a","b","c"]
    regexp_split_to_array(',a,', ',') => ["","a",""]
"#;

pub const NUMBERS: &str = r#"
    round(2.5) => 3
    round(-2.5) => -3
    round(-0.4) => 0
    round(1.5, 3) => 1.500
    round(1250, -2) => 1300
    round(1250, -99) => 0
    round(num) => 13
    round_even(2.5) + round_even(3.5) => 6
    trunc(1.999, 2) => 1.99
    ceil(-0.5) => 0
    floor(n) => 7
    abs(-9223372036854775808) => 9223372036854775808
    sign(0.0) => 0
    div(-7.5, 2) => -3
    div(1, 0) => error: division by zero
    mod(-7, 2) => -1
    power(2, 100) => 1267650600228229401496703205376
    power(2, -2) => 0.25
    power(0, 0) => 1
    power(9, 0.5) => 3
    power(10, 38) => error: overflow
    power(0, -1) => error: division by zero
    power(-1, 0.5) => error: not defined
    sqrt(-1) => error: not defined
    ln(0) => error: not defined
    log(100) => 2
    log(1, 5) => error: not defined
    exp(1) => 2.71828182845905
    exp(1000) => error: overflow
    exp(-1000) => 0
    ARRAY[1.4e-45 + 1, -1.4e-45 * 2, round(1.4e-45, 2), ceil(1e-45), floor(-1e-45), sign(-1e-45)] => [1,0,0.00,1,-1,-1]
    6.123233995736766e-25 + 0 => 0.00000000000000000000000061232339957368
    ARRAY[0.5e-38 + 0, 0.51e-38 * 1e37, 1.5e-38 * 1e37 * 10] => [0,0.10000000000000000000000000000000000000,2.0000000000000000000000000000000000000]
    0.999999999999999999999999999999999999999 + 0 => 1
    123456789012345678901.123456789012345678901 + 0 => error: overflow
    ARRAY[log(1e-45), log(1e300), sqrt(1e-40), power(10, -40), power(1e-45, 2)] => [-45,300,0.00000000000000000001,0,0]
"#;

pub const TIMES: &str = r#"
    date_trunc('second', iso) => "2026-01-31T10:20:30.000Z"
    date_trunc('HOUR', ms) => "2026-01-31T10:00:00.000Z"
    date_trunc('hour', iso, zone) => "2026-01-31T09:30:00.000Z"
    date_trunc('week', iso) => "2026-01-26T00:00:00.000Z"
    date_trunc('month', iso) => "2026-01-01T00:00:00.000Z"
    date_trunc('quarter', '2026-06-30') => "2026-04-01T00:00:00.000"
    date_trunc('year', '1969-12-31T23:59:59Z') => "1969-01-01T00:00:00.000Z"
    date_trunc('day', -1) => "1969-12-31T00:00:00.000Z"
    date_trunc('day', '2026-03-29T12:00:00Z', 'Europe/Berlin') => "2026-03-28T23:00:00.000Z"
    date_trunc('hour', '2026-10-25T01:30:00Z', 'Europe/Berlin') => "2026-10-25T01:00:00.000Z"
    date_trunc('day', iso AT TIME ZONE zone) => "2026-01-31T00:00:00.000"
    date_trunc('eon', iso) => refused: expected microsecond
    date_trunc('day', s) => error: expected a time
    date_bin(INTERVAL '1 hour', iso, '2000-01-01T00:45:00Z') => "2026-01-31T09:45:00.000Z"
    date_bin('0 seconds', iso) => error: above zero
    ARRAY[extract(year FROM iso), extract(QUARTER FROM iso), extract(month FROM iso), extract('day' FROM iso)] => [2026,1,1,31]
    ARRAY[extract(hour FROM ms), extract(minute FROM ms), extract(second FROM ms)] => [10,20,30.456]
    ARRAY[extract(milliseconds FROM ms), extract(microseconds FROM ms), extract(epoch FROM ms)] => [30456,30456000,1769854830.456]
    ARRAY[date_part('dow', iso), date_part('DOY', iso), date_part('hour', iso, zone)] => [6,31,15]
    ARRAY[extract(week FROM DATE '2027-01-01'), extract(isoyear FROM DATE '2027-01-01')] => [53,2026]
    extract(epoch FROM INTERVAL '1 year 1 month 1 day') => 34236000
    extract(minute FROM INTERVAL '-90 minutes') => -30
    extract(era FROM iso) => refused: expected epoch
    to_timestamp(-0.5) => "1969-12-31T23:59:59.500Z"
    to_timestamp(ms) => error: out of range for seconds
    to_timestamp(1500, 'epoch_ms') => "1970-01-01T00:00:01.500Z"
    to_timestamp(20210506) => "1970-08-22T22:01:46.000Z"
    to_timestamp('20210506') => "2021-05-06T00:00:00.000Z"
    to_timestamp(n, 'epoch_days') => refused: epoch_ms
    to_date(20210506) => error: could be a date or an epoch number
    to_timestamp(iso) => "2026-01-31T10:20:30.456Z"
    to_timestamp('2026-01-31 01:02:03.456 PM +01:00', 'YYYY-MM-DD HH12:MI:SS.MS AM TZH:TZM') => "2026-01-31T12:02:03.456Z"
    to_timestamp('2026-02-30', 'YYYY-MM-DD') => error: not a time in the format
    to_timestamp(s, 'HH24') => refused: whole time
    to_date(20260131, 'YYYYMMDD') => "2026-01-31"
    date(iso) => "2026-01-31"
    to_char(iso, 'YYYY-MM-DD"T"HH24:MI:SS.MS') => "2026-01-31T10:20:30.456"
    to_char(DATE '2026-05-03', 'Month|FMMonth|MON|dy|FMDD|Q|IW|HH12 am|US') => "May      |May|MAY|sun|3|2|18|12 am|000000"
    to_char(iso, 'HH24:MI TZ OF', zone) => "15:50 IST +05:30"
    strftime(ms, '%Y/%j %H%%') => "2026/031 10%"
    to_char('9999-12-31T23:00:00Z', 'YYYY-MM-DD') => "9999-12-31"
    to_char(iso, 'YYYY-WW DDth') => "2026-05 31st"
    to_char(d, 'FM999D99') => refused: only times
    to_date(s, 'YYYY-WW') => refused: WW can write a time, but cannot read one
    to_char(iso, '%') => refused: invalid format
    make_date(2026, 2, 29) => error: 2026-2-29 does not exist
"#;

pub const JSON_AND_ENCODINGS: &str = r#"
    json_build_object() => {}
    json_build_object(1, arr, 'q"', iso::date) => {"1":[1,null,"x"],"q\"":"2026-01-31"}
    json_build_object(z, 1) => error: expected a field name
    json_build_object('a') => refused: no value
    json_build_object('a', s).a => "héllo"
    json_array_length(o) => error: expected an array, but found object
    array_length(ARRAY[], 1) => null
    array_contains(arr, 1.0) AND NOT array_contains(arr, '1') => true
    ARRAY[json_typeof(o), json_typeof(arr), json_typeof(d), json_typeof(t)] => ["object","array","number","boolean"]
    json_extract_path_text(o, 'nothing') => null
    to_json('a'::text)::text => "\"a\""
    to_json(d) => 1.50
    md5(7) = md5('7') => true
    encode(sha256('abc'), 'hex') => "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    encode(sha256('abc'), 'base64') => "ungWv48Bz+pBQUDeXa4iI7ADYaOWF3qctBD/YfIAFa0="
    encode('\xfbff'::bytea, 'base64url') => "-_8"
    encode(decode('-_8', 'base64url') || 'A', 'hex') => "fbff41"
    decode('abc', 'hex') => error: hexadecimal
    decode('*', 'base64') => error: not base64
    encode(s, 'rot13') => refused: 'hex'
    convert_from(s, 'LATIN1') => refused: UTF8
    url_decode('100%') => "100%"
    url_decode('%ff') => error: not UTF-8
"#;

const ARRAYS_AND_URLS: &str = r#"
    transform(o.a.b, x -> coalesce(x -> 'c', x + n)) => [17,27,"deep"]
    transform(ARRAY[1, 2], n -> transform(ARRAY[10, 20], from -> n + from + kafka_offset())) => [[11,21],[12,22]]
    transform(ARRAY[ARRAY[1]], x -> transform(x, x -> x + 1)) || n => [[2],7]
    transform(z, x -> 1) => null
    transform(o, x -> 1) => error: expected an array
    transform(arr, x -> x + 1) => error: transform: operator +: expected a number
    FILTER(arr, x -> x::text <> '1' AND t) => ["x"]
    filter(arr, x -> x) => error: true or false
    coalesce(z, o -> '_id') => 1
    ARRAY[array_sum(ARRAY[]), array_sum(ARRAY[d, z, num]), array_sum(o.a.b[:1], x -> x * d)] => [0,14.00,45.00]
    array_sum(ARRAY[iso]) => error: expected a number
    ARRAY[arr[1:], arr[:-3], arr[-9:0], arr[2:1], arr[n - 5:n], arr[z:]] => [[null,"x"],[1],[1],[],["x"],null]
    s[0:1] => error: expected an array
    transform(ARRAY[1, 2, 3], x -> repeat('a', 9000000)) => error: 16 MiB
    url_host('HTTP://ann:p@ss@Shop.Example:8080/a:b@c?d=//e') => "shop.example"
    ARRAY[url_host('//[::1]:80'), url_host('http://[::1]'), url_host('/a//b'), url_host('file:///a')] => ["[::1]","[::1]",null,null]
    url_host('https://a.example\@b.example') => "a.example"
    ARRAY[url_path('/a:b/c%20d?e#f'), url_path('https://a.example?b/c'), url_path('mailto:a@b')] => ["/a:b/c%20d","","a@b"]
    ARRAY[url_param('/?a&b=1&b=2', 'a'), url_param('?a&b=1&b=2', 'b'), url_param('/#x?b=1', 'b')] => ["","1",null]
    url_param('https://a.example/?q%5B%5D=K%C3%B6ln+1', 'q[]') => "Köln 1"
"#;

#[test]
fn arrays_and_urls() {
    check(ARRAYS_AND_URLS);
}

#[test]
fn text() {
    check(TEXT);
}

#[test]
fn numbers() {
    check(NUMBERS);
}

#[test]
fn times() {
    check(TIMES);
}

#[test]
fn json_and_encodings() {
    check(JSON_AND_ENCODINGS);
}

#[test]
fn no_value_outgrows_a_record() {
    check(
        "length(repeat('ab', 8388608)) => 16777216
        repeat('ab', 8388609) => error: 16 MiB
        repeat(s, 9223372036854775807) => error: 16 MiB
        lpad(s, 9223372036854775807, 'é') => error: 16 MiB
        replace(repeat('a', 99999), 'a', repeat('b', 99999)) => error: 16 MiB
        array_to_string(string_to_array(repeat('a,', 999), ','), repeat('b', 99999)) => error: 16 MiB
        repeat('a', 9000000) || repeat('a', 9000000) => error: 16 MiB
        regexp_replace(repeat('a', 999), 'a', repeat('b', 99999), 'g') => error: 16 MiB",
    );
}

#[test]
fn every_function_survives_every_kind_of_argument() {
    const ARGUMENTS: &str = "z|n|d|s|t|o|arr|iso|ms|long|zone|re|''|'day'|'hex'|'%Y'|0|-1|9223372036854775807|\
        -9223372036854775808|1e37|-1e-38|iso::date|INTERVAL '-1 month'|'\\xff'::bytea|'9999-12-31T23:59:59Z'|'0000-01-01'";
    let (arguments, mut random) = (ARGUMENTS.split('|').collect::<Vec<_>>(), fastrand::Rng::with_seed(2));
    let mut list = |count| (0..count).map(|_| arguments[random.usize(..arguments.len())]).collect::<Vec<_>>();
    let mut texts = Vec::new();
    for round in 0..80 {
        texts.extend(functions::names().map(|name| format!("{name}({})", list(1 + round % 4).join(", "))));
        let operators = ["+", "-", "*", "/", "%", "^", "||", "<", "->", "AT TIME ZONE"];
        texts.extend(operators.map(|operator| list(2).join(&format!(" {operator} "))));
    }
    for text in texts {
        let found = outcome(&text, &holding(SAMPLE));
        let is_json = serde_json::from_str::<&serde_json::value::RawValue>(&found).is_ok();
        assert!(is_json || found.starts_with("error: ") || found.starts_with("refused: "), "{text} gave {found}");
    }
}
