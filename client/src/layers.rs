//! Checks that each folder uses only those before it, and that no role uses another.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Modules in one row may not use each other.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["net"],
    &["cluster"],
    &["config"],
    &["serialize"],
    &["fetch"],
    &["group"],
    &["producer", "consumer", "share", "admin"],
    &["consumer_offsets"],
    &["processing"],
    &["telemetry", "trace"],
    &["client", "http", "security"],
    &["blocking"],
];

/// Files that only tests and the fuzzer compile, and the list of modules itself.
const EXEMPT: [&str; 3] = ["hostile.rs", "layers.rs", "lib.rs"];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of a path, or of each path in a `{...}` list.
fn first_names(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return words(path).take(1).collect();
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in path.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        if depth == 0 {
            break;
        }
        let rest = path[at + c.len_utf8()..].trim_start();
        if depth == 1 && matches!(c, '{' | ',') && !rest.starts_with('}') {
            names.extend(words(rest).next());
        }
    }
    names
}

/// The module that a name at the crate's root comes from, which may be the name itself.
fn home(name: &str) -> &str {
    let exports = include_str!("lib.rs").split("pub use ").skip(1);
    let mut paths = exports.filter_map(|rest| rest.split(';').next());
    let path = paths.find(|path| words(path).skip(1).any(|word| word == name));
    path.filter(|_| layer(name).is_none()).and_then(|path| words(path).next()).unwrap_or(name)
}

/// The modules that `source` uses and may not. `file` is its path below `src`.
fn forbidden_uses(file: &Path, source: &str) -> Vec<String> {
    let modules = file.with_extension("");
    let modules = Vec::from_iter(modules.iter().filter(|name| *name != "mod"));
    let own = modules[0].to_str().unwrap();
    let own_layer = layer(own).unwrap_or_else(|| panic!("add `{own}` to LAYERS"));
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = Vec::from_iter(lines).join("\n");
    let up_to_root = "super::".repeat(modules.len());
    let absolute = code.split("crate::").skip(1).flat_map(first_names).map(home);
    // In an inline module the same `super`s end below the root, so only modules' names count.
    let relative = code.split(&up_to_root).skip(1).flat_map(first_names);
    let used = absolute.chain(relative.filter(|name| layer(name).is_some()));
    let is_allowed = |name: &str| name == own || layer(name).is_some_and(|it| it < own_layer);
    used.filter(|name| !is_allowed(name)).map(str::to_owned).collect()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| sources(entry.unwrap().path())).collect();
    }
    let is_exempt = EXEMPT.iter().any(|name| path.ends_with(name));
    Vec::from_iter((path.extension().is_some_and(|it| it == "rs") && !is_exempt).then_some(path))
}

#[test]
fn each_folder_uses_only_earlier_ones() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = sources(root.clone());
    assert!(files.contains(&root.join("net/pool.rs")));
    let mut faults = Vec::new();
    for path in files {
        let file = path.strip_prefix(&root).unwrap();
        let source = fs::read_to_string(&path).unwrap();
        let uses = forbidden_uses(file, &source);
        faults.extend(uses.iter().map(|module| format!("{} uses {module}", file.display())));
    }
    assert!(faults.is_empty(), "against the order in layers.rs: {faults:#?}");
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let uses = |source| forbidden_uses(Path::new("producer/shared.rs"), source);
    assert_eq!(uses("use crate::consumer::Event;"), ["consumer"]);
    assert_eq!(uses("use crate::{net::{Pool, sasl}, admin::Admin,\n};"), ["admin"]);
    assert_eq!(uses("use super::super::telemetry;"), ["telemetry"]);
    assert_eq!(uses("let _ = (crate::ErrorKind::Config, crate::Client::builder());"), ["client"]);
    assert!(uses("/// [`Admin`](crate::admin::Admin)\nuse crate::producer::Acks;").is_empty());
}
