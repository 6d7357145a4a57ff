//! Gives each instruction on a stack its function, file and line.

mod binary;
mod closure_type;
mod declaration;
mod dwarf;
mod names;
mod outline;
mod own_code;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub use binary::{Binary, Detail};
pub use own_code::{OwnCode, WORKSPACE, crate_of};

use crate::record::{Frame, Gap};
use crate::sys::mapped_file::MappedFile;
use crate::target::Target;
use crate::target::unwind::{CodeAddress, Module, RawStack};
use outline::OutlineReader;

/// The cache is emptied once it holds this many frames, which is about 2 MB.
const MAX_CACHED: usize = 8192;

pub struct Symbolizer {
    target: Arc<dyn Target>,
    executable: Option<Arc<Module>>,
    /// This is opened at the start, so that neither a new root nor a shortage of descriptors hides it.
    executable_file: Option<File>,
    own_code_setting: Vec<String>,
    own_code: Option<OwnCode>,
    /// The frames at each module's key and offset.
    cache: HashMap<(ModuleKey, u64), Vec<Arc<Frame>>>,
    cached_frames: usize,
    /// Names and files are shared, since the same ones come up in frame after frame.
    texts: std::collections::HashSet<Arc<str>>,
}

/// A thread dump reads the modules afresh, and the build id lets it share the cache.
#[derive(Clone, PartialEq, Eq, Hash)]
enum ModuleKey {
    Build(Arc<str>),
    Serial(u64),
}

fn key(address: &CodeAddress) -> (ModuleKey, u64) {
    (
        address
            .module
            .build_id
            .clone()
            .map_or(ModuleKey::Serial(address.module.serial), ModuleKey::Build),
        address.offset,
    )
}

/// A frame with only what is known without symbols.
fn blank(module: &Module) -> Frame {
    let name = module
        .path
        .file_name()
        .map(|name| name.to_string_lossy().trim_end_matches(" (deleted)").into());
    Frame { module: name, build_id: module.build_id.clone(), ..Frame::default() }
}

impl Symbolizer {
    pub fn new(target: Arc<dyn Target>, executable: Option<Arc<Module>>) -> Self {
        Self {
            executable,
            executable_file: target.open_executable().ok(),
            target,
            own_code_setting: Vec::new(),
            own_code: None,
            cache: HashMap::new(),
            cached_frames: 0,
            texts: Default::default(),
        }
    }

    pub fn set_own_code(&mut self, setting: &[String]) {
        if self.own_code_setting != setting {
            (self.own_code_setting, self.own_code) = (setting.to_vec(), None);
            self.forget();
        }
    }

    fn forget(&mut self) {
        (self.cache, self.texts, self.cached_frames) = Default::default();
    }

