//! A thread's running totals at one moment, from which its time is split.

use std::time::Duration;

use crate::heartbeat::reading::OwnReading;
use crate::sys::clock::{Stamp, Ticks};
use crate::sys::procfs::Schedstat;
use crate::sys::usage::Usage;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub at: Stamp,
    pub cpu: Duration,
    pub schedstat: Schedstat,
    pub is_idle: bool,
    /// Whether the thread took it on waking, and has judged the wait before it.
    pub is_wake_up: bool,
    /// How often it has stopped being idle.
    pub wakes: u64,
    /// How long it has not been idle, if that could be read.
    pub busy: Option<Ticks>,
    /// From outside this costs more than the rest, so it is read only when it may matter.
    pub status: Option<RunStatus>,
}

/// Whether a thread is blocked, and how often it has been.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunStatus {
    pub is_blocked: bool,
    pub voluntary_switches: u64,
}

impl From<OwnReading> for Reading {
    fn from(OwnReading { usage, wakes, busy, is_wake_up }: OwnReading) -> Self {
        let Usage { at, cpu, schedstat, switches } = usage;
        let status = Some(RunStatus { is_blocked: false, voluntary_switches: switches.voluntary });
        Self { at, cpu, schedstat, is_idle: false, is_wake_up, wakes, busy: Some(busy), status }
    }
}
