//! Reading this process's memory without any risk of a fault, and mapping files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use memmap2::{Mmap, MmapOptions};

use super::thread::Tid;

/// This is opened only where a sandbox refuses `process_vm_readv`.
static MEMORY_FILE: OnceLock<File> = OnceLock::new();

/// Chooses how to read, while the process still has its privileges. Returns whether any way works.
pub fn prepare() -> bool {
    static KNOWN: u8 = 1;
    let works = || read((&raw const KNOWN).addr() as u64, &mut [0]) == 1;
    works()
        || (File::open("/proc/self/mem").is_ok_and(|file| MEMORY_FILE.set(file).is_ok()) && works())
}

/// Copies from `address` up to the first page that cannot be read, and returns how many bytes
/// that was. Safe in a signal handler, though it may change `errno`.
pub fn read(address: u64, into: &mut [u8]) -> usize {
    if let Some(file) = MEMORY_FILE.get() {
        return file.read_at(into, address).unwrap_or(0);
    }
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: the kernel writes only to `into`, and checks the other range itself. The thread's id
    // names this process even after the main thread has exited.
    unsafe { libc::process_vm_readv(Tid::current().0, &local, 1, &remote, 1, 0) }.max(0) as usize
}

/// An address inside the executable's first page: that of its program headers.
pub fn executable_headers() -> u64 {
    // SAFETY: the call only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_PHDR) }
}

/// The bytes of `range`, if it lies in a read-only segment of the executable.
pub fn executable_bytes(range: Range<u64>) -> Option<&'static [u8]> {
    // SAFETY: the auxiliary vector describes the executable's headers, which stay mapped.
    let headers: &[libc::Elf64_Phdr] = unsafe {
        std::slice::from_raw_parts(
            executable_headers() as *const _,
            libc::getauxval(libc::AT_PHNUM) as usize,
        )
    };
    let bias = executable_headers()
        - headers.iter().find(|header| header.p_type == libc::PT_PHDR)?.p_vaddr;
    let holds = |header: &libc::Elf64_Phdr| {
        let start = bias + header.p_vaddr;
        header.p_type == libc::PT_LOAD
            && header.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
            && (start..range.end).contains(&range.start)
            && range.end <= start + header.p_filesz
    };
    // SAFETY: the executable is never unloaded, and nothing writes to this segment.
    let bytes = || unsafe {
        std::slice::from_raw_parts(range.start as *const u8, (range.end - range.start) as usize)
    };
    headers.iter().any(holds).then(bytes)
}

/// A binary's file, in memory for as long as it takes to look up a few addresses.
#[derive(Debug)]
pub struct MappedFile {
    bytes: Mmap,
    is_copy: bool,
}

impl MappedFile {
    /// Only for a file that is not rewritten meanwhile: reading past a new end raises `SIGBUS`.
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the kernel refuses writes to a running executable. A loaded library that is
        // rewritten in place breaks the process whether or not it is mapped again here.
        Ok(Self { bytes: unsafe { Mmap::map(file) }?, is_copy: false })
    }

    /// The first `length` bytes of any file, in pages that go back to the kernel with this.
    pub fn copy_of(file: &File, length: usize) -> io::Result<Self> {
        let mut bytes = MmapOptions::new().len(length).populate().map_anon()?;
        file.read_exact_at(&mut bytes, 0)?;
        Ok(Self { bytes: bytes.make_read_only()?, is_copy: true })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes the pages read so far out of the process's resident set. They are read again at need.
    pub fn release(&self) {
        if !self.is_copy {
            // SAFETY: the mapping is shared and read-only, so its contents do not change.
            let _ = unsafe { self.bytes.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual says that a range is read whole or not at all. The kernel goes page by page.
    #[test]
    fn a_read_stops_at_the_first_page_that_cannot_be_read() {
        let mut pages = memmap2::MmapMut::map_anon(8192).unwrap();
        pages.fill(7);
        let second = pages[4096..].as_mut_ptr();
        // SAFETY: the page is ours, and is not touched again.
        assert_eq!(unsafe { libc::mprotect(second.cast(), 4096, libc::PROT_NONE) }, 0);
        let mut bytes = [0; 100];
        assert_eq!((read(second.addr() as u64 - 10, &mut bytes), &bytes[..10]), (10, &[7; 10][..]));
        assert_eq!(read(0, &mut bytes), 0);
    }

    #[test]
    fn only_the_executables_constant_bytes_are_lent() {
        static CONSTANT: [u8; 4] = *b"same";
        static CHANGING: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
        let (constant, changing) =
            (CONSTANT.as_ptr().addr() as u64, CHANGING.as_ptr().addr() as u64);
        assert_eq!(executable_bytes(constant..constant + 4), Some(&b"same"[..]));
        for (start, end) in [(changing, changing + 4), (constant, u64::MAX), (constant, 0), (0, 4)]
        {
            assert_eq!(executable_bytes(start..end), None, "{start:x}..{end:x}");
        }
    }
}
