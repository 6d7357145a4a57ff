//! The time limit on waiting for an HTTP/1 request.
//!
//! hyper has one limit, which runs from the end of a response to the end of the next request's
//! head. This timer makes it two: a long one for a connection that is idle, and a short one from
//! the first byte of a head. It also spares each request a change to the loop's timers.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::http::stream::SocketState;
use crate::net::Transport;
use crate::runtime::time::{Sleep, sleep_until};

/// The timer of one connection. hyper's own header timeout is set to the idle limit.
pub struct HeadTimer<T: Transport> {
    socket: Arc<SocketState<T>>,
    head_limit: Duration,
    has_slept: AtomicBool,
}

impl<T: Transport> HeadTimer<T> {
    pub fn new(socket: Arc<SocketState<T>>, head_limit: Duration) -> Self {
        Self { socket, head_limit, has_slept: AtomicBool::new(false) }
    }
}

struct HeadSleep<T: Transport> {
    timer: HeadTimer<T>,
    head_has_begun: bool,
    deadline: Instant,
    /// The loop's timer and its time, which is never later than `deadline`. It is re-armed only
    /// when it fires.
    wakeup: (Instant, Sleep),
}

impl<T: Transport> hyper::rt::Timer for HeadTimer<T> {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        // An older hyper asks for a new sleep for each request, where a newer one calls `reset`.
        if self.has_slept.swap(true, Ordering::Relaxed) {
            self.socket.has_read.store(false, Ordering::Relaxed);
        }
        let timer = Self::new(self.socket.clone(), self.head_limit);
        let wakeup = (deadline, sleep_until(deadline));
        Box::pin(HeadSleep { timer, head_has_begun: false, deadline, wakeup })
    }

    #[inline]
    fn reset(&self, sleep: &mut Pin<Box<dyn hyper::rt::Sleep>>, deadline: Instant) {
        self.socket.has_read.store(false, Ordering::Relaxed);
        match sleep.as_mut().downcast_mut_pin::<HeadSleep<T>>() {
            Some(mut ours) => (ours.head_has_begun, ours.deadline) = (false, deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

impl<T: Transport> hyper::rt::Sleep for HeadSleep<T> {}

impl<T: Transport> Future for HeadSleep<T> {
    type Output = ();

    /// hyper polls this only after it has failed to find a whole head.
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        if !this.head_has_begun && this.timer.socket.has_read.load(Ordering::Relaxed) {
            (this.head_has_begun, this.deadline) = (true, Instant::now() + this.timer.head_limit);
        }
        loop {
            if this.wakeup.0 <= this.deadline {
                ready!(Pin::new(&mut this.wakeup.1).poll(cx));
            }
            if this.wakeup.0 == this.deadline {
                return Poll::Ready(());
            }
            this.wakeup = (this.deadline, sleep_until(this.deadline));
        }
    }
}
