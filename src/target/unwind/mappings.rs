//! Where code and mapped files lie, by `/proc/self/maps`.

use std::io::BufRead;
use std::ops::Range;

/// A line of `/proc/self/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    executable: bool,
    is_shared: bool,
    offset: u64,
    pub inode: u64,
    pub path: String,
}

impl Mapping {
    /// Returns None for a malformed line, and for an anonymous mapping.
    fn parse(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let permissions = fields.next()?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            executable: permissions.contains('x'),
            is_shared: permissions.ends_with('s'),
            offset: hex(fields.next()?)?,
            inode: fields.nth(1)?.parse().ok()?,
            path: Some(fields.next()?.trim_start())
                .filter(|path| path.starts_with('/') || *path == "[vdso]")?
                .to_owned(),
        })
    }
}

fn mappings(maps: impl BufRead) -> impl Iterator<Item = Mapping> {
    let lines = maps.split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| Mapping::parse(&String::from_utf8_lossy(&line)))
}

/// The files that are mapped at any of these addresses, other than executables and libraries.
pub fn data_files_at(maps: impl BufRead, addresses: &[u64]) -> Vec<String> {
    let (mut files, mut last_code) = (Vec::new(), String::new());
    for Mapping { range, executable, path, .. } in mappings(maps) {
        // A module's mappings are next to each other, with its code somewhere among them.
        if executable {
            files.retain(|file| *file != path);
            last_code = path;
        } else if addresses.iter().any(|it| range.contains(it))
            && path != last_code
            && !files.contains(&path)
        {
            files.push(path);
        }
    }
    files
}

/// Each range of code, with the first mapping of its module.
pub fn code_mappings(maps: impl BufRead) -> impl Iterator<Item = (Range<u64>, Mapping)> {
    let mut first: Option<Mapping> = None;
    mappings(maps).filter(|mapping| !mapping.is_shared).filter_map(move |mapping| {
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
    fn a_data_file_is_one_with_no_code() {
        let maps = "\
1000-2000 r--p 00000000 fe:00 8     /bin/app
2000-3000 r-xp 00001000 fe:00 8     /bin/app
3000-4000 rw-p 00002000 fe:00 8     /bin/app
4000-5000 rw-p 00000000 00:00 0     [heap]
5000-6000 r--s 00000000 fe:00 9     /srv/index
6000-7000 r--p 00000000 fe:00 7     /srv/other";
        let addresses = [0x1000, 0x3000, 0x4000, 0x5000, 0x5fff];
        assert_eq!(data_files_at(maps.as_bytes(), &addresses), ["/srv/index"]);
    }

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
        let found: Vec<_> = code_mappings(maps.as_bytes())
            .map(|(code, first)| format!("{:x} {:x} {}", code.start, first.range.start, first.path))
            .collect();
        assert_eq!(
            found,
            ["2000 1000 /opt/my app/lib.so (deleted)", "6000 5000 /bin/app", "8000 8000 [vdso]"]
        );
    }
}
