//! Which module holds an address, kept up with `dlopen` and `dlclose`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use framehop::Unwinder as _;

use super::module::{Bytes, Module, Tables};
use crate::sys::arch;
use crate::sys::thread::Tid;

struct Entry {
    code: Range<u64>,
    module: Arc<Module>,
    /// Read when a stack first passes through. The inner None means that it has none.
    tables: Option<Option<Tables>>,
    /// The last walk that found it still loaded.
    checked_in: u64,
}

/// An instruction in a module.
pub struct Located {
    pub module: Arc<Module>,
    /// The address at which its function starts, if it has unwind tables.
    pub function: Option<u64>,
}

pub struct CodeMap {
    /// In order of address.
    entries: Vec<Entry>,
    pub unwinder: arch::Unwinder<Bytes>,
    walk: u64,
    next_scan: Instant,
}

impl CodeMap {
    pub fn new() -> Self {
        let mut map = Self {
            entries: Vec::new(),
            unwinder: arch::Unwinder::new(),
            walk: 0,
            next_scan: Instant::now(),
        };
        map.rescan();
        map.next_scan = Instant::now();
        map
    }

    pub fn executable(&self) -> Option<Arc<Module>> {
        self.entries.iter().map(|entry| &entry.module).find(|module| module.is_executable).cloned()
    }

    /// From here on, each library is checked again before it is trusted.
    pub fn begin_walk(&mut self) {
        self.walk += 1;
    }

    pub fn locate(&mut self, address: u64) -> Option<Located> {
        let index = self.entries.partition_point(|entry| entry.code.end <= address);
        let entry = self.entries.get_mut(index).filter(|entry| entry.code.contains(&address))?;
        if entry.checked_in != self.walk {
            if !entry.module.is_loaded() {
                self.next_scan = Instant::now();
                return None;
            }
            entry.checked_in = self.walk;
        }
        let tables = entry.tables.get_or_insert_with(|| {
            let tables = entry.module.tables()?;
            self.unwinder.remove_module(entry.module.base);
            self.unwinder.add_module(tables.for_unwinder(&entry.module));
            Some(tables)
        });
        let bias = entry.module.bias;
        let function = tables.as_ref().and_then(|tables| tables.function_at(address - bias));
        Some(Located {
            module: entry.module.clone(),
            function: function.map(|offset| offset.wrapping_add(bias)),
        })
    }

    /// Reads the process's mappings again, unless that has lately taken a tenth of the time.
    /// Returns whether any code is new.
    pub fn rescan(&mut self) -> bool {
        if Instant::now() < self.next_scan {
            return false;
        }
        let cpu_time = || Tid::current().cpu_time().unwrap_or_default();
        let before = cpu_time();
        let Ok(maps) = File::open("/proc/thread-self/maps") else { return false };
        let (mut old, mut changed) = (std::mem::take(&mut self.entries), false);
        let lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
        for (code, first) in
            code_mappings(lines.filter_map(|line| Mapping::parse(&String::from_utf8_lossy(&line))))
        {
            let is_same = |entry: &Entry| {
                entry.code == code && entry.module.inode == first.inode && entry.module.is_loaded()
            };
            if let Some(index) = old.iter().position(is_same) {
                self.entries.push(old.swap_remove(index));
            } else if let Some(module) =
                Module::read(first.range.start, first.path.into(), first.inode)
            {
                self.entries.push(Entry {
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

/// A line of `/proc/self/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Mapping {
    range: Range<u64>,
    executable: bool,
    offset: u64,
    inode: u64,
    path: String,
}

impl Mapping {
    /// None also for a mapping that cannot be part of a module: anonymous, or shared.
    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let permissions = fields.next().filter(|permissions| permissions.ends_with('p'))?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            executable: permissions.contains('x'),
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: Some(fields.next()?.trim_start())
                .filter(|path| path.starts_with('/') || *path == "[vdso]")?
                .to_owned(),
        })
    }
}

/// Each range of code, with the first mapping of its module.
fn code_mappings(
    mappings: impl Iterator<Item = Mapping>,
) -> impl Iterator<Item = (Range<u64>, Mapping)> {
    let mut first: Option<Mapping> = None;
    mappings.filter_map(move |mapping| {
        // In a small file, every segment may start in the first page.
        let continues = first
            .as_ref()
            .is_some_and(|first| (first.inode, &first.path) == (mapping.inode, &mapping.path));
        if !continues {
            first = (mapping.offset == 0).then(|| mapping.clone());
        }
        mapping.executable.then(|| Some((mapping.range, first.clone()?))).flatten()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_paired_with_the_start_of_its_module() {
        let maps = "\
1000-2000 r--p 00000000 fe:00 7     /opt/my app/lib.so (deleted)
2000-3000 r-xp 00000000 fe:00 7     /opt/my app/lib.so (deleted)
3000-4000 rwxp 00000000 00:00 0 
4000-5000 r--s 00000000 fe:00 8     /bin/app
5000-6000 r--p 00000000 fe:00 8     /bin/app
6000-7000 r-xp 00001000 fe:00 8     /bin/app
7000-8000 r-xp 00001000 fe:00 9     /headless
8000-9000 r-xp 00000000 00:00 0     [vdso]
nonsense";
        let found: Vec<_> = code_mappings(maps.lines().filter_map(Mapping::parse))
            .map(|(code, first)| format!("{:x} {:x} {}", code.start, first.range.start, first.path))
            .collect();
        assert_eq!(
            found,
            ["2000 1000 /opt/my app/lib.so (deleted)", "6000 5000 /bin/app", "8000 8000 [vdso]"]
        );
    }
}
