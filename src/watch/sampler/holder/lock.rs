//! Tells from a futex call which lock a thread waits for.
//!
//! The call's operation and expected value differ from one library to the next. They are only a
//! guess at the kind of lock, which the names on the stack later correct.

use syscalls::Sysno;

use crate::sys::clock::Stamp;
use crate::sys::procfs::Blocked;
use crate::sys::thread::Tid;
use crate::target::Target;

/// How std waits.
const STD_WAIT: i32 = libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG;
/// How parking_lot waits, and glibc's mutex.
const PLAIN_WAIT: i32 = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
/// How glibc joins a thread. The expected value is that thread's id.
const JOIN_WAIT: i32 = libc::FUTEX_WAIT_BITSET | libc::FUTEX_CLOCK_REALTIME;

/// The state of std's and glibc's mutex while a thread waits for it.
const CONTENDED: u32 = 2;
/// The state of std's read-write lock is a count of readers, all ones for a writer, and two flags.
const READERS: u32 = (1 << 30) - 1;
const READERS_WAITING: u32 = 1 << 30;
const WRITERS_WAITING: u32 = 1 << 31;
/// A larger count of a lock's users means that the memory is something else.
const MAX_USERS: u32 = 1 << 14;

/// parking_lot parks a thread on a futex of its own, and keeps the lock's address this far before it.
const PARKING_KEY_OFFSET: u64 = 32;

/// What a thread in a futex call waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// The same for all of its waiters. Whoever ends the wait writes to this address.
    pub address: u64,
    pub kind: LockKind,
    /// The thread that libc has recorded as the mutex's owner, or the one that is being joined.
    pub owner: Option<Tid>,
    /// The wait can end by itself from this moment on.
    pub deadline: Option<Stamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LockKind {
    /// A mutex or a read-write lock.
    Held,
    /// A read-write lock that readers hold, and that this thread wants to write.
    HeldByReaders,
    /// Nobody holds it, and another thread ends the wait: a channel, a join, a condition variable.
    #[default]
    Signal,
}

impl Lock {
    /// Returns None if the thread is in another call.
    pub fn of(target: &dyn Target, position: &Blocked) -> Option<Self> {
        let call = position.call.filter(|call| call.number == Sysno::futex as u32)?;
        let [futex, operation, value, timeout, ..] = call.args;
        let (operation, value) = (operation as i32, value as u32);
        let word = |address| target.read_array(address).map(u32::from_ne_bytes);
        let signal = Self {
            address: futex,
            deadline: deadline(target, operation, timeout),
            ..Self::default()
        };
        let held = Self { kind: LockKind::Held, ..signal };
        Some(match (operation, operation & libc::FUTEX_CMD_MASK) {
            (STD_WAIT, _) => of_std(signal, value, word(futex.wrapping_sub(4)).unwrap_or(0)),
            (PLAIN_WAIT, _) if value == 1 => of_parking_lot(target, signal).unwrap_or(signal),
            (_, libc::FUTEX_WAIT) if cfg!(target_env = "musl") => of_musl(target, signal, value),
            (JOIN_WAIT, _) if value > 3 => Self { owner: Some(Tid(value as i32)), ..signal },
            (_, libc::FUTEX_LOCK_PI) => Self {
                owner: word(futex).map(|it| Tid((it & libc::FUTEX_TID_MASK) as i32)),
                ..held
            },
            (_, libc::FUTEX_WAIT) if value == CONTENDED || value & libc::FUTEX_WAITERS != 0 => {
                Self { owner: owner_of_pthread_mutex(target, futex), ..held }
            }
            _ => signal,
        })
    }
}

fn deadline(target: &dyn Target, operation: i32, timeout: u64) -> Option<Stamp> {
    let absolute = || target.read_timespec(timeout);
    // Only std gives a time on our clock. Any other timeout may be about to pass.
    let on_our_clock = || (operation == STD_WAIT).then(absolute).flatten().map(Stamp::of_monotonic);
    (timeout != 0).then(|| on_our_clock().unwrap_or_default())
}

