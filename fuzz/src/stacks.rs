//! The unwinder, and the recovery of the frame pointer, on any registers and any stack.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::Duration;

use crate::sys::arch::{self, Registers};
use crate::sys::procfs::ThreadFiles;
use crate::sys::thread::Tid;
use crate::target::unwind::{StackCopy, Unwinder};
use crate::target::{Target, ThisProcess};

/// Where an input's stack is taken to lie.
const STACK: u64 = 0x7000_0000;
const STACK_BYTES: usize = 2048;

pub fn this_process() -> Arc<dyn Target> {
    Arc::new(ThisProcess::default())
}

/// Addresses differ from run to run. So in an input, a word whose top byte is `n + 1` is an offset
/// into region `n`: the executable, libc or the stack.
fn regions(stack: u64) -> [Range<u64>; 3] {
    static MODULES: LazyLock<[Range<u64>; 2]> = LazyLock::new(|| {
        let extent_around = |code: *const ()| {
            let registers = Registers { pc: code.addr() as u64, sp: STACK, ..Registers::default() };
            let stack = Unwinder::new(this_process()).unwind(
                registers,
                &mut StackCopy::fixed(STACK, &[]),
                0,
            );
            stack.addresses[0].module.extent()
        };
        [unwind as *const (), libc::getpid as *const ()].map(extent_around)
    });
    [MODULES[0].clone(), MODULES[1].clone(), stack..stack + (1 << 20)]
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// Unwinds an input, whose words are the program counter, the stack pointer, the frame pointer, and
/// then the stack.
pub fn unwind(input: &[u8]) {
    thread_local!(static UNWINDER: RefCell<Unwinder> = RefCell::new(Unwinder::new(this_process())));
    let regions = regions(STACK);
    let absolute = |word: u64| match regions.get(((word >> 56) as usize).wrapping_sub(1)) {
        Some(region) => region.start + (word << 8 >> 8) % (region.end - region.start),
        None => word,
    };
    let mut words = words(input).map(absolute);
    let (Some(pc), Some(sp), Some(fp)) = (words.next(), words.next(), words.next()) else { return };
    let bytes = Vec::from_iter(words.flat_map(u64::to_ne_bytes));
    let stack = UNWINDER.with_borrow_mut(|unwinder| {
        unwinder.unwind(
            Registers { pc, sp, fp, lr: 0, probe_end: fp },
            &mut StackCopy::fixed(sp, &bytes),
            STACK + 512,
        )
    });
    assert!(stack.handler_depth <= stack.addresses.len() && stack.addresses.len() <= 256);
}

/// The stacks of threads that are blocked, whose frame pointers are not known.
pub fn real_stacks() -> Vec<Vec<u8>> {
    static HELD: Mutex<()> = Mutex::new(());
    std::mem::forget(HELD.lock());
    let waits: [fn(); 3] = [
        || std::thread::sleep(Duration::MAX),
        || drop(HELD.lock()),
        || _ = mpsc::channel::<()>().1.recv_timeout(Duration::MAX).map_err(|_| std::thread::park()),
    ];
    let stack_in = |wait: fn()| {
        let (send, tid) = mpsc::channel();
        std::thread::spawn(move || (send.send(Tid::current()), wait()));
        let files = ThreadFiles::on_demand(tid.recv().unwrap());
        let blocked = std::iter::repeat_with(|| files.blocked().unwrap()).flatten().next().unwrap();
        let regions = regions(blocked.sp);
        let relative = |word: u64| match regions.iter().position(|region| region.contains(&word)) {
            Some(index) => (index as u64 + 1) << 56 | (word - regions[index].start),
            None => word,
        };
        let stack = this_process().read_vec(blocked.sp, STACK_BYTES);
        let all = [blocked.pc, blocked.sp, 0].into_iter().chain(words(&stack));
        all.map(relative).flat_map(u64::to_le_bytes).collect()
    };
    waits.map(stack_in).into()
}

pub fn prologues() -> Vec<Vec<u8>> {
    let functions = [std::thread::sleep as *const (), std::thread::park as *const (), unwind as _];
    functions.map(|code| this_process().read_vec(code.addr() as u64, arch::PROLOGUE_LENGTH)).into()
}

pub fn read_prologue(code: &[u8]) {
    // No instruction moves the stack pointer further than its operand can say.
    assert!(arch::least_frame_size(code) <= (code.len() as u64) << 31);
    for (end, window) in code.array_windows().enumerate() {
        arch::call_before(*window, u64::MAX - end as u64);
    }
}
