//! The size of a socket's send queue.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// Returns how many bytes written to a TCP socket the peer has not acknowledged. A FIN counts as
/// one.
pub fn unacknowledged(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request, also called SIOCOUTQ, writes one `int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes as usize)
}
