//! What the names on their stacks say of a lock's suspects.

use super::advice;
use super::waiter::{any_has, callees, has_names, is_on_lock, place_holder};
use crate::record::{Cause, Holder, Stack};
use crate::target::unwind::RawStack;
use crate::watch::diagnosis::blame::culprit;
use crate::watch::diagnosis::heaviest;
use crate::watch::sampler::holder::{Hold, Lock, LockKind, Mention, Motion, Place, Suspect};

/// Parts of the names of the functions in which a thread waits to write.
const WRITING: [&str; 3] = ["write_contended", "lock_exclusive", "wait_for_readers"];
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
        self.seen.waits_for.is_some_and(|lock| is_on_lock(stack, lock.kind == LockKind::Signal))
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
