//! Imports run one way, as the architecture's picture shows.

use std::collections::{BTreeMap, BTreeSet};

use crate::{files, words};

const ARCHITECTURE: &str = include_str!("../../docs/architecture.md");
const WATCH_WING: [&str; 3] = ["record", "watch", "target"];
const RUNTIME_WING: [&str; 5] = ["channel", "http", "net", "pool", "runtime"];

/// Maps each module of the crate to its row in the picture.
fn depths() -> BTreeMap<&'static str, usize> {
    let picture = ARCHITECTURE.split("```").nth(1).unwrap();
    let rows = picture.lines().map(|row| words(row, "src/", "")).enumerate();
    rows.flat_map(|(depth, modules)| modules.into_iter().map(move |it| (it, depth))).collect()
}

/// Lists every import from the crate's root as its file, that file's module and the imported name.
fn imports() -> Vec<(String, String, String)> {
    let mut imports = Vec::new();
    for (path, text) in files("src", "rs") {
        let module = path.iter().nth(1).unwrap().to_str().unwrap().trim_end_matches(".rs");
        let to_the_root = "super::".repeat(path.iter().count() - 1);
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            assert!(!line.contains("crate::{"), "{path:?} groups imports, which hides them here");
            for name in [words(line, "crate::", ""), words(line, &to_the_root, "")].concat() {
                imports.push((path.display().to_string(), module.to_owned(), name.to_owned()));
            }
        }
    }
    imports.retain(|(_, module, name)| name != module && !name.is_empty());
    assert!(imports.len() > 100);
    imports
}

#[test]
fn each_module_imports_only_from_those_below_it() {
    let depths = depths();
    for (path, module, name) in imports() {
        let own = depths.get(&*module).unwrap_or_else(|| panic!("{module} is not in the picture"));
        assert!(depths.get(&*name).is_some_and(|it| it > own), "{path} imports crate::{name}");
    }
}

#[test]
fn the_two_wings_meet_only_in_the_heartbeat() {
    assert_never_imports(&WATCH_WING, &RUNTIME_WING);
    assert_never_imports(&RUNTIME_WING, &WATCH_WING);
}

#[test]
fn each_stage_of_the_watch_imports_only_from_those_before_it() {
    const ORDER: [&str; 13] = [
        "detector",
        "sampler",
        "episode",
        "symbols",
        "diagnosis",
        "offline",
        "losses",
        "store",
        "listener",
        "state",
        "handle",
        "analyst",
        "watchdog",
    ];
    let position = |name: &str| ORDER.iter().position(|it| *it == name);
    let mut imports = 0;
    for (path, text) in files("src/watch", "rs") {
        let module = path.iter().nth(2).unwrap().to_str().unwrap().trim_end_matches(".rs");
        if module == "mod" {
            continue;
        }
        let own = position(module).unwrap_or_else(|| panic!("{module} has no place in the order"));
        for name in [words(&text, "crate::watch::", ""), words(&text, "super::", "")].concat() {
            assert!(position(name).is_none_or(|it| it <= own), "{path:?} imports {name}");
            imports += usize::from(position(name).is_some());
        }
        let code = text.split("#[cfg(test)]").next().unwrap();
        // The later stages must serve a thread that has no heartbeat, in another process too.
        assert!(module == "detector" || !code.contains("Heartbeat"), "{path:?} reads a heartbeat");
        assert!(!code.contains("\"/proc"), "{path:?} bypasses the target");
        let uses = |name| module == "episode" && code.contains(name);
        assert!(!["::now()", "Target", "Mutex"].into_iter().any(uses), "{path:?} is not pure");
    }
    assert!(imports > 40);
}

#[test]
fn the_exports_know_the_runtime_only_through_its_collectors() {
    assert_never_imports(&["export"], &RUNTIME_WING);
}

#[test]
fn unsafe_code_is_allowed_only_in_sys_and_the_waker() {
    let allowing = files("src", "rs").into_iter().filter(|(_, text)| text.contains("unsafe_code"));
    let allowing = BTreeSet::from_iter(allowing.map(|(path, _)| path.display().to_string()));
    assert_eq!(Vec::from_iter(allowing), ["src/runtime/waker.rs", "src/sys/mod.rs"]);
}

fn assert_never_imports(importers: &[&str], forbidden: &[&str]) {
    let depths = depths();
    for module in importers.iter().chain(forbidden) {
        assert!(depths.contains_key(module), "{module} is not in the picture");
    }
    for (path, _, name) in imports().iter().filter(|(_, module, _)| importers.contains(&&**module))
    {
        assert!(!forbidden.contains(&&**name), "{path} imports crate::{name}");
    }
}
