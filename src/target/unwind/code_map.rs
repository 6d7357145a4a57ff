//! Finds the module that holds an address, and follows `dlopen` and `dlclose`.

use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mappings::code_mappings;
use super::module::{Bytes, Module, Tables};
use crate::sys::arch;
use crate::sys::thread::Tid;
use crate::target::Target;

/// How many addresses have their function remembered. A recursion asks for a few, over and over.
const REMEMBERED: usize = 251;

struct CodeRange {
    code: Range<u64>,
    module: Arc<Module>,
    /// These are read when a stack first passes through. The inner None means that it has none.
    tables: Option<Option<Tables>>,
    /// The last walk that found it still loaded.
    checked_in: u64,
}

/// An instruction in a module.
pub struct Located {
    pub module: Arc<Module>,
    /// Where its function lies, if it has unwind tables.
    pub function: Option<Range<u64>>,
}

pub struct CodeMap {
    pub target: Arc<dyn Target>,
    /// These are in order of address.
    entries: Vec<CodeRange>,
    pub unwinder: arch::Unwinder<Bytes>,
    walk: u64,
    /// Addresses, each at its remainder, with its function.
    functions: Box<[(u64, Option<Range<u64>>); REMEMBERED]>,
    next_scan: Instant,
}

impl CodeMap {
    pub fn new(target: Arc<dyn Target>) -> Self {
        let mut map = Self {
            target,
            entries: Vec::new(),
            unwinder: arch::Unwinder::new(),
            walk: 0,
            functions: Box::new([const { (0, None) }; REMEMBERED]),
            next_scan: Instant::now(),
        };
        map.rescan();
        map.next_scan = Instant::now();
        map
    }

    pub fn executable(&self) -> Option<Arc<Module>> {
        self.entries.iter().map(|entry| &entry.module).find(|module| module.is_executable).cloned()
    }

    /// Starts a walk. A library may have been unloaded since the last, so each is checked again.
    pub fn begin_walk(&mut self) {
        self.walk += 1;
    }

    pub fn locate(&mut self, address: u64) -> Option<Located> {
        let index = self.entries.partition_point(|entry| entry.code.end <= address);
        let entry = self.entries.get_mut(index).filter(|entry| entry.code.contains(&address))?;
        if entry.checked_in != self.walk {
            if !entry.module.is_loaded(&*self.target) {
                self.next_scan = Instant::now();
                return None;
            }
            entry.checked_in = self.walk;
        }
        let tables = entry.tables.get_or_insert_with(|| {
            let tables = entry.module.tables(&*self.target)?;
            self.unwinder.remove_module(entry.module.base);
            self.unwinder.add_module(&tables);
            Some(tables)
        });
        let known = &mut self.functions[address as usize % REMEMBERED];
        if known.0 != address {
            let bias = entry.module.bias;
            let function =
                tables.as_ref().and_then(|tables| tables.function_extent(address - bias));
            let in_memory = |it: Range<u64>| it.start.wrapping_add(bias)..it.end.wrapping_add(bias);
            *known = (address, function.map(in_memory));
        }
        Some(Located { module: entry.module.clone(), function: known.1.clone() })
    }

    /// Copies instructions, and returns how many bytes that was. The executable's take no system call.
    pub fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let borrowed =
            self.target.borrow_memory(address..address.saturating_add(into.len() as u64));
        let copied = borrowed.inspect(|bytes| into.copy_from_slice(bytes)).map(<[u8]>::len);
        copied.unwrap_or_else(|| self.target.read_memory(address, into))
    }

    /// Reads the process's mappings again, and returns whether any code is new. It does nothing too
    /// soon after the last scan, so that scanning takes about a tenth of the time at most.
    pub fn rescan(&mut self) -> bool {
        if Instant::now() < self.next_scan {
            return false;
        }
        let cpu_time = || Tid::current().cpu_time().unwrap_or_default();
        let before = cpu_time();
        let Ok(maps) = self.target.maps() else { return false };
        self.functions.fill((0, None));
        let (mut old, mut changed) = (std::mem::take(&mut self.entries), false);
        for (code, first) in code_mappings(BufReader::new(maps)) {
            let is_same = |entry: &CodeRange| {
                entry.code == code
                    && entry.module.inode == first.inode
                    && entry.module.is_loaded(&*self.target)
            };
            if let Some(index) = old.iter().position(is_same) {
                self.entries.push(old.swap_remove(index));
            } else if let Some(module) =
                Module::read(&*self.target, first.range.start, first.path.into(), first.inode)
            {
                self.entries.push(CodeRange {
                    code,
                    module: Arc::new(module),
                    tables: None,
                    checked_in: 0,
                });
                changed = true;
            }
        }
        for gone in old {
            self.unwinder.remove_module(gone.module.base);
            // A module may have several entries, and another may be new at the same base.
            let same_base =
                self.entries.iter_mut().filter(|entry| entry.module.base == gone.module.base);
            same_base.for_each(|entry| entry.tables = None);
        }
        self.next_scan = Instant::now() + ((cpu_time() - before) * 9).min(Duration::from_secs(1));
        changed
    }
}
