//! The hooks that the watch sets on a runtime's builder, and the user's own beside them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ::tokio::runtime::Builder;
#[cfg(tokio_unstable)]
use ::tokio::runtime::TaskMeta;

use super::runtime::publish;
use super::watch::TokioWatch;
use crate::agent::Watch;
use crate::heartbeat::Activity;

type Hook = Box<dyn Fn() + Send + Sync>;
#[cfg(tokio_unstable)]
type PollHook = Box<dyn Fn(&TaskMeta<'_>) + Send + Sync>;

/// What is known of the polls in one of the scheduler's turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TurnLength {
    #[default]
    Any,
    /// The event interval is 1.
    Short,
    /// The event interval is 1, and the future given to `block_on` is named.
    ShortWithNamedRoot,
}

/// Joins a [`Watch`] to a runtime's builder.
///
/// tokio keeps one closure for each hook, and the watch needs those for parking and unparking, and
/// under `--cfg tokio_unstable` those around each poll. Give yours here and both will run. The
/// builder's other hooks, `on_thread_start` among them, are left alone.
///
/// ```
/// use std::time::Duration;
///
/// let watch = loopwatch::Watch::builder().threshold(Duration::from_millis(25)).build()?;
/// let mut builder = tokio::runtime::Builder::new_multi_thread();
/// let watch = loopwatch::tokio::Hooks::new(watch)
///     .on_thread_park(|| { /* flush a thread-local buffer, say */ })
///     .install(&mut builder);
/// let runtime = builder.build()?;
/// watch.attach(runtime.handle());
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use]
pub struct Hooks {
    watch: Watch,
    turn_length: TurnLength,
    park: Vec<Hook>,
    unpark: Vec<Hook>,
    #[cfg(tokio_unstable)]
    before_poll: Vec<PollHook>,
    #[cfg(tokio_unstable)]
    after_poll: Vec<PollHook>,
}

impl Hooks {
    /// Hooks for `watch`, with none of the user's yet.
    pub fn new(watch: Watch) -> Self {
        Self {
            watch,
            turn_length: TurnLength::Any,
            park: Vec::new(),
            unpark: Vec::new(),
            #[cfg(tokio_unstable)]
            before_poll: Vec::new(),
            #[cfg(tokio_unstable)]
            after_poll: Vec::new(),
        }
    }

    /// Runs `hook` just before a worker goes idle. It is watched like a task.
    pub fn on_thread_park(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.park.push(Box::new(hook));
        self
    }

    /// Runs `hook` just after a worker wakes. It is watched like a task.
    pub fn on_thread_unpark(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.unpark.push(Box::new(hook));
        self
    }

    /// Runs `hook` before each poll of a task.
    #[cfg(tokio_unstable)]
    pub fn on_before_task_poll(
        mut self,
        hook: impl Fn(&TaskMeta<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.before_poll.push(Box::new(hook));
        self
    }

    /// Runs `hook` after each poll of a task.
    #[cfg(tokio_unstable)]
    pub fn on_after_task_poll(
        mut self,
        hook: impl Fn(&TaskMeta<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.after_poll.push(Box::new(hook));
        self
    }

    /// Sets the builder's `event_interval` to 1, which you must then leave alone. Many short polls
    /// no longer look like one long one, so an unwrapped task that computes for four times the
    /// threshold (twice, on a current-thread runtime) is proved, and no longer only suspected.
    ///
    /// It costs a system call after nearly every poll.
    pub fn short_turns(self) -> Self {
        Self { turn_length: TurnLength::Short, ..self }
    }

    /// As [`Self::short_turns`], for a current-thread runtime whose caller names the future that
    /// it gives to `block_on`.
    pub(crate) fn one_poll_a_turn(self) -> Self {
        Self { turn_length: TurnLength::ShortWithNamedRoot, ..self }
    }

    /// Sets the hooks on `builder`. Nothing is watched until the runtime has been built and given
    /// to [`TokioWatch::attach`].
    #[must_use = "nothing is watched until `attach` is called"]
    pub fn install(self, builder: &mut Builder) -> TokioWatch {
        // A later call on the builder can replace our unpark hook, and a worker that was marked idle
        // would then stay so. Until that hook has run, workers are watched as if there were none.
        let has_unparked = Arc::new(AtomicBool::new(false));
        let is_on = self.watch.watch_group().is_some();
        if is_on && self.turn_length != TurnLength::Any {
            builder.event_interval(1);
        }
        let (hooks, may_mark_idle) = (self.park, has_unparked.clone());
        builder.on_thread_park(move || {
            hooks.iter().for_each(|hook| hook());
            if is_on && may_mark_idle.load(Relaxed) {
                publish(Activity::IDLE);
            }
        });
        let hooks = self.unpark;
        builder.on_thread_unpark(move || {
            if is_on {
                if !has_unparked.load(Relaxed) {
                    has_unparked.store(true, Relaxed);
                }
                publish(Activity::UNNAMED);
            }
            hooks.iter().for_each(|hook| hook());
        });
        #[cfg(tokio_unstable)]
        {
            let hooks = self.before_poll;
            builder.on_before_task_poll(move |task| {
                hooks.iter().for_each(|hook| hook(task));
                if is_on {
                    publish(Activity::handler(crate::heartbeat::HandlerName::at(
                        task.spawned_at(),
                    )));
                }
            });
            let hooks = self.after_poll;
            builder.on_after_task_poll(move |task| {
                super::binding::end_poll();
                hooks.iter().for_each(|hook| hook(task));
            });
        }
        TokioWatch { watch: self.watch, turn_length: self.turn_length }
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").field("watch", &self.watch).finish_non_exhaustive()
    }
}
