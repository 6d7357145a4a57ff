//! Lines and inlined calls for a few addresses, from one pass over their compilation units.
//!
//! Libraries that do this index a whole unit on the heap, and with LTO one unit can be most of the
//! program. This keeps only the functions asked about, so its memory does not grow with the binary.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use gimli::{
    AttributeValue, DebugInfoOffset, DebuggingInformationEntry, EndianSlice, NativeEndian,
    UnitOffset,
};

type Reader<'a> = EndianSlice<'a, NativeEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
type Unit<'a> = gimli::Unit<Reader<'a>>;
type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// Entries or rows between two calls of `release`.
const RELEASE_EVERY: usize = 100_000;

/// One function at an address.
#[derive(Clone, Debug, Default)]
pub struct SourceFrame {
    /// The name as written, such as `reserve` or `{async_fn#0}`.
    pub name: Option<String>,
    /// The mangled path, which line tables alone do not have.
    pub linkage_name: Option<String>,
    pub file: Option<PathBuf>,
    pub line: Option<u32>,
    /// The first line that has code.
    pub first_line: Option<u32>,
    /// How many functions of the same name start above it, among those inlined beside it or, for
    /// one that is not inlined, among the symbols.
    pub namesakes_above: usize,
    /// The name and root file of the crate that it was compiled in.
    pub compiled_in: Option<(String, PathBuf)>,
}

/// A function's body, or a call inlined in it.
struct Scope {
    parent: Option<usize>,
    depth: isize,
    ranges: Vec<Range<u64>>,
    entry: Option<UnitOffset>,
    call: Row,
    /// The first line of its own code.
    first: Option<Row>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    file: u64,
    line: u32,
}

/// A function that holds a wanted address. Its first scope is its body, and parents come first.
struct Function {
    scopes: Vec<Scope>,
    rows: Vec<(u64, Row)>,
}

/// The frames at each of the sorted `addresses`, innermost first. `extent_of` gives the symbol that
/// covers one. `release` is called now and then, to let go of the file's pages.
///
/// A unit that cannot be read gives nothing.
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

/// The directory in which the first Rust crate was compiled. The linker puts the executable's own
/// crate first, and cargo compiles it in its workspace's root.
pub fn first_crate_directory(dwarf: &Dwarf<'_>) -> Option<PathBuf> {
    let mut headers = dwarf.units();
    let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
    let unit = units.find(|unit| crate_of(unit).is_some())?;
    Some(unit.comp_dir.map_or_else(PathBuf::new, |directory| text(directory).into()))
}

/// The source directory of the library crate with this name.
pub fn library_directory(dwarf: &Dwarf<'_>, name: &str) -> Option<PathBuf> {
    let mut headers = dwarf.units();
    let units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
    let (_, root) = units
        .filter_map(|unit| crate_of(&unit))
        .find(|it| it.0 == name && it.1.ends_with("lib.rs"))?;
    root.parent().map(PathBuf::from)
}

fn text(bytes: Reader<'_>) -> String {
    bytes.to_string_lossy().into_owned()
}

fn among<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    // The linker leaves what it discarded at address zero.
    let from = if range.start == 0 {
        sorted.len()
    } else {
        sorted.partition_point(|&it| it < range.start)
    };
    &sorted[from..sorted.partition_point(|&it| it < range.end).max(from)]
}

