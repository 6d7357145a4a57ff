//! Reads from the machine code of a stripped executable what its names would have told.
//!
//! Stripping leaves the unwind tables, which give each function's extent, and the source locations
//! of panics. The files that a function's panics name tell whose code it is. The body of an async
//! function is known by the panic that it raises if it is polled again after its end.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::own_code::OwnCode;
use crate::record::{Author, Outline};
use crate::sys::arch::{self, Call};
use crate::target::Target;
use crate::target::unwind::{Module, Tables};

const STANDARD_DIRECTORIES: [&str; 3] = ["library/std/", "library/core/", "library/alloc/"];

/// How the messages of those panics begin.
const RESUMED: &[u8; 18] = b"`async fn` resumed";
/// tokio polls each task in this file, in a function that is compiled once for each future.
const TOKIO_TASK: &str = "/src/runtime/task/core.rs";
/// Only this much of a function is read.
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// A function that only raises a panic is no longer than this.
const MAX_PANIC_BYTES: u64 = 128;
const MAX_PATH_BYTES: u64 = 1024;

pub struct OutlineReader<'a> {
    target: &'a dyn Target,
    module: &'a Module,
    tables: Tables,
    own_code: OwnCode,
    /// The functions that have been read, by their start.
    functions: HashMap<u64, Outline>,
}

impl<'a> OutlineReader<'a> {
    pub fn new(target: &'a dyn Target, module: &'a Module) -> Option<Self> {
        // cargo gives the compiler the workspace's files by relative paths, and no others.
        let own_code = OwnCode::in_workspace(&[], "");
        let tables = module.tables(target)?;
        Some(Self { target, module, tables, own_code, functions: HashMap::new() })
    }

    /// The outline of the function that holds `offset`, if the unwind tables have it.
    pub fn at(&mut self, offset: u64) -> Option<Outline> {
        let extent = self.tables.function_extent(offset)?;
        let outline = self.functions.get(&extent.start).copied();
        let outline = outline.unwrap_or_else(|| self.read_function(extent));
        self.functions.insert(outline.start, outline);
        // A caller's offset is the last byte of its call.
        let next = self.module.bias + offset + 1;
        let code = self.target.read_array(next.checked_sub(arch::CALL_LENGTH as u64)?);
        let call = code.and_then(|code| arch::call_before(code, next));
        Some(Outline { calls_pointer: call == Some(Call::Computed), ..outline })
    }

    fn read_function(&self, extent: Range<u64>) -> Outline {
        let (start, code) = self.code(&extent);
        let named = BTreeSet::from_iter(arch::addresses_in(&code, start));
        let files = BTreeSet::from_iter(named.into_iter().filter_map(|it| self.panic_file(it)));
        // Some releases of Rust give the standard library's files by relative paths too.
        let is_standard = |file: &str| STANDARD_DIRECTORIES.iter().any(|it| file.starts_with(it));
        let is_own =
            |file: &String| !is_standard(file) && self.own_code.includes(Some(file), None, true);
        let author = match files.iter().any(is_own) {
            true => Author::Own,
            false if files.is_empty() => Author::Unknown,
            false => Author::Library,
        };
        let is_async = author != Author::Unknown
            && (files.iter().any(|file| file.ends_with(TOKIO_TASK))
                || self.callees(&code, start).into_iter().any(|it| self.is_resumed_panic(it)));
        Outline { start: extent.start, author, is_async, calls_pointer: false }
    }

    /// A function's address in memory, and its instructions.
    fn code(&self, extent: &Range<u64>) -> (u64, Vec<u8>) {
        let start = self.module.bias + extent.start;
        let length = extent.end.saturating_sub(extent.start).min(MAX_FUNCTION_BYTES);
        (start, self.target.read_vec(start, length as usize))
    }

    /// The word at `address`, if that lies in the executable.
    fn word(&self, address: u64) -> Option<u64> {
        self.module.extent().contains(&address).then_some(())?;
        self.target.read_array(address).map(u64::from_ne_bytes)
    }

    /// The file of the `std::panic::Location` at `address`, if one is there.
    fn panic_file(&self, address: u64) -> Option<String> {
        let text = self.word(address).filter(|text| self.module.extent().contains(text))?;
        let length = self.word(address + 8).filter(|&length| length <= MAX_PATH_BYTES)?;
        let file = String::from_utf8(self.target.read_vec(text, length as usize)).ok()?;
        file.ends_with(".rs").then_some(file)
    }

    /// What the code may call. Bytes that only look like a call add a few more addresses.
    fn callees(&self, code: &[u8], start: u64) -> BTreeSet<u64> {
        let ends = code.windows(arch::CALL_LENGTH).zip(start + arch::CALL_LENGTH as u64..);
        let callee =
            |(bytes, next): (&[u8], u64)| match arch::call_before(bytes.try_into().ok()?, next)? {
                Call::To(function) => Some(function),
                Call::Through(pointer) => self.word(pointer),
                Call::Computed => None,
            };
        ends.filter_map(callee).filter(|it| self.module.extent().contains(it)).collect()
    }

    fn is_resumed_panic(&self, function: u64) -> bool {
        let offset = function - self.module.bias;
        let is_short = |it: &Range<u64>| it.start == offset && it.end <= offset + MAX_PANIC_BYTES;
        let Some(extent) = self.tables.function_extent(offset).filter(is_short) else {
            return false;
        };
        let (start, code) = self.code(&extent);
        // Older compilers name a reference to the message, and newer ones the message itself.
        let mut texts = arch::addresses_in(&code, start).flat_map(|it| [Some(it), self.word(it)]);
        texts.any(|text| text.is_some_and(|text| self.target.holds(text, RESUMED)))
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::Arc;

    use super::*;
    use crate::target::ThisProcess;
    use crate::target::unwind::Unwinder;

    fn poll_of<F: Future>(_: F) -> *const () {
        F::poll as *const ()
    }

    fn indexes(bytes: &[u8]) -> u8 {
        bytes[7]
    }

    fn constant() -> u8 {
        7
    }

    /// This fails if a new compiler lays its panics out in another way.
    #[test]
    fn the_code_shows_which_functions_are_async_and_which_can_panic() {
        let target = Arc::new(ThisProcess::default());
        let module = Unwinder::new(target.clone()).executable().unwrap();
        let mut reader = OutlineReader::new(&*target, &module).unwrap();
        let mut outline = |function: *const ()| {
            let outline = reader.at(function.addr() as u64 - module.bias).unwrap();
            (outline.is_async, outline.author)
        };
        // This file is loopwatch's, and so a library's.
        assert_eq!(outline(poll_of(async { black_box(1) })), (true, Author::Library));
        assert_eq!(outline(indexes as *const ()), (false, Author::Library));
        assert_eq!(outline(constant as *const ()), (false, Author::Unknown));
    }
}
