//! Reads an ELF file, and turns its addresses into frames with its symbols and debug information.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{ElfFile64, Sym as _};
use object::{NativeEndian, Object, ObjectSection};

use super::declaration::find_enclosing_closures;
use super::dwarf::{self, Dwarf, SourceFrame};
use super::names::{Context, describe};
use super::own_code::OwnCode;
use crate::record::Frame;
use crate::sys::build_id::hex;
use crate::sys::mapped_file::MappedFile;

type Elf<'a> = ElfFile64<'a, NativeEndian>;

/// A scan releases the file's pages after this many bytes or symbols, to keep resident memory low.
const BYTES_PER_RELEASE: usize = 1 << 20;
const SYMBOLS_PER_RELEASE: usize = 8192;

pub struct Binary(MappedFile);

/// How much a binary, with its debug files, can say of the application's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Lines,
    /// The names of functions, and no lines.
    Symbols,
    Nothing,
}

struct Symbol {
    name: String,
    extent: Range<u64>,
}

type Symbols = BTreeMap<u64, Symbol>;
type Sources = BTreeMap<u64, Vec<SourceFrame>>;

impl Binary {
    pub fn open(file: &File) -> io::Result<Self> {
        Self::new(MappedFile::new(file)?)
    }

    pub fn new(file: MappedFile) -> io::Result<Self> {
        let binary = Self(file);
        Elf::parse(binary.bytes())
            .map_err(|_| io::Error::other("it is not a 64-bit ELF binary"))?;
        Ok(binary)
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Whether the file was cut short since it was opened, which makes all answers worthless.
    pub fn is_truncated(&self) -> bool {
        self.0.is_truncated()
    }

    /// This is None if the file has changed since it was opened.
    fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }

    /// Returns a section's bytes, or none if it is missing or compressed. Decompressing a section
    /// could take more memory than the service itself uses.
    fn section(&self, name: &str) -> &[u8] {
        let data = self.elf().and_then(|elf| elf.section_by_name(name)?.compressed_data().ok());
        data.filter(|data| data.format == object::CompressionFormat::None)
            .map_or(&[], |data| data.data)
    }

