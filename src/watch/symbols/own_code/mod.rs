//! Decides which code is the application's own. A stall is blamed on that code before any other.

mod dependencies;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::crates::Crate;
use super::source_path::{is_within, join, parent, within};
use dependencies::{is_dependency, is_standard, is_stored, normalize};

/// In the `own_code` setting, this entry stands for the executable's workspace, which is the default.
pub const WORKSPACE: &str = ".";

const SYSTEM_CRATES: [&str; 8] =
    ["std", "core", "alloc", "test", "hashbrown", "compiler_builtins", "__rustc", "loopwatch"];

#[derive(Debug, Default)]
pub struct OwnCode {
    /// The crate names and path prefixes that the user gave. If any, they replace the workspace.
    setting: Vec<String>,
    workspace: Option<String>,
    /// loopwatch's source directory, which may be inside the workspace.
    library: Option<String>,
    /// The directories inside the workspace that hold dependencies, whatever they are called.
    vendored: BTreeSet<String>,
    /// The names of the dependencies, taken from the file paths in their panic messages. They are
    /// needed only in a build without line tables, where frames have no file.
    dependencies: HashSet<String>,
    /// The executable's crate, if the paths tell no crate from another. Then only it is surely own.
    only_sure: Option<Crate>,
}

impl OwnCode {
    /// For the running executable, if its workspace is in this directory.
    pub fn in_workspace(setting: &[String], workspace: &str) -> Self {
        let library = Some(join(workspace, library()));
        Self {
            setting: setting.to_vec(),
            workspace: Some(workspace.into()),
            library,
            ..Self::default()
        }
    }

    /// For an executable with lines. `crates` are its others. `is_running` says that its copy of
    /// loopwatch is this one. `main_crate` gives the name of the crate that has `main`.
    pub fn with_lines(
        setting: &[String],
        (executable, crates): (Crate, impl Iterator<Item = Crate>),
        is_running: bool,
        main_crate: impl FnOnce() -> String,
    ) -> Self {
        let workspace = &executable.directory;
        let mut own = Self::in_workspace(setting, workspace);
        own.library.take_if(|_| !is_running);
        let (mut names_by_root, mut is_unsure) = (HashMap::new(), false);
        for Crate { name, directory, root } in [executable.clone()].into_iter().chain(crates) {
            if let Some(root) =
                root.as_ref().filter(|it| name == "loopwatch" && it.ends_with("lib.rs"))
            {
                own.library = Some(parent(root).to_owned());
            }
            if directory != *workspace {
                let directory = join(workspace, &directory);
                is_unsure |= directory == *workspace;
                if within(&directory, workspace)
                    .is_some_and(|it| !it.is_empty() && !is_stored(&format!("{it}/")))
                {
                    // Its neighbours are vendored too, and those with only generic code have no unit.
                    let is_below = parent(&directory).len() > workspace.len();
                    own.vendored.insert(if is_below {
                        parent(&directory).into()
                    } else {
                        directory
                    });
                }
            } else if let Some(root) = root.filter(|_| !name.is_empty()) {
                is_unsure |= *names_by_root.entry(root).or_insert_with(|| name.clone()) != name;
            }
        }
        if is_unsure {
            let name = Some(executable.name.clone()).filter(|name| !name.is_empty());
            own.library = None;
            own.only_sure = Some(Crate { name: name.unwrap_or_else(main_crate), ..executable });
        }
        own
    }

