//! What `socket2` lacks: cheap transfers, reads into uninitialised memory, and a listener's queue.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use socket2::{SockAddr, Socket};
use syscalls::Sysno;

use super::check;

/// Bytes in several buffers, up to which copying them together costs less than `sendmsg` does.
const MAX_JOINED: usize = 1024;

/// `recvfrom` or `sendto`. glibc's wrappers are cancellation points, which in a threaded process
/// cost two atomic instructions a call.
///
/// # Safety
/// The buffer and the address are valid for what the call does with them.
#[inline(always)]
unsafe fn transfer(
    call: Sysno,
    socket: BorrowedFd<'_>,
    (start, length): (*const u8, usize),
    flags: libc::c_int,
    address: [usize; 2],
) -> io::Result<usize> {
    let (fd, start) = (socket.as_raw_fd() as usize, start.expose_provenance());
    // SAFETY: the caller's promise.
    unsafe { syscalls::syscall6(call, fd, start, length, flags as usize, address[0], address[1]) }
        .map_err(|errno| io::Error::from_raw_os_error(errno.into_raw()))
}

/// Receives into `buffer`, and returns how many bytes at its start are now initialised.
#[inline(always)]
fn recv(socket: BorrowedFd<'_>, buffer: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
    // SAFETY: the kernel writes at most `buffer.len()` bytes.
    unsafe {
        transfer(Sysno::recvfrom, socket, (buffer.as_mut_ptr().cast(), buffer.len()), 0, [0; 2])
    }
}

/// Receives into `buffer`. With `MSG_PEEK` among the flags, the bytes stay where they are.
#[inline(always)]
pub fn recv_slice(socket: BorrowedFd<'_>, buffer: &mut [u8], flags: i32) -> io::Result<usize> {
    // SAFETY: the kernel writes at most `buffer.len()` bytes.
    unsafe { transfer(Sysno::recvfrom, socket, (buffer.as_mut_ptr(), buffer.len()), flags, [0; 2]) }
}

/// Receives up to `most` bytes onto the end of `bytes`, which must have room for them.
pub fn recv_onto(socket: BorrowedFd<'_>, bytes: &mut Vec<u8>, most: usize) -> io::Result<usize> {
    let count = recv(socket, &mut bytes.spare_capacity_mut()[..most])?;
    // SAFETY: the kernel has initialised `count` bytes, which is at most `most`.
    unsafe { bytes.set_len(bytes.len() + count) };
    Ok(count)
}

/// Sends to `peer`, or on a connected socket. It raises no `SIGPIPE`.
#[inline(always)]
pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], peer: Option<&SockAddr>) -> io::Result<usize> {
    let peer = peer.map_or([0; 2], |it| [it.as_ptr().expose_provenance(), it.len() as usize]);
    // SAFETY: the kernel only reads, within the two lengths.
    unsafe {
        transfer(Sysno::sendto, socket, (bytes.as_ptr(), bytes.len()), libc::MSG_NOSIGNAL, peer)
    }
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
    send(socket.as_fd(), unsafe { joined[..length].assume_init_ref() }, None)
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

/// Receives a message, and gives its length and sender.
#[inline]
pub fn recv_from(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<(usize, SockAddr)> {
    let buffer = (buffer.as_mut_ptr().cast_const(), buffer.len());
    // SAFETY: the kernel writes within the two lengths, and sets the address's length to what it wrote.
    unsafe {
        SockAddr::try_init(|storage, length| {
            let sender = [storage.expose_provenance(), length.expose_provenance()];
            transfer(Sysno::recvfrom, socket, buffer, 0, sender)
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
