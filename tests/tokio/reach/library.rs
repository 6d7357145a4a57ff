//! Stands in for a dependency. The tests' `own_code` leaves this file out.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::Once;

use loopwatch::record::{Cause, Stall};

#[repr(align(64))]
struct Aligned<const BYTES: usize>([u8; BYTES]);

/// Runs `work` under one frame of this size, whose address is rounded so that it needs `rbp`.
#[inline(never)]
pub fn under_frame<const BYTES: usize>(work: fn()) {
    let mut room = MaybeUninit::<Aligned<BYTES>>::uninit();
    black_box(&mut room);
    work();
    black_box(&mut room);
}

/// Spends nearly all its time in the probes that a large frame starts with.
pub fn probe_stack() {
    #[inline(never)]
    fn probe() {
        let mut room = MaybeUninit::<[u8; 1 << 20]>::uninit();
        black_box(&mut room);
    }
    repeat_for_a_stall(probe);
}

/// Runs `work` under `depth` frames of two functions, which call each other in no regular order.
#[inline(never)]
pub fn parse(depth: u32, work: fn()) {
    match depth {
        0 => work(),
        _ if depth.count_ones().is_multiple_of(2) => parse(depth - 1, work),
        _ => parse_list(depth - 1, work),
    }
    black_box(());
}

#[inline(never)]
fn parse_list(depth: u32, work: fn()) {
    parse(depth.saturating_sub(1), work);
    black_box(());
}

pub fn repeat_for_a_stall(work: impl Fn()) {
    let end = crate::support::cpu_time() + crate::support::LONG;
    while crate::support::cpu_time() < end {
        (0..100).for_each(|_| work());
    }
}

pub fn compute() {
    crate::compute!(crate::support::LONG);
}

pub fn sleep() {
    std::thread::sleep(crate::support::LONG);
}

pub fn sleep_often() {
    (0..60).for_each(|_| std::thread::sleep(crate::support::LONG / 60));
}

static REPORTED: Once = Once::new();

/// Waits until the wait is reported, however long a crowded machine takes to walk its stack.
pub fn wait() {
    REPORTED.wait();
}

pub fn end_wait(stall: &Stall) {
    if stall.cause == Cause::Lock {
        REPORTED.call_once(|| ());
    }
}
