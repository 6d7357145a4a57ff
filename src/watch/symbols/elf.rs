//! One ELF file and its sections, compressed or not.
//!
//! A look-up reads the debug sections in no order, which a compressed stream does not allow. So they
//! are inflated once into a scratch file, and then mapped like any others.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use gimli::SectionId;
use object::read::elf::ElfFile64;
use object::{CompressedData, CompressionFormat, LittleEndian, Object, ObjectSection};

use super::dwarf::{Dwarf, Reader};
use super::inflate::inflate_to;
use crate::sys::build_id::hex;
use crate::sys::mapped_file::MappedFile;
use crate::sys::scratch_file::{self, MAX_IN_MEMORY};

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// A scan releases the file's pages after this many bytes, to keep resident memory low.
const BYTES_PER_RELEASE: usize = 1 << 20;
/// Sections that come to no more than this are inflated afresh for each look-up.
const MAX_SMALL: u64 = 256 << 10;
const MAX_INFLATED: u64 = 4 << 30;

/// The sections that a look-up reads. Others, such as the locations of variables, are never inflated.
const NEEDED: [SectionId; 11] = {
    use SectionId::*;
    [
        DebugAbbrev,
        DebugAddr,
        DebugAranges,
        DebugCuIndex,
        DebugInfo,
        DebugLine,
        DebugLineStr,
        DebugRanges,
        DebugRngLists,
        DebugStr,
        DebugStrOffsets,
    ]
};

/// A file that may be kept open from one look-up to the next.
pub struct OpenFile {
    pub path: PathBuf,
    file: Arc<File>,
    is_running: bool,
    version: Option<(u64, SystemTime)>,
    /// Its inflated sections, or why they could not be inflated.
    scratch: OnceLock<Result<File, String>>,
}

/// A file that is mapped for one look-up.
pub struct ElfFile<'a> {
    pub source: &'a OpenFile,
    contents: MappedFile,
    inflated: OnceCell<Result<Inflated, String>>,
}

/// The compressed sections, one after another in the order of [`NEEDED`].
enum Inflated {
    InMemory(Vec<u8>),
    OnDisk(MappedFile),
}

fn version_of(file: &File) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

impl OpenFile {
    pub fn new(path: impl Into<PathBuf>, file: impl Into<Arc<File>>) -> Self {
        let (path, file) = (path.into(), file.into());
        Self { path, version: version_of(&file), file, is_running: false, scratch: OnceLock::new() }
    }

    /// The file that the process runs from, which cannot be written to.
    pub fn running(path: PathBuf, file: Arc<File>) -> Self {
        Self { is_running: true, ..Self::new(path, file) }
    }

    pub fn is_unchanged(&self) -> bool {
        self.is_running || version_of(&self.file) == self.version
    }

    pub fn has_scratch_file(&self) -> bool {
        self.scratch.get().is_some()
    }

    pub fn map(&self) -> io::Result<ElfFile<'_>> {
        let contents = match self.is_running {
            true => MappedFile::of_unchanging(&self.file),
            false => MappedFile::new(&self.file),
        };
        let file = ElfFile { source: self, contents: contents?, inflated: OnceCell::new() };
        file.elf().ok_or_else(|| io::Error::other("it is not a 64-bit ELF binary"))?;
        Ok(file)
    }
}

