//! A roomy alternate signal stack for a watched thread.
//!
//! The sampling handler runs on the alternate stack, in case the thread's own is nearly full. Rust
//! sizes that stack for one signal frame, which is too little if the application's handler is
//! already running there.

use std::marker::PhantomData;
use std::ptr;

use memmap2::MmapMut;

/// Untouched pages cost no memory.
const SIZE: usize = 128 << 10;
const GUARD: usize = 4096;

/// The calling thread's alternate stack, until this is dropped.
pub struct SignalStack {
    memory: Option<MmapMut>,
    previous: libc::stack_t,
    on_its_thread: PhantomData<*const ()>,
}

impl SignalStack {
    /// Installs a stack, unless the thread has one as large or there is no memory for it.
    pub fn install() -> Option<Self> {
        let previous = current();
        if previous.ss_size >= SIZE || previous.ss_flags == libc::SS_ONSTACK {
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
        unsafe {
            libc::mprotect(memory.as_mut_ptr().cast(), GUARD, libc::PROT_NONE);
            libc::sigaltstack(&ours, ptr::null_mut());
        }
        Some(Self { memory: Some(memory), previous, on_its_thread: PhantomData })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let Some(memory) = self.memory.take() else { return };
        let now = current();
        if now.ss_sp.addr() == memory.as_ptr().addr() + GUARD {
            // SAFETY: the previous stack is still mapped, since its owner disables the thread's
            // alternate stack before freeing it, and ours is still enabled.
            unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) };
        } else if now.ss_flags != libc::SS_DISABLE {
            // Other code has replaced ours, and may put it back.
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
