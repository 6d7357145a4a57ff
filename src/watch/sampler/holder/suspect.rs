//! Follows one thread while a lock is held: where it is, when it moves, and whether it writes the lock.
//!
//! A look counts only once the lock has been found still held after it. So no stack is from after
//! the release.

use std::sync::Arc;
use std::time::Duration;

use super::census::{Census, Glance};
use super::lock::{Lock, LockKind};
use super::mention::{Mention, Pointers, is_in_code};
use crate::heartbeat::Beat;
use crate::record::Cause;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::thread::Tid;
use crate::target::unwind::{RawStack, StackCopy, Unwinder};
use crate::target::{Breakpoint, Profiler, Target, Thread};
use crate::watch::detector::Detector;
use crate::watch::sampler::Wait;
use crate::watch::sampler::blocked::sample_blocked;

/// How many different stacks of one thread are kept.
const MAX_PLACES: usize = 8;
/// How many running threads are profiled at once, in all searches.
const MAX_PROFILED: usize = 16;
/// The least time between two stacks of one thread. It grows with the hold.
const SAMPLE_GAP: Duration = Duration::from_millis(3);
const PROFILE_PERIOD: Duration = Duration::from_millis(1);
/// What a thread does within this time of the last look at a held lock, it does as the hold ends.
const ENDING: Duration = Duration::from_millis(2);

/// A stack that a thread was seen in, and the time that it stands for.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub stack: Arc<RawStack>,
    /// This is None if the thread was running.
    pub wait: Option<Wait>,
    pub seconds: f64,
    pub pointers: Pointers,
}

/// How a thread moved while the lock was held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Motion {
    /// It was blocked in one call for most of the time, and until the end.
    Still,
    /// It was runnable nearly all the time.
    Running,
    /// As [`Self::Running`], and it blocked as the lock was released.
    Stopped,
    #[default]
    Restless,
    /// It is a watched thread that was idle, or that went from one handler to the next.
    BetweenHandlers,
}

/// All that was seen of one thread while a lock was held.
#[derive(Clone, Debug, Default)]
pub struct Suspect {
    pub tid: i32,
    pub name: String,
    pub places: Vec<Place>,
    pub motion: Motion,
    /// What it waited for at the last look.
    pub waits_for: Option<Lock>,
    /// How it refers to each lock that any suspect waits for.
    pub mentions: Vec<(u64, Mention)>,
    /// Whether it ran as the lock was released. The holder must have.
    pub ran_at_end: bool,
    /// Whether a breakpoint would have seen it release the lock.
    pub had_breakpoint: bool,
    /// Whether it wrote to the lock at any time, and whether it first did so as the lock was released.
    pub wrote: bool,
    pub wrote_at_end: bool,
}

impl Suspect {
    pub fn mention(&self, lock: &Lock) -> Mention {
        self.mentions.iter().find(|it| it.0 == lock.address).map_or(Mention::None, |it| it.1)
    }

    pub fn is_waiter_of(&self, lock: &Lock) -> bool {
        self.waits_for.is_some_and(|it| it.address == lock.address)
    }
}

/// What all searches share.
pub struct Tools {
    pub target: Arc<dyn Target>,
    pub unwinder: Unwinder,
    pub census: Census,
    /// Each profiler in use holds a clone, so the count of clones is theirs.
    pub profilers: Arc<()>,
}

/// What one look at a thread found.
pub struct Look {
    at: Stamp,
    /// This is None if the thread has exited.
    glance: Option<Glance>,
    beat: Option<Beat>,
    pub place: Option<Place>,
    has_written: bool,
}

pub struct Follower {
    pub thread: Arc<dyn Thread>,
    pub glance: Glance,
    pub has_exited: bool,
    detector: Option<Arc<dyn Detector>>,
    breakpoint: Option<Box<dyn Breakpoint>>,
    profiler: Option<(Box<dyn Profiler>, Arc<()>)>,
    seen: Suspect,
    first_look: Stamp,
    last_look: Stamp,
    next_sample: Stamp,
    /// The place in which it is blocked now.
    current: Option<usize>,
    runnable: Ticks,
    /// When it last moved, and the start and end of its longest stay in one call.
    moved_at: Stamp,
    longest_stay: (Stamp, Stamp),
    wrote_at: Option<Stamp>,
    beat: Option<Beat>,
    dispatches: u32,
    was_idle: bool,
}