impl ElfFile<'_> {
    /// This is None if the file has changed since it was mapped.
    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.contents.bytes()).ok()
    }

    /// Whether the file was cut short since it was mapped, which makes all answers worthless.
    pub fn is_truncated(&self) -> bool {
        self.contents.is_truncated()
    }

    /// Takes the pages read so far out of the process's resident set.
    pub fn release(&self) {
        self.contents.release();
        if let Some(Ok(Inflated::OnDisk(sections))) = self.inflated.get() {
            sections.release();
        }
    }

    pub fn build_id(&self) -> Option<Arc<str>> {
        self.elf()?.build_id().ok()?.map(hex)
    }

    /// The name and the checksum of its debug file, from `.gnu_debuglink`.
    pub fn debug_link(&self) -> Option<(String, u32)> {
        let (name, checksum) = self.elf()?.gnu_debuglink().ok()??;
        Some((String::from_utf8_lossy(name).into_owned(), checksum))
    }

    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.in_pieces(self.contents.bytes()).for_each(|piece| hasher.update(piece));
        hasher.finalize()
    }

    /// Its read-only data, in pieces.
    pub fn constants(&self) -> impl Iterator<Item = &[u8]> {
        self.in_pieces(self.stored(".rodata").map_or(&[], |section| section.data))
    }

    fn in_pieces<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        bytes.chunks(BYTES_PER_RELEASE).inspect(|_| self.release())
    }

    /// Whether it has a full symbol table. A stripped file has only the names that it exports.
    pub fn has_symbols(&self) -> bool {
        self.elf().is_some_and(|elf| !elf.elf_symbol_table().is_empty())
    }

    pub fn has_dwarf(&self) -> bool {
        self.stored(".debug_info").is_some()
    }

    pub fn is_compressed(&self) -> bool {
        self.stored(".debug_info").is_some_and(|it| it.format != CompressionFormat::None)
    }

    /// Whether it is a `.dwp` or a `.dwo`, which hold only a part of a binary's debug information.
    pub fn is_split_part(&self) -> bool {
        !self.has_dwarf() && self.stored(".debug_info.dwo").is_some()
    }

    /// Why its compressed sections could not be read, if that was tried.
    pub fn problem(&self) -> Option<String> {
        let (why, path) = (self.inflated.get()?.as_ref().err()?, self.source.path.display());
        Some(format!("the compressed debug sections of {path} cannot be read: {why}"))
    }

    pub fn dwarf(&self) -> Dwarf<'_> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.section(id)));
        dwarf
    }

    /// A debug section, which is empty if it is missing or cannot be inflated.
    pub fn section(&self, id: SectionId) -> Reader<'_> {
        let bytes = self.stored_dwarf(id).and_then(|section| match section.format {
            CompressionFormat::None => Some(section.data),
            _ => self.inflated_section(id),
        });
        Reader::new(bytes.unwrap_or_default(), gimli::LittleEndian)
    }

    fn stored(&self, name: &str) -> Option<CompressedData<'_>> {
        let elf = self.elf()?;
        // Older tools mark a section as compressed by its name.
        let old_name = || elf.section_by_name(&name.replace(".debug", ".zdebug"));
        let section = elf.section_by_name(name).or_else(old_name)?.compressed_data().ok();
        section.filter(|section| !section.data.is_empty())
    }

    fn stored_dwarf(&self, id: SectionId) -> Option<CompressedData<'_>> {
        NEEDED.contains(&id).then_some(())?;
        self.stored(if self.is_split_part() { id.dwo_name()? } else { id.name() })
    }

    fn compressed(&self) -> impl Iterator<Item = (SectionId, CompressedData<'_>)> {
        let stored = NEEDED.into_iter().filter_map(|id| Some((id, self.stored_dwarf(id)?)));
        stored.filter(|(_, section)| section.format != CompressionFormat::None)
    }

    fn inflated_section(&self, id: SectionId) -> Option<&[u8]> {
        let mut rest = match self.inflated.get_or_init(|| self.inflate()).as_ref().ok()? {
            Inflated::InMemory(bytes) => bytes,
            Inflated::OnDisk(file) => file.bytes(),
        };
        self.compressed().find_map(|(other, section)| {
            let bytes = rest.split_off(..section.uncompressed_size as usize);
            bytes.filter(|_| other == id)
        })
    }

    fn inflate(&self) -> Result<Inflated, String> {
        let size = self.compressed().map(|it| it.1.uncompressed_size).fold(0, u64::saturating_add);
        let write_to = |output: &mut dyn Write| {
            let release = || self.contents.release();
            let written = self.compressed().try_for_each(|it| inflate_to(it.1, output, &release));
            written.map_err(|error| error.to_string())
        };
        let scratch = &self.source.scratch;
        if size > MAX_INFLATED {
            return Err(format!("they inflate to over {} GiB", MAX_INFLATED >> 30));
        }
        if size > MAX_SMALL
            && scratch.get().is_none()
            && let Some(file) = scratch_file::create()
        {
            scratch.get_or_init(|| write_to(&mut &file).map(|()| file));
        }
        match scratch.get() {
            Some(Ok(file)) => {
                MappedFile::of_unchanging(file).map(Inflated::OnDisk).map_err(|it| it.to_string())
            }
            Some(Err(why)) => Err(why.clone()),
            None if size > MAX_IN_MEMORY => Err(format!(
                "they inflate to {} MiB, so set TMPDIR to a writable directory on a disk",
                size >> 20
            )),
            None => {
                let mut bytes = Vec::with_capacity(size as usize);
                write_to(&mut bytes).map(|()| Inflated::InMemory(bytes))
            }
        }
    }
}
