//! An executable or library as it is loaded, read from memory so that the loader's lock is never
//! needed and a file replaced on disk cannot mislead.

use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gimli::{BaseAddresses, EhFrameHdr, NativeEndian};
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use crate::sys::build_id::hex;
use crate::target::Target;

type Header = FileHeader64<object::NativeEndian>;

/// Enough of a file's start to hold its headers and, with most linkers, its build id.
const HEAD_BYTES: usize = 2048;
/// A library's unwind tables are copied, since it may be unloaded. Larger ones are cut here.
const MAX_COPIED: u64 = 16 << 20;

/// What a stack keeps of a module: enough to find its symbols later, even once it is unloaded.
#[derive(Debug)]
pub struct Module {
    /// No other module that this watch has read has the same number.
    pub serial: u64,
    pub path: PathBuf,
    pub inode: u64,
    pub is_executable: bool,
    pub build_id: Option<Arc<str>>,
    /// The first bytes of the file, as they were loaded.
    pub head: Vec<u8>,
    /// Where the first byte is loaded.
    pub base: u64,
    /// What to take from an address in memory to get the address in the file.
    pub bias: u64,
    segments: Vec<Range<u64>>,
    table_index: Option<Range<u64>>,
}

/// Bytes that the unwinder can keep.
#[derive(Clone)]
pub enum Bytes {
    Executable(&'static [u8]),
    Copied(Arc<Vec<u8>>),
}

impl Default for Bytes {
    fn default() -> Self {
        Self::Executable(&[])
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Executable(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

pub type Tables = crate::sys::arch::Tables<Bytes>;

impl Module {
    /// The module loaded at `base`, unless there is no ELF header there.
    pub fn read(target: &dyn Target, base: u64, path: PathBuf, inode: u64) -> Option<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (head, endian) = (target.read_vec(base, HEAD_BYTES), object::NativeEndian::default());
        let headers = Header::parse(&*head).ok()?.program_headers(endian, &*head).ok()?;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type(endian) == kind);
        let extent = |header: &elf::ProgramHeader64<_>| {
            header.p_vaddr(endian)..header.p_vaddr(endian).saturating_add(header.p_filesz(endian))
        };
        let bias = base.checked_sub(of_type(elf::PT_LOAD).next()?.p_vaddr(endian))?;
        let build_id = of_type(elf::PT_NOTE).find_map(|header| {
            let length = header.p_filesz(endian).min(4096) as usize;
            let notes = target.read_vec(bias.wrapping_add(header.p_vaddr(endian)), length);
            let mut notes =
                NoteIterator::<Header>::new(endian, header.p_align(endian), &notes).ok()?;
            let is_build_id = |note: &object::read::elf::Note<'_, Header>| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
            };
            std::iter::from_fn(|| notes.next().ok()?).find(is_build_id).map(|note| hex(note.desc()))
        });
        Some(Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            is_executable: (base..base + HEAD_BYTES as u64).contains(&target.executable_headers()),
            segments: of_type(elf::PT_LOAD).map(extent).collect(),
            table_index: of_type(elf::PT_GNU_EH_FRAME).next().map(extent),
            path,
            inode,
            build_id,
            head,
            base,
            bias,
        })
    }

    pub fn extent(&self) -> Range<u64> {
        self.base..self.bias.saturating_add(self.segments.last().map_or(0, |last| last.end))
    }

    /// False once it is unloaded, even if another library has taken its place.
    pub fn is_loaded(&self, target: &dyn Target) -> bool {
        self.is_executable || target.holds(self.base, &self.head)
    }

    fn bytes(&self, target: &dyn Target, range: Range<u64>) -> (u64, Bytes) {
        let (start, length) = (self.bias.wrapping_add(range.start), range.end - range.start);
        let copy = || Bytes::Copied(target.read_vec(start, length.min(MAX_COPIED) as usize).into());
        let borrowed = target.borrow_memory(start..start.saturating_add(length));
        (range.start, borrowed.map_or_else(copy, Bytes::Executable))
    }

    pub fn tables(&self, target: &dyn Target) -> Option<Tables> {
        let index = self.bytes(target, self.table_index.clone()?);
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.0);
        let start = EhFrameHdr::new(&index.1, NativeEndian)
            .parse(&bases, 8)
            .ok()?
            .eh_frame_ptr()
            .direct()
            .ok()?;
        // The end of `.eh_frame` is only in the section headers, which are not loaded. The end of
        // its segment stands in.
        let end = self.segments.iter().find(|segment| segment.contains(&start))?.end;
        let frames = self.bytes(target, start..end);
        Some(Tables { extent: self.extent(), bias: self.bias, index, frames })
    }
}
