//! Sockets, other descriptors, signals and name resolution.
//!
//! A socket joins the first loop that waits on it. From then on any thread may use it, for as long
//! as that loop runs.

mod accept;
mod listener;
pub(crate) mod queues;
mod shutdown;
mod stream;
mod tcp;
mod transport;
mod unix;

pub use listener::Listener;
pub use shutdown::{Phase, Shutdown, ShutdownGuard};
pub use stream::Stream;
pub use tcp::{Tcp, TcpListener, TcpStream};
pub use transport::Transport;
pub use unix::{Unix, UnixListener, UnixStream};
