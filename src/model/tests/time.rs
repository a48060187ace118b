use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::event_time::EventTime;
use crate::model::interval::{Interval, parse_duration};
use crate::model::time::{TimeFormat, TimeParser};
use crate::model::value::Value;

/// The time, with a `?` if the zone was assumed, or the error.
fn read(format: &str, zone: &str, json: &str) -> String {
    let parser = TimeParser::new(TimeFormat::parse(format).unwrap(), TimeZone::get(zone).unwrap());
    match parser.parse(&Value::from_json(json.as_bytes())) {
        Ok(parsed) => format!("{}{}", parsed.time, if parsed.assumed_zone { "?" } else { "" }),
        Err(message) => message,
    }
}

#[test]
fn auto_reads_what_people_write() {
    let spellings = r#""2026-01-01T10:00:00Z"|"2026-01-01t10:00:00.0009z"|"2026-01-01 10:00:00 UTC"|"2026-01-01T11:00+01"|
        "2026-01-01T11:00:00+0100"|"2026-01-01 04:30:00.000999999 -05:30"|1767261600|1767261600000|1767261600000999|
        1767261600000999999|"1767261600"|"1767261600000.9"|1767261600.0009|1.7672616e9"#;
    for json in spellings.split('|') {
        assert_eq!(read("auto", "Asia/Tokyo", json), "2026-01-01T10:00:00.000Z", "{json}");
    }
}

#[test]
fn formats_zones_and_edges() {
    for (format, zone, json, expected) in [
        ("auto", "UTC", "\"2026-01-01\"", "2026-01-01T00:00:00.000Z?"),
        ("auto", "Europe/Berlin", "\"2026-07-01 12:00:00\"", "2026-07-01T10:00:00.000Z?"),
        ("auto", "Europe/Berlin", "\"2026-10-25 02:30:00\"", "2026-10-25T01:30:00.000Z?"),
        ("%F %R %Q", "UTC", "\"2026-10-25 02:30 Europe/Berlin\"", "2026-10-25T01:30:00.000Z"),
        ("auto", "Europe/Berlin", "\"2026-03-29 02:30:00\"", "2026-03-29T01:30:00.000Z?"),
        ("auto", "UTC", "\"2016-12-31T23:59:60.5Z\"", "2016-12-31T23:59:59.500Z"),
        ("auto", "UTC", "\"1969-12-31T23:59:59.9999Z\"", "1969-12-31T23:59:59.999Z"),
        ("auto", "UTC", "-0.0001", "1969-12-31T23:59:59.999Z"),
        ("auto", "UTC", "9999999999", "2286-11-20T17:46:39.000Z"),
        ("auto", "UTC", "31536000000", "1971-01-01T00:00:00.000Z"),
        ("auto", "UTC", "-31536000000", "1969-01-01T00:00:00.000Z"),
        ("auto", "UTC", "31536000000000", "1971-01-01T00:00:00.000Z"),
        ("auto", "UTC", "31536000000000000", "1971-01-01T00:00:00.000Z"),
        ("auto", "UTC", "200000000000", "1976-05-03T19:33:20.000Z"),
        ("auto", "Asia/Tokyo", "\"20210506\"", "2021-05-05T15:00:00.000Z?"),
        ("auto", "UTC", "\"20210506123000\"", "2021-05-06T12:30:00.000Z?"),
        ("auto", "UTC", "\"20210506T123000.5+0200\"", "2021-05-06T10:30:00.500Z"),
        ("auto", "UTC", "\"1890-01-01 00:53:28+00:53:28\"", "1890-01-01T00:00:00.000Z"),
        ("epoch_s", "UTC", "\"20210506\"", "1970-08-22T22:01:46.000Z"),
        ("epoch_ms", "UTC", "1500", "1970-01-01T00:00:01.500Z"),
        ("epoch_us", "UTC", "-1", "1969-12-31T23:59:59.999Z"),
        ("epoch_ns", "UTC", "\"10000000000000000000\"", "2286-11-20T17:46:40.000Z"),
        ("%d/%m/%Y %H:%M", "Europe/Berlin", "\"01/02/2026 10:00\"", "2026-02-01T09:00:00.000Z?"),
        ("%d/%b/%Y:%H:%M:%S %z", "UTC", "\"01/Feb/2026:10:00:00 +0200\"", "2026-02-01T08:00:00.000Z"),
        ("%Y%m%d", "UTC", "20260201", "2026-02-01T00:00:00.000Z?"),
        ("%s", "UTC", "60", "1970-01-01T00:01:00.000Z"),
    ] {
        assert_eq!(read(format, zone, json), expected, "{json}");
    }
}

