//! A loop's tasks, each in a slot.

use super::ready_queue::ReadyQueue;
use super::remote::{LoopId, TaskAddress, first_generation};
use super::task::Runner;
use crate::heartbeat::HandlerName;

/// The most tasks that one loop may have at once.
const MAX_TASKS: usize = 1 << 24;

/// The slot of the future that `block_on` was given, which lives on its caller's stack.
pub const ROOT: u32 = 0;

struct TaskSlot {
    /// It is `None` while the slot is free or its task is being polled.
    runner: Option<Runner>,
    name: HandlerName,
    generation: u16,
    queued: bool,
}

pub struct Tasks {
    owner: LoopId,
    slots: Vec<TaskSlot>,
    free: Vec<u32>,
    closed: bool,
    pub ready: ReadyQueue,
}

/// A task that has been taken from the ready queue to be polled.
pub struct ReadyTask {
    pub address: TaskAddress,
    pub name: HandlerName,
    pub runner: Option<Runner>,
}

impl Tasks {
    pub fn new(owner: LoopId) -> Self {
        let root = TaskSlot {
            runner: None,
            name: HandlerName::LOOP,
            generation: first_generation(),
            queued: false,
        };
        Self { owner, slots: vec![root], free: Vec::new(), closed: false, ready: ReadyQueue::new() }
    }

    /// Adds a ready task, or gives it back with the reason.
    #[inline]
    pub fn insert(
        &mut self,
        runner: Runner,
        name: HandlerName,
        from_other_thread: bool,
    ) -> Result<(), (Runner, &'static str)> {
        let index = match self.free.pop() {
            Some(index) => index,
            None if self.closed => return Err((runner, "its loop has shut down")),
            None if self.slots.len() > MAX_TASKS => {
                return Err((runner, "its loop already has 16,777,216 tasks"));
            }
            None => {
                let generation = self.slots[ROOT as usize].generation;
                self.slots.push(TaskSlot { runner: None, name, generation, queued: false });
                self.slots.len() as u32 - 1
            }
        };
        let slot = &mut self.slots[index as usize];
        runner
            .set_address(TaskAddress::new(self.owner, index, slot.generation).0, from_other_thread);
        (slot.runner, slot.name, slot.queued) = (Some(runner), name, true);
        self.ready.push(index);
        Ok(())
    }

    /// Names the root future and queues it.
    pub fn start_root(&mut self, name: HandlerName) {
        let root = &mut self.slots[ROOT as usize];
        root.name = name;
        let address = TaskAddress::new(self.owner, ROOT, root.generation);
        self.wake(address);
    }

    /// Queues a task. Returns false if there is no such slot, which is always so once the loop has
    /// closed.
    #[inline]
    pub fn wake(&mut self, task: TaskAddress) -> bool {
        let Some(slot) = self.slots.get_mut(task.slot() as usize) else { return false };
        if slot.generation == task.generation() && !std::mem::replace(&mut slot.queued, true) {
            self.ready.push(task.slot());
        }
        true
    }

    #[inline]
    pub fn next(&mut self) -> Option<ReadyTask> {
        let index = self.ready.pop()?;
        let slot = &mut self.slots[index as usize];
        slot.queued = false;
        let address = TaskAddress::new(self.owner, index, slot.generation);
        Some(ReadyTask { address, name: slot.name, runner: slot.runner.take() })
    }

    /// Returns a task to its slot after a poll.
    #[inline]
    pub fn put_back(&mut self, index: u32, name: HandlerName, runner: Option<Runner>) {
        let slot = &mut self.slots[index as usize];
        slot.name = name;
        // The slot is empty while its task is polled, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut slot.runner, runner));
    }

    /// Frees the slot of a task that has ended. A slot that is still in the ready queue is freed
    /// when it is popped, so that the next task to use it does not jump the queue.
    #[inline]
    pub fn release(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        slot.generation = slot.generation.wrapping_add(1);
        // Counting it as queued keeps a stale waker from queueing a free slot.
        if !std::mem::replace(&mut slot.queued, true) {
            self.free.push(index);
        }
    }

    /// Refuses further tasks, and returns the ones alive with their names.
    pub fn close(&mut self) -> Vec<(HandlerName, Runner)> {
        self.closed = true;
        self.free.clear();
        let slots = std::mem::take(&mut self.slots).into_iter();
        slots.filter_map(|slot| Some((slot.name, slot.runner?))).collect()
    }
}
