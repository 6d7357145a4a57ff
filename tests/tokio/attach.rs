//! Attaching to a runtime that is at work already.

use std::sync::mpsc;
use std::thread::sleep;

use loopwatch::Watch;
use loopwatch::tokio::TokioWatch;
use tokio::runtime::Runtime;

use crate::process::alone;
use crate::support::*;

/// Has one worker wait until the sender is dropped.
fn hang_a_worker(runtime: &Runtime) -> mpsc::Sender<()> {
    let ((release, released), (started, has_started)) = (mpsc::channel(), mpsc::channel());
    runtime.spawn(async move { (started.send(()), released.recv()) });
    has_started.recv().unwrap();
    release
}

#[test]
fn the_other_workers_go_on_while_attach_waits_for_a_stuck_one() {
    alone(|| {
        let watch = TokioWatch::from(Watch::builder().log(false).build().unwrap());
        // A crowded machine may give the tasks no CPU for one whole call, so this tries again.
        wait_until("tasks to run during a call of `attach`", || {
            let runtime = Flavor::Workers(3).builder().build().unwrap();
            let (_release, before) = (hang_a_worker(&runtime), watched_loops());
            std::thread::scope(|scope| {
                let attaching = scope.spawn(|| watch.attach(runtime.handle()));
                wait_until("the others", || {
                    watched_loops() >= before + 2 || attaching.is_finished()
                });
                for _ in 0..20 {
                    runtime.block_on(runtime.spawn(async {})).unwrap();
                    sleep(ms(1));
                }
                !attaching.is_finished()
            })
        });
    });
}

#[test]
fn a_worker_that_attach_missed_is_found_later() {
    alone(|| {
        for is_in_a_task in [false, true] {
            let runtime = Flavor::Workers(4).builder().build().unwrap();
            let watch = TokioWatch::from(Watch::builder().log(false).build().unwrap());
            let (release, handle) = (hang_a_worker(&runtime), runtime.handle().clone());
            let attach = async move { watch.attach(&handle) };
            match is_in_a_task {
                true => runtime.block_on(runtime.spawn(attach)).unwrap(),
                false => runtime.block_on(attach),
            }
            drop(release);
            wait_until("every worker", || {
                runtime.block_on(runtime.spawn(async {})).unwrap();
                watched_loops() == 4
            });
        }
    });
}
