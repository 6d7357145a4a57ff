//! The jobs that have not started, oldest first, and the order that their keys impose.
//!
//! A key is *taken* while one of its jobs is ready or running. Its other jobs are held until then.

use std::collections::{BTreeMap, HashSet};

/// Jobs with equal keys run one at a time, in the order given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u64);

/// Finds a job in its queue. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub number: u64,
    pub key: Option<Key>,
}

pub struct Queue<J> {
    ready: BTreeMap<u64, (Option<Key>, J)>,
    held: BTreeMap<(Key, u64), J>,
    taken: HashSet<Key, foldhash::fast::FixedState>,
    issued: u64,
}

impl<J> Queue<J> {
    pub fn new() -> Self {
        Self { ready: BTreeMap::new(), held: BTreeMap::new(), taken: HashSet::default(), issued: 0 }
    }

    /// Jobs that need only a thread.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Jobs behind another with their key.
    pub fn held(&self) -> usize {
        self.held.len()
    }

    pub fn len(&self) -> usize {
        self.ready() + self.held()
    }

    pub fn push(&mut self, key: Option<Key>, job: J) -> Ticket {
        self.issued += 1;
        match key {
            Some(key) if !self.taken.insert(key) => drop(self.held.insert((key, self.issued), job)),
            _ => drop(self.ready.insert(self.issued, (key, job))),
        }
        Ticket { number: self.issued, key }
    }

    /// A ticket for a job that starts at once, when no other is queued or running.
    pub fn bypass(&mut self, key: Option<Key>) -> Ticket {
        self.issued += 1;
        if let Some(key) = key {
            self.taken.insert(key);
        }
        Ticket { number: self.issued, key }
    }

    /// The oldest ready job. Its key stays taken until [`Self::release`].
    pub fn pop(&mut self) -> Option<(Ticket, J)> {
        let (number, (key, job)) = self.ready.pop_first()?;
        Some((Ticket { number, key }, job))
    }

    /// Says that a job has ended, which makes the next one with its key ready.
    pub fn release(&mut self, ended: Ticket) {
        let Some(key) = ended.key else { return };
        match self.held.extract_if((key, 0)..=(key, u64::MAX), |_, _| true).next() {
            Some(((_, number), job)) => drop(self.ready.insert(number, (Some(key), job))),
            None => drop(self.taken.remove(&key)),
        }
    }

    /// Takes a job out, unless it has started.
    pub fn remove(&mut self, ticket: Ticket) -> Option<J> {
        match self.ready.remove(&ticket.number) {
            Some((_, job)) => {
                self.release(ticket);
                Some(job)
            }
            None => self.held.remove(&(ticket.key?, ticket.number)),
        }
    }

    /// Takes every job out.
    pub fn drain(&mut self) -> Vec<J> {
        let mut jobs: Vec<J> = std::mem::take(&mut self.held).into_values().collect();
        while let Some((ticket, job)) = self.pop() {
            self.release(ticket);
            jobs.push(job);
        }
        jobs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Option<Key> = Some(Key(1));

    #[test]
    fn a_key_holds_its_later_jobs_and_no_others() {
        let mut queue = Queue::new();
        for (key, job) in [(A, "a1"), (A, "a2"), (None, "free"), (Some(Key(2)), "b1")] {
            queue.push(key, job);
        }
        let started: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(started.iter().map(|it| it.1).collect::<Vec<_>>(), ["a1", "free", "b1"]);
        queue.release(started[2].0);
        assert_eq!(queue.ready(), 0);
        queue.release(started[0].0);
        let (last, job) = queue.pop().unwrap();
        queue.release(last);
        assert_eq!((job, queue.len(), queue.taken.len()), ("a2", 0, 0));
    }

    #[test]
    fn removing_a_job_passes_its_key_on() {
        let mut queue = Queue::new();
        let tickets = [1, 2, 3].map(|job| queue.push(A, job));
        assert_eq!((queue.remove(tickets[1]), queue.remove(tickets[0])), (Some(2), Some(1)));
        assert_eq!(queue.pop(), Some((tickets[2], 3)));
        assert_eq!(queue.remove(tickets[2]), None);
    }

    #[test]
    fn draining_leaves_only_the_keys_of_running_jobs() {
        let mut queue = Queue::new();
        for key in [A, A, Some(Key(2)), Some(Key(2))] {
            queue.push(key, ());
        }
        queue.pop();
        assert_eq!((queue.drain().len(), queue.taken.len()), (3, 1));
    }
}
