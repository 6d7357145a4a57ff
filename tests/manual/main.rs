//! Checks that the manual matches the code. `src/manual.rs` has its examples compiled.

mod layout;
mod pages;
mod reference;
#[path = "../shared/mod.rs"]
mod shared;

use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the path from the root, and the text, of each file at or under `path` with this
/// extension.
fn files(path: impl AsRef<Path>, extension: &str) -> Vec<(PathBuf, String)> {
    let (path, whole) = (path.as_ref(), root().join(&path));
    if whole.is_dir() {
        let entries = whole.read_dir().unwrap().map(|entry| path.join(entry.unwrap().file_name()));
        entries.flat_map(|entry| files(entry, extension)).collect()
    } else if path.extension().is_some_and(|it| it == extension) {
        vec![(path.to_owned(), std::fs::read_to_string(whole).unwrap())]
    } else {
        Vec::new()
    }
}

/// Returns each word that starts with `prefix` and comes straight after `before`.
fn words<'a>(text: &'a str, before: &str, prefix: &str) -> Vec<&'a str> {
    let marker = format!("{before}{prefix}");
    let rests = text.match_indices(&marker).map(|(index, _)| &text[index + before.len()..]);
    rests.flat_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}
