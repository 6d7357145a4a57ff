//! What the command is given: saved reports, and the arguments of `loopwatch size`.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::Parser;
use loopwatch::record::Report;

use crate::binaries;
use crate::cli::report::markdown::Summary;

static BINARY: LazyLock<PathBuf> =
    LazyLock::new(|| binaries::build_subject(&["-Cdebuginfo=line-tables-only"]));

pub fn real_reports() -> Vec<Vec<u8>> {
    let nap = |millis| std::thread::sleep(Duration::from_millis(millis));
    let runtime = loopwatch::Runtime::builder().loops(1).log(false).build().unwrap();
    runtime.block_on(async {
        loopwatch::spawn_named("nap", async move { nap(30) }).await.unwrap();
        loopwatch::spawn(async move { loopwatch::expect_blocking("a reason", || nap(30)) });
        for task in [(); 30].map(|()| loopwatch::spawn_named("short", async move { nap(1) })) {
            task.await.unwrap();
        }
    });
    // Each seed has one stall and a few frames, so that a mutation is likely to hit the structure.
    let report = serde_json::to_value(runtime.watch().report()).unwrap();
    let alone = |stall: &serde_json::Value| {
        let mut stall = stall.clone();
        for stack in stall["stacks"].as_array_mut().unwrap() {
            stack["frames"].as_array_mut().unwrap().truncate(3);
        }
        serde_json::json!({"version": 1, "stalls": [stall], "slow_jobs": [stall]})
            .to_string()
            .into()
    };
    let stripped = binaries::report_on(&std::fs::read(&*BINARY).unwrap());
    report["stalls"].as_array().unwrap().iter().map(alone).chain([stripped]).collect()
}

/// As `loopwatch report`, and as `loopwatch symbolize` piped into it.
pub fn summarise(json: &[u8]) {
    let Ok(mut report) = Report::parse(json) else { return };
    let check = |report: &Report| {
        let stalls = report.stalls.iter().map(|stall| stall.to_string());
        for text in stalls.chain([Summary { report, sites: &[], top: 2 }.to_string()]) {
            assert!(text.chars().all(|c| c == '\n' || !c.is_control()), "{text:?}");
        }
    };
    check(&report);
    if report.symbolize(&BINARY).is_ok() {
        check(&report);
    }
}

pub fn size_arguments() -> Vec<Vec<u8>> {
    ["--cores\n4\n--compute\n100ms\n--wait\n1.5s", "--rate\n200\n--response\n1m 2s\n--json"]
        .map(Vec::from)
        .into()
}

/// Runs `loopwatch size` with each line of the input as one argument.
pub fn size(input: &[u8]) {
    #[derive(Parser)]
    struct Size {
        #[command(flatten)]
        args: crate::cli::size::Args,
    }
    let text = String::from_utf8_lossy(input);
    if let Ok(size) = Size::try_parse_from(["size"].into_iter().chain(text.lines())) {
        let _ = size.args.run();
    }
}
