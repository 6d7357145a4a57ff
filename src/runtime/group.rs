//! A group of loops: loop 0 on the thread that calls `block_on`, and a thread for each other.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::event_loop::EventLoop;
use super::handle::{Handle, LoopHandle};
use super::poller::PollFds;
use super::remote::{Mail, Remote};
use crate::heartbeat::poll_in_own_frame;
use crate::heartbeat::registry::{self, MAX_THREADS, Registered};
use crate::heartbeat::{HandlerName, WatchGroup};
use crate::sys::descriptor_table;

/// A main thread has this much stack, so a task that fits on loop 0 fits on any loop.
const STACK_SIZE: usize = 8 << 20;

/// How long dropping a group waits for its loops to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

thread_local! {
    /// Loop 0 of each group that this thread has run. Its tasks can never leave the thread.
    static FIRST_LOOPS: RefCell<Vec<FirstLoop>> = const { RefCell::new(Vec::new()) };
}

/// Shuts its loop down when its group is dropped, or its thread exits.
struct FirstLoop(Rc<EventLoop>);

impl Drop for FirstLoop {
    fn drop(&mut self) {
        if self.0.remote.origin.is_here() {
            self.0.shut_down();
        } else {
            // The tasks of a child of `fork` hold the parent's sockets and files.
            std::mem::forget(self.0.clone());
        }
    }
}

pub struct Group {
    handle: Handle,
    /// Loop 0's descriptors, until the first `block_on` takes them.
    unclaimed: Mutex<Option<Arc<PollFds>>>,
    /// The other loops' threads, each with a channel that closes when its loop has shut down.
    threads: Mutex<Vec<(thread::JoinHandle<()>, mpsc::Receiver<()>)>>,
    /// Keeps loop 0 watched. Each other loop's thread does that for itself.
    first_watched: Option<Registered>,
}

