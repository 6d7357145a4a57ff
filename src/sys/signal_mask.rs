//! Which signals a thread blocks.

use super::memory::Memory;
use super::procfs::{self, ThreadFiles};
use super::thread::Tid;

/// A set of signals, as the kernel keeps it: bit `n - 1` stands for signal `n`.
#[derive(Clone, Copy, Debug)]
pub struct SignalMask(u64);

impl SignalMask {
    pub const ALL: Self = Self(u64::MAX);

    pub fn all_but(signal: i32) -> Self {
        Self(!bit(signal))
    }

    /// Makes this the calling thread's mask, and returns the one that it had.
    pub fn apply(self) -> Self {
        // SAFETY: all zeroes is a valid signal set, and only the calling thread's mask is changed.
        // The C library refuses to add the signals that it keeps for itself.
        unsafe {
            let (mut set, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
            for signal in (1..=64).filter(|&signal| self.0 & bit(signal) != 0) {
                libc::sigaddset(&mut set, signal);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &set, &mut previous);
            let blocked = (1..=64).filter(|&signal| libc::sigismember(&previous, signal) == 1);
            Self(blocked.map(bit).sum())
        }
    }

    /// Adds the signals that a thread of ours must not take, even while it runs the application's
    /// code. Those that every thread blocks are kept for `sigwait` or a `signalfd`, perhaps only
    /// since the watch was built. SIGPIPE, unless it is ignored, would make a report to a closed
    /// pipe fatal.
    pub fn with_reserved(self) -> Self {
        let sigpipe = if is_ignored(libc::SIGPIPE) { 0 } else { bit(libc::SIGPIPE) };
        Self(self.0 | sigpipe | blocked_everywhere(!self.0))
    }
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Those of `signals` that every thread blocks, or none if `/proc` does not say.
fn blocked_everywhere(signals: u64) -> u64 {
    // The C library lets no application block this signal. It blocks all of them itself for a
    // moment, while it starts a thread or a child, and that mask says nothing. musl leaves this one
    // out even then, so there such a moment keeps more signals from our thread than is needed.
    const INTERNAL: i32 = 32;
    let of_main = blocked_by(Tid(std::process::id() as i32));
    let mut common = signals & of_main.filter(|mask| mask & bit(INTERNAL) == 0).unwrap_or(0);
    // As a rule the main thread has settled it.
    if common != 0 {
        let mut masks = procfs::threads().into_iter().flatten().filter_map(blocked_by);
        while common != 0
            && let Some(mask) = masks.next()
        {
            common &= mask;
        }
    }
    common
}

/// The kernel shows a signal as unblocked while `sigwait` waits for it, so the call's set is added.
/// It is read on both sides of the mask, since the thread may enter or leave the call meanwhile.
fn blocked_by(thread: Tid) -> Option<u64> {
    let files = ThreadFiles::on_demand(thread);
    let awaited = || {
        let call = files.blocked().ok().flatten().and_then(|blocked| blocked.call);
        let mut set = [0; 8];
        if let Some(call) = call.filter(|call| i64::from(call.number) == libc::SYS_rt_sigtimedwait)
        {
            Memory::open().read(call.args[0], &mut set);
        }
        u64::from_ne_bytes(set)
    };
    Some(awaited() | files.status().ok()?.blocked_signals | awaited())
}