    /// Looks up whatever these stacks hold that is not yet known, in one pass over each module.
    pub fn prepare<'a>(&mut self, stacks: impl Iterator<Item = &'a RawStack>) {
        if self.cached_frames > MAX_CACHED {
            self.forget();
        }
        let mut wanted = BTreeMap::<u64, (&Arc<Module>, Vec<u64>)>::new();
        for address in stacks
            .flat_map(|stack| &stack.addresses)
            .filter(|address| !self.cache.contains_key(&key(address)))
        {
            wanted
                .entry(address.module.serial)
                .or_insert((&address.module, Vec::new()))
                .1
                .push(address.offset);
        }
        for (module, mut offsets) in wanted.into_values() {
            offsets.sort_unstable();
            offsets.dedup();
            // Debug information can be corrupt, and must not take the watch down with it.
            let found = catch_unwind(AssertUnwindSafe(|| self.look_up(module, &offsets)));
            for (offset, frames) in found.ok().flatten().unwrap_or_default() {
                self.cached_frames += frames.len();
                let frames = frames.into_iter().map(|frame| self.share(frame)).collect();
                self.cache.insert(key(&CodeAddress { module: module.clone(), offset }), frames);
            }
        }
    }

    /// What the executable can say of a frame. This reads little more than its headers.
    pub fn executable_detail(&mut self) -> Detail {
        let binary = self.executable.as_ref().and_then(|executable| self.open(executable));
        binary.map_or(Detail::Nothing, |binary| binary.detail())
    }

    /// Whether the stack can be named with no look-up.
    pub fn knows(&self, stack: &RawStack) -> bool {
        stack.addresses.iter().all(|address| self.cache.contains_key(&key(address)))
    }

    /// The frames of a prepared stack, and how many of them are the handler's.
    pub fn frames(&self, stack: &RawStack) -> (Vec<Arc<Frame>>, usize) {
        let (mut frames, mut handler_frames) = (Vec::new(), 0);
        for (depth, address) in stack.addresses.iter().enumerate() {
            match self.cache.get(&key(address)) {
                Some(known) => frames.extend_from_slice(known),
                None => frames
                    .push(Arc::new(Frame { offset: address.offset, ..blank(&address.module) })),
            }
            if depth < stack.handler_depth {
                handler_frames = frames.len();
            }
        }
        frames.shrink_to_fit();
        (frames, handler_frames)
    }

    fn look_up(&mut self, module: &Module, offsets: &[u64]) -> Option<BTreeMap<u64, Vec<Frame>>> {
        if self.own_code.is_none() {
            let executable = self.executable.as_ref().and_then(|executable| self.open(executable));
            self.own_code = Some(
                executable
                    .map(|binary| binary.own_code(&self.own_code_setting))
                    .unwrap_or_default(),
            );
        }
        let (binary, own_code) = (self.open(module)?, self.own_code.as_ref()?);
        let mut frames = binary.frames(offsets, &blank(module), module.is_executable, own_code);
        if module.is_executable && !binary.has_symbols() {
            let mut reader = OutlineReader::new(&*self.target, module);
            for frame in frames.values_mut().flatten().filter(|frame| frame.function.is_none()) {
                let outline = reader.as_mut().and_then(|reader| reader.at(frame.offset));
                frame.gap = outline.map_or(Gap::None, Gap::Symbol);
            }
        }
        (!binary.is_truncated()).then_some(frames)
    }

    /// The module's file, only if it is the very one that was loaded.
    fn open(&self, module: &Module) -> Option<Binary> {
        let matching = |file: &File| {
            let metadata = file.metadata().ok()?;
            let same_file = module.build_id.is_some() || metadata.ino() == module.inode;
            // `/proc/self/exe` always opens the file that is running, so its inode is not checked.
            let is_kept =
                self.executable_file.as_ref().is_some_and(|kept| std::ptr::eq(kept, file));
            // The header is compared first, so that a library that was replaced on disk is not
            // copied in vain for every report.
            let mut start = [0; 64];
            file.read_exact_at(&mut start, 0).ok()?;
            if module.head.get(..64) != Some(&start) || !(same_file || is_kept) {
                return None;
            }
            let contents = if is_kept {
                MappedFile::of_running_executable(file)
            } else {
                MappedFile::new(file)
            };
            let binary = contents.and_then(Binary::new).ok()?;
            (binary.build_id() == module.build_id).then_some(binary)
        };
        let kept = self.executable_file.as_ref().filter(|_| module.is_executable);
        kept.and_then(matching).or_else(|| {
            matching(&self.target.open(Some(&module.path).filter(|path| path.is_absolute())?).ok()?)
        })
    }

    fn share(&mut self, mut frame: Frame) -> Arc<Frame> {
        for text in [&mut frame.function, &mut frame.file, &mut frame.module].into_iter().flatten()
        {
            match self.texts.get(text) {
                Some(known) => *text = known.clone(),
                None => drop(self.texts.insert(text.clone())),
            }
        }
        Arc::new(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pads a copy of libc, and truncates it once it is open. Returns the name of one function in
    /// it, and whether the truncation was noticed.
    fn name_after_truncation(padding: u64) -> (Option<Arc<str>>, bool) {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.lines().find(|line| line.contains("/libc.so")).unwrap();
        let base = u64::from_str_radix(libc.split_once('-').unwrap().0, 16).unwrap();
        let copy = tempfile::NamedTempFile::new().unwrap();
        let length = std::fs::copy(libc.rsplit(' ').next().unwrap(), &copy).unwrap();
        copy.as_file().set_len(length + padding).unwrap();
        let inode = copy.as_file().metadata().unwrap().ino();
        let target = Arc::new(crate::target::ThisProcess::default());
        let module = Module::read(&*target, base, copy.path().into(), inode).unwrap();

        let binary = Symbolizer::new(target, None).open(&module).unwrap();
        copy.as_file().set_len(0).unwrap();
        let offset = (libc::getppid as *const ()).addr() as u64 - module.bias;
        let frames = binary.frames(&[offset], &Frame::default(), false, &OwnCode::default());
        (frames[&offset][0].function.clone(), binary.is_truncated())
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
