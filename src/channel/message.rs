//! What travels through a pipeline.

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
    Lent(&'a mut (dyn Slot + 'static)),
    Boxed(Box<dyn Slot>),
}

/// An `Option<T>` that holds a value until its receiver takes it.
pub(super) trait Slot: Any + Send {
    fn move_to_heap(&mut self) -> Box<dyn Slot>;
    fn type_name(&self) -> &'static str;
}

impl<T: Any + Send> Slot for Option<T> {
    fn move_to_heap(&mut self) -> Box<dyn Slot> {
        Box::new(self.take())
    }

    fn type_name(&self) -> &'static str {
        std::any::type_name::<T>()
    }
}

/// What a queue is charged for a message whose size it cannot know, or for an entry of its own.
pub(super) const ENTRY_WEIGHT: usize = 64;

impl<'a> Message<'a> {
    /// A message that owns `value`. [`Context::fire_value`](super::Context::fire_value) and
    /// [`Context::write_value`](super::Context::write_value) pass a value with no allocation.
    pub fn value<T: Any + Send>(value: T) -> Self {
        Self(Content::Boxed(Box::new(Some(value))))
    }

    /// A message whose value stays on the caller's stack until it is taken.
    #[inline]
    pub(super) fn lend<T: Any + Send>(slot: &'a mut Option<T>) -> Self {
        Self(Content::Lent(slot))
    }

    #[inline]
    pub(super) fn as_slice(&self) -> Option<&[u8]> {
        match &self.0 {
            Content::Slice(bytes) => Some(bytes),
            Content::Shared(bytes) => Some(bytes),
            Content::Lent(_) | Content::Boxed(_) => None,
        }
    }

    /// Whether this holds bytes, and not a value.
    pub fn is_bytes(&self) -> bool {
        self.as_slice().is_some()
    }

    /// The bytes, or an error that names the type that is here instead.
    #[inline]
    pub fn bytes(&self) -> Result<&[u8]> {
        self.as_slice().ok_or_else(|| self.is_not("bytes"))
    }

    /// The bytes, if they are UTF-8.
    pub fn text(&self) -> Result<&str> {
        Ok(std::str::from_utf8(self.bytes()?)?)
    }

    /// The bytes, to keep or share. Borrowed ones are copied.
    pub fn into_bytes(self) -> Result<Bytes> {
        match self.0 {
            Content::Slice(bytes) => Ok(buffer::keep(bytes)),
            Content::Shared(bytes) => Ok(bytes),
            _ => Err(self.is_not("bytes")),
        }
    }

    /// The value, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        (self.slot()? as &dyn Any).downcast_ref::<Option<T>>()?.as_ref()
    }

    /// Takes the value, or gives an error that names both types.
    pub fn take<T: Any>(self) -> Result<T> {
        self.downcast().map_err(|other| other.is_not(std::any::type_name::<T>()))
    }

    /// Takes the value if it is a `T`, and otherwise gives the message back, to be passed on.
    pub fn downcast<T: Any>(mut self) -> std::result::Result<T, Self> {
        let slot: &mut dyn Any = match &mut self.0 {
            Content::Lent(slot) => *slot,
            Content::Boxed(slot) => &mut **slot,
            _ => return Err(self),
        };
        slot.downcast_mut::<Option<T>>().and_then(Option::take).ok_or(self)
    }

    /// The same message, borrowing nothing.
    pub fn into_owned(self) -> Message<'static> {
        Message(match self.0 {
            Content::Slice(bytes) => Content::Shared(buffer::keep(bytes)),
            Content::Shared(bytes) => Content::Shared(bytes),
            Content::Lent(slot) => Content::Boxed(slot.move_to_heap()),
            Content::Boxed(slot) => Content::Boxed(slot),
        })
    }

    /// The memory that queueing this is taken to cost.
    pub(super) fn weight(&self) -> usize {
        self.as_slice().map_or(ENTRY_WEIGHT, |bytes| bytes.len().max(1))
    }

    pub(super) fn type_name(&self) -> &'static str {
        self.slot().map_or("bytes", Slot::type_name)
    }

    fn slot(&self) -> Option<&dyn Slot> {
        match &self.0 {
            Content::Lent(slot) => Some(&**slot),
            Content::Boxed(slot) => Some(&**slot),
            _ => None,
        }
    }

    #[cold]
    pub(super) fn is_not(&self, expected: &str) -> Error {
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
