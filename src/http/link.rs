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

/// The part of a link that a server keeps hold of while hyper, or an upgrade's handler, has the rest.
#[derive(Debug)]
pub struct Line<T: Transport> {
    pub stream: Stream<T>,
    /// Set by each read, and cleared by whoever wants to know of the next.
    pub heard: AtomicBool,
}

/// A connection as hyper reads and writes it.
#[derive(Debug)]
pub struct Link<T: Transport> {
    pub(super) line: Arc<Line<T>>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Session>,
    /// Declared after `line`, so that the task it wakes finds that reference gone.
    keeper: Option<WakeOnDrop>,
}

#[derive(Debug)]
struct WakeOnDrop(Waker);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

/// Returns the TLS session's answer, if the link has one.
macro_rules! through_tls {
    ($link:ident.$method:ident($($argument:expr),*)) => {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut $link.tls {
            return tls.$method(&$link.line.stream, $($argument),*);
        }
    };
}

impl<T: Transport> Link<T> {
    pub(super) fn new(stream: Stream<T>) -> Self {
        Self {
            line: Arc::new(Line { stream, heard: AtomicBool::new(false) }),
            #[cfg(feature = "tls")]
            tls: None,
            keeper: None,
        }
    }

    /// Shares the line with the calling task, which is woken when the link is dropped.
    pub(super) fn keep(&mut self, cx: &Context<'_>) -> Arc<Line<T>> {
        self.keeper = Some(WakeOnDrop(cx.waker().clone()));
        self.line.clone()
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
        receive(&self.line.stream, cx, cursor)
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
        self.line.stream.poll_write_vectored(cx, buffers)
    }

    #[inline]
    fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        through_tls!(self.poll_flush(cx));
        self.line.stream.poll_flush(cx)
    }

    fn poll_close(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        through_tls!(self.poll_close(cx));
        self.line.stream.poll_close(cx)
    }
}

/// The protocols to offer in a TLS handshake, best first.
#[cfg(feature = "tls")]
pub fn protocols() -> Vec<Vec<u8>> {
    let http2 = cfg!(feature = "http2").then_some("h2");
    http2.into_iter().chain(["http/1.1"]).map(Vec::from).collect()
}

impl<T: Transport> Read for Link<T> {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_receive(cx, cursor).map_ok(|_| self.line.heard.store(true, Ordering::Relaxed))
    }
}

forward_writes!(Write, poll_shutdown, is_write_vectored; for Link<T>, as Link<T>);
