//! Detects a channel that has been idle for too long.

use std::time::{Duration, Instant};

use crate::channel::{Context, Error, ErrorKind, InboundHandler, Message, Result};

/// Fires an [`Idle`] user event when the channel has been quiet for a time, and again for each such
/// time that it stays quiet.
///
/// A read is a message that reaches this handler, so after a decoder only whole frames count, and a
/// peer that drips bytes is idle. A write is any progress on the socket, so a slow download is not.
///
/// ```
/// use std::time::Duration;
/// use loopwatch::channel::{EmbeddedChannel, ErrorKind, IdleTimeout};
///
/// let timeout = IdleTimeout::reading(Duration::from_secs(60)).closing();
/// let mut channel = EmbeddedChannel::new(|pipeline| pipeline.add_last("idle", timeout))?;
/// channel.advance(Duration::from_secs(59))?;
/// assert_eq!(channel.advance(Duration::from_secs(1)).unwrap_err().kind(), ErrorKind::TimedOut);
/// assert!(channel.is_closed());
/// # Ok::<(), loopwatch::channel::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct IdleTimeout {
    kind: IdleKind,
    after: Duration,
    closes: bool,
    has_read: bool,
    /// None until the channel is active.
    last_read: Option<Instant>,
    /// The time of the last activity, as it was when the latest event fired.
    reported: Option<Instant>,
}

/// The kind of activity that has not happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleKind {
    /// Nothing was read.
    Reading,
    /// Nothing was sent.
    Writing,
    /// Nothing was read or sent.
    Both,
}

/// The user event of an [`IdleTimeout`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idle {
    /// The kind of activity that has not happened.
    pub kind: IdleKind,
    /// Whether this is the first event since the last activity.
    pub first: bool,
}

impl IdleTimeout {
    /// Fires when nothing has been read for `after`. With every constructor, zero turns it off.
    pub fn reading(after: Duration) -> Self {
        Self::new(IdleKind::Reading, after)
    }

    /// Fires when nothing has been sent for `after`.
    pub fn writing(after: Duration) -> Self {
        Self::new(IdleKind::Writing, after)
    }

    /// Fires when nothing has been read or sent for `after`.
    pub fn both(after: Duration) -> Self {
        Self::new(IdleKind::Both, after)
    }

    /// Fires an [`ErrorKind::TimedOut`] error in place of the event, and closes the channel.
    pub fn closing(self) -> Self {
        Self { closes: true, ..self }
    }

    fn new(kind: IdleKind, after: Duration) -> Self {
        Self { kind, after, closes: false, has_read: false, last_read: None, reported: None }
    }

    fn start(&mut self, ctx: &Context<'_>) {
        if ctx.is_active() && !self.after.is_zero() && self.last_read.is_none() {
            self.last_read = Some(ctx.now());
            let last_sent = &ctx.core.extras().last_sent;
            if self.kind != IdleKind::Reading && last_sent.get().is_none() {
                last_sent.set(self.last_read);
            }
            ctx.schedule(self.after, Self::check);
        }
    }

    fn record_reads(&mut self, ctx: &Context<'_>) {
        if std::mem::take(&mut self.has_read) && self.kind != IdleKind::Writing {
            self.last_read = self.last_read.map(|_| ctx.now());
        }
    }

    /// Runs when the timer fires. Activity only records its time, which is cheaper than moving the
    /// timer, so this reschedules the timer if it finds that it fired too soon.
    fn check(ctx: &Context<'_>) -> Result {
        let due = ctx.with_handler(|this: &mut Self| {
            this.record_reads(ctx);
            let sent = ctx.core.extras().last_sent.get().filter(|_| this.kind != IdleKind::Reading);
            let last = this.last_read.max(sent).filter(|_| ctx.is_active())?;
            let left = this.after.saturating_sub(ctx.now() - last);
            ctx.schedule(if left.is_zero() { this.after } else { left }, Self::check);
            left.is_zero().then(|| {
                let first = this.reported.replace(last) != Some(last);
                (Idle { kind: this.kind, first }, this.closes.then_some(this.after))
            })
        });
        match due.flatten() {
            Some((idle, None)) => ctx.fire_user_event(Message::lend(&mut Some(idle))),
            Some((Idle { kind, .. }, Some(after))) => {
                let what = match kind {
                    IdleKind::Reading => "read",
                    IdleKind::Writing => "sent",
                    IdleKind::Both => "read or sent",
                };
                let cause = format!("nothing was {what} for {after:?}");
                super::decoder::fail_and_close(ctx, Error::new(ErrorKind::TimedOut, cause));
            }
            None => {}
        }
        Ok(())
    }
}

impl InboundHandler for IdleTimeout {
    fn added(&mut self, ctx: &Context<'_>) -> Result {
        self.start(ctx);
        Ok(())
    }

    fn active(&mut self, ctx: &Context<'_>) -> Result {
        self.start(ctx);
        ctx.fire_active();
        Ok(())
    }

    fn read(&mut self, ctx: &Context<'_>, message: Message<'_>) -> Result {
        self.has_read = true;
        ctx.fire_read(message);
        Ok(())
    }

    fn read_complete(&mut self, ctx: &Context<'_>) -> Result {
        self.record_reads(ctx);
        ctx.fire_read_complete();
        Ok(())
    }
}
