//! The messages that travel through a pipeline.

use std::any::Any;
use std::fmt;

use bytes::{Bytes, BytesMut};

use super::{Error, ErrorKind, Result, buffer};

/// Bytes, or a value of any type.
///
/// Like a `Cow`, a message may borrow. Received bytes are lent straight from the loop's read
/// buffer, so a frame costs no allocation, copy or reference count. To keep one after the hook
/// returns, call [`into_owned`](Self::into_owned) or [`into_bytes`](Self::into_bytes).
///
/// ```
/// use loopwatch::channel::Message;
///
/// assert_eq!(Message::from("ping").text()?, "ping");
/// assert_eq!(Message::value(7_u32).take::<u32>()?, 7);
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
pub struct Message<'a>(pub(super) Content<'a>);

pub(super) enum Content<'a> {
    Slice(&'a [u8]),
    Shared(Bytes),
    Borrowed(&'a mut (dyn ValueHolder + 'static)),
    Boxed(Box<dyn ValueHolder>),
}

/// An `Option<T>` that holds a value until its receiver takes it.
pub(super) trait ValueHolder: Any + Send {
    fn move_to_heap(&mut self) -> Box<dyn ValueHolder>;
    fn type_name(&self) -> &'static str;
}

impl<T: Any + Send> ValueHolder for Option<T> {
    fn move_to_heap(&mut self) -> Box<dyn ValueHolder> {
        Box::new(self.take())
    }

    fn type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }
}

/// The bytes that a queue counts for a message of unknown size, or as the overhead of one entry.
pub(super) const ENTRY_OVERHEAD: usize = 64;

impl<'a> Message<'a> {
    /// A message that owns `value`. [`Context::fire_value`](super::Context::fire_value) and
    /// [`Context::write_value`](super::Context::write_value) pass a value with no allocation.
    pub fn value<T: Any + Send>(value: T) -> Self {
        Self(Content::Boxed(Box::new(Some(value))))
    }

    /// A message whose value stays on the caller's stack until it is taken.
    #[inline]
    pub(super) fn lend<T: Any + Send>(holder: &'a mut Option<T>) -> Self {
        Self(Content::Borrowed(holder))
    }

    #[inline]
    pub(super) fn as_slice(&self) -> Option<&[u8]> {
        match &self.0 {
            Content::Slice(bytes) => Some(bytes),
            Content::Shared(bytes) => Some(bytes),
            Content::Borrowed(_) | Content::Boxed(_) => None,
        }
    }

    /// Whether this holds bytes, and not a value.
    pub fn is_bytes(&self) -> bool {
        self.as_slice().is_some()
    }

    /// The bytes, or an error that names the type that is here instead.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        self.as_slice().ok_or_else(|| self.wrong_type("bytes"))
    }

    /// The bytes, if they are UTF-8.
    pub fn text(&self) -> Result<&str> {
        Ok(std::str::from_utf8(self.bytes()?)?)
    }

    /// The bytes, to keep or share. Borrowed ones are copied.
    pub fn into_bytes(self) -> Result<Bytes> {
        match self.0 {
            Content::Slice(bytes) => Ok(buffer::counted_copy(bytes)),
            Content::Shared(bytes) => Ok(bytes),
            _ => Err(self.wrong_type("bytes")),
        }
    }

    /// The value, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        (self.holder()? as &dyn Any).downcast_ref::<Option<T>>()?.as_ref()
    }

    /// Takes the value, or gives an error that names both types.
    pub fn take<T: Any>(self) -> Result<T> {
        self.downcast().map_err(|other| other.wrong_type(std::any::type_name::<T>()))
    }

    /// Takes the value if it is a `T`, and otherwise gives the message back, to be passed on.
    pub fn downcast<T: Any>(mut self) -> std::result::Result<T, Self> {
        let holder: &mut dyn Any = match &mut self.0 {
            Content::Borrowed(holder) => *holder,
            Content::Boxed(holder) => &mut **holder,
            _ => return Err(self),
        };
        holder.downcast_mut::<Option<T>>().and_then(Option::take).ok_or(self)
    }

    /// The same message, borrowing nothing.
    pub fn into_owned(self) -> Message<'static> {
        Message(match self.0 {
            Content::Slice(bytes) => Content::Shared(buffer::counted_copy(bytes)),
            Content::Shared(bytes) => Content::Shared(bytes),
            Content::Borrowed(holder) => Content::Boxed(holder.move_to_heap()),
            Content::Boxed(holder) => Content::Boxed(holder),
        })
    }

    /// Returns the bytes that this message counts for against a queue's limit.
    pub(super) fn queued_size(&self) -> usize {
        self.as_slice().map_or(ENTRY_OVERHEAD, |bytes| bytes.len().max(1))
    }

    pub(super) fn type_name(&self) -> &'static str {
        self.holder().map_or("bytes", ValueHolder::type_name)
    }

    fn holder(&self) -> Option<&dyn ValueHolder> {
        match &self.0 {
            Content::Borrowed(holder) => Some(&**holder),
            Content::Boxed(holder) => Some(&**holder),
            _ => None,
        }
    }

    #[cold]
    pub(super) fn wrong_type(&self, expected: &str) -> Error {
        let found = self.type_name();
        Error::new(ErrorKind::WrongType, format!("expected {expected}, but the message is {found}"))
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_slice() {
            Some(bytes) => write!(f, "b\"{}\"", bytes.escape_ascii()),
            None => f.write_str(self.type_name()),
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Message<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Content::Slice(bytes.as_ref()))
    }
}

macro_rules! from_owned_bytes {
    ($($owner:ty),*) => {$(
        impl From<$owner> for Message<'_> {
            #[inline]
            fn from(bytes: $owner) -> Self {
                Self(Content::Shared(bytes.into()))
            }
        }
    )*};
}

from_owned_bytes!(Bytes, BytesMut, Vec<u8>, String);
