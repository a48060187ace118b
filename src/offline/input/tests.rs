use std::io::{self, Read, Write};

use super::Lines;
use crate::model::record::Format;

const CLEAN: [&str; 2] = [r#"{"a":"é \"]} 😀\\","b":[1,{"c":null}]}"#, r#"{"a":-1.50}"#];

/// Gives a byte at a time, as a pipe may.
struct Trickle(io::Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

fn records(bytes: impl AsRef<[u8]>, format: Format) -> Result<Vec<String>, String> {
    let all = |lines: io::Result<Lines>| {
        let (mut lines, mut found) = (lines?, Vec::new());
        while let Some(record) = lines.next_record()? {
            found.push(String::from_utf8_lossy(record).into_owned());
        }
        Ok::<_, io::Error>(found)
    };
    let file = io::Cursor::new(bytes.as_ref().to_vec());
    let [whole, trickled] = [all(Lines::new(file.clone(), format)), all(Lines::new(Trickle(file), format))];
    let [whole, trickled] = [whole, trickled].map(|outcome| outcome.map_err(|error| error.to_string()));
    assert_eq!(whole, trickled);
    whole
}

#[test]
fn every_way_of_saving_gives_the_clean_records() {
    let [first, second] = CLEAN;
    let spread = "{\n  \"a\": \"é \\\"]} 😀\\\\\",\n  \"b\": [\n    1,\n    { \"c\": null }\n  ]\n}";
    let layouts = [
        format!("{first}\n{second}\n"),
        format!("\n \n{first}\n\n\t\n{second}"),
        format!("{first}\n\u{feff}{second}\n"),
        format!("[{first}, {second}]\n"),
        format!("[{first},\n{second}]"),
        format!("\n[\n{spread},\n{second},\n]\n"),
        format!("{spread}\n{{\n  \"a\": -1.50\n}}\n"),
    ];
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for layout in layouts {
        for text in ["\n", "\r\n", "\r"].map(|ending| layout.replace('\n', ending)) {
            let marked = format!("\u{feff}{text}");
            let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            zipped.write_all(&utf16(&marked, u16::to_le_bytes)).unwrap();
            for bytes in
                [utf16(&marked, u16::to_be_bytes), zipped.finish().unwrap(), marked.into(), text.clone().into()]
            {
                assert_eq!(records(bytes, Format::Json).unwrap(), CLEAN, "{text:?}");
            }
        }
    }
    assert_eq!(records("[ ]\n", Format::Json).unwrap(), [""; 0]);
    assert_eq!(records("", Format::Json).unwrap(), [""; 0]);
}

#[test]
fn lines_that_only_look_like_another_layout_stay_lines() {
    for lines in
        [&["[1,2]"][..], &[r#"[{"a":1}]"#, r#"[{"a":2}]"#], &["[1,", CLEAN[1]], &["{", CLEAN[1]], &[r#"{"a":"#]]
    {
        assert_eq!(records(lines.join("\n"), Format::Json).unwrap(), lines);
    }
    assert_eq!(records("[\n\n{ a\rb\n", Format::Text).unwrap(), ["[", "", "{ a\rb"]);
    assert_eq!(records("a\0b\0\r\n", Format::Bytes).unwrap(), ["a\0b\0\r"]);
}

#[test]
fn elements_of_any_kind_and_length_come_whole() {
    let mut elements: Vec<_> = (0..5_000).map(|n| format!("-{n}.50e1")).collect();
    elements.extend(["null".into(), "[3]".into(), format!("\"{}\"", "a b".repeat(20_000))]);
    assert_eq!(records(format!("[\n{}]", elements.join(", ")), Format::Json).unwrap(), elements);
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    for (bytes, wanted) in [
        (&b"[\n{},\n{\"a\": [\n1]"[..], "line 3: this record is never closed"),
        (b"[\n{},\n", "no closing ']'"),
        (b"[\n{\"a\": \"b},\n{}]", "line 2: control character"),
        (b"[\n{}}\n]", "line 2: expected value"),
        (b"[\n{},\n{\n\"a\": 1 2}]", "line 4: expected `,` or `}`"),
        (b"\xff\xfe\0\0{\0\0\0", "UTF-32"),
        (b"{\0}\0", "UTF-16 with no byte order mark"),
        (b"\0{\0}", "UTF-16 with no byte order mark"),
        (b"Obj\x01", "Avro container"),
    ] {
        let error = records(bytes, Format::Json).unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }
}
