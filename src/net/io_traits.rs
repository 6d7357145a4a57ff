//! Other libraries' I/O traits on our streams.

/// Implements a library's write trait by calling a type's own `poll_write`, `poll_write_vectored`,
/// `poll_flush` and `poll_close`. The traits differ only in the name of the last method, and in
/// whether they have `is_write_vectored`.
macro_rules! forward_writes {
    ($trait:path, $close:ident $(, $is_vectored:ident)?; for $type:ty, as $own:ty) => {
        impl<T: $crate::net::Transport> $trait for $type {
            #[inline]
            fn poll_write(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                bytes: &[u8],
            ) -> std::task::Poll<std::io::Result<usize>> {
                <$own>::poll_write(self.get_mut(), cx, bytes)
            }

            #[inline]
            fn poll_write_vectored(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
                buffers: &[std::io::IoSlice<'_>],
            ) -> std::task::Poll<std::io::Result<usize>> {
                <$own>::poll_write_vectored(self.get_mut(), cx, buffers)
            }

            #[inline]
            fn poll_flush(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                <$own>::poll_flush(self.get_mut(), cx)
            }

            fn $close(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<std::io::Result<()>> {
                <$own>::poll_close(self.get_mut(), cx)
            }

            $(fn $is_vectored(&self) -> bool {
                true
            })?
        }
    };
}

pub(crate) use forward_writes;

#[cfg(feature = "futures-io")]
mod futures {
    use std::io;
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use futures_io::{AsyncRead, AsyncWrite};

    #[cfg(feature = "tls")]
    use crate::net::TlsStream;
    use crate::net::{Stream, Transport};

    macro_rules! implement {
        ($type:ty, as $own:ty) => {
            impl<T: Transport> AsyncRead for $type {
                #[inline]
                fn poll_read(
                    self: Pin<&mut Self>,
                    cx: &mut Context<'_>,
                    buffer: &mut [u8],
                ) -> Poll<io::Result<usize>> {
                    <$own>::poll_read(self.get_mut(), cx, buffer)
                }
            }

            forward_writes!(AsyncWrite, poll_close; for $type, as $own);
        };
    }

    implement!(Stream<T>, as Stream<T>);
    implement!(&Stream<T>, as Stream<T>);
    #[cfg(feature = "tls")]
    implement!(TlsStream<T>, as TlsStream<T>);
}

#[cfg(feature = "tokio-io")]
mod tokio {
    use std::io;
    use std::os::fd::AsFd;
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    #[cfg(feature = "tls")]
    use crate::net::TlsStream;
    use crate::net::{Stream, Transport};
    use crate::sys::read_buffers::recv_read_buf;

    macro_rules! implement {
        ($type:ty, as $own:ty, |$this:ident, $cx:ident, $buffer:ident| $read:expr) => {
            impl<T: Transport> AsyncRead for $type {
                #[inline]
                fn poll_read(
                    self: Pin<&mut Self>,
                    $cx: &mut Context<'_>,
                    $buffer: &mut ReadBuf<'_>,
                ) -> Poll<io::Result<()>> {
                    let $this = self.get_mut();
                    $read.map_ok(drop)
                }
            }

            forward_writes!(AsyncWrite, poll_shutdown, is_write_vectored; for $type, as $own);
        };
    }

    #[inline]
    fn receive<T: Transport>(
        stream: &Stream<T>,
        cx: &Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        stream.poll_receive(cx, buffer.remaining(), |socket| recv_read_buf(socket.as_fd(), buffer))
    }

    implement!(Stream<T>, as Stream<T>, |stream, cx, buffer| receive(stream, cx, buffer));
    implement!(&Stream<T>, as Stream<T>, |stream, cx, buffer| receive(stream, cx, buffer));
    #[cfg(feature = "tls")]
    implement!(TlsStream<T>, as TlsStream<T>, |stream, cx, buffer| {
        stream.poll_read_with(cx, buffer.remaining(), |bytes| buffer.put_slice(bytes))
    });
}
