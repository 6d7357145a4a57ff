//! What tells one kind of socket from another, so that the rest is written once.

use std::fmt::Debug;

use socket2::SockAddr;

/// A kind of socket: [`Tcp`](super::Tcp), [`Udp`](super::Udp) or [`Unix`](super::Unix).
pub trait Transport:
    Sealed<<Self as Transport>::Address> + Debug + Send + Sync + Unpin + 'static
{
    /// The address of either end.
    type Address: Clone + Debug + Send + Sync + 'static;
}

pub trait Sealed<Address> {
    /// Whether a read that returns less than it had room for has left nothing behind. On a Unix
    /// socket it may have: a read stops at a message with descriptors or other credentials.
    const SHORT_READ_DRAINS: bool = false;

    fn address(raw: &SockAddr) -> Address;
}
