//! Gives each instruction on a stack its function, file and line.

mod binary;
mod closure_type;
mod crates;
mod debug_files;
mod declaration;
mod dwarf;
mod elf;
mod inflate;
mod module_files;
mod names;
mod outline;
mod own_code;
mod source_path;
mod split;

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

pub use binary::{Binary, Detail};
pub use debug_files::DebugFiles;
pub use elf::OpenFile;
pub use own_code::{OwnCode, WORKSPACE, crate_of};

use crate::record::{Frame, Gap};
use crate::target::Target;
use crate::target::unwind::{CodeAddress, Module, RawStack};
use module_files::ModuleFiles;
use outline::OutlineReader;

/// The cache is emptied once it holds this many frames, which is about 2 MB.
const MAX_CACHED: usize = 8192;

pub struct Symbolizer {
    target: Arc<dyn Target>,
    executable: Option<Arc<Module>>,
    files: ModuleFiles,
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

fn module_key(module: &Module) -> ModuleKey {
    module.build_id.clone().map_or(ModuleKey::Serial(module.serial), ModuleKey::Build)
}

fn key(address: &CodeAddress) -> (ModuleKey, u64) {
    (module_key(&address.module), address.offset)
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
            files: ModuleFiles::new(target.clone()),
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

    pub fn set_debug_file(&mut self, path: &Path) {
        if self.files.set_debug_file(path) {
            self.own_code = None;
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
        let read = |module| self.files.read(module, |binary| binary.detail());
        // Corrupt debug information must not keep the service from starting.
        let detail = catch_unwind(AssertUnwindSafe(|| self.executable.as_deref().and_then(read)));
        detail.ok().flatten().unwrap_or(Detail::Nothing)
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
            let own_code = |binary: &Binary| binary.own_code(&self.own_code_setting, true);
            let read = |executable| self.files.read(executable, own_code);
            self.own_code = Some(self.executable.as_deref().and_then(read).unwrap_or_default());
        }
        let own_code = self.own_code.as_ref()?;
        let (mut frames, is_stripped) = self.files.read(module, |binary| {
            let frames = binary.frames(offsets, &blank(module), module.is_executable, own_code);
            (frames, binary.is_stripped())
        })?;
        if module.is_executable && is_stripped {
            let mut reader = OutlineReader::new(&*self.target, module);
            for frame in frames.values_mut().flatten().filter(|frame| frame.function.is_none()) {
                let outline = reader.as_mut().and_then(|reader| reader.at(frame.offset));
                frame.gap = outline.map_or(Gap::None, Gap::Symbol);
            }
        }
        Some(frames)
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
