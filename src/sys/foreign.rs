//! Descriptors that other code owns, used by number alone. If one is closed meanwhile, the call
//! fails; none of them is changed or closed here.

use std::io;

use rustix::fs::{AtFlags, FileType, StatxFlags};
use socket2::{SockAddr, SockAddrStorage};

use super::check;

type NameCall = unsafe extern "C" fn(i32, *mut libc::sockaddr, *mut libc::socklen_t) -> i32;

fn name(fd: i32, call: NameCall) -> Option<SockAddr> {
    // SAFETY: the call writes at most `length` bytes of an address, and updates `length`.
    let named =
        unsafe { SockAddr::try_init(|storage, length| check(call(fd, storage.cast(), length))) };
    named.ok().map(|(_, address)| address)
}

pub fn peer_address(fd: i32) -> Option<SockAddr> {
    name(fd, libc::getpeername)
}

pub fn local_address(fd: i32) -> Option<SockAddr> {
    name(fd, libc::getsockname)
}

/// The socket address in these bytes, which other code has given to a system call.
pub fn parse_address(bytes: &[u8]) -> Option<SockAddr> {
    // `socket2` trusts the length to fit the family's own structure, and this one is the longest.
    let bytes = &bytes[..bytes.len().min(size_of::<libc::sockaddr_un>())];
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the bytes fit the storage, and any bytes are a valid address of some family.
    (bytes.len() > size_of::<libc::sa_family_t>()).then(|| unsafe {
        std::ptr::copy_nonoverlapping(bytes.as_ptr(), (&raw mut storage).cast(), bytes.len());
        SockAddr::new(storage, bytes.len() as libc::socklen_t)
    })
}

/// Whether `fd` is a pipe. This waits neither for a file system, as `fstat` may, nor for the pipe's
/// lock, which `F_GETPIPE_SZ` takes and a blocked `splice` holds.
pub fn is_pipe(fd: i32) -> bool {
    let path = format!("/proc/self/fd/{fd}");
    rustix::fs::statx(rustix::fs::CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE)
        .is_ok_and(|it| FileType::from_raw_mode(it.stx_mode.into()) == FileType::Fifo)
}

/// Standard error without std's lock, which a stalled handler may hold.
pub struct RawStderr;

impl RawStderr {
    /// Whether a short write would return at once, if only with an error.
    pub fn has_room() -> bool {
        let mut entry = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
        // SAFETY: `entry` is valid for the write, and the call does not wait.
        unsafe { libc::poll(&mut entry, 1, 0) != 0 }
    }
}

impl io::Write for RawStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn any_number_may_be_asked_what_it_is() {
        let (socket, pipe) =
            (std::net::UdpSocket::bind("127.0.0.1:0").unwrap(), io::pipe().unwrap());
        let (socket_fd, address) = (socket.as_raw_fd(), socket.local_addr().unwrap());
        assert_eq!(
            (local_address(socket_fd), peer_address(socket_fd)),
            (Some(address.into()), None)
        );
        assert!(is_pipe(pipe.0.as_raw_fd()) && !is_pipe(socket_fd));
        assert!(!is_pipe(-1) && local_address(-1).is_none() && parse_address(&[]).is_none());
        assert_eq!(RawStderr.write(b"").unwrap(), 0);
    }
}
