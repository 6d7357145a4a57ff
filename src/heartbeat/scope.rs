//! What a handler says about itself: its name, and when it means to block.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::poll_in_own_frame;
use super::{Activity, HandlerName, HeartbeatWriter};

pin_project_lite::pin_project! {
    /// A future with a handler name. See [`named`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct Named<F> {
        name: HandlerName,
        #[pin]
        future: F,
    }
}

/// Gives `name` to any stall inside `future`, on any watched thread. Elsewhere it does nothing.
///
/// ```
/// # loopwatch::Runtime::new()?.block_on(async {
/// let total = loopwatch::named("POST /checkout", async { 2 + 2 }).await;
/// assert_eq!(total, 4);
/// # });
/// # Ok::<(), loopwatch::Error>(())
/// ```
#[track_caller]
pub fn named<F: Future>(name: impl Into<HandlerName>, future: F) -> Named<F> {
    Named { name: name.into(), future }
}

impl<F: Future> Future for Named<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _scope = NameScope::enter(this.name);
        poll_in_own_frame(this.future, cx)
    }
}

/// Restores the outer name, on a panic too, and keeps the inner one for the next poll.
struct NameScope<'a> {
    name: &'a mut HandlerName,
    outer: Option<Activity>,
}

impl<'a> NameScope<'a> {
    #[inline]
    fn enter(name: &'a mut HandlerName) -> Self {
        let outer = with_handler(|writer| {
            let outer = writer.activity();
            switch(writer, outer, Activity::handler(*name), HeartbeatWriter::rename);
            outer
        });
        Self { name, outer }
    }
}

impl Drop for NameScope<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(outer) = self.outer else { return };
        with_handler(|writer| {
            *self.name = writer.activity().name();
            switch(writer, outer, outer, HeartbeatWriter::restore_name);
        });
    }
}

/// Changes the name. On a thread that does not mark its dispatches, the outermost named future
/// becomes a dispatch of its own.
#[inline]
fn switch(
    writer: &HeartbeatWriter,
    outer: Activity,
    to: Activity,
    rename: impl FnOnce(&HeartbeatWriter, Activity),
) {
    if outer == Activity::UNNAMED {
        writer.begin(to);
    } else if writer.activity() != to {
        rename(writer, to);
    }
}

#[inline]
fn in_handler(activity: Activity) -> bool {
    activity != Activity::IDLE && !activity.is_expected()
}

/// Runs `action` if the calling thread is in a handler whose name may change.
#[inline]
fn with_handler<R>(action: impl FnOnce(&HeartbeatWriter) -> R) -> Option<R> {
    HeartbeatWriter::with_current(|writer| in_handler(writer.activity()).then(|| action(writer)))
        .flatten()
}

/// Renames the innermost [`named`] future, or else the running task, from now on.
///
/// ```
/// async fn route(path: &str) {
///     if path.starts_with("/orders/") {
///         loopwatch::set_handler_name("GET /orders/{id}");
///     }
/// }
/// ```
#[track_caller]
pub fn set_handler_name(name: impl Into<HandlerName>) {
    let activity = Activity::handler(name.into());
    with_handler(|writer| {
        // An unnamed dispatch has no marked end, so the name would stick to the thread's next
        // tasks.
        if ![Activity::UNNAMED, activity].contains(&writer.activity()) {
            writer.rename(activity);
        }
    });
}

/// Names the running dispatch until it is dropped. See [`label`].
pub struct Label<'a>(&'a HeartbeatWriter, Activity);

/// Names a call that is too short to time, with two stores and no clock reading. A stall gets this
/// name only if the watchdog sampled it, and otherwise gets the enclosing name.
#[inline]
pub fn label(writer: &HeartbeatWriter, name: HandlerName) -> Option<Label<'_>> {
    let outer = writer.activity();
    in_handler(outer).then(|| {
        writer.relabel(Activity::handler(name));
        Label(writer, outer)
    })
}

impl Drop for Label<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.relabel(self.1);
    }
}

/// Runs `work`, which is known to block the loop for the given reason.
///
/// The lag is real, so the lag histogram shows it, and `/api/stalls` lists it as `expected`. It is
/// not counted or logged as a stall, reaches no callback and never aborts the process.
///
/// ```
/// let hosts = loopwatch::expect_blocking("read once at start-up", || {
///     std::fs::read_to_string("/etc/hosts")
/// });
/// ```
#[track_caller]
pub fn expect_blocking<R>(reason: impl Into<HandlerName>, work: impl FnOnce() -> R) -> R {
    struct Resume(Activity);
    impl Drop for Resume {
        fn drop(&mut self) {
            HeartbeatWriter::with_current(|writer| {
                writer.begin(self.0);
                writer.reset_backlog();
            });
        }
    }
    let expected = Activity::expected(reason.into());
    let _resume = with_handler(|writer| {
        let resume = Resume(writer.activity());
        writer.begin(expected);
        resume
    });
    work()
}
