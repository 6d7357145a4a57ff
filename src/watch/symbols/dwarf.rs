//! Finds the lines and inlined calls at a few addresses, in one pass over their compilation units.
//!
//! Existing libraries index a whole unit on the heap, and with LTO one unit can be most of the
//! program. This module keeps only the wanted functions, so its memory does not grow with the binary.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, EndianSlice, NativeEndian,
    UnitOffset,
};

use super::declaration::{Declaration, DeclarationReader};

type Reader<'a> = EndianSlice<'a, NativeEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub type Unit<'a> = gimli::Unit<Reader<'a>>;
pub type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// The file's pages are released after this many entries or rows, to keep resident memory low.
pub const RELEASE_EVERY: usize = 100_000;

/// One of the functions at an address. Inlining can put several there.
#[derive(Clone, Debug, Default)]
pub struct SourceFrame {
    pub declaration: Declaration,
    pub file: Option<PathBuf>,
    pub line: Option<u32>,
    /// The function's first line that has code.
    pub first_line: Option<u32>,
    /// The number of symbols with the same name that start on an earlier line, which tells closures
    /// apart.
    pub same_name_rank: usize,
    /// The name and root file of the crate that the function was compiled in.
    pub compiled_in: Option<(String, PathBuf)>,
}

/// A function's body, or a call that was inlined into it.
struct Scope {
    parent: Option<usize>,
    depth: isize,
    ranges: Vec<Range<u64>>,
    entry: Option<UnitOffset>,
    /// The line of the parent scope that makes this call.
    call: Row,
    /// The first line of the scope's own code, leaving out what was inlined into it.
    first: Option<Row>,
}

/// A source position from the line table.
#[derive(Clone, Copy, Default)]
struct Row {
    file: u64,
    line: u32,
}

/// A compiled function that holds one of the wanted addresses.
struct Function {
    /// The body comes first, and each scope comes before those that are inlined into it.
    scopes: Vec<Scope>,
    /// The line table's rows for this function, sorted by address.
    rows: Vec<(u64, Row)>,
}

/// Returns the frames at each of the sorted `addresses`, innermost first. An address is left out if
/// its unit cannot be read.
///
/// `extent_of` gives the range of the symbol that covers an address. `release` is called now and
/// then, to let go of the file's pages.
pub fn look_up(
    dwarf: &Dwarf<'_>,
    addresses: &[u64],
    extent_of: &dyn Fn(u64) -> Option<Range<u64>>,
    release: &dyn Fn(),
) -> BTreeMap<u64, Vec<SourceFrame>> {
    let mut found = BTreeMap::new();
    for (unit, addresses) in units_of(dwarf, addresses).unwrap_or_default() {
        let _ = look_up_in(dwarf, unit, &addresses, extent_of, release, &mut found);
        release();
    }
    found
}

/// Returns the directory in which the first Rust crate was compiled. That is the workspace's root,
/// because the linker puts the executable's own crate first and cargo compiles it there.
pub fn first_crate_directory(dwarf: &Dwarf<'_>) -> Option<PathBuf> {
    let mut headers = dwarf.units();
    let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
    let unit = units.find(|unit| crate_of(unit).is_some())?;
    Some(unit.comp_dir.map_or_else(PathBuf::new, |directory| text(directory).into()))
}

/// Returns the source directory of the library crate with this name.
pub fn library_directory(dwarf: &Dwarf<'_>, name: &str) -> Option<PathBuf> {
    let mut headers = dwarf.units();
    let units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
    let (_, root) = units
        .filter_map(|unit| crate_of(&unit))
        .find(|it| it.0 == name && it.1.ends_with("lib.rs"))?;
    root.parent().map(PathBuf::from)
}

pub fn text(bytes: Reader<'_>) -> String {
    bytes.to_string_lossy().into_owned()
}

/// Returns the addresses that lie in `range`.
fn addresses_in<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    // A range that starts at zero describes code that the linker discarded.
    let from = if range.start == 0 {
        sorted.len()
    } else {
        sorted.partition_point(|&it| it < range.start)
    };
    &sorted[from..sorted.partition_point(|&it| it < range.end).max(from)]
}

