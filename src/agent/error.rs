//! Why a runtime or a watch could not be built.

use std::{fmt, io};

/// A setting that cannot be used, or something that the system refused. The message names both the
/// setting and the cause.
pub struct Error {
    subject: String,
    cause: io::Error,
}

impl Error {
    /// `subject` is the setting as the user gave it, or what was being done.
    pub(crate) fn new(subject: impl fmt::Display, cause: io::Error) -> Self {
        Self { subject: subject.to_string(), cause }
    }

    pub(crate) fn invalid(subject: impl fmt::Display, why: impl fmt::Display) -> Self {
        Self::new(subject, io::Error::new(io::ErrorKind::InvalidInput, why.to_string()))
    }

    /// `InvalidInput` for a bad setting, `AddrInUse` for a port in use, and so on.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.cause)
    }
}

/// The same as `Display`, since this is what `main` prints for an error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}
