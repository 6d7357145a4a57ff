//! The differences between kinds of socket, so that the rest is written only once.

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
    /// Whether a read that does not fill its buffer proves that no more data waits. On a Unix
    /// socket it does not, since a read stops at a message that carries descriptors or other
    /// credentials.
    const SHORT_READ_DRAINS: bool = false;

    fn address(raw: &SockAddr) -> Address;
}
