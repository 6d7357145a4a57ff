//! Ends a process whose handler has hung, for a supervisor to restart.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use crate::record::text;
use crate::sys::foreign::RawStderr;
use crate::sys::thread::{self, Priority};
use crate::watch::{Event, Listener};

/// How long to wait for the last message. A blocked standard error must not keep the process alive.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct AbortAfter(pub Duration);

impl Listener for AbortAfter {
    fn on_stall(&self, event: &Event) {
        let stall = &event.stall;
        // Time spent starved or paused is not the handler's fault, and a restart would not cure it.
        let hung = stall.ongoing
            && stall.cause.blames_code()
            && stall.time.cpu + stall.time.blocked >= self.0.as_secs_f64();
        if !hung || stall.pool.is_some() || stall.suspected {
            return;
        }
        let limit = humantime::format_duration(self.0);
        let message = format!(
            "ERROR aborting, since a handler has hung for {limit}: {stall}\n{}",
            text::stack(stall)
        );
        let (written, is_written) = mpsc::channel();
        let _ = thread::spawn("abort", Priority::Interactive, move || {
            written.send(RawStderr.write_all(message.as_bytes()))
        });
        let _ = is_written.recv_timeout(WRITE_TIMEOUT);
        std::process::abort();
    }
}
