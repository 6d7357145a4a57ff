//! Follows one hold of one lock, from when a thread is seen waiting until any waiter is woken.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::census::KnownThread;
use super::lock::{Lock, LockKind};
use super::mention::Mention;
use super::suspect::{Follower, Look, Suspect, Tools};
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Blocked;
use crate::sys::thread::Tid;
use crate::target::Thread;
use crate::watch::detector::{Detector, Detectors};

/// How many threads one search follows, and how many of them may be other waiters.
const MAX_SUSPECTS: usize = 48;
const MAX_WAITERS: usize = 16;
/// More threads than this, all blocked in one place, are taken for an idle pool.
const CROWD: usize = 8;
/// How many locks a suspect's stack is searched for.
const MAX_LOCKS: usize = 8;
/// The bounds on the time between two counts of the threads. Each count also gives a report.
const COUNT_GAP: [Duration; 2] = [Duration::from_millis(60), Duration::from_secs(2)];
/// After this long a hold gives up its breakpoints, so that a hang does not keep them all.
const KEEP_BREAKPOINTS: Duration = Duration::from_secs(10);

/// What was seen of the process while a lock was held.
#[derive(Clone, Debug, Default)]
pub struct Hold {
    pub lock: Lock,
    /// For how long it was followed.
    pub seconds: f64,
    pub is_over: bool,
    /// Whether a waiter may have woken by its own timeout, with no release.
    pub may_have_timed_out: bool,
    /// Whether no thread but the suspects can be the holder.
    pub is_exhaustive: bool,
    /// The waiters are among them.
    pub suspects: Vec<Suspect>,
}

pub struct Search {
    pub lock: Lock,
    pub began: Stamp,
    /// The thread for which the search began, and where it waits.
    waiter: (Arc<dyn Thread>, Blocked),
    /// The other watched threads that wait for it, each with its CPU time and its wait.
    joined: Vec<(Arc<dyn Thread>, Duration, Lock)>,
    followers: Vec<Follower>,
    /// The other threads, each with its CPU time at the last count.
    others: Vec<(Arc<dyn Thread>, Duration)>,
    /// Whether every thread that is neither followed nor waiting is idle.
    has_all_busy: bool,
    next_count: Stamp,
    /// The last moment at which the lock is known to have been held, once there has been a look.
    held_at: Option<Stamp>,
}

/// What a step of a search has found.
pub enum Progress {
    Nothing,
    /// The lock is still held, and a report is due.
    Held,
    Released,
}

impl Search {
    pub fn new(lock: Lock, waiter: Arc<dyn Thread>, position: Blocked) -> Self {
        let began = Stamp::now();
        Self {
            lock,
            began,
            waiter: (waiter, position),
            joined: Vec::new(),
            followers: Vec::new(),
            others: Vec::new(),
            has_all_busy: false,
            next_count: began,
            held_at: None,
        }
    }

    /// Adds a waiter, whose CPU time was `cpu` when it was seen waiting.
    pub fn join(&mut self, waiter: Arc<dyn Thread>, cpu: Duration, lock: Lock) {
        self.joined.push((waiter, cpu, lock));
        self.next_count = self.next_count.min(Stamp::now() + COUNT_GAP[0].into());
    }

    pub fn step(&mut self, tools: &mut Tools, detectors: &Detectors) -> Progress {
        let (now, is_first) = (Stamp::now(), self.held_at.is_none());
        let owner = || Lock::of(&*tools.target, &self.waiter.1)?.owner;
        if !self.is_held() || (self.lock.owner.is_some() && owner() != self.lock.owner) {
            return Progress::Released;
        }
        let is_count_due = now >= self.next_count;
        if is_count_due && !self.choose_suspects(tools, detectors) {
            return Progress::Released;
        }
        let mut looks = Vec::with_capacity(self.followers.len());
        for index in 0..self.followers.len() {
            let look = self.followers[index].look(tools);
            // A stack takes a while, and a release meanwhile must not void the looks before it.
            let is_checked = look.place.is_some() || index + 1 == self.followers.len();
            looks.push((index, look));
            if is_checked && !self.accept(&mut looks) {
                return Progress::Released;
            }
        }
        // A thread that ended while the lock stayed held will not be the one to release it.
        self.followers.retain(|it| !it.has_exited || Some(it.tid()) == self.lock.owner);
        let has_owner = self.lock.owner.is_some();
        if is_count_due && (!is_first || has_owner) { Progress::Held } else { Progress::Nothing }
    }

    fn accept(&mut self, looks: &mut Vec<(usize, Look)>) -> bool {
        let (now, is_held) = (Stamp::now(), self.is_held());
        if is_held {
            looks.drain(..).for_each(|(index, look)| self.followers[index].accept(look));
            self.held_at = Some(now);
        }
        is_held
    }

    /// A release wakes some waiter, which need not be the one that the search is for.
    pub fn is_held(&self) -> bool {
        let (thread, position) = &self.waiter;
        let mut waiters = self.followers.iter().filter(|it| it.glance.waits_for(&self.lock));
        thread.blocked().is_ok_and(|now| now == Some(*position))
            && !waiters.any(Follower::has_run)
            && self.joined.iter().all(|(thread, cpu, _)| thread.cpu_time().ok() == Some(*cpu))
    }

