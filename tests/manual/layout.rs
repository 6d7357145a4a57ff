//! Imports run one way, as the architecture's picture shows.

use std::collections::BTreeMap;

use crate::{files, words};

const ARCHITECTURE: &str = include_str!("../../docs/architecture.md");

/// Each module of the crate, and how far down the picture it is.
fn depths() -> BTreeMap<&'static str, usize> {
    let picture = ARCHITECTURE.split("```").nth(1).unwrap();
    let rows = picture.lines().map(|row| words(row, "src/", "")).enumerate();
    rows.flat_map(|(depth, modules)| modules.into_iter().map(move |it| (it, depth))).collect()
}

/// Each file, its module, and a name that its code takes from the crate's root.
fn imports() -> Vec<(String, String, String)> {
    let mut imports = Vec::new();
    for (path, text) in files("src", "rs") {
        let module = path.iter().nth(1).unwrap().to_str().unwrap().trim_end_matches(".rs");
        let to_the_root = "super::".repeat(path.iter().count() - 1);
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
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
fn the_watch_knows_a_runtime_only_by_its_heartbeat() {
    for (path, _, name) in imports().iter().filter(|(_, module, _)| module == "watch") {
        assert!(
            ["heartbeat", "sys", "target", "warning"].contains(&&**name),
            "{path} imports crate::{name}"
        );
    }
}
