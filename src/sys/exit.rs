//! Runs one last action when the process calls `exit` or `abort`.
//!
//! Every panic that aborts ends in `SIGABRT`, so no panic hook is needed. The thread that is ending
//! the process may hold any lock, or be in a signal handler. So it only wakes a thread that stands
//! ready, and waits for that one for a bounded time.

use std::ffi::c_int;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use rustix::thread::futex::{self, Flags};

use super::thread::{self, OUR_PREFIX, Priority};

/// The most that the action delays the end of the process.
const TIMEOUT: Duration = Duration::from_secs(5);

/// There is no action.
const OFF: u32 = 0;
const READY: u32 = 1;
/// The action is wanted, or is running.
const WANTED: u32 = 2;

static STATE: AtomicU32 = AtomicU32::new(OFF);
/// The process that has the action's thread. A child of `fork` does not.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Keeps the action in place until it is dropped. There must be only one at a time.
pub struct ExitAction(Option<JoinHandle<()>>);

impl ExitAction {
    /// An application that has chosen what `SIGABRT` does keeps its choice.
    pub fn install(action: impl Fn() + Send + 'static) -> io::Result<Self> {
        static REGISTER: Once = Once::new();
        let mut this = Self(None);
        OWNER.store(std::process::id(), SeqCst);
        STATE.store(READY, SeqCst);
        this.0 = Some(thread::spawn("exit", Priority::Interactive, move || serve(&action))?);
        // SAFETY: the function is safe to call at any time, on any thread.
        REGISTER.call_once(|| _ = unsafe { libc::atexit(await_action) });
        replace_abort_handler(libc::SIG_DFL, our_handler());
        Ok(this)
    }
}

impl Drop for ExitAction {
    fn drop(&mut self) {
        replace_abort_handler(our_handler(), libc::SIG_DFL);
        STATE.store(OFF, SeqCst);
        wake_all();
        self.0.take().map(JoinHandle::join);
    }
}

fn serve(action: &impl Fn()) {
    loop {
        match STATE.load(SeqCst) {
            READY => _ = futex::wait(&STATE, Flags::PRIVATE, READY, None),
            WANTED => {
                action();
                let _ = STATE.compare_exchange(WANTED, READY, SeqCst, SeqCst);
                wake_all();
            }
            _ => return,
        }
    }
}

fn wake_all() {
    let _ = futex::wake(&STATE, Flags::PRIVATE, i32::MAX as u32);
}

/// This takes no lock and allocates nothing, so it is safe in a signal handler.
extern "C" fn await_action() {
    if OWNER.load(SeqCst) != std::process::id() || is_needed_by_action() {
        return;
    }
    let _ = STATE.compare_exchange(READY, WANTED, SeqCst, SeqCst);
    wake_all();
    let began = Instant::now();
    while let (WANTED, Some(left)) = (STATE.load(SeqCst), TIMEOUT.checked_sub(began.elapsed())) {
        let left =
            futex::Timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() };
        let _ = futex::wait(&STATE, Flags::PRIVATE, WANTED, Some(&left));
    }
}

/// Whether the calling thread is one of the watch's, which the action may wait for. The callbacks'
/// thread is not counted, since an application may well end itself from a callback.
fn is_needed_by_action() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.strip_prefix(OUR_PREFIX.as_bytes()).is_some_and(|job| !job.starts_with(b"callbacks"))
}

extern "C" fn on_abort(signal: c_int) {
    await_action();
    // The kernel restored the default as it called this handler, and the signal that is raised here
    // ends the process. If a later handler has passed the signal on instead, that one decides.
    if abort_handler() == libc::SIG_DFL {
        // SAFETY: this is safe in a signal handler.
        unsafe { libc::raise(signal) };
    }
}

fn our_handler() -> usize {
    on_abort as *const () as usize
}

fn abort_handler() -> usize {
    // SAFETY: all zeroes is a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGABRT, ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn replace_abort_handler(expected: usize, handler: usize) {
    if abort_handler() == expected {
        // SAFETY: all zeroes is a valid `sigaction`, and the handler is the default or `on_abort`.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESETHAND);
            libc::sigaction(libc::SIGABRT, &action, ptr::null_mut());
        }
    }
}
