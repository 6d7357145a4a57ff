//! Runs a handler's work on a worker pool: I/O threads in front, worker threads behind.
//!
//! A channel has at most one job on the pool, and reads nothing meanwhile. That keeps its messages
//! in order, applies back-pressure to its peer, and limits it to one thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::error::catch_panic;
use super::hook_names::Hook;
use super::{
    Context, ContextHandle, Handler, InboundHandler, Message, OutboundHandler, Promise, Result,
};
use crate::pool::Pool;

/// How many messages may wait behind a job. More than one waits only if an earlier handler ignores
/// the pause.
const MAX_WAITING: usize = 1 << 17;

type Work = dyn FnMut(&ContextHandle, Message<'static>) -> Result + Send;

/// A handler that gives each message to `work` on `pool`, where it may block, and then flushes.
///
/// A channel's messages are worked on one at a time and in order, and it reads no more until the
/// last is done. Closing the channel waits for that too. An error, a panic or the pool's refusal
/// goes to the next handler's `error` hook.
///
/// ```no_run
/// use loopwatch::channel::{Lines, ServerBootstrap, on_pool};
///
/// let files = loopwatch::pool::Pool::builder("files").threads(8).build()?;
/// let server = ServerBootstrap::new(move |pipeline| {
///     pipeline.add_last("lines", Lines::new())?;
///     pipeline.add_last("load", on_pool(&files, |ctx, _request| {
///         ctx.write(std::fs::read("/proc/loadavg")?);
///         Ok(())
///     }))
/// });
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn on_pool(
    pool: &Pool,
    work: impl FnMut(&ContextHandle, Message<'static>) -> Result + Send + 'static,
) -> Handler {
    Handler::duplex(Offload {
        pool: pool.clone(),
        work: Arc::new(Mutex::new(work)),
        running: false,
        waiting: VecDeque::new(),
        input_is_ending: false,
    })
}

struct Offload {
    pool: Pool,
    /// The lock is never contended. The closure is shared, not moved, so that it survives a job
    /// that the pool refuses.
    work: Arc<Mutex<Work>>,
    running: bool,
    waiting: VecDeque<WaitingEvent>,
    /// The next close is the automatic one at the end of input, so it must not discard the messages
    /// that wait.
    input_is_ending: bool,
}

/// An event that must wait until the running job has ended.
enum WaitingEvent {
    Read(Message<'static>),
    InputClosed,
    Draining,
    CloseOutput(Promise),
    Close(Promise),
}

impl WaitingEvent {
    fn pass_on(self, ctx: &Context<'_>) {
        match self {
            Self::Read(message) if ctx.is_active() => ctx.fire_read(message),
            Self::Read(_) => {}
            Self::InputClosed => ctx.fire_input_closed(),
            Self::Draining => ctx.fire_draining(),
            Self::CloseOutput(promise) => ctx.close_output_with(promise),
            Self::Close(promise) => ctx.close_with(promise),
        }
    }
}

impl Offload {
    fn push(&mut self, ctx: &Context<'_>, event: WaitingEvent) -> Result {
        if self.waiting.len() >= MAX_WAITING && matches!(event, WaitingEvent::Read(_)) {
            return Err(format!("{MAX_WAITING} messages already wait for the pool").into());
        }
        self.waiting.push_back(event);
        self.advance(ctx);
        Ok(())
    }

    fn advance(&mut self, ctx: &Context<'_>) {
        while !self.running
            && let Some(event) = self.waiting.pop_front()
        {
            match event {
                WaitingEvent::Read(message) if ctx.is_active() => self.start(ctx, message),
                other => other.pass_on(ctx),
            }
        }
        ctx.pause_reads(self.running);
    }

    fn start(&mut self, ctx: &Context<'_>, message: Message<'static>) {
        self.running = true;
        let (work, mut guard) =
            (self.work.clone(), JobEndGuard { context: ctx.handle(), outcome: None });
        self.pool.spawn_named(ctx.node.names.hook(Hook::Read), move || {
            let guard = &mut guard;
            guard.outcome = Some(catch_panic(|| work.lock()(&guard.context, message)));
        });
    }
}

/// Reports the end of a job to the channel's loop, after whatever the job wrote. It reports when it
/// is dropped, which also covers a job that never runs.
struct JobEndGuard {
    context: ContextHandle,
    outcome: Option<Result>,
}

impl Drop for JobEndGuard {
    fn drop(&mut self) {
        let refused = || Err("the handler's pool is full, or has shut down".into());
        let outcome = self.outcome.take().unwrap_or_else(refused);
        self.context.execute(|ctx| finish(ctx, outcome));
    }
}

fn finish(ctx: &Context<'_>, outcome: Result) -> Result {
    if !ctx.is_removed() && ctx.with_handler(|_: &mut Offload| ()).is_none() {
        // The pool refused the job at once, so the handler is still running. Try again after it
        // returns.
        ctx.schedule(Duration::ZERO, |ctx| finish(ctx, outcome));
        return Ok(());
    }
    ctx.flush();
    // If no handler consumes the error, the channel closes before the next message starts.
    outcome.unwrap_or_else(|error| ctx.fire_error(error));
    ctx.fire_read_complete();
    ctx.with_handler(|offload: &mut Offload| {
        offload.running = false;
        offload.advance(ctx);
    });
    Ok(())
}

impl InboundHandler for Offload {
    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        self.push(ctx, WaitingEvent::Read(message.into_owned()))
    }

    fn input_closed(&mut self, ctx: &Context<'_>) -> Result {
        self.input_is_ending = !ctx.options().is_half_close();
        self.push(ctx, WaitingEvent::InputClosed)
    }

    fn draining(&mut self, ctx: &Context<'_>) -> Result {
        self.push(ctx, WaitingEvent::Draining)
    }

    fn removed(&mut self, ctx: &Context<'_>) -> Result {
        self.waiting.drain(..).for_each(|event| event.pass_on(ctx));
        Ok(())
    }
}

impl OutboundHandler for Offload {
    fn close_output(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        self.push(ctx, WaitingEvent::CloseOutput(promise))
    }

    fn close(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        if !std::mem::take(&mut self.input_is_ending) {
            self.waiting.retain(|event| !matches!(event, WaitingEvent::Read(_)));
        }
        self.push(ctx, WaitingEvent::Close(promise))
    }
}
