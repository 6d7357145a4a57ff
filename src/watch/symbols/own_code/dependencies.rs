//! Knows a dependency by the path of its source, as cargo, Bazel and remapping write it.

/// A path that holds one of these is the standard library's, or of a crate that it is built with.
const STANDARD_MARKERS: [&str; 3] = ["rustlib/src/", "/rustc/", "/rust/deps/"];
/// At the top of a workspace, these directories hold generated code or other people's.
const TOP_DIRECTORIES: [&str; 3] = ["target", "external", "bazel-out"];
/// These hold other people's packages at any depth.
const VENDOR_DIRECTORIES: [&str; 3] = ["vendor", "third_party", "third-party"];

pub fn is_standard(file: &str) -> bool {
    STANDARD_MARKERS.iter().any(|marker| file.contains(marker))
}

/// Whether a path from the workspace's root leads into one of cargo's stores, or into a package
/// that still has the name that it had there.
pub fn is_stored(within: &str) -> bool {
    is_standard(&format!("/{within}"))
        || within.contains("git/checkouts/")
        || from_package(within).is_some()
}

/// Whether a path from the workspace's root is that of a dependency, or of generated code.
pub fn is_dependency(within: &str) -> bool {
    // A package or a module may be called `vendor` too, so only what lies above a package counts.
    let above_src = Vec::from_iter(within.split('/').take_while(|&part| part != "src"));
    let above_package = above_src.split_last().map_or(&[][..], |it| it.1);
    is_stored(within)
        || above_package.first().is_some_and(|top| TOP_DIRECTORIES.contains(top))
        || above_package.iter().any(|part| VENDOR_DIRECTORIES.contains(part))
}

/// Removes the part of a dependency's path that depends on the machine that built it.
pub fn shorten(file: &str) -> &str {
    // The directory after the marker is dropped too. It names a commit or the like.
    let after = |marker: &str| Some(file.split_once(marker)?.1.split_once('/')?.1);
    (after("/rustc/").or(after("rustlib/src/")))
        .or(from_package(file).filter(|_| !is_standard(file)))
        .unwrap_or(file)
}

/// The path from the last directory that is named for a release or a git checkout.
fn from_package(file: &str) -> Option<&str> {
    let starts = [0].into_iter().chain(file.match_indices('/').map(|(index, _)| index + 1));
    starts.rev().map(|start| &file[start..]).find_map(|rest| {
        let (directory, below) = rest.split_once('/')?;
        match released(directory) {
            Some(package) => Some(&rest[directory.len() - package.1.len()..]),
            None => checkout(directory, below).map(|_| rest),
        }
    })
}

/// The package in a directory such as `serde_json-1.0.1`, and that directory's name less the prefix
/// that Bazel gives it, as in `crates__serde_json-1.0.1`.
fn released(directory: &str) -> Option<(&str, &str)> {
    let directory = directory.rsplit("__").next()?;
    let (start, rest) = directory.split_once('.')?;
    let ((name, major), (minor, patch)) = (start.rsplit_once('-')?, rest.split_once('.')?);
    let is_version = [major, minor, patch.get(..1)?].iter().all(|it| it.parse::<u64>().is_ok());
    is_version.then_some((name, directory))
}

/// The repository of a git checkout, which cargo keeps in `REPOSITORY-HASH/COMMIT/`.
fn checkout<'a>(directory: &'a str, below: &str) -> Option<&'a str> {
    let (repository, hash) = directory.rsplit_once('-')?;
    let commit = below.split('/').next()?;
    (hash.len() == 16 && is_hex(hash) && commit.len() >= 7 && is_hex(commit)).then_some(repository)
}

fn is_hex(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit())
}

/// Makes a package's name equal to its crate's: the package `md-5` holds the crate `md5`.
pub fn normalize(name: &str) -> String {
    name.replace(['-', '_'], "").to_lowercase()
}

/// The names that the file's package may have: that of a release, and the directory above `src`.
pub fn packages_of(file: &str) -> impl Iterator<Item = String> {
    let release = file.rsplit('/').skip(1).find_map(released).map(|it| it.0);
    release.into_iter().chain(above_src(file)).map(normalize)
}

/// The package whose directory holds the file's `src`.
fn above_src(file: &str) -> Option<&str> {
    let mut upward = file.rsplit_once("/src/")?.0.rsplit('/');
    let directory = upward.next()?;
    let repository = upward.next().and_then(|above| checkout(above, directory));
    Some(repository.or(released(directory).map(|it| it.0)).unwrap_or(directory))
}

/// Finds the dependencies whose source paths appear in `constants`, as panic locations do. Each
/// comes with whether the standard library brought it.
pub fn named_in(constants: &[u8]) -> impl Iterator<Item = (String, bool)> {
    memchr::memmem::find_iter(constants, b".rs\0").filter_map(|end| {
        let text = String::from_utf8_lossy(&constants[end.saturating_sub(240)..end]);
        // Nothing marks where the path starts, so other text may come before it.
        let path = text.rsplit('\0').next()?;
        let above = path.rsplit_once("/src/")?.0;
        let is_marked = |marker: &str, not_after: &[char]| {
            above.split_once(&format!("{marker}/")).is_some_and(|it| !it.0.ends_with(not_after))
        };
        let is_vendored = VENDOR_DIRECTORIES.iter().any(|name| is_marked(name, &['-', '_']))
            || is_marked("external", &['-', '_', '/']);
        (is_vendored || is_stored(path))
            .then(|| Some((normalize(above_src(path)?), is_standard(path))))?
    })
}