impl Follower {
    /// `glance` is from the census, which was taken at `now`.
    pub fn new(
        thread: Arc<dyn Thread>,
        name: String,
        glance: Glance,
        detector: Option<Arc<dyn Detector>>,
        now: Stamp,
    ) -> Self {
        Self {
            seen: Suspect { tid: thread.tid().0, name, ..Suspect::default() },
            thread,
            glance,
            has_exited: false,
            detector,
            breakpoint: None,
            profiler: None,
            first_look: now,
            last_look: now,
            next_sample: now,
            current: None,
            runnable: Ticks::ZERO,
            moved_at: now,
            longest_stay: (now, now),
            wrote_at: None,
            beat: None,
            dispatches: 0,
            was_idle: false,
        }
    }

    pub fn tid(&self) -> Tid {
        self.thread.tid()
    }

    pub fn set_breakpoint(&mut self, breakpoint: Option<Box<dyn Breakpoint>>) {
        (self.breakpoint, self.seen.had_breakpoint) = (breakpoint, false);
    }

    /// The lock that it waits for may have changed hands while it slept.
    pub fn refresh_lock(&mut self, target: &dyn Target) {
        let now = self.glance.position.and_then(|position| Lock::of(target, &position));
        self.glance.lock = now.filter(|now| self.glance.waits_for(now)).or(self.glance.lock);
    }

    pub fn has_run(&self) -> bool {
        self.thread.cpu_time().ok() != Some(self.glance.cpu)
    }

    fn has_written(&mut self) -> bool {
        self.wrote_at.is_some() || self.breakpoint.as_mut().is_some_and(|it| it.is_hit())
    }

    pub fn look(&mut self, tools: &mut Tools) -> Look {
        let (glance, at) = (self.glance.again(&*tools.target, &*self.thread), Stamp::now());
        let has_run = glance.is_none_or(|it| it.cpu != self.glance.cpu);
        let is_due = at >= self.next_sample;
        let place = self.take_running(tools).or_else(|| match glance? {
            Glance { position: None, .. } if is_due => self.ask_for_running(tools),
            it if is_due && (has_run || self.current.is_none()) => self.take_blocked(it, tools),
            _ => None,
        });
        if place.is_some() {
            self.next_sample = at + Ticks((at - self.first_look).0 / 4).max(SAMPLE_GAP.into());
        }
        let beat = self.detector.as_ref().map(|detector| detector.state().beat);
        Look { at, glance, beat, place, has_written: has_run && self.has_written() }
    }

    /// Takes in a look after which the lock was still held.
    pub fn accept(&mut self, Look { at, glance, beat, place, has_written }: Look) {
        self.has_exited = glance.is_none();
        let glance = glance.unwrap_or(Glance { position: None, lock: None, ..self.glance });
        let before = std::mem::replace(&mut self.glance, glance);
        let elapsed = at - std::mem::replace(&mut self.last_look, at);
        if before.cpu != glance.cpu || before.position.is_none() {
            self.moved_at = at;
        } else if at - self.moved_at > self.longest_stay.1 - self.longest_stay.0 {
            self.longest_stay = (self.moved_at, at);
        }
        let spot = |glance: Glance| glance.position.map(|it| (it.sp, it.pc));
        self.current.take_if(|_| spot(before) != spot(glance));
        if let Some(place) = place {
            self.add(place);
        }
        match self.current {
            Some(index) => self.seen.places[index].seconds += elapsed.seconds(),
            None if glance.position.is_none() => self.runnable += elapsed,
            None => {}
        }
        if has_written {
            self.wrote_at.get_or_insert(at);
        }
        self.seen.had_breakpoint = self.breakpoint.is_some();
        self.note_beat(beat);
    }

    fn note_beat(&mut self, beat: Option<Beat>) {
        let before = std::mem::replace(&mut self.beat, beat);
        self.dispatches += u32::from(before.map(|it| it.since) != beat.map(|it| it.since));
        // A worker that has handed its tasks to another thread passes for idle, whatever it does.
        // Until a stack shows that, the beat is believed.
        let wait = self.current.and_then(|index| self.seen.places[index].wait.as_ref());
        let is_parked = self.glance.position.is_some()
            && wait.is_none_or(|wait| matches!(wait.cause, Cause::Lock | Cause::Wait))
            && self.glance.lock.is_none_or(|lock| lock.kind == LockKind::Signal);
        self.was_idle |= is_parked && beat.is_some_and(Beat::is_idle);
    }

    fn add(&mut self, place: Place) {
        let (places, is_running) = (&mut self.seen.places, place.wait.is_none());
        let same =
            places.iter().position(|it| (&it.stack, &it.wait) == (&place.stack, &place.wait));
        let index = same.or_else(|| {
            (places.len() < MAX_PLACES).then(|| {
                places.push(place);
                places.len() - 1
            })
        });
        match index {
            // A running stack is counted here, and the counts share the runnable time at the end.
            Some(index) if is_running => places[index].seconds += 1.0,
            _ if is_running => {}
            _ => self.current = index,
        }
    }

