//! Finds out by trial whether the kernel has `POSIX_CPU_TIMERS_TASK_WORK`.
//!
//! A container seldom shows the kernel's configuration, and vendors add features to old versions. A
//! long `getrandom` returns early if a signal comes, so the calling thread makes such calls under a
//! timer. Without the feature, the tick that expires the timer cuts the call short. With it, the
//! signal comes as a whole call returns. Anything else counts as no.
//!
//! It takes about three kernel ticks of CPU time, once in a process.

use std::sync::Arc;
use std::time::Duration;

use super::CpuTimer;
use crate::sys::arch::KernelEntry;
use crate::sys::memory::Memory;
use crate::sys::signal_mask::SignalMask;
use crate::sys::thread::Tid;

/// One call takes a millisecond or more to fill this.
const CALL_BYTES: usize = 1 << 20;
/// A tick in a call's last page cuts nothing short on any kernel, which happens one time in 256.
const PROOFS: usize = 3;
/// How many calls are made before giving up.
const MAX_CALLS: usize = 200;
/// This is long enough for a call to begin, and too short for it to end.
const CONTROL_DELAY: Duration = Duration::from_micros(200);

pub fn kernel_defers_expiry() -> bool {
    let (tid, memory) = (Tid::current(), Arc::new(Memory::open()));
    let timers = [libc::CLOCK_MONOTONIC, tid.cpu_clock()]
        .map(|clock| CpuTimer::on_clock(clock, tid, 0, memory.clone()).ok());
    let ([Some(mut control), Some(mut timer)], Ok(mut buffer)) =
        (timers, memmap2::MmapMut::map_anon(CALL_BYTES))
    else {
        return false;
    };
    let mask = SignalMask::all_but(timer.signal).apply();
    let defers = notices_signals(&mut control, &mut buffer) && is_deferred(&mut timer, &mut buffer);
    // No signal may come once the mask is back, since the thread may be the application's.
    drop((control, timer));
    mask.apply();
    defers
}

/// A call that no signal cuts short would prove nothing, as on an old kernel or in a sandbox.
fn notices_signals(control: &mut CpuTimer, buffer: &mut [u8]) -> bool {
    let is_cut_short =
        |tries| control.arm_after(CONTROL_DELAY * tries) && fill(buffer) == Some(false);
    (1..=8).any(is_cut_short)
}

fn is_deferred(timer: &mut CpuTimer, buffer: &mut [u8]) -> bool {
    let (mut proofs, mut is_armed) = (0, false);
    for _ in 0..MAX_CALLS {
        if !(is_armed || timer.arm()) || fill(buffer) != Some(true) {
            return false;
        }
        // The call's second argument tells it from the others that the thread makes.
        let ended_call = timer.take(|snapshot| {
            matches!(snapshot.kernel_entry, Some(KernelEntry::Syscall { buffer, .. }) if buffer == CALL_BYTES as u64)
        });
        (proofs, is_armed) = (proofs + usize::from(ended_call == Some(true)), ended_call.is_none());
        if proofs == PROOFS {
            return true;
        }
    }
    false
}

/// Whether one call filled the buffer, or None if it failed.
fn fill(buffer: &mut [u8]) -> Option<bool> {
    let (start, length) = (buffer.as_mut_ptr(), buffer.len());
    // The libc function may not enter the kernel. The first flag needs Linux 5.6, and never waits.
    // SAFETY: the kernel writes only to the buffer.
    let mut call = [libc::GRND_INSECURE, libc::GRND_NONBLOCK]
        .into_iter()
        .map(|flags| unsafe { libc::syscall(libc::SYS_getrandom, start, length, flags) });
    call.find(|&count| count >= 0).map(|count| count as usize == length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_passes_on_this_kernel_and_fails_for_a_timer_that_interrupts() {
        assert!(kernel_defers_expiry());
        let (memory, mut buffer) = (Memory::open().into(), vec![0; CALL_BYTES]);
        let mut interrupting =
            CpuTimer::on_clock(libc::CLOCK_MONOTONIC, Tid::current(), 0, memory).unwrap();
        assert!(!is_deferred(&mut interrupting, &mut buffer));
    }
}
