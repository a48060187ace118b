use ethnum::I256;

use crate::model::decimal::{Decimal, power_of_ten};
use crate::model::interval::Interval;
use crate::model::moment::Moment;
use crate::model::sortable::Direction;
use crate::model::value::Value;
use crate::model::wire::Reader;
use crate::model::{key, number};

fn written<'a>(value: &Value<'a>, write: fn(&Value<'a>, &mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(value, &mut out);
    out
}

fn json(text: &str) -> Value<'_> {
    Value::from_json(text.as_bytes())
}

fn time(nanos: u32) -> Value<'static> {
    Value::Time(Moment::new(0, nanos).unwrap())
}

/// Groups of equal values, from least to greatest.
fn ladder() -> Vec<Vec<Value<'static>>> {
    let groups = |lines: &'static str| lines.lines().map(|line| line.split(" = ").map(json).collect::<Vec<_>>());
    let before_times = r#"null
        false
        true
        -1e400 = -10E+399
        -9223372036854775809
        -9223372036854775808 = -9223372036854775808.0
        -1.5 = -1.50 = -15e-1
        0 = -0 = 0.0 = -0.000 = 0e999 = 0.00000000000000000000000000000000000000000
        1e-400
        0.000000000000000000000000000000000000001 = 1e-39
        1 = 1.0 = 1e0 = 0.1e1 = 1.000000000000000000000000000000000000000000000
        1.000000000000000000000000000000000000000000001
        12345678901234567890 = 1.234567890123456789e19
        12345678901234567891
        1e40 = 10000000000000000000000000000000000000000
        1e99999999999999999999
        ""
        "1""#;
    let after_times = r#""key" = "k\u0065y"
        "keys""#;
    let containers = r#"[] = [ ]
        [2] = [2.0]
        [2,"a"]
        [10]
        {"a":1,"b":[0]} = { "b":[-0.0], "a":0, "\u0061":1e0 }"#;
    let times = [vec![time(0), json("\"1970-01-01T00:00:00.000Z\"")], vec![time(1000)], vec![time(1_000_000)]];
    let bytes = vec![Value::Bytes(b"key".into())];
    groups(before_times).chain(times).chain(groups(after_times)).chain([bytes]).chain(groups(containers)).collect()
}

#[test]
fn order_and_keys_agree_on_what_is_equal() {
    let ladder = ladder();
    let ranked = || ladder.iter().enumerate().flat_map(|(rank, group)| group.iter().map(move |value| (rank, value)));
    for (left_rank, left) in ranked() {
        let key = written(left, Value::write_key);
        let mut reader = Reader(&key);
        let back = Value::read_key(&mut reader).unwrap();
        assert!(reader.is_empty() && written(&back, Value::write_key) == key, "{left:?} came back as {back:?}");
        for (right_rank, right) in ranked() {
            assert_eq!(
                [left, &back].map(|left| left.total_cmp(right)),
                [left_rank.cmp(&right_rank); 2],
                "{left:?} {right:?}"
            );
            assert_eq!(
                written(right, Value::write_key).starts_with(&key),
                left_rank == right_rank,
                "{left:?} {right:?}"
            );
            for descending in [false, true] {
                let direction = Direction { descending, nulls_first: !descending };
                let [mut ours, mut theirs] = [Vec::new(), Vec::new()];
                left.write_sortable(direction, &mut ours);
                right.write_sortable(direction, &mut theirs);
                let order = if descending { theirs.cmp(&ours) } else { ours.cmp(&theirs) };
                assert_eq!(order, left_rank.cmp(&right_rank), "{left:?} {right:?}");
                assert_eq!(theirs.starts_with(&ours), left_rank == right_rank, "{left:?} {right:?}");
            }
        }
    }
}

#[test]
fn the_exact_form_keeps_type_and_digits() {
    let moment = Moment::new(-86_400, 0).unwrap();
    let others = [Value::LocalTime(moment), Value::Date(moment), Value::Interval(Interval { months: -1, micros: 5 })];
    for value in ladder().into_iter().flatten().chain(others) {
        let exact = written(&value, Value::write_exact);
        let back = Value::read_key(&mut Reader(&exact)).unwrap().into_owned();
        assert_eq!(format!("{back:?}"), format!("{value:?}"));
        assert!(Value::read_key(&mut Reader(&exact[..exact.len() - 1])).is_err());
    }
}