    /// Counts the threads, and follows those that are most likely to hold the lock. Returns false
    /// if it was released meanwhile.
    fn choose_suspects(&mut self, tools: &mut Tools, detectors: &Detectors) -> bool {
        let Tools { target, census, .. } = tools;
        census.count(&**target);
        if !self.is_held() {
            return false;
        }
        let (now, lock, mut watched) = (Stamp::now(), self.lock, watched_threads(detectors));
        let [least, most] = COUNT_GAP.map(Ticks::from);
        self.next_count = now + Ticks((now - self.began).0 / 2).clamp(least, most);
        // What looked like a thread's id may have been something else.
        self.lock.owner.take_if(|owner| !census.threads.contains_key(owner));

        let mut crowds = HashMap::<_, usize>::new();
        census.threads.values().for_each(|it| *crowds.entry(spot(it)).or_default() += 1);
        let unfollowed = census.threads.iter_mut().filter(|(tid, known)| {
            !known.is_ours() && self.followers.iter().all(|it| it.tid() != **tid)
        });
        let ranked = unfollowed.map(|(tid, known)| {
            let rank = self.rank(known, crowds[&spot(known)] > CROWD, watched.contains_key(tid));
            (rank, known)
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|(rank, known)| (*rank, std::cmp::Reverse(known.thread.tid())));

        (self.others, self.has_all_busy) = (Vec::new(), census.is_whole);
        let may_set_breakpoints = now - self.began < KEEP_BREAKPOINTS.into();
        let mut waiters = self.followers.iter().filter(|it| it.glance.waits_for(&lock)).count();
        for (rank, known) in ranked {
            let is_waiter = known.glance.waits_for(&lock);
            let has_room =
                self.followers.len() < MAX_SUSPECTS && (!is_waiter || waiters < MAX_WAITERS);
            if rank != Rank::Needed && (rank == Rank::Idle || !has_room) {
                self.has_all_busy &= is_waiter || rank >= Rank::Watched;
                self.others.extend((!is_waiter).then(|| (known.thread.clone(), known.glance.cpu)));
                continue;
            }
            let (name, tid) = (known.name().to_owned(), known.thread.tid());
            if !known.is_ours() {
                let (thread, detector) = (known.thread.clone(), watched.remove(&tid));
                let mut follower = Follower::new(thread, name, known.glance, detector, now);
                if !is_waiter && may_set_breakpoints && self.lock.owner.is_none() {
                    follower.set_breakpoint(target.breakpoint(tid, lock.address));
                }
                self.followers.push(follower);
                waiters += usize::from(is_waiter);
            }
        }
        if !may_set_breakpoints {
            self.followers.iter_mut().for_each(|it| it.set_breakpoint(None));
        }
        true
    }

    fn rank(&self, known: &KnownThread, is_in_crowd: bool, is_watched: bool) -> Rank {
        let (tid, glance) = (known.thread.tid(), &known.glance);
        let waits_for_other = glance.lock.is_some_and(|it| it.kind != LockKind::Signal);
        match known.pointers.mention(self.lock.address) {
            _ if tid == self.waiter.0.tid() || Some(tid) == self.lock.owner => Rank::Needed,
            _ if glance.waits_for(&self.lock) => Rank::Waiter,
            // With a known owner, only the threads that could be in a deadlock with it matter.
            _ if self.lock.owner.is_some() && !waits_for_other => Rank::Idle,
            Mention::Exact => Rank::HasAddress,
            _ if glance.position.is_none() => Rank::Running,
            Mention::Shared => Rank::HasArc,
            _ if !is_in_crowd => Rank::Alone,
            _ if known.is_active && !is_watched => Rank::Active,
            _ if is_watched => Rank::Watched,
            _ => Rank::Idle,
        }
    }

    /// Returns None if the lock was released before anything was seen.
    pub fn report(&mut self, tools: &Tools, is_over: bool) -> Option<Hold> {
        let (seconds, now) = ((self.held_at? - self.began).seconds(), Stamp::now());
        if !is_over {
            self.followers.iter_mut().for_each(|it| it.refresh_lock(&*tools.target));
        }
        let followed = self.followers.iter().filter_map(|it| it.glance.lock);
        let awaited = || followed.clone().chain(self.joined.iter().map(|it| it.2));
        let has_passed = |lock: Lock| lock.deadline.is_some_and(|deadline| deadline <= now);
        let may_have_timed_out =
            awaited().filter(|it| it.address == self.lock.address).any(has_passed);
        let mut locks = vec![self.lock.address];
        for lock in awaited().filter(|it| !is_over && it.kind != LockKind::Signal) {
            if locks.len() < MAX_LOCKS && !locks.contains(&lock.address) {
                locks.push(lock.address);
            }
        }
        let suspects =
            self.followers.iter_mut().map(|it| it.report(&*tools.target, &locks, is_over));
        let suspects = suspects.collect();
        let is_still = |(thread, cpu): &(Arc<dyn Thread>, _)| thread.cpu_time().ok() == Some(*cpu);
        let is_exhaustive = match is_over {
            true => tools.census.is_whole && self.others.iter().all(is_still),
            false => self.has_all_busy,
        };
        Some(Hold {
            lock: self.lock,
            seconds,
            is_over,
            may_have_timed_out,
            is_exhaustive,
            suspects,
        })
    }
}

/// Why a thread is worth following. The best reason comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Needed,
    HasAddress,
    Running,
    Waiter,
    HasArc,
    Alone,
    Active,
    Watched,
    Idle,
}

/// Threads with the same calls on their stacks have the same stack pointer within a page.
fn spot(known: &KnownThread) -> Option<(u64, u64)> {
    known.glance.position.map(|it| (it.pc, it.sp % 4096))
}

fn watched_threads(detectors: &Detectors) -> HashMap<Tid, Arc<dyn Detector>> {
    let entered = detectors.all().into_iter().filter_map(|detector| {
        let binding =
            detector.binding().filter(|it| it.is_entered && !detector.state().is_retired)?;
        Some((binding.thread.tid(), detector))
    });
    entered.collect()
}