/// `before` is the word before the futex. A writer sleeps on a counter that follows the lock's state.
fn of_std(signal: Lock, value: u32, before: u32) -> Lock {
    let is_state = |state: u32| matches!(state & READERS, 1..MAX_USERS | READERS);
    // All ones is also how a thread parks, and is common in whatever precedes a mutex.
    let is_writer = value < READERS_WAITING
        && before & WRITERS_WAITING != 0
        && is_state(before)
        && (before, value) != (u32::MAX, CONTENDED);
    let is_reader = value & READERS_WAITING != 0 && is_state(value) && value != u32::MAX;
    match value {
        _ if is_writer => {
            let is_written = before & READERS == READERS;
            let kind = if is_written { LockKind::Held } else { LockKind::HeldByReaders };
            Lock { address: signal.address - 4, kind, ..signal }
        }
        _ if is_reader || value == CONTENDED => Lock { kind: LockKind::Held, ..signal },
        _ => signal,
    }
}

fn of_parking_lot(target: &dyn Target, signal: Lock) -> Option<Lock> {
    const WRITER_WAITS_FOR_READERS: u64 = 0b1010;
    let word = |address| target.read_array(address).map(u64::from_ne_bytes);
    let key = word(signal.address.checked_sub(PARKING_KEY_OFFSET)?)?;
    // A read-write lock keeps a second queue, under its address plus one.
    let address = if key % 8 == 1 { key - 1 } else { key };
    let state = word(address)?;
    // A mutex is one byte with both its bits set. A condition variable holds a pointer instead.
    let is_mutex = target.read_array(key) == Some([0b11]);
    let is_rwlock = state & 0b11 != 0 && (state as i64) < i64::from(MAX_USERS) << 4;
    let awaits_readers = key != address && state & 0b1110 == WRITER_WAITS_FOR_READERS;
    let kind = if is_rwlock && awaits_readers { LockKind::HeldByReaders } else { LockKind::Held };
    let address = if is_rwlock { address } else { key };
    (is_mutex || is_rwlock).then_some(Lock { address, kind, ..signal })
}

/// glibc's internal locks wait in the same way, and have no count of users after the owner.
fn owner_of_pthread_mutex(target: &dyn Target, mutex: u64) -> Option<Tid> {
    let field = |offset| target.read_array(mutex.wrapping_add(offset)).map(u32::from_ne_bytes);
    let (owner, users, kind) = (field(8)?, field(12)?, field(16)?);
    ((1..MAX_USERS).contains(&users) && kind < 1024).then_some(Tid(owner as i32))
}

/// musl waits on a word whose top bit says that a lock has waiters. Any other value is a condition
/// variable's or a join's.
fn of_musl(target: &dyn Target, signal: Lock, value: u32) -> Lock {
    let at = |offset| signal.address.wrapping_add_signed(offset);
    let word = |offset| target.read_array(at(offset)).map(u32::from_ne_bytes);
    if value & libc::FUTEX_WAITERS == 0 {
        // A join waits in the thread's descriptor, which starts with its own address. The id is two
        // words before the futex.
        let is_start = |offset| target.read_array(at(offset)) == Some(at(offset).to_ne_bytes());
        let owner = word(-8).filter(|_| [-56, -40].into_iter().any(is_start));
        return Lock { owner: owner.map(|tid| Tid(tid as i32)), ..signal };
    }
    // A mutex has its type before the word and its waiters after it. A plain one records no owner.
    let is_owned = word(-4).is_some_and(|kind| kind < 256 && kind & 15 != 0)
        && word(4).is_some_and(|waiters| (1..MAX_USERS).contains(&waiters));
    let owner = is_owned.then_some(Tid((value & libc::FUTEX_TID_MASK) as i32));
    Lock { kind: LockKind::Held, owner, ..signal }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_waiters_of_a_std_lock_agree_on_its_address() {
        let found = |futex, value, before| {
            let lock = of_std(Lock { address: futex, ..Lock::default() }, value, before);
            (lock.address, lock.kind)
        };
        let one_reader_and_both_queues = 1 | READERS_WAITING | WRITERS_WAITING;
        assert_eq!(found(64, one_reader_and_both_queues, 0), (64, LockKind::Held));
        assert_eq!(found(68, 7, one_reader_and_both_queues), (64, LockKind::HeldByReaders));
        assert_eq!(found(68, CONTENDED, READERS | WRITERS_WAITING), (64, LockKind::Held));
        assert_eq!(found(64, CONTENDED, u32::MAX), (64, LockKind::Held));
        assert_eq!(found(64, u32::MAX, 0), (64, LockKind::Signal));
        assert_eq!(found(64, 7, 0), (64, LockKind::Signal));
    }
}
