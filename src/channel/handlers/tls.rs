//! TLS through rustls.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection};

use crate::channel::buffer::Buffer;
use crate::channel::message::ENTRY_OVERHEAD;
use crate::channel::{
    Context, Error, ErrorKind, Handler, InboundHandler, IntoHandler, Message, OutboundHandler,
    Promise, Result, Timer,
};

/// The most plaintext in one record. Smaller writes are joined until a flush.
const MAX_RECORD: usize = 16 << 10;

/// Encrypts what passes it, so it belongs next to the head. It can join a live channel, as STARTTLS
/// needs. Writes wait for the handshake, whose end fires a [`TlsEstablished`] user event.
///
/// Closing sends `close_notify`. If the peer's stream ends without one it may have been cut short,
/// so later handlers get an [`ErrorKind::Io`] error of kind `UnexpectedEof`, and no `input_closed`.
///
/// ```
/// use std::sync::Arc;
/// use loopwatch::channel::{Lines, ServerBootstrap, Tls};
///
/// fn server(config: Arc<rustls::ServerConfig>) -> ServerBootstrap {
///     ServerBootstrap::new(move |pipeline| {
///         pipeline.add_last("tls", Tls::server(config.clone())?)?;
///         pipeline.add_last("lines", Lines::new())
///     })
/// }
/// ```
#[derive(Debug)]
#[must_use]
pub struct Tls {
    connection: Connection,
    handshake_timeout: Duration,
}

/// The user event that ends a TLS handshake.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsEstablished {
    /// The protocol that ALPN chose.
    pub alpn_protocol: Option<Vec<u8>>,
    /// On a server, the name that the client asked for.
    pub server_name: Option<String>,
    /// The peer's certificate and its chain, if it sent one.
    pub peer_certificates: Vec<CertificateDer<'static>>,
}

/// The state that the two directions share. No borrow of it is held while an event or an operation
/// is passed on, because that may call back into this handler.
struct TlsState {
    connection: RefCell<Connection>,
    pending: RefCell<PendingWrites>,
    established: Cell<bool>,
}

/// Writes that are not yet encrypted.
#[derive(Default)]
struct PendingWrites {
    plaintext: Buffer,
    promises: Vec<Promise>,
    /// How many bytes the channel counts as pending for these writes.
    queued_size: usize,
    /// Whether a flush was requested during the handshake, and must follow it.
    flush: bool,
    /// The closes that were requested during the handshake, and must follow it.
    closes: Vec<(CloseKind, Promise)>,
}

#[derive(Clone, Copy, PartialEq)]
enum CloseKind {
    Output,
    Channel,
}

struct Decrypt {
    state: Rc<TlsState>,
    handshake_timeout: Duration,
    timer: Option<Timer>,
    has_received: bool,
    has_ended: bool,
}

struct Encrypt(Rc<TlsState>);

impl Tls {
    /// The server's end.
    pub fn server(config: Arc<ServerConfig>) -> Result<Self> {
        Ok(Self::new(ServerConnection::new(config).map_err(Error::other)?.into()))
    }

    /// The client's end, which checks that the server is `server_name`: a host or an IP address.
    pub fn client(config: Arc<ClientConfig>, server_name: &str) -> Result<Self> {
        let name = ServerName::try_from(server_name.to_owned())
            .map_err(|_| format!("{server_name:?} is not a host name or an IP address"))?;
        Ok(Self::new(ClientConnection::new(config, name).map_err(Error::other)?.into()))
    }

    /// How long the handshake may take. The default is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    fn new(mut connection: Connection) -> Self {
        // The channel's own limit applies, and rustls is emptied after every write.
        connection.set_buffer_limit(None);
        Self { connection, handshake_timeout: Duration::from_secs(10) }
    }
}

impl IntoHandler for Tls {
    fn into_handler(self) -> Handler {
        let state = Rc::new(TlsState {
            connection: RefCell::new(self.connection),
            pending: RefCell::default(),
            established: Cell::new(false),
        });
        let decrypt = Decrypt {
            state: state.clone(),
            handshake_timeout: self.handshake_timeout,
            timer: None,
            has_received: false,
            has_ended: false,
        };
        Handler::combined(decrypt, Encrypt(state))
    }
}

