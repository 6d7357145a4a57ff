//! Reading this process's memory without any risk of a fault.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::seccomp::{self, Optional};
use super::thread::Tid;

static READABLE: u8 = 1;

/// A way to read memory.
#[derive(Debug)]
pub enum Memory {
    /// This comes first, since it needs no unusual call. The signal handler reads on a watched
    /// thread, which may come under a seccomp filter of its own at any time.
    File {
        file: File,
        /// Whether [`readable_length`] works, which it does from Linux 5.14.
        finds_guards: bool,
    },
    /// `process_vm_readv`, for a process that has dropped its privileges and cannot open the file.
    Call,
    Unreadable,
}

impl Memory {
    pub fn open() -> Self {
        let finds_guards = readable_length((&raw const READABLE).addr() as u64, 1) == 1;
        let file = File::open("/proc/thread-self/mem").ok();
        let file = file.map(|file| Self::File { file, finds_guards }).filter(Self::works);
        file.unwrap_or_else(|| {
            if seccomp::is_safe(Optional::ReadMemory) { Self::Call } else { Self::Unreadable }
        })
    }

    pub fn works(&self) -> bool {
        self.read((&raw const READABLE).addr() as u64, &mut [0]) == 1
    }

    /// Copies from `address` up to the first page that cannot be read, and returns how many bytes
    /// that was. Safe in a signal handler, though it may change `errno`.
    pub fn read(&self, address: u64, into: &mut [u8]) -> usize {
        match self {
            Self::File { file, finds_guards } => {
                let length =
                    if *finds_guards { readable_length(address, into.len()) } else { into.len() };
                file.read_at(&mut into[..length], address).unwrap_or(0)
            }
            Self::Call => read_by_call(address, into),
            Self::Unreadable => 0,
        }
    }
}

/// rustix asks the kernel for this, which under valgrind describes another program and crashes it.
fn page_size() -> usize {
    // SAFETY: for this name the call only reads a word that never changes.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// How much of a range the process itself could read. The file also reads through a stack's guard
/// page, and a search for a frame would then go on into the next stack.
fn readable_length(address: u64, length: usize) -> usize {
    let page_size = page_size() as u64;
    let (first, end) = (address - address % page_size, address.saturating_add(length as u64));
    // SAFETY: this advice only faults pages in as a read would, and fails where a read would fault.
    let is_readable = |start: u64, length: u64| unsafe {
        libc::madvise(start as *mut _, length as usize, libc::MADV_POPULATE_READ) == 0
    };
    if is_readable(first, end - first) {
        return length;
    }
    let barrier =
        (first..end).step_by(page_size as usize).find(|&page| !is_readable(page, page_size));
    barrier.unwrap_or(end).saturating_sub(address) as usize
}

fn read_by_call(address: u64, into: &mut [u8]) -> usize {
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
    let bias = executable_headers() - address_in_file(headers)?;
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

/// The address that the executable's file gives its program headers. A static one may have no entry
/// for them, and they then follow the file's own header, at the start of the first segment.
fn address_in_file(headers: &[libc::Elf64_Phdr]) -> Option<u64> {
    let of_type = |kind| headers.iter().find(|header| header.p_type == kind);
    of_type(libc::PT_PHDR).map(|own| own.p_vaddr).or_else(|| {
        let offset = size_of::<libc::Elf64_Ehdr>() as u64;
        let first = of_type(libc::PT_LOAD).filter(|first| first.p_offset == 0)?;
        let start = Some(executable_headers() - offset).filter(|start| start % 4096 == 0)?;
        // SAFETY: this is in the same page as the program headers, and any bytes are a header.
        let file = unsafe { &*(start as *const libc::Elf64_Ehdr) };
        (file.e_ident.starts_with(b"\x7fELF") && file.e_phoff == offset)
            .then(|| first.p_vaddr + offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The manual says that a range is read whole or not at all. The kernel goes page by page.
    #[test]
    fn a_read_stops_at_the_first_page_that_cannot_be_read() {
        let page = page_size();
        let mut pages = memmap2::MmapMut::map_anon(2 * page).unwrap();
        pages.fill(7);
        let second = pages[page..].as_mut_ptr();
        // SAFETY: the page is ours, and is not touched again.
        assert_eq!(unsafe { libc::mprotect(second.cast(), page, libc::PROT_NONE) }, 0);
        let file = crate::sys::kernel_is_at_least(5, 14).then(Memory::open);
        for memory in file.into_iter().chain([Memory::Call]) {
            let mut bytes = [0; 100];
            let count = memory.read(second.addr() as u64 - 10, &mut bytes);
            assert_eq!((count, &bytes[..10]), (10, &[7; 10][..]));
            assert_eq!([0, u64::MAX].map(|address| memory.read(address, &mut bytes)), [0, 0]);
        }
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