    fn dwarf(&self) -> Dwarf<'_> {
        let load = |id: gimli::SectionId| {
            Ok::<_, std::convert::Infallible>(gimli::EndianSlice::new(
                self.section(id.name()),
                gimli::NativeEndian,
            ))
        };
        let Ok(dwarf) = Dwarf::load(load);
        dwarf
    }

    pub fn build_id(&self) -> Option<Arc<str>> {
        self.elf()?.build_id().ok()?.map(hex)
    }

    /// Whether the file has a full symbol table. A stripped file has only the names that it exports.
    pub fn has_symbols(&self) -> bool {
        self.elf().is_some_and(|elf| !elf.elf_symbol_table().is_empty())
    }

    pub fn detail(&self) -> Detail {
        // The standard library may have lines when no other crate has.
        match dwarf::first_crate_directory(&self.dwarf()) {
            Some(directory) if !directory.starts_with("/rustc") => Detail::Lines,
            _ if self.has_symbols() => Detail::Symbols,
            _ => Detail::Nothing,
        }
    }

    /// Works out which code is the application's own. This binary must be the executable.
    pub fn own_code(&self, setting: &[String]) -> OwnCode {
        let constants =
            self.section(".rodata").chunks(BYTES_PER_RELEASE).inspect(|_| self.0.release());
        OwnCode::new(setting, dwarf::first_crate_directory(&self.dwarf()), constants)
    }

    /// Like [`Self::own_code`], but for a binary other than the running one. Its copy of loopwatch
    /// may have been compiled in another directory, so that directory is looked up.
    pub fn own_code_offline(&self, setting: &[String]) -> OwnCode {
        self.own_code(setting).with_library(dwarf::library_directory(&self.dwarf(), "loopwatch"))
    }

    /// Returns the frames at each of the sorted `offsets`, innermost first. Each frame starts as a
    /// copy of `blank`.
    pub fn frames(
        &self,
        offsets: &[u64],
        blank: &Frame,
        in_executable: bool,
        own: &OwnCode,
    ) -> BTreeMap<u64, Vec<Frame>> {
        let (mut symbols, mut sources) = self.look_up(offsets);
        self.rank_closures(&symbols, &mut sources, own, in_executable);
        let declarations = sources.values_mut().flatten().map(|source| &mut source.declaration);
        find_enclosing_closures(&self.dwarf(), declarations, &|| self.0.release());
        let frames_at = |&offset: &u64| {
            let symbol = symbols.remove(&offset).map(|symbol| symbol.name);
            let sources = sources.remove(&offset).unwrap_or_else(|| vec![SourceFrame::default()]);
            let context = Context { symbol: symbol.as_deref(), own_code: own, in_executable };
            (offset, describe(&sources, &context, &Frame { offset, ..blank.clone() }))
        };
        offsets.iter().map(frames_at).collect()
    }

    fn look_up(&self, offsets: &[u64]) -> (Symbols, Sources) {
        let mut symbols = Symbols::new();
        // A symbol must cover the offset. In a stripped file, the nearest symbol before an offset
        // usually belongs to another function.
        self.for_each_function(|extent, name| {
            let from_start = &offsets[offsets.partition_point(|&offset| offset < extent.start)..];
            for &offset in from_start.iter().take_while(|&&offset| offset < extent.end) {
                // A C function may have several aliases, and the shortest is the public name.
                if symbols.get(&offset).is_none_or(|known| name().len() < known.name.len()) {
                    let name = String::from_utf8_lossy(name()).into_owned();
                    symbols.insert(offset, Symbol { name, extent: extent.clone() });
                }
            }
        });
        let extent_of = |offset| symbols.get(&offset).map(|symbol| symbol.extent.clone());
        let sources = dwarf::look_up(&self.dwarf(), offsets, &extent_of, &|| self.0.release());
        (symbols, sources)
    }

    /// Sets `same_name_rank` for the application's own closures. The closures of one function have
    /// the same demangled name, so with only line tables their order in the source tells them apart.
    fn rank_closures(
        &self,
        symbols: &Symbols,
        sources: &mut Sources,
        own: &OwnCode,
        in_executable: bool,
    ) {
        let closures = sources.iter_mut().filter_map(|(offset, frames)| {
            let (stem, body) =
                (closure_stem(symbols.get(offset)?.name.as_bytes())?, frames.last_mut()?);
            let is_own = own.includes(Some(body.file.as_deref()?), None, in_executable);
            (is_own && body.declaration.linkage_name.is_none()).then_some((stem, body))
        });
        let closures: Vec<_> = closures.collect();
        if closures.is_empty() {
            return;
        }
        let mut starts = BTreeMap::new();
        self.for_each_function(|extent, name| {
            let stem = closure_stem(name());
            starts.extend(
                closures.iter().find(|it| Some(it.0) == stem).map(|it| (extent.start, it.0)),
            );
        });
        let same_named = self.look_up(&Vec::from_iter(starts.keys().copied())).1;
        for (stem, body) in closures {
            let lines = same_named
                .iter()
                .filter(|(start, _)| starts[start] == stem)
                .filter_map(|it| it.1.last()?.first_line);
            body.same_name_rank =
                lines.filter(|&line| Some(line) < body.first_line).collect::<BTreeSet<_>>().len();
        }
    }

    /// Calls `visit` with each function's address range and a way to read its name. Names are read
    /// only on demand, because reading one makes a page of the string table resident.
    fn for_each_function<'a>(&'a self, mut visit: impl FnMut(Range<u64>, &dyn Fn() -> &'a [u8])) {
        let (Some(elf), endian) = (self.elf(), NativeEndian::default()) else { return };
        let table = if self.has_symbols() {
            elf.elf_symbol_table()
        } else {
            elf.elf_dynamic_symbol_table()
        };
        for symbols in table.symbols().chunks(SYMBOLS_PER_RELEASE) {
            for symbol in symbols.iter().filter(|symbol| symbol.st_type() == object::elf::STT_FUNC)
            {
                let start = symbol.st_value(endian);
                let name = || symbol.name(endian, table.strings()).unwrap_or_default();
                visit(start..start.saturating_add(symbol.st_size(endian)), &name);
            }
            self.0.release();
        }
    }
}

/// Returns a closure's mangled name without its hash, or `None` for any other function.
fn closure_stem(name: &[u8]) -> Option<&[u8]> {
    memchr::memmem::rfind(name, b"closure$u7d$$u7d$17h").map(|end| &name[..end])
}
