//! The process's limit on descriptors, and the share of it that the watch may hold.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

/// A loop's allowance is for a timer and three files in `/proc`.
const PER_LOOP: i32 = 4;
/// Loops together hold at most the limit divided by this.
const SHARE: i32 = 16;
const MAX_LOOPS: i32 = 128;

/// Breakpoints take what the loops leave of that share, and only while a lock is waited for.
const MAX_BREAKPOINTS: i32 = 96;

static TAKEN: AtomicI32 = AtomicI32::new(0);
static BREAKPOINTS: AtomicI32 = AtomicI32::new(0);

/// The right of one loop to keep descriptors open for the watch.
#[derive(Debug)]
pub struct Allowance(());

impl Allowance {
    pub fn take() -> Option<Self> {
        let most = MAX_LOOPS.min(limit() / SHARE / PER_LOOP);
        let take = |taken| (taken < most).then_some(taken + 1);
        TAKEN.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(()))
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Relaxed);
    }
}

/// The right to one descriptor for a breakpoint.
pub(super) struct BreakpointClaim(());

impl BreakpointClaim {
    pub fn take() -> Option<Self> {
        let most = MAX_BREAKPOINTS.min(limit() / SHARE - TAKEN.load(Relaxed) * PER_LOOP);
        let take = |taken| (taken < most).then_some(taken + 1);
        BREAKPOINTS.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(()))
    }
}

impl Drop for BreakpointClaim {
    fn drop(&mut self) {
        BREAKPOINTS.fetch_sub(1, Relaxed);
    }
}

pub(super) fn limit() -> i32 {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(i32::MAX)
}
