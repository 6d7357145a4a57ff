//! Finds the files that hold a binary's debug information, where gdb would look for them.
//!
//! A debug file is used only if it is proved to be of the same build. Any other gives wrong names.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::elf::{ElfFile, OpenFile};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// Opens a path as the binary's process sees it.
pub type Opener<'a> = &'a dyn Fn(&Path) -> io::Result<File>;

/// An executable or a library, and the files that go with it.
pub struct DebugFiles {
    pub binary: OpenFile,
    /// What was stripped from the binary.
    pub debug: Option<OpenFile>,
    /// The `.dwp`, in which each unit has an id of its own to match it by.
    pub package: Option<OpenFile>,
    /// The files that were refused, each with the reason.
    pub problems: Vec<String>,
}

impl DebugFiles {
    pub fn alone(binary: OpenFile) -> Self {
        Self { binary, debug: None, package: None, problems: Vec::new() }
    }

    /// `given` is a debug file or a `.dwp` that the user has named.
    pub fn find(binary: OpenFile, given: Option<&Path>, open: Opener<'_>) -> io::Result<Self> {
        let (mut debug, mut package, mut problems) = (None, None, Vec::new());
        let mapped = binary.map()?;
        let refusal =
            |path: &Path, why| format!("ignoring the debug file {}: {why}", path.display());
        if let Some(path) = given {
            let file = open(path).map(|file| OpenFile::new(path, file));
            match file.and_then(|file| Ok((check(&mapped, &file)?, file))) {
                Ok((Part::Debug, file)) => debug = Some(file),
                Ok((Part::Split, file)) => package = Some(file),
                Err(why) => problems.push(refusal(path, why)),
            }
        }
        if debug.is_none() && !mapped.has_dwarf() {
            let paths = usual_places(&mapped).into_iter().filter(|path| Some(&**path) != given);
            debug = existing(paths, open).find(|file| {
                let part = check(&mapped, file);
                part.map_err(|why| problems.push(refusal(&file.path, why))).ok()
                    == Some(Part::Debug)
            });
        }
        drop(mapped);
        let beside = debug.iter().chain([&binary]).flat_map(|file| {
            let mut appended = file.path.clone().into_os_string();
            appended.push(".dwp");
            [appended.into(), file.path.with_extension("dwp")]
        });
        let package = package.or_else(|| existing(beside, open).next());
        Ok(Self { binary, debug, package, problems })
    }

    fn all(&self) -> impl Iterator<Item = &OpenFile> {
        [&self.binary].into_iter().chain(&self.debug).chain(&self.package)
    }

    pub fn are_unchanged(&self) -> bool {
        self.all().all(OpenFile::is_unchanged)
    }

    /// Whether it took a search, a checksum or inflating to get them ready.
    pub fn are_worth_keeping(&self) -> bool {
        self.debug.is_some() || self.all().any(OpenFile::has_scratch_file)
    }
}

pub fn existing(
    paths: impl Iterator<Item = PathBuf>,
    open: Opener<'_>,
) -> impl Iterator<Item = OpenFile> {
    paths.filter_map(|path| open(&path).ok().map(|file| OpenFile::new(path, file)))
}

fn usual_places(binary: &ElfFile<'_>) -> Vec<PathBuf> {
    let (own_path, root) = (&binary.source.path, Path::new(DEBUG_ROOT));
    let mut paths = Vec::new();
    if let Some((first, rest)) = binary.build_id().as_deref().and_then(|id| id.split_at_checked(2))
    {
        paths.push(root.join(format!(".build-id/{first}/{rest}.debug")));
    }
    if let (Some((link, _)), Some(directory)) = (binary.debug_link(), own_path.parent())
        && let Some(name) = Path::new(&link).file_name()
    {
        let mirrored = root.join(directory.strip_prefix("/").unwrap_or(directory));
        let directories = [directory.to_owned(), directory.join(".debug"), mirrored];
        paths.extend(directories.map(|directory| directory.join(name)));
    }
    paths.retain(|path| path != own_path);
    paths
}

#[derive(PartialEq, Eq)]
enum Part {
    Debug,
    Split,
}

/// Says what the file holds of the binary's debug information, or why it must not be used.
fn check(binary: &ElfFile<'_>, file: &OpenFile) -> io::Result<Part> {
    let file = file.map()?;
    let why = match (binary.build_id(), file.build_id(), binary.debug_link()) {
        _ if file.is_split_part() => return Ok(Part::Split),
        (Some(wanted), found, _) if found.as_ref() != Some(&wanted) => {
            let found = found.as_deref().unwrap_or("none");
            format!("its build id is {found}, and the binary's is {wanted}")
        }
        (None, _, None) => {
            "the binary has no build id or debug link to match it by: link with `-Wl,--build-id`"
                .into()
        }
        (None, _, Some((_, checksum))) if checksum != file.checksum() => {
            "its checksum is not the one in the binary's debug link".into()
        }
        _ if !file.has_dwarf() && !file.has_symbols() => "it is stripped".into(),
        _ => return Ok(Part::Debug),
    };
    Err(io::Error::other(why))
}