#[test]
fn key_bytes_are_fixed() {
    let long = format!("\"{}\"", "x".repeat(200));
    for (text, key) in [
        ("null", &b"\x00"[..]),
        ("false", b"\x01"),
        ("true", b"\x02"),
        ("-2.0", b"\x03\x03"),
        ("1.50", b"\x04\x1e\x02"),
        ("1e19", b"\x05\x1410000000000000000000"),
        ("12e99", b"\x05\x071.2e100"),
        ("\"a\"", b"\x06\x01a"),
        (r#"{"b": 0.10, "a": ["\/"]}"#, b"\x08\x13{\"a\":[\"/\"],\"b\":0.1}"),
        (&format!("[{long}]"), &[b"\x08\xcc\x01[", long.as_bytes(), b"]"].concat()),
    ] {
        assert_eq!(written(&json(text), Value::write_key), key, "{text}");
    }
}

#[test]
fn numbers_keep_their_digits() {
    let numbers = "0 -0 -0.0 0.10 -0.05 1E+3 999999999999999999 -9223372036854775808 18446744073709551616 \
        0.00000000000000000000000000000000000001 0.000000000000000000000000000000000000010 1e-7 \
        99999999999999999999999999999999999999 100000000000000000000000000000000000000.00";
    for number in numbers.split(' ') {
        assert_eq!(written(&json(number), Value::write_json), number.as_bytes());
    }
}

#[test]
fn decimal_results_are_within_half_a_last_digit() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut decimal = || {
        let limit = power_of_ten(random.u32(1..=38));
        Decimal::new(random.i128(1 - limit..limit), random.u32(..=38)).unwrap()
    };
    let ten = |exponent: u32| I256::new(10).pow(exponent);
    let wide = |number: Decimal| I256::new(number.mantissa());
    let mut rounded = 0;
    for _ in 0..20_000 {
        let (left, right) = (decimal(), decimal());
        let scale = left.scale().max(right.scale());
        let sum = wide(left) * ten(scale - left.scale()) + wide(right) * ten(scale - right.scale());
        assert_eq!(left.compare(right.negated()), sum.cmp(&I256::ZERO));
        let product = wide(left) * wide(right);
        for (result, exact, scale) in
            [(left.plus(right), sum, scale), (left.times(right), product, left.scale() + right.scale())]
        {
            let Some(result) = result else {
                assert!(exact.abs() / ten(scale) >= ten(20), "{left:?} and {right:?} overflowed");
                continue;
            };
            let unit = ten(scale - result.scale());
            let error = (wide(result) * unit - exact).abs();
            assert!(
                error == 0 || (error * 2 <= unit && result.scale() >= 18),
                "{left:?} and {right:?} gave {result:?}"
            );
            rounded += usize::from(error != 0);
        }
        let quotient = left.to_f64() / right.to_f64();
        match left.divided_by(right) {
            Some(found) => {
                assert!((found.to_f64() - quotient).abs() <= quotient.abs() * 1e-14 + 1e-38, "{left:?} / {right:?}")
            }
            None => assert!(right.is_zero() || quotient.abs() > 0.99e38, "{left:?} / {right:?}"),
        }
    }
    assert!(rounded > 1000, "only {rounded} were rounded");
}

#[test]
fn the_quick_ways_to_a_number_and_a_key_agree_with_the_value() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let digits: String = (0..rng.usize(..21)).map(|_| rng.digit(10)).collect();
        let end = ["", "", ".5", "e2", ".000000001"][rng.usize(..5)];
        let text = format!("{}{}{digits}{end}", ["", "", "-"][rng.usize(..3)], rng.u8(1..10));
        let expected = text.parse().ok().filter(|number| (0..10_i64.pow(18)).contains(number));
        assert_eq!(number::natural(text.as_bytes()), expected, "{text}");
    }
    for (text, is_plain) in [(r#""""#, true), (r#""sixteen bytes: é""#, true), (r#""\u0061""#, false), ("1", false)] {
        let mut key = Vec::new();
        assert_eq!(key::write_plain_string(text.as_bytes(), &mut key), is_plain);
        assert_eq!(key, if is_plain { written(&json(text), Value::write_key) } else { Vec::new() });
    }
}
