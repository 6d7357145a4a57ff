//! The watch over any thread that marks its own handlers.

use std::marker::PhantomData;
use std::rc::Rc;
use std::{fmt, io};

use crate::agent::{Error, Watch};
use crate::heartbeat::registry::{self, MAX_THREADS, Registered};
use crate::heartbeat::{Activity, Entered, HandlerName, HeartbeatWriter};
use crate::sys::fork::ParentOwned;

/// A thread that is watched as a loop until this is dropped. It starts idle.
///
/// A mark allocates only for a name that is new. It locks only to look up a name that the thread
/// has not cached, or to wake the watchdog. [`named`](crate::named),
/// [`set_handler_name`](crate::set_handler_name) and [`expect_blocking`](crate::expect_blocking)
/// work inside a handler.
///
/// ```
/// let watch = loopwatch::Watch::builder().build()?;
/// let thread = watch.register_thread()?;
/// for _frame in 0..3 {
///     thread.begin("physics");
///     // ...
///     thread.begin("draw");
///     // ...
///     thread.idle();
///     std::thread::sleep(std::time::Duration::from_millis(16));
/// }
/// # Ok::<(), loopwatch::Error>(())
/// ```
#[must_use = "the thread is watched only until this is dropped"]
pub struct WatchedThread {
    /// This is None with the watch off.
    watched: Option<ParentOwned<Marks>>,
    _watch: Watch,
    _on_its_thread: PhantomData<*const ()>,
}

struct Marks {
    writer: Rc<HeartbeatWriter>,
    _entered: Entered,
    registered: Registered,
}

impl Watch {
    /// Watches the calling thread: a mio loop, a game loop, or one connection's thread.
    ///
    /// It fails if the thread is watched already, or if 16,384 others are.
    pub fn register_thread(&self) -> Result<WatchedThread, Error> {
        let subject = "register_thread()";
        let register = |watch_group| {
            if HeartbeatWriter::is_watched() {
                return Err(Error::invalid(subject, "this thread is watched already"));
            }
            let registered = registry::add_loop(watch_group).ok_or_else(|| {
                let why = format!("{MAX_THREADS} threads are watched already");
                Error::new(subject, io::Error::new(io::ErrorKind::QuotaExceeded, why))
            })?;
            let writer = HeartbeatWriter::new(registered.clone());
            let _entered = writer.enter(u64::MAX);
            Ok(ParentOwned::new(Marks { writer, _entered, registered }))
        };
        let watched = self.watch_group().map(register).transpose()?;
        Ok(WatchedThread { watched, _watch: self.clone(), _on_its_thread: PhantomData })
    }
}

impl WatchedThread {
    /// Starts a handler, and ends the one before it or the thread's idleness.
    #[track_caller]
    #[inline]
    pub fn begin(&self, name: impl Into<HandlerName>) {
        let Some(marks) = &self.watched else { return };
        marks.writer.start(Activity::handler(name.into()));
    }

    /// Ends the handler. The thread is still busy, as `(event loop)`, and other work may be waiting.
    #[inline]
    pub fn end(&self) {
        self.if_busy(|writer| _ = writer.begin(Activity::LOOP));
    }

    /// Ends any handler, and says that no work is waiting. Call it before each wait for events, even
    /// one that will return at once: handlers with no `idle` between them add up to an overload.
    #[inline]
    pub fn idle(&self) {
        self.if_busy(HeartbeatWriter::idle);
    }

    /// The thread's `loop` label, or None with the watch off.
    pub fn loop_number(&self) -> Option<usize> {
        self.watched.as_ref()?.registered.role.loop_number()
    }

    #[inline]
    fn if_busy(&self, mark: impl Fn(&HeartbeatWriter)) {
        self.watched.iter().for_each(|marks| marks.if_busy(&mark));
    }
}

impl Marks {
    #[inline]
    fn if_busy(&self, mark: impl FnOnce(&HeartbeatWriter)) {
        if self.writer.activity() != Activity::IDLE {
            mark(&self.writer);
        }
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        self.if_busy(HeartbeatWriter::idle);
    }
}

impl fmt::Debug for WatchedThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchedThread").field("loop", &self.loop_number()).finish()
    }
}
