//! Finds out whether the process uses io_uring, where the CPU timer's signal is not harmless.
//!
//! The kernel expires a CPU timer as work that the thread does on its way back to user mode.
//! `io_uring_enter` does such work before it waits, then finds the signal, and fails with `EINTR`.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags, RawDir, SeekFrom};

#[derive(Debug, Default)]
pub struct RingSearch {
    /// This stays set, since a process that made one ring is likely to make another.
    is_found: AtomicBool,
    /// Where in the list of descriptors the next search begins.
    position: AtomicU64,
}

impl RingSearch {
    pub fn is_found(&self) -> bool {
        self.is_found.load(Relaxed)
    }

    /// A ring need not have a descriptor, so a thread that is seen waiting on one counts too.
    pub fn note_found(&self) {
        self.is_found.store(true, Relaxed);
    }

    /// Looks at the next `count` descriptors, at about 2 µs each. It allocates nothing, and takes
    /// no lock that a handler can hold, as reading the mappings would.
    pub fn advance(&self, count: usize) {
        if !self.is_found() {
            self.position.store(self.search(count).unwrap_or(0), Relaxed);
        }
    }

    /// Returns where to go on, unless the search is over.
    fn search(&self, count: usize) -> Option<u64> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(c"/proc/thread-self/fd", flags, Mode::empty()).ok()?;
        let mut position = self.position.load(Relaxed);
        rustix::fs::seek(&directory, SeekFrom::Start(position)).ok()?;
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut entries = RawDir::new(&directory, &mut buffer);
        for _ in 0..count {
            let (entry, mut link) = (entries.next()?.ok()?, [0; 32]);
            let length = rustix::fs::readlinkat_raw(&directory, entry.file_name(), &mut link[..]);
            if length.is_ok_and(|length| link[..length] == *b"anon_inode:[io_uring]") {
                self.note_found();
                return None;
            }
            position = entry.next_entry_cookie();
        }
        Some(position)
    }
}
