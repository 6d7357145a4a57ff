//! The paths of source files. They are Linux's, whatever system reads them, and so are plain text.

/// `path` as seen from `directory`. The current directory is the empty path.
pub fn join(directory: &str, path: &str) -> String {
    let start = if path.starts_with('/') { "" } else { directory };
    let parts = start.split('/').chain(path.split('/')).filter(|part| !["", "."].contains(part));
    let root = if path.starts_with('/') || directory.starts_with('/') { "/" } else { "" };
    root.to_owned() + &Vec::from_iter(parts).join("/")
}

/// The rest of `path`, if it is `directory` or lies under it.
pub fn within<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    if directory.is_empty() {
        return Some(path).filter(|path| !path.starts_with('/'));
    }
    let rest = path.strip_prefix(directory.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

pub fn is_within(path: &str, directory: &str) -> bool {
    within(path, directory).is_some()
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |parts| parts.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_join_and_part_at_whole_names() {
        let joined =
            [("/a/", "./b"), (".", "b/c"), ("a", "/b"), ("/", ".")].map(|it| join(it.0, it.1));
        assert_eq!(joined, ["/a/b", "b/c", "/b", "/"]);
        let rests = ["/a", "/a/b", "/", "", "/a/"].map(|directory| within("/a/bc", directory));
        assert_eq!(rests, [Some("bc"), None, Some("a/bc"), None, Some("bc")]);
    }
}
