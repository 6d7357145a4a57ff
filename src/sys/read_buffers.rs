//! Receives straight into the uninitialised part of hyper's and tokio's read buffers.
//!
//! Both libraries offer that only through `unsafe` methods. Their safe methods copy the bytes or
//! zero the buffer first, which slows large reads.

use std::io;
use std::os::fd::BorrowedFd;

use super::socket::recv;

/// Receives into the unfilled part of hyper's buffer.
#[inline]
pub fn recv_cursor(
    socket: BorrowedFd<'_>,
    cursor: &mut hyper::rt::ReadBufCursor<'_>,
) -> io::Result<usize> {
    // SAFETY: the kernel only writes initialised bytes.
    let count = recv(socket, unsafe { cursor.as_mut() })?;
    // SAFETY: the kernel has initialised `count` bytes.
    unsafe { cursor.advance(count) };
    Ok(count)
}

/// Receives into the unfilled part of tokio's buffer.
#[cfg(feature = "tokio-io")]
#[inline]
pub fn recv_read_buf(
    socket: BorrowedFd<'_>,
    buffer: &mut tokio::io::ReadBuf<'_>,
) -> io::Result<usize> {
    // SAFETY: the kernel only writes initialised bytes.
    let count = recv(socket, unsafe { buffer.unfilled_mut() })?;
    // SAFETY: the kernel has initialised `count` bytes.
    unsafe { buffer.assume_init(count) };
    buffer.advance(count);
    Ok(count)
}
