//! The connection that hyper reads and writes, in the clear or through TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use hyper::rt::{Read, ReadBufCursor, Write};

use super::rt::receive;
#[cfg(feature = "tls")]
use crate::net::tls::Session;
use crate::net::{Stream, Transport, forward_writes};

/// The part of a connection that the server keeps, while hyper or an upgrade's handler owns the
/// rest.
#[derive(Debug)]
pub struct SocketState<T: Transport> {
    pub stream: Stream<T>,
    /// Each read sets this. `HeadTimer` clears it, to learn when the next request begins.
    pub has_read: AtomicBool,
}

/// A connection as hyper reads and writes it.
#[derive(Debug)]
pub struct HttpStream<T: Transport> {
    pub(super) socket: Arc<SocketState<T>>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Session>,
    /// This is declared after `socket`, so that the task that it wakes finds that reference
    /// dropped.
    wake_on_drop: Option<WakeOnDrop>,
}

#[derive(Debug)]
struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

/// Returns early with the TLS session's result, if the connection has a session.
macro_rules! through_tls {
    ($io:ident.$method:ident($($argument:expr),*)) => {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut $io.tls {
            return tls.$method(&$io.socket.stream, $($argument),*);
        }
    };
}

impl<T: Transport> HttpStream<T> {
    pub(super) fn new(stream: Stream<T>) -> Self {
        Self {
            socket: Arc::new(SocketState { stream, has_read: AtomicBool::new(false) }),
            #[cfg(feature = "tls")]
            tls: None,
            wake_on_drop: None,
        }
    }

    /// Shares the socket with the calling task, which is woken when this stream is dropped.
    pub(super) fn share_socket(&mut self, cx: &Context<'_>) -> Arc<SocketState<T>> {
        self.wake_on_drop = Some(WakeOnDrop(cx.waker().clone()));
        self.socket.clone()
    }

    /// Whether the TLS handshake chose HTTP/2.
    #[cfg(feature = "tls")]
    pub(super) fn chose_http2(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.get_ref().alpn_protocol() == Some(b"h2"))
    }

    #[inline]
    #[allow(unused_mut, reason = "only TLS writes through the cursor here")]
    fn poll_receive(
        &mut self,
        cx: &Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<usize>> {
        through_tls!(self.poll_read(cx, cursor.remaining(), |bytes| cursor.put_slice(bytes)));
        receive(&self.socket.stream, cx, cursor)
    }

    #[inline]
    fn poll_write(&mut self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    #[inline]
    fn poll_write_vectored(
        &mut self,
        cx: &Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        through_tls!(self.poll_write(cx, buffers));
        self.socket.stream.poll_write_vectored(cx, buffers)
    }

    #[inline]
    fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        through_tls!(self.poll_flush(cx));
        self.socket.stream.poll_flush(cx)
    }

    fn poll_close(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        through_tls!(self.poll_close(cx));
        self.socket.stream.poll_close(cx)
    }
}

/// The protocols to offer in a TLS handshake, best first.
#[cfg(feature = "tls")]
pub fn protocols() -> Vec<Vec<u8>> {
    let http2 = cfg!(feature = "http2").then_some("h2");
    http2.into_iter().chain(["http/1.1"]).map(Vec::from).collect()
}

impl<T: Transport> Read for HttpStream<T> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_receive(cx, cursor)
            .map_ok(|_| self.socket.has_read.store(true, Ordering::Relaxed))
    }
}

forward_writes!(Write, poll_shutdown, is_write_vectored; for HttpStream<T>, as HttpStream<T>);
