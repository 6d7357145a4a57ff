//! Wakers that hold only a task's address, so there is nothing to allocate, count or dereference.

#![allow(unsafe_code)]

use std::ptr;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::context;
use super::remote::TaskAddress;

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake, |_| {});

/// A waker for the task at `address`. After the task ends, waking does nothing, or at worst polls
/// another task once too often.
#[inline]
pub fn for_task(address: TaskAddress) -> Waker {
    // SAFETY: no function in the table dereferences the data, and each is safe on any thread.
    unsafe { Waker::new(ptr::without_provenance(address.0 as usize), &VTABLE) }
}

/// The task behind `waker`, if it is one of ours.
#[inline]
pub fn task_of(waker: &Waker) -> Option<TaskAddress> {
    ptr::eq(waker.vtable(), &VTABLE).then(|| TaskAddress(waker.data().addr() as u64))
}

fn clone(data: *const ()) -> RawWaker {
    RawWaker::new(data, &VTABLE)
}

#[inline]
fn wake(data: *const ()) {
    context::wake(TaskAddress(data.addr() as u64));
}
