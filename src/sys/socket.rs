//! What `socket2` lacks: reads into memory that was never initialised, and a listener's queue.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::check;

/// Receives into `buffer`, and returns how many bytes at its start are now initialised.
#[inline]
fn recv(socket: BorrowedFd<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    // SAFETY: the kernel writes at most `buffer.len()` bytes.
    let count =
        unsafe { libc::recv(socket.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0) };
    check(count).map(|count| count as usize)
}

/// Receives into the spare capacity of `buffer`.
#[inline]
pub fn recv_bytes(socket: BorrowedFd<'_>, buffer: &mut bytes::BytesMut) -> io::Result<usize> {
    let count = recv(socket, buffer.spare_capacity_mut())?;
    // SAFETY: the kernel has initialised `count` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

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

/// Copies the start of what has arrived, and leaves it there.
pub fn peek(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    let (start, room) = (buffer.as_mut_ptr().cast(), buffer.len());
    // SAFETY: the kernel writes at most `room` bytes.
    check(unsafe { libc::recv(socket.as_raw_fd(), start, room, libc::MSG_PEEK) })
        .map(|count| count as usize)
}

/// Receives a message, and gives its length and sender.
#[inline]
pub fn recv_from(
    socket: &socket2::Socket,
    buffer: &mut [u8],
) -> io::Result<(usize, socket2::SockAddr)> {
    // SAFETY: the layouts are the same, and socket2 promises to write only initialised bytes.
    socket.recv_from(unsafe { &mut *(std::ptr::from_mut(buffer) as *mut [MaybeUninit<u8>]) })
}

/// The connections that wait for a listener to accept them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AcceptQueue {
    pub depth: u64,
    /// The backlog in force, after the kernel's cap.
    pub limit: u64,
}

impl AcceptQueue {
    pub fn plus(self, other: Self) -> Self {
        Self { depth: self.depth + other.depth, limit: self.limit + other.limit }
    }
}

/// The queue of a TCP listener.
pub fn accept_queue(listener: BorrowedFd<'_>) -> io::Result<AcceptQueue> {
    // SAFETY: the structure is only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    let (fd, place) = (listener.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `size` bytes.
    check(unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut size) })?;
    // For a listener the kernel reuses these two fields.
    Ok(AcceptQueue { depth: info.tcpi_unacked.into(), limit: info.tcpi_sacked.into() })
}
