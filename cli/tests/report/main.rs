//! Tests `loopwatch report` on saved reports. The demo's tests run it on an endpoint.

#[path = "../../../tests/shared/mod.rs"]
mod shared;

use std::process::Command;

use serde_json::{Value, json};

/// Returns the command's standard output if it succeeded, and its standard error if it failed.
fn run(args: &[&str], input: &[u8]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loopwatch"));
    let ended = shared::run_program(command.arg("report").args(args), input);
    if ended.status.success() { Ok(ended.stdout) } else { Err(ended.stderr) }
}

fn summarise(stalls: &[Value], args: &[&str]) -> String {
    let report = json!({"version": 1, "stalls": stalls});
    run(&[&["-"], args].concat(), report.to_string().as_bytes()).unwrap()
}

fn stall(site: &str, seconds: f64) -> Value {
    let own = json!({"function": "shop::reserve", "file": "src/cart.rs", "line": 88, "own": true});
    let library = |function| json!({"function": function});
    let frames = [library("syscall"), library("futex_wait"), library("lock"), own, library("main")];
    json!({
        "loop": 0, "handler": "POST /checkout", "cause": "lock", "syscall": "futex",
        "started_at": 1_800_000_000.0, "duration_seconds": seconds, "time": {"blocked": seconds},
        "site": {"id": site, "function": "shop::reserve", "file": "src/cart.rs", "line": 88},
        "fix": "hold the lock briefly", "stacks": [{"handler_frames": 4, "frames": frames}],
    })
}

fn with(mut stall: Value, key: &str, value: Value) -> Value {
    stall[key] = value;
    stall
}

#[test]
fn a_report_saved_by_the_first_release_is_summarised_whole() {
    let summary = run(&["-"], include_bytes!("../../../tests/released/report.json")).unwrap();
    let mut rest = summary.as_str();
    for part in [
        "Stalls on record: 5, 2.4 s in all",
        "## 1. network: 1.3 s, once (ongoing)",
        "waited on  127.0.0.1:45161",
        "## 2. lock: 450 ms, once",
        "at         shop::main (shop/src/main.rs:14)\n    site       e275d037",
        "std::sync::poison::mutex::Mutex<T>::lock",
        "note       no stack: perf is not available",
        "## 4. sleep: 162 ms, once (suspected)",
        "taken by   render mail, 100 ms",
        "## Slow pool jobs",
        "pool       database",
        "## Expected blocking",
        "expected   load the catalogue",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in:\n{summary}")).1;
    }
}

#[test]
fn sites_are_ranked_by_time_lost_and_not_by_their_worst_stall() {
    let stalls = [stall("rare", 0.9), stall("often", 0.5), stall("often", 0.7)];
    let expected = "\
# Event loop stalls

Stalls on record: 3, 2.1 s in all, from 2027-01-15T08:00:00Z to 2027-01-15T08:00:00Z.

## 1. lock: 1.2 s over 2 times, the worst 700 ms

    at         shop::reserve (src/cart.rs:88)
    site       often
    handler    POST /checkout
    fix        hold the lock briefly
    syscall    futex
    one stall  700 ms blocked
    stack      syscall
               ...
               lock
               shop::reserve (src/cart.rs:88)

And 1 more, 900 ms in all. `--top` shows them.
";
    assert_eq!(summarise(&stalls, &["--top", "1"]), expected);
}

#[test]
fn a_site_is_shown_with_the_cause_that_took_most_time_and_not_that_of_its_worst_stall() {
    let odd = with(stall("a", 0.9), "cause", json!("cpu"));
    let summary = summarise(&[stall("a", 0.5), stall("a", 0.7), odd], &[]);
    assert!(summary.contains("## 1. lock: 2.1 s over 3 times, the worst 900 ms"), "{summary}");
    assert!(summary.contains("one stall  700 ms blocked"), "{summary}");
}

#[test]
fn a_site_shows_its_call_and_its_lines_added_up_unless_it_is_one_line() {
    let line = |function, line, seconds| json!({"function": function, "file": "src/cart.rs", "line": line, "seconds": seconds});
    let spread = |own, helper| {
        let lines = json!([line("shop::reserve", 88, own), line("shop::\n# tax", 7, helper)]);
        with(with(stall("a", own + helper), "lines", lines), "call", json!("regex::\u{1b}new"))
    };
    let summary = summarise(&[spread(0.3, 0.2), spread(0.1, 0.4)], &[]);
    let expected = r"
    lines      shop::\n# tax (src/cart.rs:7), 600 ms
               shop::reserve (src/cart.rs:88), 400 ms
    handler    POST /checkout
    fix        hold the lock briefly
    call       regex::\u{1b}new
";
    assert!(summary.contains(expected), "{summary}");
    let one_line = with(stall("a", 0.2), "lines", json!([line("shop::reserve", 88, 0.2)]));
    assert!(!summarise(&[one_line], &[]).contains("    lines "));
}