    /// For an executable with only symbols. `constants` is its read-only data, in pieces.
    pub fn without_lines<'a>(
        setting: &[String],
        constants: impl Iterator<Item = &'a [u8]>,
        main_crate: impl FnOnce() -> String,
    ) -> Self {
        let named = HashSet::<_>::from_iter(constants.flat_map(dependencies::named_in));
        // loopwatch has dependencies that can panic, so if none shows, their paths were rewritten.
        let is_unsure = named.iter().all(|(_, is_standard)| *is_standard);
        Self {
            setting: setting.to_vec(),
            dependencies: named.into_iter().map(|(name, _)| name).collect(),
            only_sure: is_unsure.then(|| Crate { name: main_crate(), ..Crate::default() }),
            ..Self::default()
        }
    }

    /// Whether a function is the application's own. `path` is its demangled name.
    pub fn includes(&self, file: Option<&str>, path: Option<&str>, in_executable: bool) -> bool {
        let crate_name = path.and_then(crate_of);
        // No entry stands for the standard library, whose names a workspace may use too.
        let is_standard = match file {
            Some(file) => is_standard(file),
            None => crate_name.is_some_and(|name| ["std", "core", "alloc"].contains(&name)),
        };
        let is_sure = |it: &Crate| match crate_name {
            Some(name) => name == it.name,
            None => file.is_some() && file == it.root.as_deref(),
        };
        let is_in_package = |file, name| {
            self.only_sure.is_none() && dependencies::packages_of(file).any(|it| it == name)
        };
        let matches = |entry: &str| match entry.trim_start_matches("./") {
            WORKSPACE | "" => {
                self.is_in_workspace(file, crate_name, in_executable)
                    && self.only_sure.as_ref().is_none_or(is_sure)
            }
            _ if is_standard => false,
            prefix => {
                crate_name.is_some_and(|name| normalize(name) == normalize(entry))
                    || file.is_some_and(|file| {
                        self.is_under(file, prefix, in_executable)
                            || is_in_package(file, normalize(entry))
                    })
            }
        };
        match &self.setting[..] {
            [] => matches(WORKSPACE),
            entries => entries.iter().any(|entry| matches(entry)),
        }
    }

    /// Whether a function that is not included may be the application's all the same.
    pub fn is_in_doubt(&self, file: Option<&str>, path: Option<&str>, in_executable: bool) -> bool {
        self.only_sure.is_some()
            && self.setting.iter().all(|entry| entry == WORKSPACE)
            && self.is_in_workspace(file, path.and_then(crate_of), in_executable)
    }

    /// Whether `file` is under `prefix`, which is absolute, or else is a path as reports show it.
    fn is_under(&self, file: &str, prefix: &str, in_executable: bool) -> bool {
        if prefix.starts_with('/') {
            return is_within(file, prefix);
        }
        // A shared library's relative paths start from its own sources, and not from the workspace.
        (file.starts_with('/') || in_executable)
            && is_within(self.shorten(file), prefix)
            && !self.library.as_ref().is_some_and(|library| is_within(file, library))
    }

    fn is_in_workspace(
        &self,
        file: Option<&str>,
        crate_name: Option<&str>,
        in_executable: bool,
    ) -> bool {
        match (file, &self.workspace) {
            (Some(file), Some(workspace)) => {
                (file.starts_with('/') || in_executable)
                    && within(file, workspace).is_some_and(|within| !is_dependency(within))
                    && !self.vendored.iter().chain(&self.library).any(|it| is_within(file, it))
            }
            (None, None) => {
                in_executable
                    && crate_name.is_some_and(|name| {
                        !SYSTEM_CRATES.contains(&name)
                            && !self.dependencies.contains(&normalize(name))
                    })
            }
            _ => false,
        }
    }

    /// Whether a function belongs to a crate other than the standard library and loopwatch. A C
    /// function, such as one of libc's, has no crate.
    pub fn is_third_party(path: &str) -> bool {
        crate_of(path).is_some_and(|name| !SYSTEM_CRATES.contains(&name))
    }

    /// Removes the part of a path that depends on the machine that built the binary.
    pub fn shorten<'a>(&self, file: &'a str) -> &'a str {
        let within = self.workspace.as_ref().and_then(|workspace| within(file, workspace));
        dependencies::shorten(within.filter(|_| !is_standard(file)).unwrap_or(file))
    }
}

/// Returns loopwatch's source directory. It is relative if loopwatch is in the workspace being built.
fn library() -> &'static str {
    Path::new(file!()).ancestors().nth(4).and_then(Path::to_str).unwrap_or_default()
}

/// Returns the crate of a demangled path. For `<Type as Trait>::method` that is the type's crate,
/// or the trait's if the type is a generic parameter or belongs to the standard library.
pub fn crate_of(path: &str) -> Option<&str> {
    fn first(path: &str) -> Option<&str> {
        let name =
            path.trim_start_matches(['<', '&', '*']).trim_start_matches("mut ").split_once("::")?.0;
        name.chars().all(|c| c.is_alphanumeric() || c == '_').then_some(name)
    }
    let of_trait = path.strip_prefix('<').and_then(|rest| first(rest.rsplit_once(" as ")?.1));
    first(path).filter(|name| !SYSTEM_CRATES.contains(name)).or(of_trait).or(first(path))
}

#[cfg(test)]
mod tests;
