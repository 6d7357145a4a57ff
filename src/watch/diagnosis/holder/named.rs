//! What the names on their stacks say of a lock's waiter and of its suspects.

use std::sync::Arc;

use super::advice;
use crate::record::{Cause, Frame, Holder, Stack};
use crate::target::unwind::RawStack;
use crate::watch::diagnosis::blame::culprit;
use crate::watch::diagnosis::heaviest;
use crate::watch::sampler::holder::{Hold, Lock, LockKind, Mention, Motion, Place, Suspect};

/// Parts of the names of the functions in which a thread waits for a lock. None is ever inlined.
const LOCKING: [&str; 8] = [
    "lock_contended",
    "read_contended",
    "write_contended",
    "RawMutex",
    "RawRwLock",
    "pthread_mutex_",
    "pthread_rwlock_",
    "lll_lock_wait",
];
/// Those in which it waits to write.
const WRITING: [&str; 3] = ["write_contended", "lock_exclusive", "wait_for_readers"];
/// Parts of the names and files of what the application calls to take a lock.
const LOCK_TYPES: [&str; 5] = ["Mutex", "mutex", "RwLock", "rwlock", "dashmap"];
/// Where tokio's `block_on` waits while its future is suspended.
const BLOCK_ON: [&str; 2] = ["tokio::runtime::park::", "src/runtime/park.rs"];

/// The suspects that a verdict may turn on, each with the places that it may turn on. Only those
/// are named, since a first look-up of names is slow.
pub fn relevant(hold: &Hold) -> impl Iterator<Item = (&Suspect, &[Place])> {
    let locks = || hold.suspects.iter().filter_map(|it| it.waits_for).chain([hold.lock]);
    hold.suspects.iter().filter_map(move |it| {
        let owns = |lock: Lock| lock.owner.is_some_and(|owner| owner.0 == it.tid);
        let (is_waiter, is_in_handler) =
            (it.is_waiter_of(&hold.lock), it.motion != Motion::BetweenHandlers);
        if hold.is_over {
            let places = if is_in_handler || owns(hold.lock) { &it.places[..] } else { &[] };
            let may_have_released = (it.ran_at_end || it.wrote) && !is_waiter;
            return (may_have_released || owns(hold.lock)).then_some((it, places));
        }
        let may_hold =
            it.motion != Motion::Still || it.mentions.iter().any(|it| it.1 > Mention::None);
        (is_waiter || (is_in_handler && may_hold) || locks().any(owns)).then_some((it, &it.places))
    })
}

/// The frames that the stack's culprit called, innermost first.
fn callees(stack: &Stack) -> &[Arc<Frame>] {
    &stack.frames[..culprit(stack).filter(|&it| stack.frames[it].own).unwrap_or(stack.frames.len())]
}

fn any_has(frames: &[Arc<Frame>], parts: &[&str]) -> bool {
    let mut texts = frames.iter().flat_map(|frame| [&frame.function, &frame.file]).flatten();
    texts.any(|text| parts.iter().any(|part| text.contains(part)))
}

/// A stripped binary leaves only the names in libc.
fn has_names(stack: &Stack) -> bool {
    stack.frames.iter().any(|frame| frame.function.as_ref().is_some_and(|it| it.contains("::")))
}

/// Whether a thread with this stack waits for something that another holds.
fn is_on_lock(stack: Option<&Stack>, lock: &Lock) -> bool {
    match stack.filter(|stack| has_names(stack)) {
        Some(stack) => any_has(callees(stack), &LOCKING),
        None => lock.kind != LockKind::Signal,
    }
}

/// The thread whose stall it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waiter {
    pub tid: i32,
    /// False for a channel, a join, a condition variable or another executor.
    pub is_on_lock: bool,
    /// Whether the application's own code called the lock, and not a library on its behalf.
    pub has_locked_itself: bool,
    /// Whether a suspended task could have a guard of this lock.
    pub may_be_held_by_task: bool,
}