impl Group {
    /// Starts `count` loops, which must be at least one. They are watched if `watch_group` is
    /// given. Each thread holds a clone of `keep_alive` until its loop has shut down, which may be
    /// after the group is dropped.
    pub fn start(
        count: usize,
        watch_group: Option<&Arc<WatchGroup>>,
        keep_alive: impl Clone + Send + 'static,
    ) -> io::Result<Self> {
        descriptor_table::reserve();
        let too_many =
            || io::Error::other(format!("more than {MAX_THREADS} threads would be watched"));
        let watched = watch_group
            .iter()
            .cycle()
            .take(count)
            .map(|watch_group| registry::add_loop(watch_group).ok_or_else(too_many));
        let watched = watched.collect::<io::Result<Vec<_>>>()?;
        let (mut loops, mut all_fds) = (Vec::new(), Vec::new());
        let opened = (0..count).try_for_each(|index| {
            let (remote, fds) = Remote::open(index, watched.get(index).map(|it| Arc::clone(it)))?;
            loops.push(LoopHandle(remote));
            all_fds.push(fds);
            io::Result::Ok(())
        });
        if let Some(first) = watched.first() {
            // This thread will probably run loop 0, and may drop its privileges first. So its
            // `/proc` files are opened now.
            first.claim();
        }
        let (mut all_fds, mut watched) = (all_fds.into_iter(), watched.into_iter());
        let unclaimed = Mutex::new(all_fds.next());
        let mut group = Self {
            handle: Handle::new(loops.into()),
            unclaimed,
            threads: Mutex::default(),
            first_watched: watched.next(),
        };
        opened?;
        let (started, all_started) = mpsc::channel::<()>();
        for (fds, index) in all_fds.zip(1..) {
            let (handle, started) = (group.handle.clone(), started.clone());
            let builder =
                thread::Builder::new().name(format!("loopwatch-{index}")).stack_size(STACK_SIZE);
            let (ending, has_ended) = mpsc::channel();
            let held = (watched.next(), keep_alive.clone());
            let thread = builder.spawn(move || {
                let event_loop = EventLoop::new(handle.loops()[index].0.clone(), fds, handle);
                drop(started);
                event_loop.run(&mut |_| Poll::Pending);
                event_loop.shut_down();
                drop((held, ending));
            })?;
            group.threads.get_mut().push((thread, has_ended));
        }
        drop(started);
        // Each thread drops its sender once it has opened its `/proc` files. This waits for them
        // all.
        let _ = all_started.recv();
        Ok(group)
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Stops watching loop 0, so that its shutdown goes unreported.
    pub fn unwatch_first_loop(&mut self) {
        self.first_watched = None;
    }

    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        assert!(
            LoopHandle::current().is_none(),
            "`block_on` was called on a loop, which it would block: await the future instead"
        );
        let event_loop = self.first_loop();
        event_loop.start_root(HandlerName::here());
        let (mut future, mut output) = (pin!(Some(future)), None);
        event_loop.run(&mut |cx: &mut Context<'_>| {
            let Some(running) = future.as_mut().as_pin_mut() else { return Poll::Ready(()) };
            output = Some(std::task::ready!(poll_in_own_frame(running, cx)));
            future.set(None);
            Poll::Ready(())
        });
        output.expect("loop 0 stops only when its future is done")
    }

    #[track_caller]
    fn first_loop(&self) -> Rc<EventLoop> {
        let remote = &self.handle.loops()[0].0;
        let is_ours = |first: &&FirstLoop| Arc::ptr_eq(&first.0.remote, remote);
        if let Some(found) =
            FIRST_LOOPS.with_borrow(|all| all.iter().find(is_ours).map(|it| it.0.clone()))
        {
            return found;
        }
        reap_first_loops(|remote| remote.mailbox.is_closed());
        let fds = self.unclaimed.lock().take().expect(
            "`block_on` was first called on another thread, where loop 0 and its tasks must stay: \
             use `Runtime::handle` to start tasks from this one",
        );
        let event_loop = EventLoop::new(remote.clone(), fds, self.handle.clone());
        FIRST_LOOPS.with_borrow_mut(|all| all.push(FirstLoop(event_loop.clone())));
        event_loop
    }
}

/// Shuts down this thread's first loops whose groups have been dropped, which `is_orphan` tells.
fn reap_first_loops(is_orphan: impl Fn(&Remote) -> bool) {
    let is_orphan = |first: &mut FirstLoop| is_orphan(&first.0.remote);
    let _dropped_outside_the_borrow =
        FIRST_LOOPS.try_with(|all| all.borrow_mut().extract_if(.., is_orphan).collect::<Vec<_>>());
}

impl Drop for Group {
    fn drop(&mut self) {
        let (first, others) = self.handle.loops().split_at(self.handle.loops().len().min(1));
        others.iter().for_each(|other| other.0.send(Mail::Stop));
        let is_ours = |remote: &Remote| first.iter().any(|first| std::ptr::eq(&*first.0, remote));
        reap_first_loops(|remote| is_ours(remote) || remote.mailbox.is_closed());
        // Loop 0 may belong to another thread, or to none yet.
        first.iter().for_each(|first| drop(first.0.close()));
        let mut threads = self.threads.get_mut().drain(..);
        let give_up_at = Instant::now() + SHUTDOWN_TIMEOUT;
        for other in others {
            match threads.next() {
                // A task that drops its own runtime cannot wait for its own loop.
                Some(_) if other.is_current() => {}
                Some((thread, has_ended)) => {
                    let timeout = give_up_at.saturating_duration_since(Instant::now());
                    // A loop that hangs is left behind, so that the process can still exit. It stays
                    // watched.
                    if has_ended.recv_timeout(timeout) != Err(mpsc::RecvTimeoutError::Timeout) {
                        drop(thread.join());
                    }
                }
                None => drop(other.0.close()),
            }
        }
    }
}
