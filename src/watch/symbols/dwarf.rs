//! Finds the lines and inlined calls at a few addresses, in one pass over their compilation units.
//!
//! Existing libraries index a whole unit on the heap, and with LTO one unit can be most of the
//! program. This module keeps only the wanted functions, so its memory does not grow with the binary.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, EndianSlice, LittleEndian,
    UnitOffset,
};

use super::crates::Crate;
use super::declaration::{Declaration, DeclarationReader, find_enclosing_closures};
use super::source_path::join;
use super::split::SplitUnits;

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub type Unit<'a> = gimli::Unit<Reader<'a>>;
pub type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// The file's pages are released after this many entries or rows, to keep resident memory low.
pub const RELEASE_EVERY: usize = 100_000;

/// One of the functions at an address. Inlining can put several there.
#[derive(Clone, Debug, Default)]
pub struct SourceFrame {
    pub declaration: Declaration,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The function's first line that has code.
    pub first_line: Option<u32>,
    /// The number of symbols with the same name that start on an earlier line, which tells closures
    /// apart.
    pub same_name_rank: usize,
    pub compiled_in: Option<Crate>,
    /// Whether the split part of its unit is missing. Then `file` is that of the whole function.
    pub lacks_split_part: bool,
}

/// The frames at each address, innermost first.
pub type Sources = BTreeMap<u64, Vec<SourceFrame>>;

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
    splits: &SplitUnits<'_>,
    addresses: &[u64],
    extent_of: &dyn Fn(u64) -> Option<Range<u64>>,
    release: &dyn Fn(),
) -> Sources {
    let mut found = Sources::new();
    for (unit, addresses) in units_of(dwarf, addresses).unwrap_or_default() {
        let Ok(unit) = dwarf.unit_header(unit).and_then(|it| dwarf.unit(it)) else { continue };
        let search = Search { dwarf, unit: &unit, addresses: &addresses, extent_of, release };
        found.extend(search.run(splits).unwrap_or_default());
        release();
    }
    found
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

/// The look-up of some addresses in one unit.
struct Search<'a, 'data> {
    dwarf: &'a Dwarf<'data>,
    /// It has the line table, even if it is only the skeleton of a split unit.
    unit: &'a Unit<'data>,
    addresses: &'a [u64],
    extent_of: &'a dyn Fn(u64) -> Option<Range<u64>>,
    release: &'a dyn Fn(),
}

impl Search<'_, '_> {
    fn run(&self, splits: &SplitUnits<'_>) -> Option<Sources> {
        if self.unit.dwo_id.is_none() {
            return self.read(self.dwarf, self.unit, self.release);
        }
        let found = splits.read(self.dwarf, self.unit, |dwarf, unit, release| {
            let mut found = self.read(dwarf, unit, release)?;
            let declarations = found.values_mut().flatten().map(|it| &mut it.declaration);
            find_enclosing_closures(dwarf, declarations, release);
            release();
            Some(found)
        });
        found.or_else(|| self.without_split_part())
    }

    /// The line table alone gives the line of whatever was inlined, which is seldom the function's.
    fn without_split_part(&self) -> Option<Sources> {
        let functions = self.with_rows(Vec::new())?;
        let found = functions.iter().flat_map(|function| {
            let file = function.scopes[0].first.and_then(|row| self.file(row));
            let source = SourceFrame { file, lacks_split_part: true, ..SourceFrame::default() };
            function.holds(self.addresses).map(move |address| (address, vec![source.clone()]))
        });
        Some(found.collect())
    }

    /// `unit` is the one that describes the functions.
    fn read<'a>(&self, dwarf: &Dwarf<'a>, unit: &Unit<'a>, release: &dyn Fn()) -> Option<Sources> {
        let functions = self.with_rows(functions_at(dwarf, unit, self.addresses, release).ok()?)?;
        let (mut reader, mut found) = (DeclarationReader::new(dwarf, unit), Sources::new());
        for function in &functions {
            for address in function.holds(self.addresses) {
                found.insert(address, function.frames_at(address, &mut reader, self));
            }
        }
        Some(found)
    }

    /// Adds the functions that have no entry, and gives each function its lines.
    fn with_rows(&self, mut functions: Vec<Function>) -> Option<Vec<Function>> {
        // A build with only line tables has no entry for a function into which nothing was inlined,
        // so the function's symbol gives its range.
        for &address in self.addresses {
            if !functions.iter().any(|function| function.scopes[0].contains(address)) {
                let ranges = vec![(self.extent_of)(address).unwrap_or(address..address + 1)];
                let call = Row::default();
                let body = Scope { parent: None, depth: 0, ranges, entry: None, call, first: None };
                functions.push(Function { scopes: vec![body], rows: Vec::new() });
            }
        }
        collect_rows(self.unit, &mut functions, self.release).ok()?;
        functions.iter_mut().for_each(Function::find_first_lines);
        Some(functions)
    }

    fn file(&self, row: Row) -> Option<String> {
        let header = self.unit.line_program.as_ref()?.header();
        let file = header.file(row.file)?;
        let directory = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts = directory.into_iter().chain([file.path_name()]);
        let parts = parts.filter_map(|part| self.dwarf.attr_string(self.unit, part).ok());
        let parts = self.unit.comp_dir.into_iter().chain(parts);
        Some(parts.fold(String::new(), |path, part| join(&path, &text(part))))
    }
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
    /// Those of the sorted `addresses` that lie in it.
    fn holds(&self, addresses: &[u64]) -> impl Iterator<Item = u64> {
        self.scopes[0].ranges.iter().flat_map(|range| addresses_in(addresses, range)).copied()
    }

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

    fn frames_at(
        &self,
        address: u64,
        reader: &mut DeclarationReader<'_, '_>,
        search: &Search<'_, '_>,
    ) -> Vec<SourceFrame> {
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
                file: at.or(scope.first).and_then(|row| search.file(row)),
                line: at.map(|row| row.line),
                first_line: scope.first.map(|row| row.line),
                same_name_rank: 0,
                compiled_in: Crate::of(reader.unit, search.unit),
                lacks_split_part: false,
                declaration,
            }
        });
        frames.collect()
    }
}
