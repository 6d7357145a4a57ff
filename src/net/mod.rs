//! Sockets, other descriptors, signals and name resolution.
//!
//! A socket is registered with the first loop that waits on it. From then on any thread may use it,
//! for as long as that loop runs.

mod accept;
mod datagram;
mod fd;
mod io_traits;
mod listener;
pub(crate) mod metrics;
pub(crate) mod queues;
mod resolve;
mod shutdown;
mod signal;
mod stream;
mod tcp;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod transport;
mod unix;

pub use datagram::{Datagram, Udp, UdpSocket};
pub use fd::AsyncFd;
pub(crate) use io_traits::forward_writes;
pub use listener::Listener;
pub use resolve::{Target, lookup_host};
pub use shutdown::{Phase, Shutdown, ShutdownGuard};
pub use signal::{Signal, Signals};
pub use stream::Stream;
pub use tcp::{Tcp, TcpListener, TcpStream};
#[cfg(feature = "tls")]
pub use tls::TlsStream;
pub use transport::Transport;
pub use unix::{Unix, UnixDatagram, UnixListener, UnixStream};
