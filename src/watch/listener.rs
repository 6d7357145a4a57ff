//! The listeners that are told of stalls once they are stored.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::store::Event;
use crate::heartbeat::HandlerName;

/// Receives one group's stalls. It is called on the analyst's thread, which it must not hold up.
pub trait Listener: Send + Sync {
    fn on_stall(&self, event: &Event);

    /// Receives the number of stalls that were counted but have no record.
    fn on_lost(&self, _count: u64) {}

    /// How long a handler may compute or block before [`Self::on_unreported_hang`] is due.
    fn hang_limit(&self) -> Option<Duration> {
        None
    }

    /// Receives a hang that has passed the limit while the watch is held up. This is called on the
    /// standby thread. It must not allocate.
    fn on_unreported_hang(&self, _hang: &Hang) {}

    /// Drops `flush` once it has dealt with all that it was told.
    fn flush(&self, _flush: Flush) {}
}

/// What can be known of a hang with no allocation.
pub struct Hang {
    pub loop_number: usize,
    pub handler: HandlerName,
    pub duration: Duration,
    /// The call that the thread is blocked in, if it is.
    pub syscall: Option<&'static str>,
}

/// How one group's stalls are treated.
pub struct Policy {
    /// A dispatch this long is a hang.
    pub hang_after: Duration,
    pub listeners: Vec<Arc<dyn Listener>>,
}

/// A marker that is queued behind the stalls found so far. The caller that waits for it goes on
/// once every clone has been dropped.
#[derive(Clone)]
pub struct Flush {
    pub(super) _waiter: mpsc::Sender<()>,
    pub(super) reaches_listeners: bool,
    /// The process is ending, so no more will be learnt of the stalls that are going on.
    pub is_last: bool,
}
