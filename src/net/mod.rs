//! Sockets.
//!
//! A socket joins the first loop that waits on it. From then on any thread may use it, for as long
//! as that loop runs.

mod accept;
mod listener;
mod stream;

pub use listener::TcpListener;
pub use stream::TcpStream;