impl TlsState {
    /// Passes on the records that rustls has ready. Returns whether there were any.
    fn write_records(&self, ctx: &Context<'_>, promises: Vec<Promise>) -> Result<bool> {
        let mut records = Buffer::default();
        let mut connection = self.connection.borrow_mut();
        while connection.wants_write() {
            connection.write_tls(&mut records)?;
        }
        drop(connection);
        let mut promise = Promise::NONE;
        if !promises.is_empty() {
            let sent;
            (promise, sent) = Promise::new();
            sent.listen(|result| promises.into_iter().for_each(|it| it.complete(result.clone())));
        }
        if !records.is_empty() || !promise.is_none() {
            ctx.write_with(&*records, promise);
        }
        Ok(!records.is_empty())
    }

    /// Encrypts the buffered writes, and passes the records on.
    fn encrypt_pending(&self, ctx: &Context<'_>) -> Result {
        let mut pending = self.pending.borrow_mut();
        let (plaintext, promises, queued_size) = (
            std::mem::take(&mut pending.plaintext),
            std::mem::take(&mut pending.promises),
            std::mem::take(&mut pending.queued_size),
        );
        drop(pending);
        let written = self.connection.borrow_mut().writer().write_all(&plaintext);
        // The records replace the plaintext in the count of pending bytes. The water marks are
        // checked only afterwards, so the exchange fires no writability event.
        ctx.core.forget_pending(queued_size);
        let result = written.map_err(Error::from).and_then(|()| self.write_records(ctx, promises));
        ctx.core.remove_pending(0);
        result.map(drop)
    }

    fn close(&self, ctx: &Context<'_>, kind: CloseKind, promise: Promise) -> Result {
        if ctx.is_active() {
            let mut pending = self.pending.borrow_mut();
            let needs_handshake = pending.queued_size > 0 || kind == CloseKind::Output;
            // The handshake's timeout bounds this wait.
            if !self.established.get() && needs_handshake && ctx.core.extras().cause.get().is_none()
            {
                pending.closes.push((kind, promise));
                return Ok(());
            }
            drop(pending);
            if self.established.get() {
                self.encrypt_pending(ctx)?;
                self.connection.borrow_mut().send_close_notify();
                self.write_records(ctx, Vec::new())?;
            }
        }
        match kind {
            CloseKind::Output => ctx.close_output_with(promise),
            CloseKind::Channel => ctx.close_with(promise),
        }
        Ok(())
    }

    /// Closes a broken connection, after sending the TLS alert that says why if there is one.
    fn fail(&self, ctx: &Context<'_>, error: Error) {
        let _ = self.write_records(ctx, Vec::new());
        ctx.core.set_close_cause(error.clone());
        ctx.close_with(Promise::NONE);
        ctx.fire_error(error);
    }
}

impl Decrypt {
    fn start(&mut self, ctx: &Context<'_>) -> Result {
        if ctx.is_active() && self.timer.is_none() {
            let (state, timeout) = (self.state.clone(), self.handshake_timeout);
            self.timer = Some(ctx.schedule(timeout, move |ctx| {
                let cause = format!("the TLS handshake did not finish in {timeout:?}");
                state.fail(ctx, Error::new(ErrorKind::TimedOut, cause));
                Ok(())
            }));
            self.flush_records(ctx)?;
            self.request_read(ctx);
        }
        Ok(())
    }

    fn flush_records(&self, ctx: &Context<'_>) -> Result {
        if self.state.write_records(ctx, Vec::new())? {
            ctx.flush();
        }
        Ok(())
    }

    fn request_read(&self, ctx: &Context<'_>) {
        if !ctx.options().is_auto_read() {
            ctx.read();
        }
    }

