//! Reads from the socket, and passes the bytes to the head of the pipeline.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::task::{Context, Poll};

use socket2::SockRef;

use super::core::{Core, Flag};
use super::event::Inbound;
use super::node::Links;
use super::{Message, Promise, dispatch, transport};

/// How many bytes of a large frame one turn may read. That takes about as long as the loop's time
/// slice.
const MAX_IN_PLACE: usize = 512 << 10;

impl Core {
    /// Passes one batch of input to the pipeline. Returns whether it came from the socket.
    pub fn take_input(self: &Rc<Self>, cx: &Context<'_>) -> bool {
        if self.set(Flag::InputHeld, false) {
            // Resume the decoders first. The socket is read on the next turn, because they may stop
            // again.
            self.wake();
            for node in self.links.nodes().collect::<Vec<_>>().iter().rev() {
                if node.holds_input.replace(false) {
                    super::Context { core: self, node }.deliver(Inbound::Read(b"".into()));
                }
            }
            dispatch::read_complete(self, &self.links);
            return false;
        }
        if !self.wants_to_read() {
            return false;
        }
        if self.is_embedded() {
            let next = self.transport.borrow().simulated().map(|it| it.inbound.take());
            self.take_simulated_input(next.unwrap_or_default());
            return false;
        }
        transport::with_scratch(|scratch| {
            let (read, max_length) = match self.read_in_place(cx) {
                Some(read) => (read, 0),
                None => (self.transport.borrow().poll_read(cx, scratch), scratch.len()),
            };
            match read {
                Poll::Ready(Ok(0)) => self.end_input(&self.links),
                Poll::Ready(Ok(length)) => {
                    self.set(Flag::ReadRequested, false);
                    dispatch::read(
                        self,
                        &self.links,
                        Message::from(&scratch[..length.min(max_length)]),
                    );
                    dispatch::read_complete(self, &self.links);
                    if self.wants_to_read()
                        && self.transport.borrow().poll_read_ready(cx).is_ready()
                    {
                        self.wake();
                    }
                }
                Poll::Ready(Err(error)) => self.abort_with_error(error.into()),
                Poll::Pending => return false,
            }
            true
        })
    }

    /// Reads straight into the first handler's buffer, if it awaits the rest of a large frame.
    #[inline]
    fn read_in_place(&self, cx: &Context<'_>) -> Option<Poll<io::Result<usize>>> {
        let node = self.links.inbound.get()?;
        let mut handler = node.take_inbound()?;
        let read = handler.large_frame().map(|(buffer, wanted)| {
            self.transport.borrow().poll_read_onto(cx, buffer, wanted.min(MAX_IN_PLACE))
        });
        node.put_back_inbound(handler);
        read
    }

    /// Whether the kernel holds bytes that the channel intends to read.
    pub fn has_unread_input(&self) -> bool {
        let waits = |fd| SockRef::from(&fd).peek(&mut [MaybeUninit::uninit()]).is_ok_and(|n| n > 0);
        !self.is(Flag::Draining)
            && !self.is(Flag::Deregistered)
            && self.wants_to_read()
            && self.transport.borrow().socket().is_some_and(waits)
    }

    #[inline]
    fn wants_to_read(&self) -> bool {
        !self.is(Flag::InputClosed)
            && (self.options.get().is_auto_read() || self.is(Flag::ReadRequested))
    }

    fn take_simulated_input(self: &Rc<Self>, mut waiting: VecDeque<Option<Message<'static>>>) {
        match waiting.pop_front() {
            Some(Some(message)) => {
                self.set(Flag::ReadRequested, false);
                dispatch::read(self, &self.links, message);
                dispatch::read_complete(self, &self.links);
            }
            Some(None) => self.end_input(&self.links),
            None => return,
        }
        self.transport.borrow().simulated().map(|peer| peer.inbound.replace(waiting));
        self.wake();
    }

    /// Stops reading, and tells the handlers after `from` that the peer has finished sending.
    pub fn end_input(self: &Rc<Self>, from: &Links) {
        self.set(Flag::InputClosed, true);
        dispatch::inbound(self, from, Inbound::InputClosed);
        if self.is_active() && (!self.options.get().is_half_close() || self.is(Flag::OutputClosed))
        {
            self.close_from_tail(Promise::NONE);
        }
    }
}
