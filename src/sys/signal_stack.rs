//! A large alternate signal stack for a watched thread.
//!
//! The sampling handler runs on the alternate stack, in case the thread's own is nearly full. Rust
//! sizes that stack for one signal frame, which is too little if the application's handler is
//! already running there.

use std::cell::RefCell;
use std::ptr;
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;

/// Untouched pages cost no memory.
const SIZE: usize = 128 << 10;
/// This is a whole number of pages, whatever their size.
const GUARD: usize = 64 << 10;
/// Each stack takes two of the process's 65,530 mappings, and Rust aborts if a new thread finds
/// none left.
const MAX_STACKS: usize = 1024;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static INSTALLED: RefCell<Weak<Installed>> = const { RefCell::new(Weak::new()) };
}

/// Keeps the calling thread's alternate stack installed, until the thread's last `SignalStack` is
/// dropped.
pub struct SignalStack(#[expect(dead_code, reason = "only held")] Rc<Installed>);

struct Installed {
    memory: Option<MmapMut>,
    previous: libc::stack_t,
}

impl SignalStack {
    /// Returns `None` if other code has given the thread a stack as large, or if none can be
    /// installed.
    pub fn install() -> Option<Self> {
        let reuse_or_install = |known: &RefCell<Weak<Installed>>| {
            let installed = known.borrow().upgrade().or_else(|| Installed::new().map(Rc::new))?;
            known.replace(Rc::downgrade(&installed));
            Some(Self(installed))
        };
        INSTALLED.try_with(reuse_or_install).ok()?
    }
}

impl Installed {
    fn new() -> Option<Self> {
        let previous = current();
        if previous.ss_size >= SIZE || IN_USE.load(Relaxed) >= MAX_STACKS {
            return None;
        }
        let mut memory = MmapMut::map_anon(GUARD + SIZE).ok()?;
        let ours = libc::stack_t {
            ss_sp: memory[GUARD..].as_mut_ptr().cast(),
            ss_flags: 0,
            ss_size: SIZE,
        };
        // SAFETY: the mapping is never read through `memory`, and stays until the thread has
        // stopped using it.
        let is_installed = unsafe {
            libc::mprotect(memory.as_mut_ptr().cast(), GUARD, libc::PROT_NONE);
            libc::sigaltstack(&ours, ptr::null_mut()) == 0
        };
        IN_USE.fetch_add(is_installed.into(), Relaxed);
        is_installed.then(|| Self { memory: Some(memory), previous })
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let Some(memory) = self.memory.take() else { return };
        IN_USE.fetch_sub(1, Relaxed);
        let now = current();
        let is_unused = if now.ss_sp.addr() == memory.as_ptr().addr() + GUARD {
            // This fails if a handler is running on our stack, which happens when one calls
            // `exit`.
            // SAFETY: the previous stack is still mapped, since its owner disables the thread's
            // alternate stack before freeing it, and ours is still enabled.
            unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) == 0 }
        } else {
            // Other code has replaced our stack, and may restore it later. So it stays mapped,
            // unless the alternate stack is disabled.
            now.ss_flags == libc::SS_DISABLE
        };
        if !is_unused {
            std::mem::forget(memory);
        }
    }
}

fn current() -> libc::stack_t {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: `stack` is valid for the write, and nothing is changed.
    unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
    stack
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn the_stack_stays_until_its_last_holder_lets_go() {
        let before = current();
        let (first, second) = (SignalStack::install(), SignalStack::install());
        drop(first);
        assert_eq!(current().ss_size, SIZE);
        drop(second);
        assert_eq!(current().ss_sp, before.ss_sp);
    }

    /// This happens when a handler calls `exit`, which runs the thread's destructors.
    #[test]
    fn a_handler_that_is_running_on_the_stack_may_drop_it() {
        thread_local!(static HELD: Cell<Option<SignalStack>> = const { Cell::new(None) });
        extern "C" fn let_go(_: libc::c_int) {
            HELD.take();
        }
        HELD.set(Some(SignalStack::install().unwrap()));
        // SAFETY: no other test uses this signal, and it interrupts only `raise`.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (let_go as *const () as usize, libc::SA_ONSTACK);
            libc::sigaction(libc::SIGURG, &action, ptr::null_mut());
            libc::raise(libc::SIGURG);
        }
        assert!(HELD.take().is_none());
    }
}
