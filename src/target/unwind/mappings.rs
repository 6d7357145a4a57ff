//! Where code lies, by `/proc/self/maps`.

use std::io::BufRead;
use std::ops::Range;

/// A line of `/proc/self/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    executable: bool,
    offset: u64,
    pub inode: u64,
    pub path: String,
}

impl Mapping {
    /// Returns None for a malformed line, and for an anonymous or shared mapping, which is no
    /// module.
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
pub fn code_mappings(maps: impl BufRead) -> impl Iterator<Item = (Range<u64>, Mapping)> {
    let lines = maps.split(b'\n').map_while(Result::ok);
    let mappings = lines.filter_map(|line| Mapping::parse(&String::from_utf8_lossy(&line)));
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
        let found: Vec<_> = code_mappings(maps.as_bytes())
            .map(|(code, first)| format!("{:x} {:x} {}", code.start, first.range.start, first.path))
            .collect();
        assert_eq!(
            found,
            ["2000 1000 /opt/my app/lib.so (deleted)", "6000 5000 /bin/app", "8000 8000 [vdso]"]
        );
    }
}
