//! The manual lists exactly the metrics and settings that the code has.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

fn text_of(directory: &str) -> String {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap();
    entries.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok()).collect()
}

/// The names that come straight after `before`, with `prefix` kept.
fn names<'a>(lines: impl Iterator<Item = &'a str>, before: &str, prefix: &str) -> BTreeSet<String> {
    let marker = format!("{before}{prefix}");
    let rests = lines.flat_map(|line| line.split(&marker).skip(1).collect::<Vec<_>>());
    rests
        .map(|rest| {
            prefix.to_owned()
                + rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
        })
        .collect()
}

#[test]
fn every_metric_is_in_a_table_and_no_other() {
    let (code, manual) = (text_of("src/export/metrics"), text_of("docs"));
    let exported = names(code.lines(), "\"", "loopwatch_");
    let first_cells = manual.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    assert!(exported.len() > 40);
    assert_eq!(names(first_cells, "`", "loopwatch_"), exported);
}

#[test]
fn every_setting_is_in_the_reference_with_its_variable() {
    let (builder, manual) =
        (include_str!("../src/builder.rs"), include_str!("../docs/reference.md"));
    let takes_code = ["on_stall_start", "on_stall_end", "serve_registry"];
    let methods = names(builder.lines().filter(|line| line.contains("(mut self")), "pub fn ", "");
    let settings = methods.iter().filter(|method| !takes_code.contains(&method.as_str()));
    let variables: BTreeSet<_> =
        settings.map(|method| format!("LOOPWATCH_{}", method.to_uppercase())).collect();
    assert!(variables.len() > 10);
    assert_eq!(names(manual.lines(), "`", "LOOPWATCH_"), variables);
}
