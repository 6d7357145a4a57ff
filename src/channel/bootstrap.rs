//! Creates channels: one for each connection that a server accepts, or that a client makes.

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::core::Core;
use super::driver::Driver;
use super::shutdown_group::ShutdownGroup;
use super::transport::{OtherTransport, PendingConnect, Transport};
use super::{Channel, Error, Options, Pipeline, Result};
use crate::heartbeat::HandlerName;
use crate::net::{self, Listener, Shutdown, Stream, Target};
use crate::runtime::{Handle, LoopHandle, spawn_named};

type Init = dyn Fn(&Pipeline<'_>) -> Result + Send + Sync;

/// Serves a listener's connections as channels, spread over the runtime's loops.
///
/// ```no_run
/// use loopwatch::channel::{Lines, ServerBootstrap, on_read};
/// use loopwatch::net::TcpListener;
///
/// let server = ServerBootstrap::new(|pipeline| {
///     pipeline.add_last("lines", Lines::new())?;
///     pipeline.add_last("echo", on_read(|ctx, line| Ok(ctx.write(line))))
/// });
/// loopwatch::Runtime::new()?.block_on(server.serve(TcpListener::bind("127.0.0.1:7000")?))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct ServerBootstrap {
    init: Arc<Init>,
    options: Options,
    name: HandlerName,
}

/// Makes client channels.
///
/// ```no_run
/// use loopwatch::channel::{Bootstrap, Lines, on_read};
///
/// # loopwatch::Runtime::new()?.block_on(async {
/// let client = Bootstrap::new(|pipeline| {
///     pipeline.add_last("lines", Lines::new())?;
///     pipeline.add_last("print", on_read(|_, line| Ok(println!("{}", line.text()?))))
/// });
/// let channel = client.connect("localhost:7000").await?;
/// channel.send("hello").await?;
/// channel.closed().await
/// # })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Bootstrap {
    init: Arc<Init>,
    options: Options,
    name: HandlerName,
    group: Option<Handle>,
    local: Option<SocketAddr>,
    connect_timeout: Duration,
}

