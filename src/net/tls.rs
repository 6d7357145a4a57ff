//! TLS over a stream, through rustls.

use std::future::poll_fn;
use std::io::{self, BufRead, IoSlice, Read, Write};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use super::{Stream, Tcp, Transport};

/// A TLS connection, as client or server.
///
/// ```no_run
/// # async fn call(config: std::sync::Arc<rustls::ClientConfig>) -> std::io::Result<()> {
/// use loopwatch::net::{TcpStream, TlsStream};
///
/// let stream = TcpStream::connect("localhost:8443").await?;
/// let mut stream = TlsStream::connect(stream, config, "localhost").await?;
/// stream.write_all(b"hello\n").await?;
/// stream.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct TlsStream<T: Transport = Tcp> {
    stream: Stream<T>,
    session: Session,
}

/// The TLS state of a connection, apart from its socket.
#[derive(Debug)]
pub(crate) struct Session(Box<Connection>);

/// Gives a stream the blocking I/O traits that rustls wants. `Pending` becomes `WouldBlock`.
struct BlockingIo<'a, 'b, T: Transport>(&'a Stream<T>, &'a Context<'b>);

impl<T: Transport> TlsStream<T> {
    /// Makes the server's side of the handshake. Bound it with a [`timeout`](crate::time::timeout).
    pub async fn accept(stream: Stream<T>, config: Arc<ServerConfig>) -> io::Result<Self> {
        Self::handshake(stream, Session::server(config)?).await
    }

    /// Makes the client's side of the handshake, with a server whose certificate must name `host`.
    pub async fn connect(
        stream: Stream<T>,
        config: Arc<ClientConfig>,
        host: &str,
    ) -> io::Result<Self> {
        Self::handshake(stream, Session::client(config, host)?).await
    }

    async fn handshake(stream: Stream<T>, mut session: Session) -> io::Result<Self> {
        poll_fn(|cx| session.poll_handshake(&stream, cx)).await?;
        Ok(Self { stream, session })
    }

    /// The socket underneath.
    pub fn get_ref(&self) -> &Stream<T> {
        &self.stream
    }

    /// What the handshake settled: the protocol, the peer's certificates and so on.
    pub fn session(&self) -> &Connection {
        self.session.get_ref()
    }

    /// Reads some bytes. Zero means that the peer closed properly, and `UnexpectedEof` that the
    /// connection ended without that, so that data may be missing.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|cx| self.poll_read(cx, buffer)).await
    }

    /// Writes all of `bytes`, and waits until the kernel has them.
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|cx| self.poll_write(cx, bytes)).await?..];
        }
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Tells the peer that no more will be sent. Reading goes on.
    pub async fn close(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_close(cx)).await
    }

    pub(crate) fn poll_read(
        &mut self,
        cx: &Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let room = buffer.len();
        self.poll_read_with(cx, room, |bytes| buffer[..bytes.len()].copy_from_slice(bytes))
    }

    pub(crate) fn poll_read_with(
        &mut self,
        cx: &Context<'_>,
        room: usize,
        put: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        self.session.poll_read(&self.stream, cx, room, put)
    }

    pub(crate) fn poll_write(&mut self, cx: &Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    pub(crate) fn poll_write_vectored(
        &mut self,
        cx: &Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.session.poll_write(&self.stream, cx, buffers)
    }

    pub(crate) fn poll_flush(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.session.poll_flush(&self.stream, cx)
    }

    pub(crate) fn poll_close(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.session.poll_close(&self.stream, cx)
    }
}

impl Session {
    pub fn server(config: Arc<ServerConfig>) -> io::Result<Self> {
        Ok(Self(Box::new(ServerConnection::new(config).map_err(io::Error::other)?.into())))
    }

    pub fn client(config: Arc<ClientConfig>, host: &str) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            let message = format!("{host:?} is neither a DNS name nor an IP address");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })?;
        Ok(Self(Box::new(ClientConnection::new(config, name).map_err(io::Error::other)?.into())))
    }

    pub fn get_ref(&self) -> &Connection {
        &self.0
    }

    pub fn poll_handshake<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.poll_flush(stream, cx))?;
            if !self.0.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if ready!(self.poll_decrypt(stream, cx))? == 0 {
                let message = "the peer closed the connection during the TLS handshake";
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::UnexpectedEof, message)));
            }
        }
    }

    /// Waits until `count` bytes can be read, or the connection has ended.
    pub fn poll_buffered<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
        count: usize,
    ) -> Poll<io::Result<()>> {
        while self
            .0
            .process_new_packets()
            .is_ok_and(|state| state.plaintext_bytes_to_read() < count)
            && ready!(self.poll_decrypt(stream, cx))? > 0
        {}
        Poll::Ready(Ok(()))
    }

    /// Gives `put` at most `room` bytes, and returns how many.
    pub fn poll_read<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
        room: usize,
        put: impl FnOnce(&[u8]),
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut reader = self.0.reader();
            if let Poll::Ready(chunk) = from_blocking(reader.fill_buf())? {
                let count = chunk.len().min(room);
                put(&chunk[..count]);
                reader.consume(count);
                return Poll::Ready(Ok(count));
            }
            ready!(self.poll_decrypt(stream, cx))?;
        }
    }

    /// Encrypts and sends some bytes. Up to 64 KiB may stay in rustls's buffer until it is flushed.
    pub fn poll_write<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            let accepted = self.0.writer().write_vectored(buffers)?;
            let was_full = accepted == 0 && self.0.wants_write();
            let flushed = self.poll_flush(stream, cx)?;
            if !was_full {
                return Poll::Ready(Ok(accepted));
            }
            ready!(flushed);
        }
    }

    pub fn poll_flush<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.0.wants_write() {
            ready!(from_blocking(self.0.write_tls(&mut BlockingIo(stream, cx))))?;
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_close<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
    ) -> Poll<io::Result<()>> {
        // rustls queues the alert once, however often it is asked.
        self.0.send_close_notify();
        ready!(self.poll_flush(stream, cx))?;
        stream.poll_close(cx)
    }

    /// Reads from the socket once, and decrypts. Zero means that nothing more will come.
    fn poll_decrypt<T: Transport>(
        &mut self,
        stream: &Stream<T>,
        cx: &Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let count = ready!(from_blocking(self.0.read_tls(&mut BlockingIo(stream, cx))))?;
        if let Err(error) = self.0.process_new_packets() {
            // The alert tells the peer why, if there is room for it.
            let _ = self.poll_flush(stream, cx);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, error)));
        }
        Poll::Ready(Ok(count))
    }
}

fn from_blocking<R>(result: io::Result<R>) -> Poll<io::Result<R>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

fn to_blocking<R>(poll: Poll<io::Result<R>>) -> io::Result<R> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

impl<T: Transport> Read for BlockingIo<'_, '_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        to_blocking(self.0.poll_read(self.1, buffer))
    }
}

impl<T: Transport> Write for BlockingIo<'_, '_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        to_blocking(self.0.poll_write(self.1, bytes))
    }

    fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        to_blocking(self.0.poll_write_vectored(self.1, buffers))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