    /// Returns whether the peer has sent `close_notify`.
    fn decrypt(&self, mut records: &[u8], plaintext: &mut Buffer) -> Result<bool> {
        let mut connection = self.state.connection.borrow_mut();
        while !records.is_empty() {
            connection.read_tls(&mut records)?;
            let state = connection.process_new_packets();
            let state = state.map_err(|error| Error::new(ErrorKind::Corrupt, error))?;
            while let Ok(chunk @ [_, ..]) = connection.reader().into_first_chunk() {
                plaintext.extend(chunk);
                let taken = chunk.len();
                connection.reader().consume(taken);
            }
            if state.peer_has_closed() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn finish_handshake(&self, ctx: &Context<'_>) -> Result {
        let (state, connection) = (&self.state, self.state.connection.borrow());
        if connection.is_handshaking() || state.established.replace(true) {
            return Ok(());
        }
        let established = TlsEstablished {
            alpn_protocol: connection.alpn_protocol().map(Vec::from),
            server_name: match &*connection {
                Connection::Server(server) => server.server_name().map(String::from),
                Connection::Client(_) => None,
            },
            peer_certificates: connection.peer_certificates().unwrap_or_default().to_vec(),
        };
        drop(connection);
        self.timer.as_ref().map(Timer::cancel);
        if std::mem::take(&mut state.pending.borrow_mut().flush) {
            state.encrypt_pending(ctx)?;
            ctx.flush();
        }
        ctx.fire_user_event(Message::lend(&mut Some(established)));
        let closes = std::mem::take(&mut state.pending.borrow_mut().closes);
        closes.into_iter().try_for_each(|(kind, promise)| state.close(ctx, kind, promise))
    }
}

impl InboundHandler for Decrypt {
    fn added(&mut self, ctx: &Context<'_>) -> Result {
        self.start(ctx)
    }

    fn active(&mut self, ctx: &Context<'_>) -> Result {
        self.start(ctx)?;
        ctx.fire_active();
        Ok(())
    }

    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        if self.has_ended {
            return Ok(());
        }
        let (records, mut plaintext) = (message.bytes()?, Buffer::default());
        self.has_received = true;
        let outcome = self.decrypt(records, &mut plaintext);
        if outcome.is_ok() {
            self.flush_records(ctx)?;
        }
        self.finish_handshake(ctx)?;
        if plaintext.is_empty() {
            self.request_read(ctx);
        } else if ctx.is_active() {
            ctx.fire_read(&*plaintext);
        }
        self.has_ended = !matches!(outcome, Ok(false));
        match outcome {
            Ok(false) => {}
            Ok(true) => {
                ctx.fire_read_complete();
                ctx.core.end_input(&ctx.node.links);
            }
            Err(error) => self.state.fail(ctx, error),
        }
        Ok(())
    }

    fn input_closed(&mut self, ctx: &Context<'_>) -> Result {
        match (self.has_received, self.state.established.get()) {
            // The peer sent nothing and no write waits, as with a port check, so this is no error.
            (false, _) if self.state.pending.borrow().queued_size == 0 => {
                ctx.close_with(Promise::NONE);
            }
            (_, established) => {
                let when =
                    if established { "without close_notify" } else { "during the handshake" };
                let cause = format!("the peer ended its TLS stream {when}");
                let error = std::io::Error::new(std::io::ErrorKind::UnexpectedEof, cause);
                if established {
                    super::decoder::fail_and_close(ctx, error.into());
                } else {
                    self.state.fail(ctx, error.into());
                }
            }
        }
        Ok(())
    }
}

impl OutboundHandler for Encrypt {
    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        let bytes = message.bytes()?;
        if let Err(error) = ctx.core.admit_write() {
            promise.fail(error);
            return Ok(());
        }
        let mut pending = self.0.pending.borrow_mut();
        if !pending.closes.is_empty() {
            return Err(Error::closed());
        }
        let mut queued_size = bytes.len();
        pending.plaintext.extend(bytes);
        if !promise.is_none() {
            pending.promises.push(promise);
            queued_size = queued_size.max(ENTRY_OVERHEAD);
        }
        pending.queued_size += queued_size;
        let is_full = pending.plaintext.len() >= MAX_RECORD;
        drop(pending);
        ctx.core.add_pending(queued_size);
        if is_full && self.0.established.get() { self.0.encrypt_pending(ctx) } else { Ok(()) }
    }

    fn flush(&mut self, ctx: &Context<'_>) -> Result {
        if !self.0.established.get() {
            self.0.pending.borrow_mut().flush = true;
        } else if self.0.pending.borrow().queued_size > 0 {
            self.0.encrypt_pending(ctx)?;
        }
        ctx.flush();
        Ok(())
    }

    fn close_output(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        self.0.close(ctx, CloseKind::Output, promise)
    }

    fn close(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        self.0.close(ctx, CloseKind::Channel, promise)
    }

    fn removed(&mut self, ctx: &Context<'_>) -> Result {
        if ctx.is_active() && self.0.established.get() {
            self.0.encrypt_pending(ctx)?;
        }
        let PendingWrites { promises, queued_size, closes, .. } = self.0.pending.take();
        ctx.core.remove_pending(queued_size);
        promises.into_iter().for_each(|promise| promise.fail(ctx.core.closed_error()));
        for (kind, promise) in closes {
            match kind {
                CloseKind::Output => ctx.close_output_with(promise),
                CloseKind::Channel => ctx.close_with(promise),
            }
        }
        Ok(())
    }
}
