//! Opens the files of the modules that a process has loaded, and keeps those that were dear to find.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::binary::Binary;
use super::debug_files::DebugFiles;
use super::elf::OpenFile;
use super::{ModuleKey, module_key};
use crate::target::Target;
use crate::target::unwind::Module;
use crate::warning::{self, Plain};

/// How many libraries have their files kept open. Past this, the one unused for longest is closed.
const MAX_KEPT: usize = 8;
const MAX_WARNINGS: usize = 16;

/// Known calls go by the names that these libraries export. A host that has their debug files must
/// not name a call otherwise, and no fix goes in their lines.
const C_RUNTIME: [&str; 7] = ["libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++", "ld"];

pub struct ModuleFiles {
    target: Arc<dyn Target>,
    /// This is opened at the start, so that neither a new root nor a shortage of descriptors hides it.
    running: Option<Arc<File>>,
    debug_file: Option<PathBuf>,
    executable: Option<DebugFiles>,
    libraries: Vec<(ModuleKey, DebugFiles)>,
    warned: HashSet<String>,
}

impl ModuleFiles {
    pub fn new(target: Arc<dyn Target>) -> Self {
        Self {
            running: target.open_executable().ok().map(Arc::new),
            target,
            debug_file: None,
            executable: None,
            libraries: Vec::new(),
            warned: HashSet::new(),
        }
    }

    /// Returns whether the path is new.
    pub fn set_debug_file(&mut self, path: &Path) -> bool {
        let is_new = self.debug_file.replace(path.into()).as_deref() != Some(path);
        self.executable.take_if(|_| is_new);
        is_new
    }

    /// Maps the module's files for `read`. This gives None if one is missing, or is cut short meanwhile.
    pub fn read<T>(&mut self, module: &Module, read: impl FnOnce(&Binary) -> T) -> Option<T> {
        let (key, target) = (module_key(module), self.target.clone());
        let kept = match module.is_executable {
            true => self.executable.take(),
            false => self.libraries.extract_if(.., |it| it.0 == key).next().map(|it| it.1),
        };
        let files = kept.filter(DebugFiles::are_unchanged).or_else(|| self.find(module))?;
        let (open, mut problems) = (|path: &Path| target.open(path), files.problems.clone());
        let found = Binary::map(&files, &open).ok().and_then(|binary| {
            let found = (binary.build_id() == module.build_id).then(|| read(&binary));
            problems.extend(binary.problems());
            found.filter(|_| !binary.is_truncated())
        });
        problems.into_iter().for_each(|problem| self.warn_once(problem));
        if module.is_executable {
            self.executable = Some(files);
        } else if files.are_worth_keeping() {
            self.libraries.insert(0, (key, files));
            self.libraries.truncate(MAX_KEPT);
        }
        found
    }

    fn find(&self, module: &Module) -> Option<DebugFiles> {
        let (binary, name) = (self.open(module)?, module.path.file_name().unwrap_or_default());
        let name = name.to_string_lossy();
        if name.split(['.', '-']).next().is_some_and(|it| C_RUNTIME.contains(&it))
            && !module.is_executable
        {
            return Some(DebugFiles::alone(binary));
        }
        let given = self.debug_file.as_deref().filter(|_| module.is_executable);
        DebugFiles::find(binary, given, &|path| self.target.open(path)).ok()
    }

    /// The module's file, only if it looks like the very one that was loaded.
    fn open(&self, module: &Module) -> Option<OpenFile> {
        // The header is compared first, so that a library that was replaced on disk is not copied
        // in vain for every report.
        let has_same_header = |file: &File| {
            let mut start = [0; 64];
            file.read_exact_at(&mut start, 0).is_ok() && module.head.get(..64) == Some(&start)
        };
        // `/proc/self/exe` always opens the file that is running, so its inode is not checked.
        if let Some(file) =
            self.running.clone().filter(|it| module.is_executable && has_same_header(it))
        {
            let path = module.path.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
            return Some(OpenFile::running(path.map_or(module.path.clone(), Into::into), file));
        }
        let file = self.target.open(Some(&module.path).filter(|path| path.is_absolute())?).ok()?;
        let is_same = module.build_id.is_some() || file.metadata().ok()?.ino() == module.inode;
        (is_same && has_same_header(&file)).then(|| OpenFile::new(&module.path, file))
    }

    fn warn_once(&mut self, problem: String) {
        let text = Plain(&problem).to_string();
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(problem) {
            let emit = |text: &str| tracing::warn!(target: "loopwatch", "{text}");
            warning::write_aside(move || warning::write(&text, None, || emit(&text)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Frame;
    use crate::watch::symbols::OwnCode;

    /// Pads a copy of libc, and truncates it once it is open. Returns the name of one function in
    /// it, and whether the truncation was noticed.
    fn name_after_truncation(padding: u64) -> (Option<Arc<str>>, bool) {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.lines().find(|line| line.contains("/libc.so")).unwrap();
        let base = u64::from_str_radix(libc.split_once('-').unwrap().0, 16).unwrap();
        // Under another name it would get its symbols from libc's debug file, if the host has that.
        let copy = tempfile::NamedTempFile::with_prefix("libc.").unwrap();
        let length = std::fs::copy(libc.rsplit(' ').next().unwrap(), &copy).unwrap();
        copy.as_file().set_len(length + padding).unwrap();
        let inode = copy.as_file().metadata().unwrap().ino();
        let target = Arc::new(crate::target::ThisProcess::default());
        let module = Module::read(&*target, base, copy.path().into(), inode).unwrap();

        let mut found = None;
        let kept = ModuleFiles::new(target).read(&module, |binary| {
            copy.as_file().set_len(0).unwrap();
            let offset = (libc::getppid as *const ()).addr() as u64 - module.bias;
            let frames = binary.frames(&[offset], &Frame::default(), false, &OwnCode::default());
            found = frames[&offset][0].function.clone();
        });
        (found, kept.is_none())
    }

    #[test]
    fn a_library_may_be_overwritten_while_its_symbols_are_read() {
        assert_eq!(name_after_truncation(0), (Some("getppid".into()), false));
    }

    #[test]
    fn a_large_library_that_is_truncated_has_no_names_even_with_signals_blocked() {
        use crate::sys::thread::{Priority, spawn};
        let thread = spawn("test", Priority::Background, || name_after_truncation(32 << 20));
        assert_eq!(thread.unwrap().join().unwrap(), (None, true));
    }
}