/// Groups the addresses by the compilation unit that holds them.
fn units_of(
    dwarf: &Dwarf<'_>,
    addresses: &[u64],
) -> gimli::Result<BTreeMap<DebugInfoOffset, Vec<u64>>> {
    let (mut units, mut indexed) =
        (BTreeMap::<_, Vec<u64>>::new(), std::collections::BTreeSet::new());
    let mut add = |unit, range: gimli::Range| {
        let inside = addresses_in(addresses, &(range.begin..range.end));
        if !inside.is_empty() {
            units.entry(unit).or_default().extend(inside);
        }
    };
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next()? {
        indexed.insert(header.debug_info_offset());
        let mut entries = header.entries();
        while let Ok(Some(entry)) = entries.next() {
            add(header.debug_info_offset(), entry.range());
        }
    }
    // Some units are missing from `.debug_aranges`: clang does not write it, and LTO may drop it.
    let (mut offset, end) = (DebugInfoOffset(0), gimli::Section::reader(&dwarf.debug_info).len());
    while offset.0 < end {
        let header = dwarf.unit_header(offset)?;
        if !indexed.contains(&offset) {
            let mut ranges = dwarf.unit_ranges(&dwarf.unit(header)?)?;
            while let Some(range) = ranges.next()? {
                add(offset, range);
            }
        }
        offset.0 += header.length_including_self();
    }
    units.values_mut().for_each(|addresses| addresses.sort_unstable());
    Ok(units)
}

fn look_up_in(
    dwarf: &Dwarf<'_>,
    offset: DebugInfoOffset,
    addresses: &[u64],
    extent_of: &dyn Fn(u64) -> Option<Range<u64>>,
    release: &dyn Fn(),
    found: &mut BTreeMap<u64, Vec<SourceFrame>>,
) -> gimli::Result<()> {
    let unit = dwarf.unit(dwarf.unit_header(offset)?)?;
    let mut functions = functions_at(dwarf, &unit, addresses, release)?;
    // A build with only line tables has no entry for a function into which nothing was inlined, so
    // the function's symbol gives its range.
    for &address in addresses {
        if !functions.iter().any(|function| function.scopes[0].contains(address)) {
            let ranges = vec![extent_of(address).unwrap_or(address..address + 1)];
            let body = Scope {
                parent: None,
                depth: 0,
                ranges,
                entry: None,
                call: Row::default(),
                first: None,
            };
            functions.push(Function { scopes: vec![body], rows: Vec::new() });
        }
    }
    collect_rows(&unit, &mut functions, release)?;
    let mut reader = DeclarationReader::new(dwarf, &unit);
    for function in &mut functions {
        function.find_first_lines();
        for &address in
            function.scopes[0].ranges.iter().flat_map(|range| addresses_in(addresses, range))
        {
            found.insert(address, function.frames_at(address, &mut reader));
        }
    }
    Ok(())
}

/// Reads the scopes of each function in the unit that holds one of the addresses.
fn functions_at<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    addresses: &[u64],
    release: &dyn Fn(),
) -> gimli::Result<Vec<Function>> {
    let (mut entries, mut entry) = (unit.entries_raw(None)?, Entry::null());
    let (mut functions, mut open, mut left) = (Vec::new(), Vec::<Scope>::new(), addresses.len());
    for count in 1.. {
        let (depth, offset) = (entries.next_depth(), entries.next_offset());
        if open.first().is_some_and(|body| depth <= body.depth) {
            functions.push(Function { scopes: std::mem::take(&mut open), rows: Vec::new() });
        }
        if entries.is_empty() || (left == 0 && open.is_empty()) {
            break;
        }
        if count % RELEASE_EVERY == 0 {
            release();
        }
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        let wanted = if open.is_empty() {
            gimli::DW_TAG_subprogram
        } else {
            gimli::DW_TAG_inlined_subroutine
        };
        let has_code = |spec: &gimli::AttributeSpecification| {
            matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges)
        };
        if abbreviation.tag() != wanted || !abbreviation.attributes().iter().any(has_code) {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
        let mut list = dwarf.die_ranges(unit, &entry)?;
        let ranges: Vec<_> =
            std::iter::from_fn(|| list.next().ok()?.map(|it| it.begin..it.end)).collect();
        if open.is_empty() {
            match ranges.iter().map(|range| addresses_in(addresses, range).len()).sum() {
                0 => continue,
                inside => left = left.saturating_sub(inside),
            }
        }
        let number = |name| match entry.attr_value(name) {
            Some(AttributeValue::FileIndex(index)) => index,
            value => value.and_then(|value| value.udata_value()).unwrap_or(0),
        };
        let call = Row {
            file: number(gimli::DW_AT_call_file),
            line: number(gimli::DW_AT_call_line) as u32,
        };
        let mut outward =
            std::iter::successors(open.len().checked_sub(1), |&index| open[index].parent);
        let parent = outward.find(|&index| open[index].depth < depth);
        open.push(Scope { parent, depth, ranges, entry: Some(offset), call, first: None });
    }
    Ok(functions)
}

