//! A full queue between the watchdog and the analyst.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::{scope, sleep};

use loopwatch::Watch;
use loopwatch::record::Stall;

use crate::support::*;

static HOLDS_ANALYST: AtomicBool = AtomicBool::new(false);

/// Stops the analyst at its next allocation, as a slow disk would at its next read.
struct Gate;

#[global_allocator]
static GATE: Gate = Gate;

unsafe impl GlobalAlloc for Gate {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        while HOLDS_ANALYST.load(Ordering::Relaxed) && is_analyst() {
            sleep(ms(10));
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn is_analyst() -> bool {
    let mut name = [0u8; 16];
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"lw-analyst")
}

/// A watch, and what its callbacks were told of.
fn watch_with_callbacks() -> (Watch, Receiver<String>) {
    let (tell, told) = mpsc::channel();
    let callback = |event: &'static str| {
        let tell = tell.clone();
        move |stall: &Stall| {
            // A busy machine adds stalls with no handler.
            stall.handler.as_ref().map(|handler| tell.send(format!("{handler} {event}")));
        }
    };
    let builder = Watch::builder().log(false).on_stall_start(callback("began"));
    (builder.on_stall_end(callback("ended")).build().unwrap(), told)
}

fn storm(watch: &Watch, stalls_each: usize) {
    let stall = || {
        let thread = watch.register_thread().unwrap();
        for _ in 0..stalls_each {
            thread.begin("filler");
            sleep(ms(3));
            thread.idle();
        }
    };
    scope(|scope| (0..16).for_each(|_| drop(scope.spawn(stall))));
}

#[test]
fn each_watch_hears_of_its_own_stalls_end_when_the_queue_has_no_room_for_it() {
    in_own_process(|| {
        let watches = ["first", "second"].map(|name| (name, watch_with_callbacks()));
        let builder = Watch::builder().threshold(ms(1)).log(false).listen("127.0.0.1:0");
        let filler = builder.build().unwrap();
        scope(|scope| {
            let releases = watches.each_ref().map(|(name, (watch, told))| {
                let (release, released) = mpsc::channel::<()>();
                scope.spawn(move || {
                    let thread = watch.register_thread().unwrap();
                    thread.begin(*name);
                    let _ = released.recv();
                    thread.idle();
                });
                assert_eq!(told.recv_timeout(TEST_TIMEOUT).unwrap(), format!("{name} began"));
                release
            });
            HOLDS_ANALYST.store(true, Ordering::Relaxed);
            storm(&filler, 500);
            drop(releases);
        });
        storm(&filler, 100);
        HOLDS_ANALYST.store(false, Ordering::Relaxed);
        for (name, (_, told)) in &watches {
            assert_eq!(told.recv_timeout(TEST_TIMEOUT).unwrap(), format!("{name} ended"));
        }
        let metrics = http_get(filler.endpoint().unwrap(), "/metrics").1;
        assert!(!metrics.contains("\nloopwatch_samples_dropped_total 0\n"), "the queue had room");
        for (_, (watch, told)) in watches {
            drop(watch);
            assert_eq!(told.iter().next(), None);
        }
    });
}
