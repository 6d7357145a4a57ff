//! Handlers that record what they see, and a server on loopback.

#[path = "../shared/mod.rs"]
mod shared;

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use loopwatch::Runtime;
use loopwatch::channel::*;
use loopwatch::net::{Shutdown, TcpListener};
use parking_lot::Mutex;
pub use shared::*;

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn push(&self, entry: impl Into<String>) {
        self.0.lock().push(entry.into());
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    /// Takes everything, and returns the entries that contain `part`.
    pub fn take_with(&self, part: &str) -> Vec<String> {
        self.take().into_iter().filter(|entry| entry.contains(part)).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, part: &str) {
        wait_until(part, || self.0.lock().iter().any(|entry| entry.contains(part)));
    }

    /// Logs each inbound event as `name.hook`, and passes it on.
    pub fn inbound(&self) -> In {
        In(self.clone())
    }

    pub fn outbound(&self) -> Out {
        Out(self.clone())
    }

    /// Takes errors, and logs their kinds.
    pub fn errors(&self) -> Errors {
        Errors(self.clone())
    }

    pub fn note(&self, ctx: &Context<'_>, hook: &str) {
        self.push(format!("{}.{hook}", ctx.name()));
    }
}

pub struct In(Log);
pub struct Out(Log);
pub struct Errors(Log);

macro_rules! logged {
    ($($hook:ident $($fire:ident)?),*) => {$(
        fn $hook(&mut self, ctx: &Context<'_>) -> Result {
            self.0.note(ctx, stringify!($hook));
            $(ctx.$fire();)?
            Ok(())
        }
    )*};
}

impl InboundHandler for In {
    logged!(added, removed, registered fire_registered, active fire_active,
        read_complete fire_read_complete, input_closed fire_input_closed, draining fire_draining,
        inactive fire_inactive, unregistered fire_unregistered);

    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        self.0.note(ctx, &format!("read {}", message.text()?));
        ctx.fire_read(message);
        Ok(())
    }

    fn writability_changed(&mut self, ctx: &Context<'_>, writable: bool) -> Result {
        self.0.note(ctx, &format!("writable {writable}"));
        ctx.fire_writability_changed(writable);
        Ok(())
    }

    fn user_event(&mut self, ctx: &Context<'_>, event: Message<'_>) -> Result {
        match event.get::<Idle>() {
            Some(idle) => self.0.note(ctx, &format!("idle {:?} {}", idle.kind, idle.first)),
            None => self.0.note(ctx, &format!("user {event:?}")),
        }
        ctx.fire_user_event(event);
        Ok(())
    }
}

macro_rules! logged_operations {
    ($($hook:ident $with:ident $($address:ident)?),*) => {$(
        fn $hook(&mut self, ctx: &Context<'_>, $($address: SocketAddr,)? promise: Promise) -> Result {
            self.0.note(ctx, stringify!($hook));
            ctx.$with($($address,)? promise);
            Ok(())
        }
    )*};
}

impl OutboundHandler for Out {
    logged!(flush flush, request_read read);
    logged_operations!(bind bind_with address, connect connect_with address, close close_with,
        disconnect disconnect_with, deregister deregister_with, close_output close_output_with);

    fn write(&mut self, ctx: &Context<'_>, message: Message<'_>, promise: Promise) -> Result {
        self.0.note(ctx, &format!("write {}", message.text()?));
        ctx.write_with(message, promise);
        Ok(())
    }
}

impl InboundHandler for Errors {
    fn error(&mut self, _: &Context<'_>, error: Error) -> Result {
        self.0.push(format!("{:?}", error.kind()));
        Ok(())
    }
}

pub fn echo() -> impl InboundHandler {
    on_read(|ctx, message| {
        ctx.write(message);
        Ok(())
    })
}

pub fn line_echo(pipeline: &Pipeline<'_>) -> Result {
    pipeline.add_last("lines", Lines::new())?;
    pipeline.add_last("echo", echo())
}

/// A channel with one handler.
pub fn only<S>(handler: impl IntoHandler<S>) -> EmbeddedChannel {
    EmbeddedChannel::new(|pipeline| pipeline.add_last("only", handler)).unwrap()
}

pub fn frames(channel: &mut EmbeddedChannel) -> Vec<Vec<u8>> {
    std::iter::from_fn(|| channel.read_inbound()).map(|it| it.bytes().unwrap().to_vec()).collect()
}

pub fn texts(channel: &mut EmbeddedChannel) -> Vec<String> {
    frames(channel).into_iter().map(|frame| String::from_utf8(frame).unwrap()).collect()
}

/// The kind of error that an operation has ended with.
#[track_caller]
pub fn failure(completion: &Completion) -> ErrorKind {
    completion.result().expect("it has ended").expect_err("it has failed").kind()
}

pub fn succeeded(completion: &Completion) -> bool {
    matches!(completion.result(), Some(Ok(())))
}

/// Gives `stream` to the channel in pieces of random sizes.
pub fn feed(channel: &mut EmbeddedChannel, random: &mut fastrand::Rng, mut stream: &[u8]) {
    let most = random.choice([1, 3, 16, 300, 10_000]).unwrap();
    while let Some(piece @ [_, ..]) = stream.split_off(..random.usize(1..=most).min(stream.len())) {
        channel.write_inbound(piece).unwrap();
    }
}

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Waits for an operation, off any loop.
#[track_caller]
pub fn wait(completion: Completion) -> Result {
    wait_until("an operation", || completion.is_done());
    completion.result().unwrap()
}

pub fn runtime() -> Runtime {
    Runtime::builder().loops(1).log(false).build().unwrap()
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// One loop on a thread of its own.
pub struct Server {
    pub address: SocketAddr,
    pub shutdown: Shutdown,
    channels: std::sync::mpsc::Receiver<Channel>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(init: impl Fn(&Pipeline<'_>) -> Result + Send + Sync + 'static) -> Self {
        Self::with_options(Options::new(), init)
    }

    pub fn with_options(
        options: Options,
        init: impl Fn(&Pipeline<'_>) -> Result + Send + Sync + 'static,
    ) -> Self {
        let (accepted, channels) = std::sync::mpsc::channel();
        let bootstrap = ServerBootstrap::new(move |pipeline| {
            let _ = accepted.send(pipeline.channel());
            init(pipeline)
        });
        let (listener, shutdown) = (TcpListener::bind("127.0.0.1:0").unwrap(), Shutdown::new());
        let address = listener.local_addr().unwrap();
        let serving = bootstrap.options(options).serve_until(listener, &shutdown);
        let thread = std::thread::spawn(|| runtime().block_on(serving).unwrap());
        Self { address, shutdown, channels, thread: Some(thread) }
    }

    /// Both ends of a new connection.
    pub fn connect(&self) -> (TcpStream, Channel) {
        (connect(self.address), self.accepted())
    }

    pub fn accepted(&self) -> Channel {
        self.channels.recv_timeout(TEST_TIMEOUT).unwrap()
    }

    pub fn join(&mut self) {
        self.thread.take().into_iter().for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shutdown.begin(Duration::ZERO);
        if !std::thread::panicking() {
            self.join();
        }
    }
}

/// Asks something of a channel on its own loop.
pub fn ask<R: Send + 'static>(
    channel: &Channel,
    question: impl FnOnce(&Pipeline<'_>) -> R + Send + 'static,
) -> R {
    let (answer, answered) = std::sync::mpsc::channel();
    channel.execute(move |pipeline| answer.send(question(pipeline)).map_err(|_| "unheard".into()));
    answered.recv_timeout(TEST_TIMEOUT).unwrap()
}