impl ServerBootstrap {
    /// `init` builds each channel's pipeline, on that channel's loop, so handlers need not be
    /// `Send`. If it fails, the channel closes.
    #[track_caller]
    pub fn new(init: impl Fn(&Pipeline<'_>) -> Result + Send + Sync + 'static) -> Self {
        Self { init: Arc::new(init), options: Options::new(), name: HandlerName::here() }
    }

    /// The options that each channel starts with.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Serves a TCP or Unix listener on the loops of the runtime that awaits this. It ends only if
    /// the listener fails; dropping it stops accepting.
    pub fn serve<T: net::Transport>(
        &self,
        listener: Listener<T>,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T> {
        self.serve_until(listener, &Shutdown::new())
    }

    /// As [`Self::serve`], until `shutdown` begins. Then the listener closes, each channel gets a
    /// [`draining`](super::InboundHandler::draining) event, and this waits for them to close.
    /// Those still open at the deadline are aborted.
    pub fn serve_until<T: net::Transport>(
        &self,
        listener: Listener<T>,
        shutdown: &Shutdown,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T> {
        let Self { init, mut options, name } = self.clone();
        options.pause_when_unwritable.get_or_insert(true);
        let own_shutdown = Arc::new(shutdown.clone());
        listener.serve_guarded(name, shutdown, move |stream, peer, guard| {
            let core = Core::new(stream.into(), options);
            if let Some(&peer) = (&peer as &dyn Any).downcast_ref() {
                core.set_peer_addr(peer);
            }
            let shutdown_group = ShutdownGroup::join(&own_shutdown, &core, guard);
            // The channel gets a task of its own, because the task that brought the socket here is
            // several times larger.
            spawn_named(name, Driver::start(core, shutdown_group, &*init));
            std::future::ready(())
        })
    }
}

impl Bootstrap {
    /// `init` builds each channel's pipeline, on that channel's loop, before it connects.
    #[track_caller]
    pub fn new(init: impl Fn(&Pipeline<'_>) -> Result + Send + Sync + 'static) -> Self {
        Self {
            init: Arc::new(init),
            options: Options::new(),
            name: HandlerName::here(),
            group: None,
            local: None,
            connect_timeout: Duration::from_secs(30),
        }
    }

    /// The options that each channel starts with.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Spreads the channels over `group`, and lets any thread connect. By default a channel joins
    /// the loop that awaits the connection, which is what a proxy wants.
    pub fn group(self, group: &Handle) -> Self {
        Self { group: Some(group.clone()), ..self }
    }

    /// Binds each channel to this local address before it connects.
    pub fn bind(self, local: SocketAddr) -> Self {
        Self { local: Some(local), ..self }
    }

    /// How long connecting may take. The default is 30 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Makes a channel and connects it. If this is dropped first, the channel closes.
    ///
    /// A host name is looked up off the loop, and each of its addresses is tried in turn with a
    /// channel of its own.
    pub fn connect<T: Into<Target>>(
        &self,
        target: T,
    ) -> impl Future<Output = Result<Channel>> + Send + use<T> {
        let (this, addresses) = (self.clone(), net::lookup_host(target));
        async move {
            let mut result = Err(Error::closed());
            for address in addresses.await? {
                result = this.connect_to(address).await;
                if result.is_ok() {
                    break;
                }
            }
            result
        }
    }

    async fn connect_to(&self, address: SocketAddr) -> Result<Channel> {
        let channel = AbortOnDrop(Some(self.register().await?));
        if let Some(local) = self.local {
            channel.get().bind(local).await?;
        }
        channel.get().connect(address).await?;
        Ok(channel.into_inner())
    }

    /// Makes a channel that is not yet connected.
    pub async fn register(&self) -> Result<Channel> {
        let timeout = self.connect_timeout;
        self.start(move || {
            Transport::Other(Box::new(OtherTransport::Unconnected(PendingConnect::new(timeout))))
        })
        .await
    }

    /// Makes a channel of a TCP or Unix connection that already exists.
    pub async fn adopt<T: net::Transport>(&self, stream: Stream<T>) -> Result<Channel> {
        self.start(|| stream.into()).await
    }

    async fn start(&self, make: impl FnOnce() -> Transport + Send + 'static) -> Result<Channel> {
        let event_loop = self.group.as_ref().map(|group| group.next_loop().clone());
        let event_loop = event_loop.or_else(LoopHandle::current).ok_or(
            "a channel needs a loop: await this on a loopwatch loop, or give the bootstrap a `group`",
        )?;
        let Self { init, options, name, .. } = self.clone();
        let started = event_loop.spawn_with(name, move || {
            let core = Core::new(make(), options);
            if let Transport::Tcp(stream) = &*core.transport.borrow() {
                stream.peer_addr().into_iter().for_each(|peer| core.set_peer_addr(peer));
            }
            let driver = Driver::start(core.clone(), None, &*init);
            let channel = AbortOnDrop(Some(Channel::new(&core)));
            spawn_named(name, driver);
            std::future::ready(core.extras().cause.get().cloned().map_or(Ok(channel), Err))
        });
        Ok(started.await.map_err(Error::other)??.into_inner())
    }
}

/// Aborts a new channel if the future that was to return it is dropped first.
struct AbortOnDrop(Option<Channel>);

impl AbortOnDrop {
    fn get(&self) -> &Channel {
        self.0.as_ref().expect("only `into_inner` takes the channel")
    }

    fn into_inner(mut self) -> Channel {
        self.0.take().expect("only `into_inner` takes the channel")
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Channel::abort);
    }
}

impl fmt::Debug for ServerBootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBootstrap").field("options", &self.options).finish_non_exhaustive()
    }
}

impl fmt::Debug for Bootstrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bootstrap").field("options", &self.options).finish_non_exhaustive()
    }
}
