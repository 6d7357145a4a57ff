//! What a tokio user gets with `default-features = false`.

use std::collections::BTreeSet;
use std::process::Command;

const MAX_CRATES: usize = 50;

/// Returns the standard output and standard error of a command that must succeed.
fn run(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{stderr}");
    (stdout, stderr)
}

fn program() -> Command {
    let mut program = Command::new(env!("CARGO_BIN_EXE_lean"));
    program.env_clear();
    program
}

/// loopwatch, tokio, build dependencies and macros all count.
#[test]
fn the_watch_needs_few_crates_and_no_other_feature() {
    let (tree, _) = run(Command::new(env!("CARGO"))
        .args(["tree", "--locked", "--package", "loopwatch", "--edges", "normal,build"])
        .args(["--prefix", "none", "--format", "{p} [{f}]"]));
    let lines = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)")));
    assert!(lines.len() <= MAX_CRATES, "{} crates: {lines:#?}", lines.len());
    let root = tree.lines().next().unwrap();
    assert!(root.starts_with("loopwatch ") && root.ends_with(" [tokio]"), "{root}");
}

#[test]
fn a_stall_is_logged_and_called_back_with_its_line() {
    let mut source = include_str!("../src/main.rs").lines();
    let line = source.position(|line| line.contains("thread::sleep")).unwrap() + 1;
    let (called_back, log) = run(&mut program());
    assert_eq!(called_back, format!("called back: lean::nap at line {line}\n"));
    assert!(log.contains("\"nap\"") && log.contains(&format!("src/main.rs:{line})")), "{log}");
    assert!(!log.contains("ignoring"), "{log}");
}

#[test]
fn a_variable_of_a_missing_feature_is_a_warning_that_names_the_feature() {
    let cases = [
        ("LOOPWATCH_LISTEN", "127.0.0.1:0", "endpoint"),
        ("LOOPWATCH_TOKEN", "hunter2", "endpoint"),
        ("LOOPWATCH_LOOPS", "2", "runtime"),
        ("LOOPWATCH_POOL_THREADS", "8", "runtime"),
    ];
    let (_, log) = run(program().envs(cases.map(|(name, value, _)| (name, value))));
    for (name, _, feature) in cases {
        let warning =
            format!("ignoring {name}: this program was built without loopwatch's `{feature}`");
        assert_eq!(log.matches(&warning).count(), 1, "{log}");
    }
    assert!(!log.contains("hunter2"), "{log}");
}

#[test]
fn turning_a_missing_feature_off_is_no_warning() {
    let (_, log) = run(program().env("LOOPWATCH_LISTEN", "off"));
    assert!(!log.contains("ignoring"), "{log}");
}
