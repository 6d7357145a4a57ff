//! The application's allocator may have one lock, which a handler holds or contends for.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Instant;

use loopwatch::record::Cause;

use crate::compute;
use crate::process::with_and_without_perf;
use crate::service::*;
use crate::shared::{ms, wait_for};

struct OneLock;

#[global_allocator]
static ALLOCATOR: OneLock = OneLock;
static IS_HELD: AtomicBool = AtomicBool::new(false);
static BY_ANALYST: Counter = Counter::new();
static BY_OTHERS: Counter = Counter::new();

thread_local!(static IS_HANDLER: Cell<bool> = const { Cell::new(false) });

unsafe impl GlobalAlloc for OneLock {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !IS_HANDLER.get() {
            let mut name = [0u8; 16];
            unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
            if name.starts_with(b"lw-analyst") {
                BY_ANALYST.add()
            } else {
                BY_OTHERS.add()
            }
            while IS_HELD.load(SeqCst) {
                sleep(ms(1));
            }
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn holding_the_lock<T>(work: impl FnOnce() -> T) -> T {
    IS_HANDLER.set(true);
    IS_HELD.store(true, SeqCst);
    (work(), IS_HELD.store(false, SeqCst)).0
}

#[test]
fn the_watch_allocates_little_while_a_young_stall_computes() {
    with_and_without_perf(|| {
        on_each_runtime(|service| {
            // Each try needs symbols that are not yet known, so it has a line of its own.
            let tries: [fn() -> u32; 4] = [
                || line_of!(compute!(ms(1))),
                || line_of!(compute!(ms(1))),
                || line_of!(compute!(ms(1))),
                || line_of!(compute!(ms(1))),
            ];
            for step in tries {
                let (line, by_analyst, by_others) = service.run(move || {
                    IS_HANDLER.set(true);
                    let (start, before) = (Instant::now(), [BY_ANALYST.get(), BY_OTHERS.get()]);
                    let mut line = 0;
                    while start.elapsed() < ms(150) {
                        line = step();
                    }
                    (line, BY_ANALYST.get() - before[0], BY_OTHERS.get() - before[1])
                });
                let stall = wait_for("the stall's end", || {
                    let stall = service.stall_at(file!(), line);
                    stall.as_ref().is_none_or(|stall| !stall.ongoing).then_some(stall)
                });
                println!("{by_analyst} allocations by the analyst, {by_others} by others");
                // A crowded machine may have made the stall old, or starved it.
                if stall
                    .is_some_and(|stall| stall.duration_seconds < 0.18 && stall.cause == Cause::Cpu)
                {
                    assert!(by_analyst < 100 && by_others < 1_000);
                }
            }
        });
    });
}
