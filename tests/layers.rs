//! Imports point down the layers, and the core does no I/O.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first. Each may import those before it.
const CORE: [&str; 10] =
    ["model", "expr", "format", "config", "state", "steps", SINK_SPECS, "logical", "plan", "engine"];
/// The files `spec.rs` and `row.rs` under `sinks`, and the list of their types. The rest of `sinks` is an adapter.
const SINK_SPECS: &str = "sinks::spec";
/// They go on top of the core in the same way, and reach the world only through ports.
const PROTOCOL: [&str; 2] = ["worker", "status"];
/// They import the core and the protocol, and never each other.
const ADAPTERS: [&str; 5] = ["kafka", "sinks", "cache", "registry", "http"];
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
            let is_spec = top == "sinks" && ["spec.rs", "row.rs"].iter().any(|name| path.ends_with(name));
            let module = if is_spec { SINK_SPECS } else { top.trim_end_matches(".rs") }.into();
            sources.push(Source { module, code, path });
        }
    }
    sources
}

fn is_module(name: &str) -> bool {
    CORE.iter().chain(&PROTOCOL).chain(&ADAPTERS).chain(&WIRING).chain([&SHARED]).any(|module| *module == name)
}

fn names_a_spec(path: &str) -> bool {
    path.contains("::spec::") || path.starts_with("sinks::types")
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
            if module == SINK_SPECS && line.contains("super::") && !names_a_spec(line) {
                report += &format!("{}: a spec may not import its adapter: {}\n", path.display(), line.trim());
            }
            for rest in line.split("crate::").skip(1) {
                let grouped = rest.strip_prefix('{').map(|group| group.split(',').map(str::trim).collect());
                for name in grouped.unwrap_or(vec![rest]) {
                    let to = name.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                    let to = if to == "sinks" && names_a_spec(name) { SINK_SPECS } else { to };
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

#[test]
fn only_the_readers_know_toml() {
    let is_reader = |path: &Path| path.ends_with("plan/compile.rs") || path.parent().unwrap().ends_with("plan/read");
    for Source { path, module, code } in sources().iter().filter(|source| !is_reader(&source.path)) {
        let knows_toml = |line: &&String| ["Item<'", "Table<'", "toml::"].iter().any(|word| line.contains(word));
        let found = code.iter().find(knows_toml).filter(|_| ["logical", "plan"].contains(&&**module));
        assert_eq!(found, None, "{}", path.display());
    }
}

#[test]
fn a_type_of_step_or_sink_is_named_only_in_its_folder_and_its_list() {
    // Every pipeline is made of Kafka's topics, the engine holds the tables of lookups, and messages may show the
    // fields that a window adds. The last three are no types that a file can name: the planner adds them.
    let allowed = [
        "sinks::kafka::spec::",
        "steps::lookup::",
        "steps::window::RESULT_FIELDS",
        "steps::source_table::",
        "steps::materialize::",
        "steps::sink_key::",
    ];
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (sources, mut report) = (sources(), String::new());
    for kind in ["steps", "sinks"] {
        for folder in
            fs::read_dir(src.join(kind)).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
        {
            let name = format!("{kind}::{}::", folder.file_name().unwrap().display());
            for Source { path, code, .. } in sources.iter().filter(|source| !source.path.starts_with(&folder)) {
                let names_it = |line: &&String| line.contains(&name) && !allowed.iter().any(|path| line.contains(path));
                report.extend(code.iter().filter(names_it).map(|line| format!("{}: {line}\n", path.display())));
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

/// The files of `folder` that a file of it names in its imports. A folder within counts as one file.
fn siblings(source: &Source, folder: &str, files: &BTreeSet<String>) -> Vec<String> {
    let depth = source.path.iter().rev().take_while(|part| *part != folder).count();
    let parent = "super::".repeat(depth - usize::from(source.path.ends_with("mod.rs")));
    let (text, mut found) = (source.code.join(" "), Vec::new());
    for import in text.split("use ").skip(1).filter_map(|rest| Some(rest.split_once(';')?.0)) {
        let Some(path) = import.strip_prefix(&format!("crate::{folder}::")).or(import.strip_prefix(&parent)) else {
            continue;
        };
        let mut level = 0;
        let items = path.strip_prefix('{').unwrap_or(path).split(|c| {
            level += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && level == 0
        });
        for name in items.filter_map(|item| item.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()) {
            // Any other name is one that `mod.rs` defines or exports.
            let is_file = files.contains(name);
            found.extend(
                (is_file || !(parent.is_empty() || name.is_empty())).then(|| if is_file { name } else { "mod" }.into()),
            );
        }
    }
    found
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    for folder in ["engine", "worker"] {
        let sources: Vec<_> = sources().into_iter().filter(|source| source.module == folder).collect();
        let name = |source: &Source| {
            let top = source.path.iter().rev().take_while(|part| *part != folder).last().unwrap();
            top.to_str().unwrap().trim_end_matches(".rs").to_owned()
        };
        let files: BTreeSet<_> = sources.iter().map(name).collect();
        let mut imports: BTreeSet<_> = (sources.iter())
            .flat_map(|source| siblings(source, folder, &files).into_iter().map(|to| (name(source), to)))
            .filter(|(from, to)| from != to)
            .collect();
        assert!(imports.len() > files.len(), "the imports of {folder} were not found");
        // An import is on no circle if its target imports nothing, or if nothing imports its source.
        for _ in &files {
            let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
            imports.retain(|(from, to)| sources.contains(to) && targets.contains(from));
        }
        assert!(imports.is_empty(), "these imports in src/{folder} make circles: {imports:?}");
    }
}
