//! Reads what the debug information says a function is called, and which closures enclose it.

use std::collections::BTreeMap;

use gimli::{AttributeValue, DebugInfoOffset, UnitOffset};

use super::dwarf::{Dwarf, Entry, RELEASE_EVERY, Unit, text};
use super::names::{demangle, is_mangled_as_closure};

/// References are followed only this far, because in a corrupt file they may form a cycle.
const MAX_REFERENCES: usize = 8;

/// The names of one function.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// The debug name, which has no path: for example `reserve<u8>` or `{async_fn#0}`.
    pub name: Option<String>,
    /// The mangled path. A build with only line tables has none.
    pub linkage_name: Option<String>,
    /// The debug names of the closures, async functions and async blocks around the function,
    /// outermost first. This is empty until [`find_enclosing_closures`] fills it in.
    pub enclosing_closures: Vec<String>,
    /// The unit that holds the declaring entry, and the entry's offset in that unit.
    position: Option<(DebugInfoOffset, UnitOffset)>,
}

impl Declaration {
    /// Returns the debug name without its generic arguments.
    pub fn short_name(&self) -> Option<&str> {
        self.name.as_deref()?.split('<').next()
    }

    /// Whether the mangled path holds a closure other than the function itself.
    fn is_inside_closure(&self) -> bool {
        let Some(path) = self.linkage_name.as_deref().map(demangle) else { return false };
        let is_closure = self.name.as_deref().is_some_and(is_mangled_as_closure);
        path.matches("{closure").count() > usize::from(is_closure)
    }
}

/// Follows a function's entry to its declaration, which LTO may leave in another unit.
pub struct DeclarationReader<'a, 'data> {
    dwarf: &'a Dwarf<'data>,
    pub unit: &'a Unit<'data>,
    /// The last unit that a reference led to. It is kept because the next often leads there too.
    other: Option<Unit<'data>>,
}

impl<'a, 'data> DeclarationReader<'a, 'data> {
    pub fn new(dwarf: &'a Dwarf<'data>, unit: &'a Unit<'data>) -> Self {
        Self { dwarf, unit, other: None }
    }

    pub fn read(&mut self, entry: Option<UnitOffset>) -> Declaration {
        let (mut found, mut in_other_unit) = (Declaration::default(), false);
        let Some(mut next) = entry else { return found };
        for _ in 0..MAX_REFERENCES {
            let unit = self.other.as_ref().filter(|_| in_other_unit).unwrap_or(self.unit);
            let Ok(entry) = unit.entry(next) else { break };
            let string =
                |name| self.dwarf.attr_string(unit, entry.attr_value(name)?).ok().map(text);
            found.name = found.name.or_else(|| string(gimli::DW_AT_name));
            found.linkage_name = found.linkage_name.or_else(|| string(gimli::DW_AT_linkage_name));
            found.position = unit.header.debug_info_offset().map(|unit| (unit, next));
            match entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .or(entry.attr_value(gimli::DW_AT_specification))
            {
                Some(AttributeValue::UnitRef(offset)) => next = offset,
                Some(AttributeValue::DebugInfoRef(offset)) => {
                    let Some(offset) = self.open_unit_at(offset) else { break };
                    (next, in_other_unit) = (offset, true);
                }
                _ => break,
            }
        }
        found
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

type DeclarationsByEntry<'a> = BTreeMap<UnitOffset, Vec<&'a mut Declaration>>;

/// Fills in [`Declaration::enclosing_closures`] from the namespaces around each declaration.
///
/// An entry has no link to its parent, so this takes one pass over each unit that declares a
/// function inside a closure. A declaration that has been through this before is left as it is.
/// `release` is called now and then, to let go of the file's pages.
pub fn find_enclosing_closures<'a>(
    dwarf: &Dwarf<'_>,
    declarations: impl Iterator<Item = &'a mut Declaration>,
    release: &dyn Fn(),
) {
    let mut by_unit = BTreeMap::<_, DeclarationsByEntry>::new();
    for declaration in declarations.filter(|declaration| declaration.is_inside_closure()) {
        if let Some((unit, entry)) = declaration.position.take() {
            by_unit.entry(unit).or_default().entry(entry).or_default().push(declaration);
        }
    }
    for (unit, wanted) in by_unit {
        // If a unit cannot be read, its functions keep the paths that their mangled names give.
        let _ = scan_namespaces(dwarf, unit, wanted, release);
        release();
    }
}

fn scan_namespaces(
    dwarf: &Dwarf<'_>,
    unit: DebugInfoOffset,
    mut wanted: DeclarationsByEntry<'_>,
    release: &dyn Fn(),
) -> gimli::Result<()> {
    let unit = dwarf.unit(dwarf.unit_header(unit)?)?;
    let (mut entries, mut entry) = (unit.entries_raw(None)?, Entry::null());
    // These are the depth and name of each open namespace. Reading a name touches a page of the
    // string table, so that is put off until a wanted entry is found.
    let mut namespaces = Vec::new();
    for count in 1.. {
        if entries.is_empty() || wanted.is_empty() {
            break;
        }
        if count % RELEASE_EVERY == 0 {
            release();
        }
        let depth = entries.next_depth();
        while namespaces.pop_if(|(open_at, _)| *open_at >= depth).is_some() {}
        for declaration in wanted.remove(&entries.next_offset()).into_iter().flatten() {
            let names = namespaces.iter().flat_map(|&(_, name)| dwarf.attr_string(&unit, name));
            declaration.enclosing_closures =
                names.map(text).filter(|name| is_mangled_as_closure(name)).collect();
        }
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        if abbreviation.tag() == gimli::DW_TAG_namespace {
            entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)?;
            namespaces.extend(entry.attr_value(gimli::DW_AT_name).map(|name| (depth, name)));
        } else {
            entries.skip_attributes(abbreviation.attributes())?;
        }
    }
    Ok(())
}
