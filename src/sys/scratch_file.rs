//! A file with no name, for bytes that are too many to keep in memory.

use std::fs::{File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, fcntl_get_seals, unlinkat};

use super::seccomp::{self, Optional};

/// Where no such file can be had, this many bytes may be held in memory for a moment instead.
pub const MAX_IN_MEMORY: u64 = 32 << 20;

/// Makes an empty file in the temporary directory, or else in `/var/tmp`. It is on a disk, so that
/// the kernel can drop its pages under pressure.
pub fn create() -> Option<File> {
    seccomp::is_safe(Optional::Unlink).then_some(())?;
    create_in(&std::env::temp_dir()).or_else(|| create_in("/var/tmp".as_ref()))
}

/// `O_TMPFILE` is not used, since a container's overlay has it only from Linux 6.10.
fn create_in(directory: &Path) -> Option<File> {
    let path = directory.join(format!("loopwatch-{:016x}", RandomState::new().hash_one(0)));
    let mut options = OpenOptions::new();
    let file = options.read(true).write(true).create_new(true).mode(0o600).open(&path).ok()?;
    unlinkat(CWD, &path, AtFlags::empty()).ok()?;
    // Only a file system that lives in memory has seals.
    fcntl_get_seals(&file).is_err().then_some(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_that_is_missing_or_in_memory_is_refused() {
        assert!(create_in("/nowhere".as_ref()).is_none());
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        assert!(create_in(directory.path()).is_none());
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
    }
}
