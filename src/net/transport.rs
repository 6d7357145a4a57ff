//! What tells TCP from Unix sockets, so that streams and listeners are written once.

use std::fmt::Debug;

use socket2::SockAddr;

/// A kind of connection: [`Tcp`](super::Tcp) or [`Unix`](super::Unix).
pub trait Transport:
    Sealed<<Self as Transport>::Address> + Debug + Send + Sync + Unpin + 'static
{
    /// The address of either end.
    type Address: Clone + Debug + Send + Sync + 'static;
}

pub trait Sealed<Address> {
    /// Whether a read that returns less than it had room for has left nothing behind.
    const SHORT_READ_DRAINS: bool;

    fn address(raw: &SockAddr) -> Address;
}
