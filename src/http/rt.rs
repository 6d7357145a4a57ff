//! The traits through which hyper uses a runtime.

use std::io;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt::{Read, ReadBufCursor, Write};

use crate::heartbeat::HandlerName;
#[cfg(feature = "tls")]
use crate::net::TlsStream;
use crate::net::{Stream, Transport, forward_writes};
use crate::runtime::spawn_named;
use crate::runtime::time::{self, Sleep};
use crate::sys::read_buffers::recv_cursor;

/// hyper's executor. It starts tasks on the calling thread's loop, so they need not be `Send`.
#[derive(Clone, Copy, Debug)]
pub struct Executor(HandlerName);

/// hyper's timer. Without one, hyper's timeouts are silently off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timer;

impl Executor {
    /// An executor whose tasks have this name in stall reports.
    #[track_caller]
    pub fn named(name: impl Into<HandlerName>) -> Self {
        Self(name.into())
    }
}

impl Default for Executor {
    fn default() -> Self {
        Self::named("(hyper)")
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        // An HTTP/2 stream's task gets the same current tokio runtime as its connection's.
        #[cfg(feature = "axum")]
        let future = crate::http::tokio_compat::WithTokio::new(
            tokio::runtime::Handle::try_current().ok(),
            future,
        );
        spawn_named(self.0, future);
    }
}

impl hyper::rt::Sleep for Sleep {}

impl hyper::rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(time::sleep(duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(time::sleep_until(deadline))
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn hyper::rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>() {
            Some(mut ours) => ours.reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

#[inline]
pub(super) fn receive<T: Transport>(
    stream: &Stream<T>,
    cx: &Context<'_>,
    mut cursor: ReadBufCursor<'_>,
) -> Poll<io::Result<usize>> {
    stream.poll_receive(cx, cursor.remaining(), |io| recv_cursor(io.as_fd(), &mut cursor))
}

impl<T: Transport> Read for Stream<T> {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        receive(&self, cx, cursor).map_ok(drop)
    }
}

forward_writes!(Write, poll_shutdown, is_write_vectored; for Stream<T>, as Stream<T>);

#[cfg(feature = "tls")]
impl<T: Transport> Read for TlsStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_read_with(cx, cursor.remaining(), |bytes| cursor.put_slice(bytes)).map_ok(drop)
    }
}

#[cfg(feature = "tls")]
forward_writes!(Write, poll_shutdown, is_write_vectored; for TlsStream<T>, as TlsStream<T>);
