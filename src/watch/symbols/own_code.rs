//! Decides which code is the application's own. A stall is blamed on that code before any other.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// In the `own_code` setting, this entry stands for the executable's workspace, which is the default.
pub const WORKSPACE: &str = ".";

/// A path that holds one of these belongs to a dependency, even if it is inside the workspace.
const DEPENDENCY_MARKERS: [&str; 5] =
    ["registry/src/", "git/checkouts/", "rustlib/src/", "/rustc/", "/rust/deps/"];
/// Those of them that mark the standard library and the crates that it is built with.
const STANDARD_MARKERS: &[&str] = DEPENDENCY_MARKERS.split_at(2).1;
/// These directories of a workspace hold generated or third-party code.
const EXCLUDED_DIRECTORIES: [&str; 2] = ["target", "vendor"];
const SYSTEM_CRATES: [&str; 8] =
    ["std", "core", "alloc", "test", "hashbrown", "compiler_builtins", "__rustc", "loopwatch"];

#[derive(Debug, Default)]
pub struct OwnCode {
    /// The crate names and path prefixes that the user gave. If any, they replace the workspace.
    setting: Vec<String>,
    workspace: Option<PathBuf>,
    /// loopwatch's source directory, which may be inside the workspace.
    library: Option<PathBuf>,
    /// The names of the dependencies, taken from the file paths in their panic messages. They are
    /// needed only in a build without line tables, where frames have no file.
    dependencies: HashSet<String>,
}

impl OwnCode {
    /// `constants` is the executable's read-only data, in pieces.
    pub fn new<'a>(
        setting: &[String],
        first_crate: Option<PathBuf>,
        constants: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        // If the first crate with debug information is the standard library, no other has any.
        let workspace = first_crate.filter(|directory| !directory.starts_with("/rustc"));
        let dependencies = match workspace {
            Some(_) => HashSet::new(),
            None => constants.flat_map(dependencies_in).collect(),
        };
        let library = workspace.as_ref().map(|workspace| workspace.join(library()));
        Self { setting: setting.to_vec(), workspace, library, dependencies }
    }

    pub fn with_library(self, library: Option<PathBuf>) -> Self {
        Self { library, ..self }
    }

    /// Whether a function is the application's own. `path` is its demangled name.
    pub fn includes(&self, file: Option<&Path>, path: Option<&str>, in_executable: bool) -> bool {
        let crate_name = path.and_then(crate_of);
        // No entry stands for the standard library, whose names a workspace may use too.
        let is_standard = match file {
            Some(file) => STANDARD_MARKERS.iter().any(|it| file.to_string_lossy().contains(it)),
            None => crate_name.is_some_and(|name| ["std", "core", "alloc"].contains(&name)),
        };
        let matches = |entry: &str| match entry.trim_start_matches("./") {
            WORKSPACE | "" => self.is_in_workspace(file, crate_name, in_executable),
            _ if is_standard => false,
            prefix => {
                crate_name.is_some_and(|name| normalize(name) == normalize(entry))
                    || file.is_some_and(|file| {
                        self.is_under(file, prefix, in_executable) || is_in_package(file, entry)
                    })
            }
        };
        match &self.setting[..] {
            [] => matches(WORKSPACE),
            entries => entries.iter().any(|entry| matches(entry)),
        }
    }

    /// Whether `file` is under `prefix`, which is absolute, or else is a path as reports show it.
    fn is_under(&self, file: &Path, prefix: &str, in_executable: bool) -> bool {
        if prefix.starts_with('/') {
            return file.starts_with(prefix);
        }
        // A shared library's relative paths start from its own sources, and not from the workspace.
        (file.is_absolute() || in_executable)
            && Path::new(self.shorten(file).trim_start_matches("./")).starts_with(prefix)
            && !self.library.as_ref().is_some_and(|library| file.starts_with(library))
    }

    fn is_in_workspace(
        &self,
        file: Option<&Path>,
        crate_name: Option<&str>,
        in_executable: bool,
    ) -> bool {
        match (file, &self.workspace) {
            (Some(file), Some(_)) => self.within_workspace(file).is_some_and(|within| {
                !EXCLUDED_DIRECTORIES.iter().any(|directory| within.starts_with(directory))
                    && !self.library.as_ref().is_some_and(|library| file.starts_with(library))
            }),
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

    fn within_workspace<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        let within = file
            .strip_prefix(self.workspace.as_ref()?)
            .ok()
            .filter(|within| within.is_relative())?;
        let text = format!("/{}", within.display());
        (!DEPENDENCY_MARKERS.iter().any(|marker| text.contains(marker))).then_some(within)
    }

    /// Removes the part of a path that depends on the machine that built the binary.
    pub fn shorten(&self, file: &Path) -> String {
        if let Some(within) = self.within_workspace(file) {
            return within.display().to_string();
        }
        let text = file.to_string_lossy();
        // The directory after the marker is dropped too. It names a registry, a commit or the like.
        let after = |marker: &str| Some(text.split_once(marker)?.1.split_once('/')?.1);
        after("registry/src/")
            .or(after("/rustc/"))
            .or(after("rustlib/src/"))
            .unwrap_or(&text)
            .to_owned()
    }
}

