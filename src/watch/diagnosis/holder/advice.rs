//! What a lock's holder was doing, in words, and the fix that fits.

use super::named::Named;
use super::verdict::DeadlockKind;
use crate::record::{Cause, Holder};
use crate::watch::sampler::Wait;

const READING: &str = "reading";

/// Completes "which was". No wait means that the thread was running.
pub fn doing(wait: Option<&Wait>, is_on_lock: bool) -> String {
    let Some(Wait { cause, syscall, resource, .. }) = wait else { return "computing".to_owned() };
    let call = syscall.as_deref().unwrap_or("a system call");
    let is_any = |parts: &[&str]| parts.iter().any(|part| call.contains(part));
    let verb = match call {
        _ if is_any(&["read", "recv", "getdents"]) => READING,
        _ if is_any(&["write", "send", "sync"]) => "writing",
        _ if is_any(&["open"]) => "opening",
        "connect" => "connecting to",
        _ => "waiting on",
    };
    let on = |unknown| format!("{verb} {}", resource.as_deref().unwrap_or(unknown));
    match cause {
        Cause::Sleep => "sleeping".to_owned(),
        Cause::Lock if is_on_lock => "waiting for another lock".to_owned(),
        Cause::Lock => "waiting for another thread".to_owned(),
        Cause::File => on("a file"),
        Cause::Network => on("a socket"),
        Cause::Pipe => on("a pipe"),
        Cause::Process => {
            format!("waiting for {}", resource.as_deref().unwrap_or("a child process"))
        }
        Cause::Memory => "waiting on a page fault".to_owned(),
        _ => format!("blocked in {call}"),
    }
}

/// What a member of a deadlock does.
pub fn waiting(member: &Named<'_>, kind: DeadlockKind) -> &'static str {
    match member.is_on_lock() {
        true if member.is_writer() => "waiting to write",
        true if kind == DeadlockKind::SecondRead => "waiting to read",
        true => "waiting for a lock",
        false => "waiting for another thread",
    }
}

pub fn for_holder(holder: &Holder) -> Option<&'static str> {
    let is_reading = holder.doing.as_ref()?.starts_with(READING);
    Some(match holder.stack.cause {
        Cause::Cpu => "compute before taking the lock, and hold it only to store the result",
        Cause::Sleep => "release the lock before sleeping",
        Cause::Lock => "release the lock before waiting for another lock or thread",
        Cause::File | Cause::Pipe if is_reading => "read the file before taking the lock",
        Cause::File | Cause::Pipe => {
            "copy the data out, and release the lock before using the file"
        }
        Cause::Network => {
            "make the network call outside the lock, and lock only to store its result"
        }
        Cause::Process => "run the child process outside the lock",
        _ => "release the lock before making that call",
    })
}

pub fn for_task(is_ongoing: bool) -> &'static str {
    match is_ongoing {
        true => "drop the guard before awaiting, and before taking the same lock again",
        false => "drop the guard before awaiting: copy the value out, or use an async lock",
    }
}

pub fn for_deadlock(kind: DeadlockKind) -> &'static str {
    match kind {
        DeadlockKind::Twice => "drop the first guard before locking again, or pass that guard down",
        DeadlockKind::SecondRead => {
            "use the first read guard, or drop it, and do not read again: a second read waits behind the writer"
        }
        DeadlockKind::Order => {
            "take these locks in one order everywhere, or release one before taking the next"
        }
        DeadlockKind::Join => "release the lock before waiting for a thread that needs it",
    }
}
