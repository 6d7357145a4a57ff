//! Turns a binary's addresses into frames, with its symbols and its debug information.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use object::LittleEndian;
use object::read::elf::Sym as _;

use super::crates::{self, Crate};
use super::debug_files::{DebugFiles, Opener};
use super::declaration::find_enclosing_closures;
use super::dwarf::{self, Dwarf, SourceFrame, Sources};
use super::elf::ElfFile;
use super::names::{Context, demangle, describe};
use super::own_code::OwnCode;
use super::split::SplitUnits;
use crate::record::{Frame, Gap};

/// A scan releases the file's pages after this many symbols, to keep resident memory low.
const SYMBOLS_PER_RELEASE: usize = 8192;

/// A binary and its debug files, mapped for one look-up.
pub struct Binary<'a> {
    main: ElfFile<'a>,
    debug: Option<ElfFile<'a>>,
    splits: SplitUnits<'a>,
}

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

impl<'a> Binary<'a> {
    pub fn map(files: &'a DebugFiles, open: Opener<'a>) -> io::Result<Self> {
        let main = files.binary.map()?;
        let debug = files.debug.as_ref().map(|file| file.map()).transpose()?;
        let package = files.package.as_ref().and_then(|file| file.map().ok());
        let directory = files.binary.path.parent().unwrap_or(Path::new(""));
        let splits = SplitUnits { package, directory, open, has_missed: false.into() };
        Ok(Self { main, debug, splits })
    }

    fn files(&self) -> impl Iterator<Item = &ElfFile<'a>> {
        self.debug.iter().chain([&self.main]).chain(&self.splits.package)
    }

    /// Whether a file was cut short since it was mapped, which makes all answers worthless.
    pub fn is_truncated(&self) -> bool {
        self.files().any(ElfFile::is_truncated)
    }

    /// What has gone wrong in the look-ups so far.
    pub fn problems(&self) -> Vec<String> {
        let package = self.splits.package.as_ref().map(|file| file.source.path.display());
        let stale = package.filter(|_| self.splits.has_missed.get());
        let stale =
            stale.map(|path| format!("{path} lacks parts of this build's debug information"));
        self.files().filter_map(ElfFile::problem).chain(stale).collect()
    }

    fn release(&self) {
        self.files().for_each(ElfFile::release);
    }

    fn dwarf_file(&self) -> &ElfFile<'a> {
        self.files().find(|file| file.has_dwarf()).unwrap_or(&self.main)
    }

    fn symbol_file(&self) -> Option<&ElfFile<'a>> {
        self.debug.iter().chain([&self.main]).find(|file| file.has_symbols())
    }

    pub fn build_id(&self) -> Option<Arc<str>> {
        self.main.build_id()
    }

    pub fn is_split_part(&self) -> bool {
        self.main.is_split_part()
    }

    pub fn is_stripped(&self) -> bool {
        self.symbol_file().is_none() && !self.dwarf_file().has_dwarf()
    }

    pub fn detail(&self) -> Detail {
        let file = self.dwarf_file();
        // Compressed sections are not inflated just to ask.
        let has_lines = file.is_compressed() || {
            let (dwarf, release) = (file.dwarf(), || self.release());
            let first = crates::list(&dwarf, &self.splits, &release).next();
            first.filter(has_own_lines).is_some_and(|first| first.root.is_some())
        };
        match self.symbol_file() {
            _ if has_lines => Detail::Lines,
            Some(_) => Detail::Symbols,
            None => Detail::Nothing,
        }
    }

    /// Works out which code is the application's own. This binary must be the executable.
    pub fn own_code(&self, setting: &[String], is_running: bool) -> OwnCode {
        let (dwarf, release) = (self.dwarf_file().dwarf(), || self.release());
        let mut crates = crates::list(&dwarf, &self.splits, &release);
        let main_crate = || self.main_crate();
        match crates.next().filter(has_own_lines) {
            Some(first) => OwnCode::with_lines(setting, (first, crates), is_running, main_crate),
            None => OwnCode::without_lines(setting, self.main.constants(), main_crate),
        }
    }

    /// The name of the crate that has `main`, or nothing.
    fn main_crate(&self) -> String {
        let mut found = String::new();
        self.for_each_function(|_, name| {
            let name =
                memchr::memmem::find(name(), b"4main").map(|_| String::from_utf8_lossy(name()));
            let path = name.map(|name| demangle(&name)).unwrap_or_default();
            if let Some((crate_name, "main")) = path.split_once("::") {
                crate_name.clone_into(&mut found);
            }
        });
        found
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
        let dwarf = self.dwarf_file().dwarf();
        let (mut symbols, mut sources) = self.look_up(&dwarf, offsets);
        self.rank_closures(&dwarf, &symbols, &mut sources, own, in_executable);
        let declarations = sources.values_mut().flatten().map(|source| &mut source.declaration);
        find_enclosing_closures(&dwarf, declarations, &|| self.release());
        let gap = self.dwarf_file().problem().map_or(Gap::None, |_| Gap::Compressed);
        let frames_at = |&offset: &u64| {
            let symbol = symbols.remove(&offset).map(|symbol| symbol.name);
            let sources = sources.remove(&offset).unwrap_or_else(|| vec![SourceFrame::default()]);
            let context = Context { symbol: symbol.as_deref(), own_code: own, in_executable };
            (offset, describe(&sources, &context, &Frame { offset, gap, ..blank.clone() }))
        };
        offsets.iter().map(frames_at).collect()
    }

    fn look_up(&self, dwarf: &Dwarf<'_>, offsets: &[u64]) -> (Symbols, Sources) {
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
        let sources = dwarf::look_up(dwarf, &self.splits, offsets, &extent_of, &|| self.release());
        (symbols, sources)
    }

    /// Sets `same_name_rank` for the application's own closures. The closures of one function have
    /// the same demangled name, so with only line tables their order in the source tells them apart.
    fn rank_closures(
        &self,
        dwarf: &Dwarf<'_>,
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
        let same_named = self.look_up(dwarf, &Vec::from_iter(starts.keys().copied())).1;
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
    fn for_each_function<'b>(&'b self, mut visit: impl FnMut(Range<u64>, &dyn Fn() -> &'b [u8])) {
        let (Some(elf), endian) = (self.symbol_file().unwrap_or(&self.main).elf(), LittleEndian)
        else {
            return;
        };
        let table = if self.symbol_file().is_some() {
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
            self.release();
        }
    }
}

/// Whether the first crate with debug information is the executable's, which the linker puts first.
/// The standard library may have lines when no other crate has.
fn has_own_lines(first: &Crate) -> bool {
    !first.directory.starts_with("/rustc")
}

/// Returns a closure's mangled name without its hash, or `None` for any other function.
fn closure_stem(name: &[u8]) -> Option<&[u8]> {
    memchr::memmem::rfind(name, b"closure$u7d$$u7d$17h").map(|end| &name[..end])
}
