//! The little that the command needs of the system, through the standard library.

#[path = "../sys/build_id.rs"]
pub mod build_id;

pub mod cpus {
    pub fn own_cores() -> f64 {
        std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64)
    }
}

/// Whole files are read into memory here, so inflated sections are kept there too.
pub mod scratch_file {
    pub const MAX_IN_MEMORY: u64 = 16 << 30;

    pub fn create() -> Option<std::fs::File> {
        None
    }
}

pub mod mapped_file {
    use std::fs::File;
    use std::io::{self, Read, Seek};

    /// A copy of a binary's file. Only Linux has the guard that makes a mapping safe to truncate.
    pub struct MappedFile(Vec<u8>);

    impl MappedFile {
        pub fn new(mut file: &File) -> io::Result<Self> {
            let mut bytes = Vec::new();
            file.rewind()?;
            // A device has no length, and may have no end.
            file.take(file.metadata()?.len()).read_to_end(&mut bytes)?;
            Ok(Self(bytes))
        }

        pub fn of_unchanging(file: &File) -> io::Result<Self> {
            Self::new(file)
        }

        pub fn bytes(&self) -> &[u8] {
            &self.0
        }

        pub fn is_truncated(&self) -> bool {
            false
        }

        pub fn release(&self) {}
    }
}
