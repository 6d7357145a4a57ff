//! Counts a channel's pending bytes, and changes its writability when they cross a water mark.

use std::rc::Rc;

use super::core::{Core, Flag};
use super::event::Inbound;
use super::{Options, dispatch, stats};

impl Core {
    /// Replaces the options, and checks the pending bytes against the new water marks.
    pub fn set_options(self: &Rc<Self>, mut options: Options) {
        let pauses = self.options.get().pause_when_unwritable;
        options.pause_when_unwritable = options.pause_when_unwritable.or(pauses);
        if self.options.replace(options) != options {
            self.publish_status();
            self.wake();
            self.add_pending(0);
            self.remove_pending(0);
        }
    }

    #[inline]
    pub fn add_pending(self: &Rc<Self>, bytes: usize) {
        self.pending.set(self.pending.get() + bytes);
        if self.pending.get() > self.options.get().high_mark as usize && !self.is(Flag::Unwritable)
        {
            self.change_writability(false);
        }
    }

    /// Lowers the count of pending bytes without checking the water marks.
    #[inline]
    pub fn forget_pending(&self, bytes: usize) {
        self.pending.set(self.pending.get() - bytes);
    }

    #[inline]
    pub fn remove_pending(self: &Rc<Self>, bytes: usize) {
        self.forget_pending(bytes);
        if self.is(Flag::Unwritable) && self.pending.get() < self.options.get().low_mark as usize {
            self.change_writability(true);
        }
    }

    #[cold]
    fn change_writability(self: &Rc<Self>, writable: bool) {
        self.set(Flag::Unwritable, !writable);
        stats::adjust(|gauges| &gauges.unwritable, if writable { -1 } else { 1 });
        self.publish_status();
        if writable {
            self.wake();
        }
        if self.takes_writes() {
            dispatch::inbound(self, &self.links, Inbound::Writability(writable));
        }
        if let Some(extras) = self.extras.get().filter(|_| self.is_writable()) {
            extras.await_writable.take().complete(&Ok(()));
        }
    }
}