impl Waiter {
    pub fn new(tid: i32, has_no_local_tasks: bool, stacks: &[Stack], lock: &Lock) -> Self {
        let of_locks = stacks.iter().filter(|stack| stack.cause == Cause::Lock);
        let stack = of_locks.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let (is_on_lock, called) = (is_on_lock(stack, lock), stack.map_or(&[][..], callees));
        let is_named = stack.is_some_and(has_names);
        let is_called_by_own_code = stack.is_some_and(|it| called.len() < it.frames.len())
            && any_has(&called[called.len().saturating_sub(1)..], &LOCK_TYPES);
        Self {
            tid,
            is_on_lock,
            has_locked_itself: is_on_lock && (is_called_by_own_code || !is_named),
            // DashMap's guards can be sent to another thread, and the others' cannot.
            may_be_held_by_task: !has_no_local_tasks || !is_named || any_has(called, &["dashmap"]),
        }
    }
}

/// A suspect, and the stack in which it spent most of the hold.
pub struct Named<'a> {
    pub seen: &'a Suspect,
    place: Option<(&'a Place, Stack)>,
}

impl<'a> Named<'a> {
    pub fn new(
        (seen, places): (&'a Suspect, &'a [Place]),
        name: impl Fn(&RawStack) -> Stack,
    ) -> Self {
        let places = places.iter().filter(|it| !it.stack.addresses.is_empty()).map(|place| {
            let cause = place.wait.as_ref().map_or(Cause::Cpu, |wait| wait.cause);
            (place, Stack { seconds: place.seconds, cause, ..name(&place.stack) })
        });
        let places: Vec<_> = places.collect();
        // A computation spreads its samples over many stacks under one line.
        let line = |stack: &Stack| {
            let frame = culprit(stack).map(|index| &stack.frames[index]);
            (frame.map(|it| (it.function.clone(), it.line)), stack.cause)
        };
        let longest = heaviest(places.iter().map(|(_, stack)| (line(stack), stack.seconds)));
        let on_it = places.into_iter().filter(|(_, stack)| Some(line(stack)) == longest);
        Self { seen, place: on_it.max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)) }
    }

    fn stack(&self) -> Option<&Stack> {
        self.place.as_ref().map(|place| &place.1)
    }

    /// Whether its stack is known, and has none of the application's own code.
    pub fn is_foreign(&self) -> bool {
        let is_whole = |stack: &&Stack| has_names(stack) && !stack.truncated;
        self.stack().filter(is_whole).is_some_and(|it| !it.frames.iter().any(|frame| frame.own))
    }

    pub fn is_in_block_on(&self) -> bool {
        self.stack().is_some_and(|stack| any_has(callees(stack), &BLOCK_ON))
    }

    /// What it mostly did, if that is known.
    pub fn cause(&self) -> Option<Cause> {
        self.stack().map(|stack| stack.cause)
    }

    pub fn is_on_lock(&self) -> bool {
        let stack = self.stack().filter(|stack| stack.cause == Cause::Lock);
        self.seen.waits_for.is_some_and(|lock| is_on_lock(stack, &lock))
    }

    pub fn is_writer(&self) -> bool {
        self.seen.waits_for.is_some_and(|lock| lock.kind == LockKind::HeldByReaders)
            || self.stack().is_some_and(|stack| any_has(callees(stack), &WRITING))
    }

    pub fn holder(&self, certain: bool, awaited: bool) -> Holder {
        let mut holder = Holder {
            thread: self.seen.name.clone(),
            tid: self.seen.tid,
            doing: self
                .place
                .as_ref()
                .map(|it| advice::doing(it.0.wait.as_ref(), self.is_on_lock())),
            certain,
            awaited,
            stack: self.stack().cloned().unwrap_or_default(),
            ..Holder::default()
        };
        place_holder(&mut holder);
        holder
    }
}

/// Sets the holder's function, file and line from its stack.
pub(super) fn place_holder(holder: &mut Holder) {
    if let Some(frame) = culprit(&holder.stack).map(|index| &holder.stack.frames[index]) {
        (holder.function, holder.file) = (frame.function.clone(), frame.file.clone());
        holder.line = frame.line;
    }
}
