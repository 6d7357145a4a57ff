//! Socket calls that `socket2` lacks, or makes more slowly.
//!
//! Transfers bypass glibc. Its wrappers are cancellation points, which cost two atomic instructions
//! a call in a threaded process.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::net::{RecvFlags, SendFlags};
use socket2::{SockAddr, Socket};
use syscalls::{Sysno, syscall6};

use super::check;

/// Up to this many bytes, copying several buffers into one costs less than `sendmsg` does.
const MAX_JOINED: usize = 1024;

/// Receives into `buffer`, and returns how many bytes at its start are now initialised.
#[inline(always)]
pub(super) fn recv(socket: BorrowedFd<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    let ((received, _), _) = rustix::net::recv(socket, buffer, RecvFlags::empty())?;
    Ok(received.len())
}

/// Receives into `buffer`, and returns how many bytes came.
#[inline(always)]
pub fn recv_slice(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, buffer, RecvFlags::empty())?.0)
}

/// Copies the start of what has arrived into `buffer`, and leaves it to be received.
pub fn peek(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::net::recv(socket, buffer, RecvFlags::PEEK)?.0)
}

/// Receives up to `max` bytes onto the end of `bytes`, which must have room for them.
pub fn recv_onto(socket: BorrowedFd<'_>, bytes: &mut Vec<u8>, max: usize) -> io::Result<usize> {
    let count = recv(socket, &mut bytes.spare_capacity_mut()[..max])?;
    // SAFETY: the kernel has initialised `count` bytes, which is at most `max`.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok(count)
}

/// Sends on a connected socket. It raises no `SIGPIPE`.
#[inline(always)]
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)?)
}

/// Sends a message to `peer`. It raises no `SIGPIPE`.
#[inline]
pub fn send_to(socket: BorrowedFd<'_>, message: &[u8], peer: &SocketAddr) -> io::Result<usize> {
    Ok(rustix::net::sendto(socket, message, SendFlags::NOSIGNAL, peer)?)
}

/// Sends from several buffers in one call.
#[inline]
pub fn send_gathered(socket: &Socket, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
    let buffers = &buffers[..buffers.len().min(libc::UIO_MAXIOV as usize)];
    let (mut joined, mut length) = ([MaybeUninit::uninit(); MAX_JOINED], 0);
    for buffer in buffers {
        let Some(room) = joined.get_mut(length..length + buffer.len()) else {
            return socket.send_vectored_with_flags(buffers, libc::MSG_NOSIGNAL);
        };
        length += room.write_copy_of_slice(buffer).len();
    }
    // SAFETY: the loop has initialised `length` bytes.
    send(socket.as_fd(), unsafe { joined[..length].assume_init_ref() })
}

/// Receives a message, and gives its length and sender.
#[inline]
pub fn recv_from(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<(usize, SockAddr)> {
    let (fd, start) = (socket.as_raw_fd() as usize, buffer.as_mut_ptr().expose_provenance());
    // SAFETY: the kernel writes within the two lengths, and sets the address's length to what it wrote.
    unsafe {
        SockAddr::try_init(|sender, length| {
            let (sender, length) = (sender.expose_provenance(), length.expose_provenance());
            syscall6(Sysno::recvfrom, fd, start, buffer.len(), 0, sender, length)
                .map_err(|errno| io::Error::from_raw_os_error(errno.into_raw()))
        })
    }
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

/// Reads the accept queue of a TCP listener.
pub fn accept_queue(listener: BorrowedFd<'_>) -> io::Result<AcceptQueue> {
    // SAFETY: the structure is only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    let (fd, out) = (listener.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `size` bytes.
    check(unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, out, &mut size) })?;
    // For a listener the kernel reuses these two fields.
    Ok(AcceptQueue { depth: info.tcpi_unacked.into(), limit: info.tcpi_sacked.into() })
}
