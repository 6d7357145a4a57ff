//! A binary with no symbols: its stalls' ids, and stacks that cannot show whether `block_on` runs.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use loopwatch::Watch;
use loopwatch::record::{Cause, Report};
use loopwatch::tokio::{Hooks, TokioWatch};

use crate::support::*;

fn stripped_copy() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let stripped = directory.path().join("stripped");
    let mut strip = Command::new("strip");
    output_of(strip.arg("-o").arg(&stripped).arg(std::env::current_exe().unwrap()), b"");
    (directory, stripped)
}

fn run(role: &str) {
    let (mut builder, watch) =
        (Flavor::CurrentThread.builder(), Watch::builder().abort_after(LONG));
    let watch = match role.contains("no hooks") {
        true => TokioWatch::from(watch.build().unwrap()),
        false => Hooks::new(watch.build().unwrap()).install(&mut builder),
    };
    let runtime = builder.build().unwrap();
    watch.attach(runtime.handle());
    runtime.block_on(async { tokio::time::sleep(ms(5)).await });
    let is_past_the_limit = || watch.report().stalls.iter().any(|it| it.time.blocked > 0.6);
    // One long call would be proof, if it were known to be inside.
    let block = || {
        while !is_past_the_limit() {
            sleep(LONG * 3)
        }
    };
    match role.split(',').next().unwrap() {
        "after" => block(),
        "inside" => runtime.block_on(async { block() }),
        "named" => runtime.block_on(loopwatch::named("main", async { sleep(TEST_TIMEOUT) })),
        _ => {
            let guard = OnDrop::new(|| sleep(TEST_TIMEOUT));
            runtime.spawn(async move { (std::future::pending::<()>().await, drop(guard)) });
        }
    }
}

#[test]
fn only_a_hang_that_is_known_to_be_inside_the_runtime_aborts() {
    if let Some(role) = role() {
        return run(&role);
    }
    let (_directory, stripped) = stripped_copy();
    for hooks in ["hooks", "no hooks"] {
        let start = |place| this_test_in(&stripped, &format!("{place}, {hooks}")).spawn().unwrap();
        let [after, inside, named, destructor] =
            ["after", "inside", "named", "destructor"].map(start).map(end_of);
        let log = after.passed().stderr;
        assert_eq!(log.matches("no lines, since the binary is stripped").count(), 1, "{log}");
        assert!(inside.passed().stderr.contains("suspected"));
        for ended in [named, destructor] {
            assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
        }
    }
}

/// Computes in several functions, of this crate and of the standard library.
fn render() {
    let (start, mut rows) = (Instant::now(), Vec::new());
    while start.elapsed() < ms(1) {
        rows.push(format!("{:?}", black_box(rows.len())));
        rows.sort();
    }
}

/// Runs each of six bugs twice in unnamed tasks, and prints the stalls of each bug.
fn run_bugs() {
    type Handler = Pin<Box<dyn Future<Output = ()> + Send>>;
    async fn two_sleeps(is_first: bool) {
        if is_first {
            return sleep(LONG);
        }
        sleep(LONG + ms(1));
    }
    // The last four share one type of task, as a router's handlers do.
    let route = |handler: Handler| tokio::spawn(handler);
    let fixture = Fixture::new(Flavor::NoHooks(1));
    let _entered = fixture.runtime.enter();
    let mut report = fixture.watch.report();
    report.stalls.clear();
    let run = |bug| {
        let task = match bug {
            0 => tokio::spawn(async { compute_with(render) }),
            1 => tokio::spawn(async { compute_with(|| (render(), render()).0) }),
            2 => route(Box::pin(async { compute_with(render) })),
            3 => route(Box::pin(async { compute_with(|| (render(), render()).0) })),
            _ => route(Box::pin(two_sleeps(bug == 4))),
        };
        fixture.runtime.block_on(task).unwrap();
        let cause = if bug < 4 { Cause::Cpu } else { Cause::Sleep };
        let stall = fixture.recorder.take_of(cause);
        // On a crowded machine the samples may miss a stall, and then its note says so.
        (!stall.note.as_ref().unwrap().starts_with("no stack")).then_some(stall)
    };
    for bug in (0..6).chain(0..6) {
        let stall = wait_for("a stall with a stack", || run(bug));
        assert!(stall.site.is_some(), "{stall}");
        report.stalls.push(stall.into());
    }
    let sites = BTreeSet::from_iter(fixture.watch.sites().into_iter().map(|it| it.site.id));
    assert!(report.stalls.iter().all(|it| sites.contains(&it.site.as_ref().unwrap().id)));
    eprintln!("{}", serde_json::to_string(&report).unwrap());
}

fn compute_with(work: fn()) {
    // A thread that keeps reading its CPU clock gives the timer few samples.
    let end = cpu_time() + THRESHOLD * 4;
    while cpu_time() < end {
        let start = Instant::now();
        while start.elapsed() < THRESHOLD * 4 {
            work();
        }
    }
}

#[test]
fn each_bug_has_one_id_in_every_process_and_keeps_it_beside_its_line() {
    if role().is_some() {
        return run_bugs();
    }
    let (_directory, stripped) = stripped_copy();
    let start = |perf| this_test_in(&stripped, "bugs").env("LOOPWATCH_PERF", perf).spawn().unwrap();
    let [mut report, other] = ["on", "off"]
        .map(start)
        .map(|child| Report::parse(end_of(child).passed().stderr.as_bytes()).unwrap());
    let sites = |report: &Report| {
        Vec::from_iter(report.stalls.iter().map(|stall| stall.site.clone().unwrap()))
    };
    let live = sites(&report);
    assert_eq!((&live, &live[..6]), (&sites(&other), &live[6..]));
    assert_eq!(BTreeSet::from_iter(live.iter().map(|site| &site.id)).len(), 6, "{live:#?}");
    assert!(report.stalls[0].note.as_ref().unwrap().contains("loopwatch symbolize"));

    report.symbolize(&std::env::current_exe().unwrap()).unwrap();
    for (named, live) in sites(&report).into_iter().zip(live) {
        assert_eq!((named.file.as_deref(), named.live_id), (Some(file!()), Some(live.id)));
    }
}

#[test]
fn the_debug_file_setting_gives_lines_and_a_wrong_file_gets_one_warning() {
    if let Some(file) = role() {
        let fixture = Fixture::with(Flavor::Workers(1), |watch| watch.debug_file(file), |it| it);
        for _ in 0..2 {
            let line = fixture.run(None, || line_of!(sleep(LONG)));
            let site = fixture.recorder.take_of(Cause::Sleep).site.unwrap();
            println!("has its line: {}", site.line == Some(line));
        }
        return;
    }
    let (_directory, stripped) = stripped_copy();
    let whole = std::env::current_exe().unwrap();
    let start = |file| this_test_in(&stripped, file).spawn().unwrap();
    let [right, wrong] =
        [whole.to_str().unwrap(), "/bin/sh"].map(start).map(|it| end_of(it).passed());
    assert_eq!((right.stdout.matches("line: true").count(), &*right.stderr), (2, ""));
    assert_eq!(wrong.stdout.matches("line: false").count(), 2);
    assert_eq!(wrong.stderr.matches("ignoring the debug file /bin/sh: its build id").count(), 1);
}
