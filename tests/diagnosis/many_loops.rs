//! Hundreds of loops neither use up the application's descriptors nor make the watch guess.

use std::net::TcpListener;
use std::sync::mpsc;
use std::thread::sleep;

use loopwatch::record::Cause;

use crate::process::with_and_without_perf;
use crate::shared::open_descriptors;
use crate::watching::*;

const LOOPS: usize = 256;

#[test]
fn the_watch_holds_a_small_share_of_a_low_limit_and_still_names_every_loops_line() {
    with_and_without_perf(|| {
        rlimit::Resource::NOFILE.set(1_024, 1_024).unwrap();
        let before = open_descriptors();
        let runtime = builder().loops(LOOPS).build().unwrap();
        let (_release, line) = hang(&runtime, LOOPS - 1, "stuck");
        wait_for(|| {
            stalls_of(&runtime, "stuck").into_iter().find(|it| site_line(it) == Some(line))
        });
        // Each loop needs three of its own.
        let of_the_watch = open_descriptors() - before - 3 * LOOPS;
        assert!(of_the_watch <= 110, "{of_the_watch}");
        drop(Vec::from_iter((0..100).map(|_| TcpListener::bind("127.0.0.1:0").unwrap())));
    });
}

#[test]
fn loops_that_all_sleep_are_never_called_starved_however_far_behind_the_watchdog_falls() {
    with_and_without_perf(|| {
        let (runtime, finish) = collecting(builder().loops(LOOPS + 1).log(false));
        let (done, all_done) = mpsc::channel::<()>();
        let last_poll = loopwatch::HandlerName::new("last poll");
        for each in &runtime.handle().loops()[1..] {
            let done = done.clone();
            each.spawn_with("nap", move || async move {
                // Each poll sleeps, so none of this name can be merely starved.
                sleep(ms(15));
                loopwatch::yield_now().await;
                sleep(ms(15));
                // The last poll frees the task, and so many threads share the allocator's locks.
                loopwatch::yield_now().await;
                loopwatch::set_handler_name(last_poll);
                drop(done);
            });
        }
        drop(done);
        assert!(all_done.recv().is_err());
        let mut naps = finish(runtime);
        naps.retain(|stall| stall.handler.as_deref() == Some("nap"));
        assert_eq!(naps.len(), 2 * LOOPS);
        for stall in &naps {
            let is_unknown =
                stall.cause == Cause::Wait && stall.site.is_none() && stall.note.is_some();
            assert!(is_unknown || stall.cause == Cause::Sleep, "{stall:#?}");
        }
    });
}