fn units_of(
    dwarf: &Dwarf<'_>,
    addresses: &[u64],
) -> gimli::Result<BTreeMap<DebugInfoOffset, Vec<u64>>> {
    let (mut units, mut indexed) =
        (BTreeMap::<_, Vec<u64>>::new(), std::collections::BTreeSet::new());
    let mut add = |unit, range: gimli::Range| {
        let inside = among(addresses, &(range.begin..range.end));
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
    // clang writes no index, and LTO may drop it.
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
    // Line tables have no entry for a function with nothing inlined in it.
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
    let mut names = Names { dwarf, unit: &unit, other: None };
    for function in &mut functions {
        function.find_first_lines();
        for &address in function.scopes[0].ranges.iter().flat_map(|range| among(addresses, range)) {
            found.insert(address, function.frames_at(address, &mut names));
        }
    }
    Ok(())
}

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
            match ranges.iter().map(|range| among(addresses, range).len()).sum() {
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
        // Later scopes are deeper, so each row ends up with the innermost that covers it.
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
        // A body starts with its declaration, whatever macros defined above it expand to.
        self.scopes[0].first =
            self.rows.first().map(|row| row.1).filter(|row| row.line > 0).or(self.scopes[0].first);
    }

    fn frames_at(&self, address: u64, names: &mut Names<'_, '_>) -> Vec<SourceFrame> {
        let innermost = self.scopes.iter().rposition(|scope| scope.contains(address));
        let mut row =
            self.rows[..self.rows.partition_point(|row| row.0 <= address)].last().map(|row| row.1);
        let outward = std::iter::successors(innermost, |&index| self.scopes[index].parent);
        let frames = outward.map(|index| {
            let scope = &self.scopes[index];
            // Code that the optimiser merged from several lines has line zero, and any file.
            let at = row.replace(scope.call).filter(|row| row.line > 0);
            let (name, linkage_name) = names.of(scope.entry);
            let is_anonymous = name.as_ref().is_some_and(|name| name.starts_with('{'));
            SourceFrame {
                file: at.or(scope.first).and_then(|row| file_of(names.dwarf, names.unit, row.file)),
                line: at.map(|row| row.line),
                first_line: scope.first.map(|row| row.line),
                namesakes_above: if is_anonymous {
                    self.namesakes_above(scope, &name, names)
                } else {
                    0
                },
                compiled_in: crate_of(names.unit),
                name,
                linkage_name,
            }
        });
        frames.collect()
    }

    fn namesakes_above(
        &self,
        scope: &Scope,
        name: &Option<String>,
        names: &mut Names<'_, '_>,
    ) -> usize {
        let Some(start) = scope.first else { return 0 };
        let above = self.scopes.iter().filter_map(|other| {
            let first =
                other.first.filter(|first| first.file == start.file && first.line < start.line)?;
            (names.of(other.entry).0 == *name).then_some(first.line)
        });
        above.collect::<std::collections::BTreeSet<_>>().len()
    }
}

/// Follows an entry's references to its names, which LTO may leave in another unit.
struct Names<'a, 'data> {
    dwarf: &'a Dwarf<'data>,
    unit: &'a Unit<'data>,
    other: Option<Unit<'data>>,
}

impl Names<'_, '_> {
    fn of(&mut self, entry: Option<UnitOffset>) -> (Option<String>, Option<String>) {
        let Some(entry) = entry else { return (None, None) };
        let (mut name, mut linkage_name, mut next, mut elsewhere) = (None, None, entry, false);
        for _ in 0..8 {
            let unit = self.other.as_ref().filter(|_| elsewhere).unwrap_or(self.unit);
            let Ok(entry) = unit.entry(next) else { break };
            let string =
                |name| self.dwarf.attr_string(unit, entry.attr_value(name)?).ok().map(text);
            name = name.or_else(|| string(gimli::DW_AT_name));
            linkage_name = linkage_name.or_else(|| string(gimli::DW_AT_linkage_name));
            match entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .or(entry.attr_value(gimli::DW_AT_specification))
            {
                Some(AttributeValue::UnitRef(offset)) => next = offset,
                Some(AttributeValue::DebugInfoRef(offset)) => {
                    let Some(offset) = self.open_unit_at(offset) else { break };
                    (next, elsewhere) = (offset, true);
                }
                _ => break,
            }
        }
        (name, linkage_name)
    }

    fn open_unit_at(&mut self, offset: DebugInfoOffset) -> Option<UnitOffset> {
        if let Some(found) =
            self.other.as_ref().and_then(|unit| offset.to_unit_offset(&unit.header))
        {
            return Some(found);
        }
        let mut headers = self.dwarf.units();
        let mut headers = std::iter::from_fn(|| headers.next().ok()?);
        let (header, found) =
            headers.find_map(|header| Some((header, offset.to_unit_offset(&header)?)))?;
        self.other = Some(self.dwarf.unit(header).ok()?);
        Some(found)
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

/// rustc names a unit `ROOT_FILE/@/CRATE.HASH`, or with only a hash in an incremental build.
fn crate_of(unit: &Unit<'_>) -> Option<(String, PathBuf)> {
    let name = text(unit.name?);
    let (root, rest) = name.split_once("/@/")?;
    let directory = unit.comp_dir.map_or_else(PathBuf::new, |directory| text(directory).into());
    Some((rest.split_once('.').map_or("", |parts| parts.0).to_owned(), directory.join(root)))
}
