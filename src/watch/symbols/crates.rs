//! Lists the Rust crates that a binary's debug information describes.

use gimli::{AttributeValue, UnitHeader};

use super::dwarf::{Dwarf, Reader, Unit, text};
use super::source_path::join;
use super::split::{SplitUnits, dwo_name};

/// The file's pages are released after this many units, to keep resident memory low.
const UNITS_PER_RELEASE: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Crate {
    /// An incremental build leaves this empty.
    pub name: String,
    /// Where the compiler ran. cargo runs it in the workspace's root for the workspace's crates, and
    /// in the package's own directory for any other.
    pub directory: String,
    /// Its `lib.rs` or the like. It is not known if the split part of the unit is missing.
    pub root: Option<String>,
}

impl Crate {
    /// rustc names a unit `ROOT_FILE/@/CRATE.HASH`. An incremental build leaves out `CRATE.`.
    fn new(unit_name: Reader<'_>, directory: Option<Reader<'_>>) -> Option<Self> {
        let (unit_name, directory) = (text(unit_name), tidy(directory));
        let (root, rest) = unit_name.split_once("/@/")?;
        let name = rest.split_once('.').map_or("", |parts| parts.0).to_owned();
        Some(Self { name, root: Some(join(&directory, root)), directory })
    }

    /// `skeleton` is the unit itself, unless that is split.
    pub fn of(unit: &Unit<'_>, skeleton: &Unit<'_>) -> Option<Self> {
        Self::new(unit.name?, skeleton.comp_dir)
    }
}

fn tidy(directory: Option<Reader<'_>>) -> String {
    join(&directory.map(text).unwrap_or_default(), "")
}

/// The crates in the order of linking, which starts with the executable's own. One may come again.
pub fn list<'a>(
    dwarf: &'a Dwarf<'a>,
    splits: &'a SplitUnits<'_>,
    release: &'a dyn Fn(),
) -> impl Iterator<Item = Crate> {
    let (mut headers, mut last_stem) = (dwarf.units(), String::new());
    std::iter::from_fn(move || headers.next().ok()?).enumerate().filter_map(
        move |(count, header)| {
            if count % UNITS_PER_RELEASE == 0 {
                release();
            }
            if let Some((name, directory)) = plain_names(dwarf, &header) {
                return Crate::new(name, Some(directory));
            }
            let unit = dwarf.unit(header).ok()?;
            let Some(file) = dwo_name(dwarf, &unit) else { return Crate::of(&unit, &unit) };
            // rustc names a split part `CRATE-HASH.UNIT.rcgu.dwo`, and one part speaks for its crate.
            let stem = file.rsplit('/').next()?.split('.').next()?;
            (stem != std::mem::replace(&mut last_stem, stem.to_owned())).then_some(())?;
            splits.read(dwarf, &unit, |_, split, _| Some(Crate::of(split, &unit))).unwrap_or_else(
                || {
                    let (name, directory) =
                        (stem.split('-').next()?.to_owned(), tidy(unit.comp_dir));
                    file.ends_with(".rcgu.dwo").then_some(Crate { name, directory, root: None })
                },
            )
        },
    )
}

/// A unit's name and directory, if they can be had without the cost of reading its table of files.
fn plain_names<'a>(
    dwarf: &Dwarf<'a>,
    header: &UnitHeader<Reader<'a>>,
) -> Option<(Reader<'a>, Reader<'a>)> {
    let abbreviations = dwarf.abbreviations(header).ok()?;
    let root = header.entry(&abbreviations, header.root_offset()).ok()?;
    let string = |name| match root.attr_value(name)? {
        AttributeValue::DebugStrRef(offset) => dwarf.string(offset).ok(),
        _ => None,
    };
    string(gimli::DW_AT_name).zip(string(gimli::DW_AT_comp_dir))
}
