//! Pings systemd's watchdog for as long as no loop hangs.

use std::ffi::OsStr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, process};

use crate::sys::thread::{self, Priority};

/// Several pings fit in one of systemd's periods, so that a late one does not get the service
/// killed.
const PINGS_PER_PERIOD: u32 = 4;

/// Pings from a thread of its own, until it is dropped.
pub struct SystemdNotifier {
    _stop: mpsc::Sender<()>,
}

impl SystemdNotifier {
    /// Returns `None` if no service manager has set a watchdog on this process.
    pub fn start(is_healthy: impl Fn() -> bool + Send + 'static) -> io::Result<Option<Self>> {
        let is_for_another_process =
            env::var("WATCHDOG_PID").is_ok_and(|pid| pid.parse() != Ok(process::id()));
        let (false, Some(path), Ok(period)) =
            (is_for_another_process, env::var_os("NOTIFY_SOCKET"), env::var("WATCHDOG_USEC"))
        else {
            return Ok(None);
        };
        let invalid = || io::Error::other(format!("WATCHDOG_USEC is {period:?}, not microseconds"));
        let period = period.parse().ok().filter(|&micros| micros > 0).ok_or_else(invalid)?;
        let pause = Duration::from_micros(period) / PINGS_PER_PERIOD;
        let (socket, manager) = (UnixDatagram::unbound()?, address(&path)?);
        socket.set_nonblocking(true)?;
        let (stop, stopped) = mpsc::channel();
        thread::spawn("systemd", Priority::Interactive, move || {
            loop {
                if is_healthy() {
                    // The manager may be busy or re-executing, and will get the next one.
                    let _ = socket.send_to_addr(b"WATCHDOG=1", &manager);
                }
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        })?;
        Ok(Some(Self { _stop: stop }))
    }
}

fn address(path: &OsStr) -> io::Result<SocketAddr> {
    match path.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(path),
    }
}