/// Returns loopwatch's source directory. It is relative if loopwatch is in the workspace being built.
fn library() -> &'static Path {
    Path::new(file!()).ancestors().nth(3).expect("this file is three levels down")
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

/// Makes a package's name equal to its crate's: the package `md-5` holds the crate `md5`.
fn normalize(name: &str) -> String {
    name.replace(['-', '_'], "").to_lowercase()
}

/// Whether `file` belongs to the package `name`. A package's directory has a version in its name,
/// or else is the one that holds the file's `src`.
fn is_in_package(file: &Path, name: &str) -> bool {
    let parts: Vec<_> = file.iter().map(|part| part.to_string_lossy()).collect();
    let versioned = parts.iter().rfind(|part| package_of(part) != *part && !part.ends_with(".rs"));
    let above_src = parts.windows(2).rfind(|pair| pair[1] == "src").map(|pair| &pair[0]);
    versioned.into_iter().chain(above_src).any(|it| normalize(package_of(it)) == normalize(name))
}

/// Drops the version from a directory's name, so that `serde_json-1.0.1` becomes `serde_json`.
fn package_of(directory: &str) -> &str {
    let before_dot = directory.split_once('.').map(|parts| parts.0);
    before_dot.and_then(|text| text.rsplit_once('-')).map_or(directory, |parts| parts.0)
}

