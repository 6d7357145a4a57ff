//! A binary's file, in memory for as long as it takes to look up a few addresses.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use memmap2::{Mmap, MmapOptions};

use super::truncation::TruncationGuard;

/// A file of up to this size is copied, which leaves the process's signal handlers alone.
const MAX_COPIED: u64 = 16 << 20;

pub struct MappedFile {
    /// This comes first, so that it is dropped before the mapping.
    guard: Option<TruncationGuard>,
    bytes: Mmap,
    is_copy: bool,
}

impl MappedFile {
    /// Any file, even one that is truncated meanwhile.
    pub fn new(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        if length <= MAX_COPIED {
            let mut bytes = MmapOptions::new().len(length as usize).map_anon()?;
            file.read_exact_at(&mut bytes, 0)?;
            return Ok(Self { guard: None, bytes: bytes.make_read_only()?, is_copy: true });
        }
        // SAFETY: the guard covers a truncation, and is dropped before the mapping. The bytes are
        // only parsed, with every bound checked, so other changes give wrong names at worst.
        let (guard, bytes) = unsafe {
            let bytes = Mmap::map(file)?;
            (Some(TruncationGuard::new(&bytes)?), bytes)
        };
        Ok(Self { guard, bytes, is_copy: false })
    }

    /// The file that the process runs from, or a finished scratch file. These need no copy or guard.
    pub fn of_unchanging(file: &File) -> io::Result<Self> {
        // SAFETY: the kernel refuses writes to a running executable, and a scratch file has no name.
        Ok(Self { guard: None, bytes: unsafe { Mmap::map(file) }?, is_copy: false })
    }

    /// These turn to zeroes once a read finds the file truncated.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn is_truncated(&self) -> bool {
        self.guard.as_ref().is_some_and(TruncationGuard::is_truncated)
    }

    /// Takes the pages read so far out of the process's resident set. They are read again at need.
    pub fn release(&self) {
        if !self.is_copy {
            // SAFETY: the mapping is shared and read-only, so its contents do not change.
            let _ = unsafe { self.bytes.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}
