//! Finds the time that major page faults take, and the file that they read.
//!
//! On a fast disk, most of such a fault is CPU time in the kernel, and the rest is a wait too short
//! to be seen. A fault inside a system call looks like that call's own wait. The thread's count of
//! major faults tells both apart.

use std::io::BufReader;
use std::time::Duration;

use crate::record::Cause;
use crate::sys::arch::KernelEntry;
use crate::target::unwind::data_files_at;
use crate::target::{Target, Thread};

/// With fewer faults than one in this much CPU time, the kernel is busy with something else.
const MAX_CPU_PER_FAULT: Duration = Duration::from_millis(2);
/// How often the process's mappings are searched for the file in one dispatch.
const MAX_SEARCHES: u32 = 4;
/// A call such as `writev` is given at most this many buffers by hyper and by tokio.
const MAX_BUFFERS: u64 = 64;

/// The major faults of one dispatch, from its first sample on.
#[derive(Clone, Debug, Default)]
pub struct MajorFaults {
    pub count: u64,
    pub file: Option<String>,
}

impl MajorFaults {
    /// The `resource` of a stall that they caused.
    pub fn describe(&self) -> Option<String> {
        let plural = if self.count == 1 { "" } else { "s" };
        let count = format!("at least {} major fault{plural}", self.count);
        let text = self.file.as_ref().map(|file| format!("{file} ({count})")).unwrap_or(count);
        (self.count > 0).then_some(text)
    }
}

/// A thread's running totals.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    faults: u64,
    cpu: Duration,
    blocks: u64,
}

impl Totals {
    fn explain_kernel_time_since(self, earlier: Self) -> bool {
        let (faults, cpu) = (self.faults - earlier.faults, self.cpu.saturating_sub(earlier.cpu));
        faults > 1 && cpu.div_duration_f64(MAX_CPU_PER_FAULT) <= faults as f64
    }

    fn explain_blocks_since(self, earlier: Self) -> bool {
        (self.faults - earlier.faults) * 2 >= self.blocks.saturating_sub(earlier.blocks).max(1)
    }
}

/// Follows one thread's major faults through one dispatch.
#[derive(Default)]
pub struct FaultMeter {
    pub seen: MajorFaults,
    /// Whether most of the thread's latest waits were for pages. It takes two readings to tell.
    explains_blocks: Option<bool>,
    last: Option<Totals>,
    at_last_snapshot: Totals,
    searches: u32,
}

impl FaultMeter {
    /// Reads the count, if the thread has run. `blocks` is how often it has blocked.
    pub fn read(&mut self, thread: &dyn Thread, cpu: Duration, blocks: u64) {
        if self.last.is_some_and(|last| last.cpu == cpu) {
            self.explains_blocks.get_or_insert(false);
            return;
        }
        let Ok(faults) = thread.major_faults() else { return };
        let now = Totals { faults: faults.max(self.last.unwrap_or_default().faults), cpu, blocks };
        match self.last.replace(now) {
            Some(last) => {
                self.seen.count += now.faults - last.faults;
                self.explains_blocks = Some(now.explain_blocks_since(last));
            }
            None => self.at_last_snapshot = now,
        }
    }

    /// Whether an uninterruptible wait, in a call with this cause, is for a page of the call's buffer.
    pub fn explains_wait(&self, cause: Cause) -> bool {
        // A wait for a peer can always be interrupted, so a socket's is for a page until the count
        // says otherwise. A late watchdog's first sample may stand for most of the stall.
        matches!(cause, Cause::Network | Cause::Pipe | Cause::File)
            && self.explains_blocks.unwrap_or(cause == Cause::Network)
    }

    /// Whether a snapshot that was taken on the way out of the kernel stands for major faults.
    pub fn explains(
        &mut self,
        target: &dyn Target,
        thread: &dyn Thread,
        entry: &KernelEntry,
    ) -> bool {
        let Some(last) = self.last else { return false };
        let (Ok(faults), Ok(cpu)) = (thread.major_faults(), thread.cpu_time()) else {
            return false;
        };
        let now = Totals { faults: faults.max(self.at_last_snapshot.faults), cpu, ..last };
        let earlier = std::mem::replace(&mut self.at_last_snapshot, now);
        let is_faulting = now.explain_kernel_time_since(earlier);
        is_faulting.then(|| self.find_file(target, entry));
        is_faulting
    }

    /// The kernel does not say which address faulted. It is in the call's buffer, or in what a
    /// register points to. If that leaves more than one file, none is named.
    pub fn find_file(&mut self, target: &dyn Target, entry: &KernelEntry) {
        if self.seen.file.is_some() || self.searches == MAX_SEARCHES {
            return;
        }
        self.searches += 1;
        let files_at = |addresses: &[u64]| {
            target.maps().map(|it| data_files_at(BufReader::new(it), addresses)).unwrap_or_default()
        };
        let mut files = match *entry {
            KernelEntry::Fault { registers } => files_at(&registers),
            KernelEntry::Syscall { buffer, length } => match files_at(&[buffer]) {
                // The call may be any, so a short length may count a list of buffers. That is read
                // only if it is in no file, where its page might be the one that is slow.
                files if files.is_empty() && length <= MAX_BUFFERS => {
                    let bytes = target.read_vec(buffer, length as usize * size_of::<libc::iovec>());
                    let words = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
                    files_at(&Vec::from_iter(words.step_by(2)))
                }
                files => files,
            },
        };
        self.seen.file = files.pop().filter(|_| files.is_empty()).map(super::wait::shortened);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_faults_explain_neither_much_kernel_time_nor_many_waits() {
        let judge = |faults, cpu_ms, blocks| {
            let (now, start) =
                (Totals { faults, cpu: Duration::from_millis(cpu_ms), blocks }, Totals::default());
            [now.explain_kernel_time_since(start), now.explain_blocks_since(start)]
        };
        assert_eq!(judge(100, 4, 100), [true, true]);
        assert_eq!(judge(3, 50, 40), [false, false]);
        assert_eq!(judge(1, 1, 1), [false, true]);
        assert_eq!(judge(0, 0, 0), [false, false]);
    }
}
