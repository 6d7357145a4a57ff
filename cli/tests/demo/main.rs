//! Tests `loopwatch demo` as a new user runs it.

#[path = "../../../tests/shared/mod.rs"]
mod shared;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const SHOP: &str = include_str!("../../src/demo/shop.rs");

fn loopwatch(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loopwatch"));
    command.args(args).env_clear();
    command
}

fn text_of(output: Output) -> String {
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

struct Demo {
    _process: shared::Running,
    page: String,
}

impl Demo {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let page = lines.find_map(|line| Some(line[line.find("http://")?..].to_owned()));
        let process = shared::Running(process);
        Self { _process: process, page: page.expect("the demo says where to look") }
    }
}

#[test]
fn a_report_on_the_demo_names_each_planted_fault_by_line_and_cause() {
    let demo = Demo::start(&mut loopwatch(&["demo", "--listen", "127.0.0.1:0", "--for", "2m"]));
    let faults =
        [("sleep", "backing"), ("lock", "a lock"), ("network", "a block"), ("cpu", "slow")];
    let began = Instant::now();
    for (cause, words) in faults {
        let index = SHOP.lines().position(|line| line.contains(&format!("FAULT: {words}")));
        let location = format!("(cli/src/demo/shop.rs:{})\n    site ", index.unwrap() + 1);
        let is_the_fault =
            |part: &str| part.contains(&format!(". {cause}: ")) && part.contains(&location);
        loop {
            let report = loopwatch(&["report", "--top", "99", &demo.page]).output().unwrap();
            let report = text_of(report);
            if report.split("\n## ").any(is_the_fault) {
                break;
            }
            assert!(began.elapsed().as_secs() < 100, "no {cause} at {location} in:\n{report}");
            thread::sleep(Duration::from_millis(200));
        }
    }
}

#[test]
fn a_report_off_loopback_needs_the_token() {
    let mut command = loopwatch(&["demo", "--listen", "0.0.0.0:0", "--for", "2m"]);
    let demo = Demo::start(command.env("LOOPWATCH_TOKEN", "sesame"));
    let report = |url: &str, token| {
        text_of(loopwatch(&["report", url]).env("LOOPWATCH_TOKEN", token).output().unwrap())
    };
    assert!(report(&demo.page, "").contains("401 Unauthorized: This needs"));
    let with_password = demo.page.replace("//", "//me:sesame@") + "#/site/7f3a9c";
    let bare = &demo.page["http://".len()..];
    for (url, token) in [(&*demo.page, "sesame\n"), (bare, "sesame"), (&with_password, "")] {
        assert!(report(url, token).starts_with("# Event loop stalls"), "{url}");
    }
}

#[test]
fn the_demo_ends_by_itself() {
    let output =
        loopwatch(&["demo", "--listen", "127.0.0.1:0", "--for", "300ms"]).output().unwrap();
    assert!(output.status.success());
    assert!(text_of(output).contains("The demo is over."));
}

#[test]
fn the_demos_length_is_read_as_a_setting_is() {
    let run = |length| loopwatch(&["demo", "--listen", "127.0.0.1:0", "--for", length]).output();
    assert!(run("100 MS").unwrap().status.success());
    assert!(text_of(run("30").unwrap()).contains("needs a unit, as in 30ms or 30s"));
}

#[test]
fn a_port_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let output = loopwatch(&["demo", "--listen", &address]).output().unwrap();
    assert!(!output.status.success());
    let error = text_of(output);
    assert!(error.contains(&address) && error.contains("in use"), "{error}");
}
