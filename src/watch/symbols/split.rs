//! Finds the split part of a compilation unit, in a `.dwp` package or in its own `.dwo` file.
//!
//! With split DWARF the binary keeps a skeleton of each unit, with its line table. The functions,
//! and what was inlined into them, are in the other part.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use gimli::{DwarfPackage, DwoId};

use super::debug_files::{Opener, existing};
use super::dwarf::{Dwarf, Reader, Unit, text};
use super::elf::ElfFile;
use super::source_path::join;

pub struct SplitUnits<'a> {
    pub package: Option<ElfFile<'a>>,
    /// The binary's directory.
    pub directory: &'a Path,
    pub open: Opener<'a>,
    /// Whether a unit has been looked for in vain.
    pub has_missed: Cell<bool>,
}

impl SplitUnits<'_> {
    /// Calls `read` with the skeleton's split part, and a way to release its file's pages.
    pub fn read<T>(
        &self,
        parent: &Dwarf<'_>,
        skeleton: &Unit<'_>,
        read: impl for<'a> Fn(&Dwarf<'a>, &Unit<'a>, &dyn Fn()) -> Option<T>,
    ) -> Option<T> {
        let id = skeleton.dwo_id?;
        let read_from = |file: &ElfFile<'_>| {
            let dwarf = sections_of(file, id, parent)?;
            let mut headers = dwarf.units();
            let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
            let mut unit = units.find(|unit| unit.dwo_id == Some(id))?;
            (unit.low_pc, unit.addr_base) = (skeleton.low_pc, skeleton.addr_base);
            if unit.header.version() < 5 {
                unit.rnglists_base = skeleton.rnglists_base;
            }
            read(&dwarf, &unit, &|| file.release()).filter(|_| !file.is_truncated())
        };
        let found = self.package.as_ref().and_then(read_from).or_else(|| {
            let paths = self.paths_of(parent, skeleton)?;
            existing(paths.into_iter(), self.open).find_map(|file| read_from(&file.map().ok()?))
        });
        self.has_missed.set(self.has_missed.get() || found.is_none());
        found
    }

    /// Where the compiler wrote the `.dwo`, and where it is if it has moved with the binary.
    fn paths_of(&self, parent: &Dwarf<'_>, skeleton: &Unit<'_>) -> Option<[PathBuf; 3]> {
        let written = join(&skeleton.comp_dir.map(text)?, &dwo_name(parent, skeleton)?);
        let name = written.rsplit('/').next()?;
        Some([(&written).into(), self.directory.join(name), self.directory.join("deps").join(name)])
    }
}

pub fn dwo_name(dwarf: &Dwarf<'_>, skeleton: &Unit<'_>) -> Option<String> {
    dwarf.attr_string(skeleton, skeleton.dwo_name().ok()??).ok().map(text)
}

fn sections_of<'a>(file: &'a ElfFile<'_>, id: DwoId, parent: &Dwarf<'a>) -> Option<Dwarf<'a>> {
    if file.section(gimli::SectionId::DebugCuIndex).is_empty() {
        let mut dwarf = file.dwarf();
        dwarf.make_dwo(parent);
        return Some(dwarf);
    }
    let section = |id| gimli::Result::Ok(file.section(id));
    DwarfPackage::load(section, Reader::default()).ok()?.find_cu(id, parent).ok()?
}
