//! Runs a handler's work on a worker pool: I/O threads in front, worker threads behind.
//!
//! A channel has one job on the pool at a time, and reads nothing meanwhile. That keeps its order,
//! pushes back on its peer, and keeps one channel from taking more than one thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::error::guarded;
use super::names::Hook;
use super::{
    Context, ContextHandle, Handler, InboundHandler, Message, OutboundHandler, Promise, Result,
};
use crate::pool::Pool;

/// Messages that may wait behind a job. Only a handler that ignores the pause gives more than one.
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
    /// Never contended. It is shared so that it survives a job that the pool refuses.
    work: Arc<Mutex<Work>>,
    running: bool,
    waiting: VecDeque<Step>,
    /// The next close is the channel's own, at the end of its input, and so cuts nothing short.
    input_is_ending: bool,
}

/// What must not overtake a job.
enum Step {
    Read(Message<'static>),
    InputClosed,
    Draining,
    CloseOutput(Promise),
    Close(Promise),
}

impl Step {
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
    fn push(&mut self, ctx: &Context<'_>, step: Step) -> Result {
        if self.waiting.len() >= MAX_WAITING && matches!(step, Step::Read(_)) {
            return Err(format!("{MAX_WAITING} messages already wait for the pool").into());
        }
        self.waiting.push_back(step);
        self.advance(ctx);
        Ok(())
    }

    fn advance(&mut self, ctx: &Context<'_>) {
        while !self.running
            && let Some(step) = self.waiting.pop_front()
        {
            match step {
                Step::Read(message) if ctx.is_active() => self.start(ctx, message),
                other => other.pass_on(ctx),
            }
        }
        ctx.pause_reads(self.running);
    }

    fn start(&mut self, ctx: &Context<'_>, message: Message<'static>) {
        self.running = true;
        let (work, mut report) = (self.work.clone(), Report { to: ctx.handle(), outcome: None });
        self.pool.spawn_named(ctx.node.names.hook(Hook::Read), move || {
            let report = &mut report;
            report.outcome = Some(guarded(|| work.lock()(&report.to, message)));
        });
    }
}

/// Brings a job's end to the channel's loop, behind whatever the job wrote. It does so when
/// dropped, which also covers a job that never runs.
struct Report {
    to: ContextHandle,
    outcome: Option<Result>,
}

impl Drop for Report {
    fn drop(&mut self) {
        let refused = || Err("the handler's pool is full, or has shut down".into());
        let outcome = self.outcome.take().unwrap_or_else(refused);
        self.to.execute(|ctx| finish(ctx, outcome));
    }
}

fn finish(ctx: &Context<'_>, outcome: Result) -> Result {
    if !ctx.is_removed() && ctx.with_handler(|_: &mut Offload| ()).is_none() {
        // A refusal comes while the handler is still running.
        ctx.schedule(Duration::ZERO, |ctx| finish(ctx, outcome));
        return Ok(());
    }
    ctx.flush();
    // If nobody takes the error the channel closes, before the next message is begun.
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
        self.push(ctx, Step::Read(message.into_owned()))
    }

    fn input_closed(&mut self, ctx: &Context<'_>) -> Result {
        self.input_is_ending = !ctx.options().is_half_close();
        self.push(ctx, Step::InputClosed)
    }

    fn draining(&mut self, ctx: &Context<'_>) -> Result {
        self.push(ctx, Step::Draining)
    }

    fn removed(&mut self, ctx: &Context<'_>) -> Result {
        self.waiting.drain(..).for_each(|step| step.pass_on(ctx));
        Ok(())
    }
}

impl OutboundHandler for Offload {
    fn close_output(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        self.push(ctx, Step::CloseOutput(promise))
    }

    fn close(&mut self, ctx: &Context<'_>, promise: Promise) -> Result {
        if !std::mem::take(&mut self.input_is_ending) {
            self.waiting.retain(|step| !matches!(step, Step::Read(_)));
        }
        self.push(ctx, Step::Close(promise))
    }
}