#[test]
fn what_is_no_time_points_to_time_format() {
    let bad = r#""01/02/2026"|"2026-02-29"|"2026-01-01T24:00:00Z"|"2026-01-01T10:00:00+25"|"2026-01-01T10:00:00.Z"|""|
        20210506|20210231|"20210231"|"210506"|202105061230|20210506123000|20210506123000123|1e19|
        true|{}|1e30|1e999|"9999-12-31T23:59:59-01:00""#;
    let others = [("epoch_s", "1767261600000"), ("epoch_ms", "\"2026-01-01\""), ("%F", "\"2026-01-01 x\"")];
    for (format, json) in bad.split('|').map(|json| ("auto", json)).chain(others) {
        assert!(read(format, "UTC", json).contains("time_format"), "{json}");
    }
    assert!(read("auto", "UTC", "null").contains("missing"));
    for format in ["", "iso", "yyyy-MM-dd", "%H:%M", "%F %", "%F %T %Z"] {
        assert!(TimeFormat::parse(format).is_err(), "{format}");
    }
}

#[test]
fn times_agree_with_jiff_whole_or_mangled() {
    let (parser, mut random) = (TimeParser::default(), fastrand::Rng::with_seed(8));
    let parse = |text: &str| parser.parse(&Value::Text(text.into())).map(|parsed| parsed.time.0);
    for _ in 0..30_000 {
        let millis = random.i64(-62_167_219_200_000..253_402_000_000_000);
        let text = EventTime(millis).to_string();
        assert_eq!(text, format!("{:.3}", Timestamp::from_millisecond(millis).unwrap()));
        assert_eq!(parse(&text), Ok(millis));

        let mut mangled: Vec<char> = text.replace('Z', ["Z", "+01:30"][random.usize(..2)]).chars().collect();
        let at = random.usize(..mangled.len());
        mangled.splice(at..=at, random.choice("0123456789-:+.TZ é".chars().collect::<Vec<_>>()).filter(|_| at % 7 > 0));
        let mangled: String = mangled.into_iter().collect();
        if let (Ok(ours), Ok(theirs)) = (parse(&mangled), mangled.parse::<Timestamp>()) {
            assert_eq!(i128::from(ours), theirs.as_nanosecond().div_euclid(1_000_000), "{mangled}");
        }
    }
}

#[test]
fn any_event_time_can_be_written() {
    assert_eq!(EventTime(i64::MAX).to_string(), "+292278994-08-17T07:12:55.807Z");
    assert_eq!(EventTime(i64::MIN).to_string(), "-292275055-05-16T16:47:04.192Z");
}

#[test]
fn durations() {
    for (text, millis) in [
        ("100ms", 100),
        ("0s", 0),
        ("1h30m", 5_400_000),
        (" 5 Seconds ", 5000),
        ("1.5H", 5_400_000),
        ("7d", 604_800_000),
        ("1 week 1 ms", 604_800_001),
        ("-1h30m", -5_400_000),
        ("365000d", 31_536_000_000_000),
    ] {
        assert_eq!(parse_duration(text), Ok(millis), "{text}");
    }
    for (text, why) in [
        ("5", "needs a unit"),
        ("1h30", "needs a unit"),
        ("", "not a duration"),
        ("s", "not a duration"),
        ("5 parsecs", "not a duration"),
        ("1h-5m", "not a duration"),
        ("--5s", "not a duration"),
        ("1 month", "no fixed length"),
        ("0.5ms", "whole number"),
        ("365001d", "too long"),
        ("99999999999999999999999999999999999d", "too long"),
    ] {
        assert!(parse_duration(text).is_err_and(|message| message.contains(why)), "{text}");
    }
}

#[test]
fn intervals_read_back_what_they_write() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..2000 {
        let interval = Interval { months: random.i32(-30..30), micros: random.i64(..) >> random.u32(..64) };
        assert_eq!(Interval::parse(&Value::Interval(interval).to_text()), Some(interval));
    }
}