/// Finds the dependencies whose source paths appear in `constants`, as panic locations do.
fn dependencies_in(constants: &[u8]) -> impl Iterator<Item = String> {
    memchr::memmem::find_iter(constants, b".rs\0").filter_map(|end| {
        let text = String::from_utf8_lossy(&constants[end.saturating_sub(240)..end]);
        let path = text.rsplit('\0').next()?;
        // A dependency's path is absolute, and its package is the directory above `src`.
        let directory = path.rsplit_once("/src/")?.0.rsplit_once('/')?.1;
        let checkout = path
            .split_once("git/checkouts/")
            .and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('-'));
        match checkout {
            Some((repository, _)) if directory.chars().all(|c| c.is_ascii_hexdigit()) => {
                Some(normalize(repository))
            }
            Some(_) => Some(normalize(directory)),
            None => (package_of(directory) != directory || path.contains("vendor/"))
                .then(|| normalize(package_of(directory))),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_workspace(root: &str, setting: &[String]) -> OwnCode {
        OwnCode::new(setting, Some(root.into()), std::iter::empty())
    }

    #[test]
    fn own_code_is_the_workspace_wherever_it_lies() {
        let installed = "/home/a/.cargo/registry/src/index-1/shop-1.0.0";
        for root in ["/build/shop", "/", "/home/a", installed] {
            let own = with_workspace(root, &[]);
            let includes = |file: &Path| own.includes(Some(file), None, true);
            assert!(includes(&Path::new(root).join("cart/src/lib.rs")), "{root}");
            assert_eq!(own.shorten(&Path::new(root).join("cart/src/lib.rs")), "cart/src/lib.rs");
            assert!(!includes(&Path::new(root).join("vendor/mio/src/lib.rs")), "{root}");
            assert!(
                !includes("/home/a/.cargo/registry/src/index-1/mio-1.0.0/src/lib.rs".as_ref()),
                "{root}"
            );
            assert!(!includes("/rustc/abc/library/std/src/thread.rs".as_ref()), "{root}");
        }
    }

    #[test]
    fn without_lines_a_dependency_is_known_by_its_panic_messages() {
        let constants = b"\0/c/registry/src/index-1/md-5-0.10.1/src/lib.rs\0cart/src/lib.rs\0/c/git/checkouts/my-db-12ab/0f3e1d2/src/a.rs\0";
        let own = OwnCode::new(&[], None, [&constants[..]].into_iter());
        let includes = |path| own.includes(None, Some(path), true);
        assert!(includes("cart::add") && includes("<u8 as cart::Price>::price"));
        for foreign in [
            "md5::compress",
            "my_db::open",
            "<md5::Md5 as cart::Price>::price",
            "core::ptr::drop_in_place<cart::A>",
            "read",
        ] {
            assert!(!includes(foreign), "{foreign}");
        }
    }

    #[test]
    fn a_relative_path_is_a_directory_of_the_workspace_and_of_nothing_else() {
        let foreign = [
            "/rustc/abc/library/core/src/ptr/mod.rs",
            "/rust/deps/hashbrown-0.15.0/src/map.rs",
            "/shop/.cargo/registry/src/i/mio-1.0.0/src/lib.rs",
            "/c/git/checkouts/db-12ab/0f3e1d2/crates/pool/src/lib.rs",
            "/shop/vendor/mio/src/lib.rs",
            "/usr/src/lib/zlib/deflate.c",
        ];
        for directory in ["src", "crates", "core", "library", "lib"] {
            for entry in [directory.into(), format!("./{directory}"), format!("{directory}/")] {
                let own = with_workspace("/shop", std::slice::from_ref(&entry));
                let own = own.with_library(None);
                let includes = |file: &str| own.includes(Some(file.as_ref()), Some("a::b"), true);
                assert!(includes(&format!("/shop/{directory}/cart/mod.rs")), "{entry}");
                assert!(!includes("/shop/tools/main.rs"), "{entry}");
                assert_eq!(foreign.into_iter().find(|file| includes(file)), None, "{entry}");
                assert!(!own.includes(None, Some("core::mem::drop"), true), "{entry}");
                assert!(!own.includes(Some("src/deflate.c".as_ref()), None, false), "{entry}");
            }
        }
    }

    #[test]
    fn the_setting_takes_crates_and_paths() {
        let own = with_workspace("/shop", &["Serde-Json".into(), "crates/pay".into()]);
        let includes = |file: &str| own.includes(Some(file.as_ref()), None, true);
        assert!(
            includes("/c/registry/src/i/serde_json-1.0.1/src/de.rs")
                && includes("/shop/crates/pay/src/lib.rs")
        );
        assert!(!includes("/shop/cart/src/lib.rs"));

        let own = with_workspace("/shop", &[WORKSPACE.into(), "mio".into()]);
        let includes = |file: &str| own.includes(Some(file.as_ref()), None, true);
        assert!(
            includes("/shop/cart/src/lib.rs") && includes("/c/registry/src/i/mio-1.0.0/src/lib.rs")
        );
        assert!(!includes("/rustc/abc/library/std/src/thread.rs"));
    }
}
