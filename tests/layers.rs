//! Imports point down the layers, and the core does no I/O.

use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first. Each may import those before it.
const CORE: [&str; 11] =
    ["model", "expr", "format", "config", "state", "steps", "sinks", "logical", "plan", "step", "engine"];
/// They go on top of the core in the same way, and reach the world only through ports.
const PROTOCOL: [&str; 2] = ["worker", "status"];
/// They import the core and the protocol, and never each other.
const ADAPTERS: [&str; 5] = ["kafka", "sink", "cache", "registry", "http"];
/// What adapters share. It imports only `model`.
const SHARED: &str = "web";
/// They may import anything.
const WIRING: [&str; 6] = ["audit", "main", "lib", "cli", "daemon", "offline"];
/// An expression is compiled against the scanner's slots, so `expr` names `format`, which does not name it back.
const EXCEPTIONS: [(&str, &str); 1] = [("expr", "format")];

/// What the core and the protocol reach only through a port, or are given by their driver.
const WORLD: [&str; 7] = ["std::fs", "std::net", "Instant::now", "SystemTime", "Timestamp::now", "fastrand", "tokio"];
/// Libraries that one module keeps to itself.
const CONFINED: [(&str, &str); 2] = [("rdkafka", "kafka"), ("sled", "cache")];

struct Source {
    path: PathBuf,
    module: String,
    /// Its lines, less comments and the tests at its end.
    code: Vec<String>,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut paths, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = paths.pop() {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        if path.is_dir() {
            paths.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let top = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code = lines.filter(|line| !line.trim_start().starts_with("//")).map(String::from).collect();
            sources.push(Source { module: top.trim_end_matches(".rs").into(), code, path });
        }
    }
    sources
}

fn is_module(name: &str) -> bool {
    CORE.iter().chain(&PROTOCOL).chain(&ADAPTERS).chain(&WIRING).chain([&SHARED]).any(|module| *module == name)
}

fn may_import(from: &str, to: &str) -> bool {
    let rank = |name| CORE.iter().chain(&PROTOCOL).position(|module| *module == name);
    match (rank(from), rank(to)) {
        _ if from == to || WIRING.contains(&from) || EXCEPTIONS.contains(&(from, to)) => true,
        _ if from == SHARED => to == "model",
        (Some(from), Some(to)) => to < from,
        (Some(_), None) => false,
        (None, Some(_)) => true,
        (None, None) => to == SHARED,
    }
}

#[test]
fn imports_point_down() {
    let mut report = String::new();
    for Source { path, module, code } in sources() {
        if !is_module(&module) {
            report += &format!("{}: give `{module}` a layer in tests/layers.rs\n", path.display());
            continue;
        }
        for line in &code {
            for rest in line.split("crate::").skip(1) {
                let grouped = rest.strip_prefix('{').map(|group| group.split(',').map(str::trim).collect());
                for name in grouped.unwrap_or(vec![rest]) {
                    let to = name.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                    if is_module(to) && !may_import(&module, to) {
                        report += &format!("{}: {module} may not import {to}: {}\n", path.display(), line.trim());
                    }
                }
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn the_world_is_reached_only_through_adapters() {
    let mut report = String::new();
    for Source { path, module, code } in &sources() {
        // The crash points signal their own thread, for tests, and a release build has none.
        let is_pure =
            (PROTOCOL.contains(&&**module) || CORE.contains(&&**module)) && !path.ends_with("worker/crash.rs");
        let confined = CONFINED.iter().filter(|(_, home)| home != module).map(|(name, _)| format!("{name}::"));
        for word in WORLD.iter().filter(|_| is_pure).map(ToString::to_string).chain(confined) {
            if let Some(line) = code.iter().find(|line| line.contains(&word)) {
                report += &format!("{}: {module} may not use {word}: {}\n", path.display(), line.trim());
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}
