//! Tests `loopwatch size` as a user runs it.

use std::process::Command;

use serde_json::Value;

/// Returns the command's standard output if it succeeded, and its standard error if it failed. An
/// underscore in `line` stands for a space inside an argument.
fn size(line: &str) -> Result<String, String> {
    let arguments = line.split_whitespace().map(|word| word.replace('_', " "));
    let command = env!("CARGO_BIN_EXE_loopwatch");
    let output = Command::new(command).arg("size").args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn json(line: &str) -> Value {
    serde_json::from_str(&size(&format!("{line} --json")).unwrap()).unwrap()
}

#[test]
fn four_cores_computing_half_the_time_give_eight_threads() {
    let line = "--cores 4 --compute 100ms --wait 100ms";
    assert_eq!(json(line)["threads"], 8);
    let text = size(line).unwrap();
    assert!(text.starts_with("8 threads\n") && text.contains("4 × (100ms + 100ms) / 100ms"));
}

#[test]
fn two_hundred_requests_a_second_at_250_ms_give_fifty() {
    let line = "--rate 200 --response 250ms";
    assert_eq!(json(line)["threads"], 50);
    assert!(size(line).unwrap().contains("200/s × 250ms"));
}

#[test]
fn fractions_rounding_and_loose_typing_come_out_right() {
    for (line, threads) in [
        ("--rate 100 --response 70ms", 7),
        ("--rate 101 --response 70ms", 8),
        ("--rate 0.1 --response 1ms", 1),
        ("--rate _4_ --response _1.5_S", 6),
        ("--cores 0.5 --compute 10MS --wait 38ms", 2),
        ("--cores 3 --compute 500us --wait 0", 3),
    ] {
        assert_eq!(json(line)["threads"], threads, "{line}");
    }
}

#[test]
fn both_formulas_give_the_lesser_and_say_which() {
    let answer = json("--cores 4 --compute 100ms --wait 100ms --rate 200 --response 200ms");
    assert_eq!((&answer["threads"], &answer["binding"]), (&8.into(), &"cpu".into()));
    assert_eq!(answer["bounds"]["demand"], 40);
    assert!(answer["explanation"].as_str().unwrap().contains("more threads will not help"));
}

#[test]
fn the_cores_default_to_those_of_the_process() {
    let whole = std::thread::available_parallelism().unwrap().get() as u64;
    let threads = json("--compute 1ms --wait 0ms")["threads"].as_u64().unwrap();
    assert!((whole..=whole + 1).contains(&threads));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (line, expected) in [
        ("", "Examples:"),
        ("--json", "--compute"),
        ("--cores 4 --compute 100ms", "--wait"),
        ("--rate 200", "--response"),
        ("--rate 200 --response 250", "needs a unit, as in 250ms"),
        ("--rate -3 --response 1s", "above 0"),
        ("--rate NaN --response 1s", "above 0"),
        ("--cores 4 --compute 0ms --wait 1s", "above 0"),
        ("--rate 1e300 --response 1s", "check the units"),
    ] {
        let error = size(line).unwrap_err();
        assert!(error.contains(expected), "{line}: {error}");
    }
}
