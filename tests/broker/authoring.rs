//! `test`, `init`, `schema`, `completions` and the formats of logs, through the binary. None needs a broker.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::kit::scratch_dir;

/// The exit code, standard output and standard error.
fn semel(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_semel")).args(arguments).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// Runs `semel test` on a pipeline that doubles `n`, with these tests.
fn test(tests: &str, flags: &[&str]) -> (i32, String, String) {
    let pipeline = r#"
        name = "p"
        sources.in = { topic = "in" }
        steps.twice = { type = "map", input = "in", set = { n = "n * 2" } }
        steps.about = { type = "map", input = "in", value = "kafka_key() || kafka_header('h') || extract(year from event_time())" }
        sinks.out = { type = "kafka", input = "twice", topic = "out" }
        sinks.words = { type = "kafka", input = "about", topic = "words", format = "text" }
    "#;
    let folder = scratch_dir();
    std::fs::write(folder.path().join("p.toml"), format!("{pipeline}\n{tests}")).unwrap();
    semel(folder.path(), &[&["test", "p.toml"], flags].concat())
}

#[test]
fn the_examples_pass_their_tests() {
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("config");
    let files = config.read_dir().unwrap().map(|entry| entry.unwrap().path().join("pipeline.toml"));
    let files: Vec<_> = files.filter(|path| path.exists()).map(|path| path.display().to_string()).collect();
    let arguments: Vec<_> = ["test"].into_iter().chain(files.iter().map(String::as_str)).collect();
    let (code, out, errors) = semel(&config, &arguments);
    assert!(code == 0 && out.matches("  ok ").count() >= 5, "{out}{errors}");
}

#[test]
fn values_match_in_any_order_and_spelling() {
    let (code, out, errors) = test(
        r#"[[tests]]
        name = "spelling"
        given = [
          { key = "k", headers = { h = "-" }, timestamp = 2020-05-01T00:00:00Z, value = { n = +1_000.25, m = [0x10] } },
          { source = "in", partition = 3, value = '{"n": 1, "m": null}' },
          { key = "gone" },
        ]
        expect.out = ['null', '{ "m": null, "n": 2.0 }', { m = [16], n = 2000.5 }]
        expect.words = ["k-2020", 'null', 'null']"#,
        &[],
    );
    assert_eq!((code, &*out), (0, "p.toml\n  ok      spelling\n\n1 passed, 0 failed\n"), "{errors}");
}

#[test]
fn a_failure_shows_what_differs() {
    let (code, out, errors) = test(
        r#"[[tests]]
        name = "wrong"
        given = [{ value = { id = 1, n = 1 } }, { value = { id = 2, n = 2 } }, { value = { id = 2, n = 2 } }, { value = { n = "x" } }]
        expect.out = [{ id = 1, n = 3 }, { id = 2, n = 4 }, { other = "4" }]
        dead_letters = ["late"]"#,
        &[],
    );
    let lines: Vec<_> = out.lines().map(str::trim).collect();
    let expected = [
        "FAILED  wrong",
        "sink out: expected 3, found 3 (- missing, + unexpected)",
        r#"- {"id":1,"n":3}"#,
        r#"+ {"id":1,"n":2}"#,
        "n: expected 3, found 2",
        r#"- {"other":"4"}"#,
        r#"+ {"id":2,"n":4}"#,
        "dead letters: expected 1, found 1",
        "- late",
    ];
    assert_eq!(lines[1..10], expected, "{out}");
    assert!(lines[10].starts_with("+ expression in twice: ") && lines[11] == r#"{"n":"x"}"#, "{out}");
    assert_eq!((code, &*errors), (1, "error: 1 of 1 tests failed\n"));
}

#[test]
fn a_test_that_cannot_run_is_a_usage_error() {
    for (lines, message) in [
        ("given = [{ source = 'inn', value = '1' }]\nexpect.out = []", "did you mean \"in\"?"),
        ("given = [{ value = '1' }]\nexpect.outt = []", "no sink is named \"outt\""),
        ("given = [{ value = '1' }]\ndead_letters = ['bad']", "unknown reason"),
        ("given = [{ value = { n = nan } }]\nexpect.out = []", "JSON has no number"),
        ("given = [{ partition = 1 }]\nexpect.out = []", "has no value"),
        ("given = [{ value = '1' }]", "expects nothing"),
    ] {
        let (code, _, errors) = test(&format!("[[tests]]\nname = 't'\n{lines}"), &[]);
        assert!(code == 2 && errors.contains(message), "{lines}\n{errors}");
    }
    let (code, _, errors) = test("", &[]);
    assert!(code == 2 && errors.contains("nothing to test"), "{errors}");
}

#[test]
fn with_json_logs_problems_and_errors_are_json_too() {
    let (code, _, errors) = test("[[tests]]\nname = 't'", &["--log-format", "json"]);
    let lines: Vec<Value> = errors.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((code, lines.len()), (2, 3), "{errors}");
    assert!(lines.iter().all(|line| line["level"] == "error" && line["time"].is_string()));
    assert_eq!(lines[2]["message"], "p.toml has 2 problems");
}

#[test]
fn the_starter_passes_its_checks_and_overwrites_nothing() {
    let folder = scratch_dir();
    let (run, file) = (|arguments: &[&str]| semel(folder.path(), arguments), folder.path().join("p.toml"));
    assert_eq!(run(&["init", "p.toml"]).0, 0);
    assert_eq!(run(&["init"]).1, std::fs::read_to_string(&file).unwrap());
    assert_eq!(run(&["check", "p.toml"]).2, "");
    assert!(run(&["test", "p.toml"]).1.ends_with("2 passed, 0 failed\n"));
    std::fs::write(&file, "mine").unwrap();
    assert_eq!((run(&["init", "p.toml"]).0, &*std::fs::read_to_string(&file).unwrap()), (2, "mine"));
}

#[test]
fn the_schema_is_json_and_completions_work_in_bash() {
    let folder = scratch_dir();
    let schema: Value = serde_json::from_str(&semel(folder.path(), &["schema"]).1).unwrap();
    assert_eq!(schema["required"], serde_json::json!(["name", "sources", "sinks"]));

    let script = semel(folder.path(), &["completions", "bash"]).1
        + "COMP_WORDS=(semel expl); COMP_CWORD=1; _semel semel expl semel; echo \"${COMPREPLY[@]}\"";
    std::fs::write(folder.path().join("complete.sh"), script).unwrap();
    assert_eq!(Command::new("bash").arg(folder.path().join("complete.sh")).output().unwrap().stdout, b"explain\n");
}