    fn floor(&self) -> u64 {
        self.detector.as_ref().and_then(|it| it.binding()).map_or(u64::MAX, |it| it.stack_floor)
    }

    fn take_blocked(&mut self, glance: Glance, tools: &mut Tools) -> Option<Place> {
        let known = tools.census.threads.get_mut(&self.tid())?;
        if let Some((_, place)) = known.place.as_ref().filter(|it| it.0 == glance.cpu) {
            return Some(place.clone());
        }
        let pointers = match known.glance.cpu == glance.cpu && known.glance.position.is_some() {
            true => known.pointers.clone(),
            false => Pointers::read(&*tools.target, glance.position?.sp),
        };
        let sample = sample_blocked(
            &*self.thread,
            &mut tools.unwinder,
            self.floor(),
            None,
            &mut Default::default(),
        )
        .ok()??;
        let place = Place {
            pointers: pointers.within(&sample.stack),
            stack: sample.stack.into(),
            wait: Some(sample.wait),
            seconds: 0.0,
        };
        Some(known.place.insert((glance.cpu, place)).1.clone())
    }

    /// The stack comes at a later look, so this always returns None.
    fn ask_for_running(&mut self, tools: &mut Tools) -> Option<Place> {
        if self.profiler.is_none() && Arc::strong_count(&tools.profilers) <= MAX_PROFILED {
            let (status, mut profiler) =
                (self.thread.status().ok()?, tools.target.profiler(self.tid()));
            profiler.request(PROFILE_PERIOD, self.glance.cpu, status.blocked_signals);
            self.profiler = Some((profiler, tools.profilers.clone()));
        }
        None
    }

    fn take_running(&mut self, tools: &mut Tools) -> Option<Place> {
        let (mut profiler, mut place) = (self.profiler.take()?, None);
        profiler.0.drain(&mut |snapshot, _| {
            let mut copy = StackCopy::fixed(snapshot.registers.sp, snapshot.stack);
            let stack = tools.unwinder.unwind(snapshot.registers, &mut copy, self.floor());
            let pointers = Pointers::among(snapshot.other_registers, snapshot.stack).within(&stack);
            place = Some(Place { stack: stack.into(), pointers, ..Place::default() });
        });
        self.profiler =
            Some(profiler).filter(|_| place.is_none() && self.glance.position.is_none());
        place
    }

    /// What has been seen so far. `locks` are the addresses to look for.
    pub fn report(&mut self, target: &dyn Target, locks: &[u64], is_over: bool) -> Suspect {
        let (span, (arrived, left)) = (self.last_look - self.first_look, self.longest_stay);
        let ending = Ticks(span.0 / 16).max(ENDING.into());
        let is_at_end = |at: Stamp| self.last_look - at <= ending;
        let is_still = (left - arrived).0 * 2 > span.0 && is_at_end(left);
        let (ran_lately, wrote_lately) =
            (is_still && left < self.last_look, self.wrote_at.is_none_or(is_at_end));
        let motion = match self.runnable.0 * 4 > span.0 * 3 {
            // One change of dispatch may be only a better guess at when a turn of tokio's began.
            _ if self.was_idle || self.dispatches > 2 => Motion::BetweenHandlers,
            _ if is_still => Motion::Still,
            true if is_over && !matches!(self.thread.blocked(), Ok(None)) => Motion::Stopped,
            true => Motion::Running,
            false => Motion::Restless,
        };
        let wrote = self.has_written();
        let mut seen = Suspect {
            motion,
            waits_for: self.glance.lock,
            ran_at_end: is_over && (ran_lately || self.has_run()),
            wrote,
            wrote_at_end: is_over && wrote && wrote_lately,
            ..self.seen.clone()
        };
        let count: f64 =
            seen.places.iter().filter(|it| it.wait.is_none()).map(|it| it.seconds).sum();
        for place in seen.places.iter_mut().filter(|it| it.wait.is_none()) {
            place.seconds *= self.runnable.seconds() / count;
        }
        let mention = |lock, place: &Place| match place.pointers.mention(lock) {
            found if found < Mention::InCode && is_in_code(target, &place.stack, lock) => {
                Mention::InCode
            }
            found => found,
        };
        let best = |lock| seen.places.iter().map(|place| mention(lock, place)).max();
        // A thread that slept through the release cannot have made it.
        let locks = locks.iter().filter(|_| !is_over || seen.ran_at_end || seen.wrote);
        seen.mentions = locks.map(|&lock| (lock, best(lock).unwrap_or_default())).collect();
        seen
    }
}