/// Runs the unit's line program, and gives each function the rows that lie in it.
fn collect_rows(
    unit: &Unit<'_>,
    functions: &mut [Function],
    release: &dyn Fn(),
) -> gimli::Result<()> {
    let Some(program) = unit.line_program.clone() else { return Ok(()) };
    let bodies = functions.iter().enumerate().flat_map(|(index, function)| {
        function.scopes[0].ranges.iter().map(move |range| (range.start, range.end, index))
    });
    let mut bodies: Vec<_> = bodies.collect();
    bodies.sort_unstable();
    let (mut rows, mut count, mut sequence_start) = (program.rows(), 0, None);
    while let Some((_, row)) = rows.next_row()? {
        count += 1;
        if count % RELEASE_EVERY == 0 {
            release();
        }
        let address = row.address();
        if row.end_sequence() {
            sequence_start = None;
        } else if *sequence_start.get_or_insert(address) != 0
            && let Some(&(start, _, index)) =
                bodies.get(bodies.partition_point(|body| body.1 <= address))
            && start <= address
        {
            let line = row.line().map_or(0, |line| line.get() as u32);
            functions[index].rows.push((address, Row { file: row.file_index(), line }));
        }
    }
    functions.iter_mut().for_each(|function| function.rows.sort_by_key(|row| row.0));
    Ok(())
}

impl Scope {
    fn contains(&self, address: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}

impl Function {
    fn find_first_lines(&mut self) {
        // A scope comes after its parent, so the innermost scope that covers a row is written last.
        let mut owners = vec![0; self.rows.len()];
        for (index, scope) in self.scopes.iter().enumerate().skip(1) {
            for range in scope.ranges.iter().filter(|range| range.start < range.end) {
                let [from, to] =
                    [range.start, range.end].map(|at| self.rows.partition_point(|row| row.0 < at));
                owners[from..to].fill(index);
            }
        }
        let calls: Vec<_> =
            self.scopes.iter().filter_map(|scope| Some((scope.parent?, scope.call))).collect();
        for (owner, row) in owners.into_iter().zip(self.rows.iter().map(|row| row.1)).chain(calls) {
            let first = &mut self.scopes[owner].first;
            if row.line > 0
                && first.is_none_or(|first| first.file == row.file && row.line < first.line)
            {
                *first = Some(row);
            }
        }
        // The body's first row is its declaration. Its lowest line may instead be in a macro that is
        // defined higher up in the file.
        self.scopes[0].first =
            self.rows.first().map(|row| row.1).filter(|row| row.line > 0).or(self.scopes[0].first);
    }

    fn frames_at(&self, address: u64, reader: &mut DeclarationReader<'_, '_>) -> Vec<SourceFrame> {
        let innermost = self.scopes.iter().rposition(|scope| scope.contains(address));
        let mut row =
            self.rows[..self.rows.partition_point(|row| row.0 <= address)].last().map(|row| row.1);
        let outward = std::iter::successors(innermost, |&index| self.scopes[index].parent);
        let frames = outward.map(|index| {
            let scope = &self.scopes[index];
            // Code that the optimiser merged from several lines has line zero and an arbitrary file.
            let at = row.replace(scope.call).filter(|row| row.line > 0);
            let declaration = reader.read(scope.entry);
            SourceFrame {
                file: at
                    .or(scope.first)
                    .and_then(|row| file_of(reader.dwarf, reader.unit, row.file)),
                line: at.map(|row| row.line),
                first_line: scope.first.map(|row| row.line),
                same_name_rank: 0,
                compiled_in: crate_of(reader.unit),
                declaration,
            }
        });
        frames.collect()
    }
}

fn file_of<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, index: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = directory
        .into_iter()
        .chain([file.path_name()])
        .filter_map(|part| dwarf.attr_string(unit, part).ok());
    // An absolute part replaces what came before it.
    Some(unit.comp_dir.into_iter().chain(parts).map(text).collect())
}

/// Returns the name and root file of a unit's crate. rustc names a unit `ROOT_FILE/@/CRATE.HASH`.
/// An incremental build leaves out `CRATE.`, and the name is then empty.
fn crate_of(unit: &Unit<'_>) -> Option<(String, PathBuf)> {
    let name = text(unit.name?);
    let (root, rest) = name.split_once("/@/")?;
    let directory = unit.comp_dir.map_or_else(PathBuf::new, |directory| text(directory).into());
    Some((rest.split_once('.').map_or("", |parts| parts.0).to_owned(), directory.join(root)))
}