#[test]
fn a_lock_shows_its_holder_though_the_longest_stall_has_none() {
    let holder = |thread, certain| {
        json!({
            "thread": thread, "function": "shop::reload", "file": "src/stock.rs", "line": 41,
            "doing": "reading /srv/\n# a", "certain": certain,
        })
    };
    let held = |holder| summarise(&[stall("a", 0.9), with(stall("a", 0.2), "holder", holder)], &[]);
    let summary = held(holder("refresh", true));
    let line = r#"    lock       held by thread "refresh" at shop::reload (src/stock.rs:41), which was reading /srv/\n# a"#;
    assert!(summary.lines().any(|it| it == line), "{summary}");
    let summary = held(holder("\u{1b}[2J", false));
    assert!(summary.contains(r#"lock       likely held by thread "\u{1b}[2J" at"#), "{summary}");
    let ring = json!([holder("a", true), holder("b", true)]);
    let summary = summarise(&[with(stall("a", 0.2), "deadlock", ring)], &[]);
    assert!(summary.contains("deadlock of 2 threads:\n                 thread \"a\""), "{summary}");
}

#[test]
fn suspected_and_expected_stalls_are_marked_and_only_the_first_are_counted() {
    let suspected = with(stall("a", 0.2), "suspected", json!(true));
    let summary = summarise(&[suspected, with(stall("b", 5.0), "expected", json!("boot"))], &[]);
    let (counted, expected) = summary.split_once("## Expected blocking").unwrap();
    assert!(counted.contains("record: 1, 200 ms") && counted.contains("once (suspected)"));
    assert!(expected.contains("    expected   boot\n") && !expected.contains("suspected"));
}

#[test]
fn a_handlers_name_stays_text_in_a_tracker_and_a_terminal() {
    let name = json!("x\n# <script>\u{1b}[2J\u{9b}\u{202e}\"é\"");
    let summary = summarise(&[with(stall("a", 0.2), "handler", name)], &[]);
    let line = r#"    handler    x\n# <script>\u{1b}[2J\u{9b}\u{202e}"é""#;
    assert!(summary.lines().any(|it| it == line), "{summary}");
}

#[test]
fn a_report_with_no_stalls_says_so_though_an_editor_saved_it() {
    let summary = run(&["/dev/stdin"], b"\xef\xbb\xbf{\"version\": 1,\r\n\"stalls\": []}\r\n");
    assert!(summary.unwrap().contains("No stalls are on record."));
}

#[test]
fn a_report_reads_the_same_as_powershell_saves_it() {
    let report = json!({"version": 1, "stalls": [with(stall("a", 0.2), "handler", json!("café"))]});
    let text = format!("\u{feff}{report:#}\n").replace('\n', "\r\n");
    let clean = run(&["-"], report.to_string().as_bytes()).unwrap();
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let saved: Vec<_> = text.encode_utf16().flat_map(order).collect();
        assert_eq!(run(&["-"], &saved).as_ref(), Ok(&clean));
    }
}

#[test]
fn what_was_saved_in_place_of_a_report_is_quoted() {
    for (saved, expected) in [
        ("", "it is empty"),
        ("This needs the service's LOOPWATCH_TOKEN.", "begins \"This needs the service's"),
        ("HTTP/1.1 200 OK\r\n\r\n{}", "begins \"HTTP/1.1 200 OK"),
        (r#"{"version": 1, "sites": []}"#, "missing field `stalls`"),
        (r#"{"version": 1, "stalls": [{"#, "not a whole report"),
    ] {
        let error = run(&["-"], saved.as_bytes()).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn symbolize_says_so_when_its_binary_is_a_directory() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loopwatch"));
    command.args(["symbolize", "-", "--binary", "."]);
    let error = shared::run_program(&mut command, br#"{"version": 1, "stalls": []}"#).stderr;
    assert!(error.contains(".: it is a directory"), "{error}");
}

#[test]
fn an_endless_file_is_refused_at_the_limit() {
    assert!(run(&["/dev/zero"], b"").unwrap_err().contains("over 256 MiB"));
}

#[test]
#[cfg(not(loopwatch_shell))]
fn a_bare_port_is_one_of_this_host() {
    let watch = loopwatch::Watch::builder().listen("127.0.0.1:0").build().unwrap();
    let port = watch.endpoint().unwrap().port();
    for source in [format!(":{port}"), format!(" localhost:{port}/api/sites ")] {
        assert!(run(&[&source], b"").unwrap().contains("No stalls are on record."), "{source}");
    }
}

#[test]
fn a_time_that_cannot_be_is_not_a_panic() {
    let summary = summarise(&[with(stall("a", -1.0), "started_at", json!(1e300))], &[]);
    assert!(summary.contains("an unknown time"));
}

#[test]
fn an_error_names_its_source_and_its_cause() {
    let error = |source, input| run(&[source], input).unwrap_err();
    assert!(error("no-such.json", b"").contains("no-such.json: No such file"));
    assert!(error("-", b"<html>").contains("standard input: "));
    let error = error("https://me:secret@127.0.0.1:1", b"");
    assert!(error.contains("pipe it in") && !error.contains("secret"), "{error}");
}
