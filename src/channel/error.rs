//! The error type of channels and handlers.

use std::any::Any;
use std::sync::Arc;
use std::{fmt, io};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What a handler's hooks and a channel's operations return.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A failure on a channel. It is cheap to clone, since one failure may fail many promises.
///
/// `?` converts I/O errors, UTF-8 errors, strings and boxed errors. [`Error::other`] takes the rest.
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, Cause)>);

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The channel, or its sending half, is closed.
    Closed,
    /// The socket failed. [`Error::downcast_ref`] gives the [`io::Error`].
    Io,
    /// A frame is longer than its limit.
    TooLong,
    /// The bytes break the protocol.
    Corrupt,
    /// A message is not of the type that its receiver takes.
    WrongType,
    /// A queue has reached its limit.
    Full,
    /// A deadline has passed.
    TimedOut,
    /// The pipeline already has a handler of that name.
    DuplicateName,
    /// The pipeline has no handler of that name.
    UnknownName,
    /// A handler panicked.
    Panicked,
    /// A promise was dropped without being completed.
    Abandoned,
    /// Any other error.
    Other,
}

impl Error {
    /// An error of the given kind.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        Self(Arc::new((kind, cause.into())))
    }

    /// An error of kind [`ErrorKind::Other`].
    pub fn other(cause: impl Into<Cause>) -> Self {
        Self::new(ErrorKind::Other, cause)
    }

    /// Which sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The error that this was made from, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.1.downcast_ref()
    }

    pub(super) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the channel is closed")
    }

    #[cold]
    pub(super) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(ErrorKind::Panicked, format!("a handler panicked: {text}"))
    }
}

/// The error for a write that finds more than `limit` bytes pending.
pub(super) fn overflow(limit: usize) -> Error {
    let cause = format!(
        "more than {limit} bytes of writes are pending: write only while the channel is writable, \
         or raise `max_pending_bytes`"
    );
    Error::new(ErrorKind::Full, cause)
}

/// Runs user code, and turns its panic into an error.
#[inline(always)]
pub(super) fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call))
        .unwrap_or_else(|payload| Err(Error::panicked(payload)))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.1.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.1.source()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let timed_out = error.kind() == io::ErrorKind::TimedOut;
        Self::new(if timed_out { ErrorKind::TimedOut } else { ErrorKind::Io }, error)
    }
}

impl From<std::str::Utf8Error> for Error {
    fn from(error: std::str::Utf8Error) -> Self {
        Self::new(ErrorKind::Corrupt, error)
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::other(cause)
    }
}

impl From<&str> for Error {
    fn from(text: &str) -> Self {
        Self::other(text)
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self::other(text)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.downcast_ref::<Self>(), error.kind()) {
            (Some(cause), _) => cause.kind(),
            (_, ErrorKind::Closed) => io::ErrorKind::BrokenPipe,
            (_, ErrorKind::TimedOut) => io::ErrorKind::TimedOut,
            (_, ErrorKind::TooLong | ErrorKind::Corrupt) => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
