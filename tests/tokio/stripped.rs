//! A current-thread runtime in a binary whose stacks cannot show whether `block_on` is running.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::thread::sleep;

use loopwatch::Watch;
use loopwatch::tokio::{Hooks, TokioWatch};

use crate::support::*;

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
    let directory = tempfile::tempdir().unwrap();
    let stripped = directory.path().join("stripped");
    let mut strip = Command::new("strip");
    output_of(strip.arg("-o").arg(&stripped).arg(std::env::current_exe().unwrap()), b"");
    for hooks in ["hooks", "no hooks"] {
        let start = |place| this_test_in(&stripped, &format!("{place}, {hooks}")).spawn().unwrap();
        let [after, inside, named, destructor] =
            ["after", "inside", "named", "destructor"].map(start).map(end_of);
        after.passed();
        assert!(inside.passed().stderr.contains("suspected"));
        for ended in [named, destructor] {
            assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{ended:?}");
        }
    }
}
