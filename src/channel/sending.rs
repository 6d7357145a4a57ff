//! Puts the writes that reach the head of the pipeline in the write queue, and sends them to the
//! socket.

use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::core::{Core, Flag, Phase};
use super::error::overflow;
use super::message::{Content, ENTRY_OVERHEAD};
use super::write_queue::{MIN_ZERO_COPY, WriteQueue};
use super::{Error, ErrorKind, Message, Promise, Result};

impl Core {
    /// Checks that a write may be queued. If the queue is at its limit this closes the channel,
    /// because skipping one write would leave a hole in the stream.
    #[inline]
    pub fn admit_write(self: &Rc<Self>) -> Result {
        if self.takes_writes() && self.pending.get() <= self.options.get().pending_limit() {
            Ok(())
        } else {
            Err(self.refuse_write())
        }
    }

    #[cold]
    pub fn refuse_write(self: &Rc<Self>) -> Error {
        if !self.takes_writes() {
            return self.closed_error();
        }
        let error = overflow(self.options.get().pending_limit());
        self.abort_with_error(error.clone());
        error
    }

    pub fn closed_error(&self) -> Error {
        match self.extras.get().and_then(|extras| extras.cause.get()) {
            Some(cause) => Error::new(ErrorKind::Closed, format!("the channel is closed: {cause}")),
            None => Error::closed(),
        }
    }

    pub fn queue(self: &Rc<Self>, message: Message<'_>, promise: Promise) {
        if self.is_embedded() {
            return self.queue_for_simulated_peer(message, promise);
        }
        match message.0 {
            Content::Slice(bytes) => self.queue_parts([bytes], promise),
            Content::Shared(bytes) if bytes.len() < MIN_ZERO_COPY => {
                self.queue_parts([&bytes], promise);
            }
            Content::Shared(bytes) => self.append(bytes.len(), promise, |it| it.share(bytes)),
            _ => self.fail(promise, message.wrong_type("bytes (is an encoder missing?)")),
        }
    }

    /// The fast path for a write that has no promise, fits in the open buffer and crosses no water
    /// mark. For any other write it does nothing, and returns false.
    #[inline(always)]
    pub fn try_queue_fast<const N: usize>(&self, parts: [&[u8]; N]) -> bool {
        let length = parts.iter().map(|part| part.len()).sum();
        let pending = self.pending.get() + length;
        if pending > self.options.get().high_mark as usize
            || !self.takes_writes()
            || self.is_embedded()
        {
            return false;
        }
        let Some(mut write_queue) = self.write_queue.take() else { return false };
        let queued = write_queue.copy_if_room(parts, length);
        // The cell was just emptied, so there is nothing to drop.
        std::mem::forget(self.write_queue.replace(Some(write_queue)));
        if queued {
            self.pending.set(pending);
        }
        queued
    }

    #[inline(always)]
    pub fn queue_parts<const N: usize>(self: &Rc<Self>, parts: [&[u8]; N], promise: Promise) {
        self.append(parts.iter().map(|part| part.len()).sum(), promise, |write_queue| {
            for part in parts {
                write_queue.copy(part);
            }
        });
    }

    pub fn queue_with_header(self: &Rc<Self>, header: [&[u8]; 2], body: Bytes, promise: Promise) {
        self.append(header[0].len() + header[1].len() + body.len(), promise, |write_queue| {
            header.into_iter().for_each(|part| write_queue.copy(part));
            write_queue.share(body);
        });
    }

    #[inline(always)]
    fn append(
        self: &Rc<Self>,
        length: usize,
        promise: Promise,
        fill: impl FnOnce(&mut WriteQueue),
    ) {
        if let Err(error) = self.admit_write() {
            return promise.fail(error);
        }
        let mut write_queue = self.write_queue.take().unwrap_or_else(WriteQueue::acquire);
        fill(&mut write_queue);
        let mut too_many_promises = false;
        if !promise.is_none() {
            write_queue.add_promise(promise);
            // The promises of tiny writes take more memory than their bytes, so they have a limit
            // too.
            let max_promises = self.options.get().pending_limit() / ENTRY_OVERHEAD;
            too_many_promises = write_queue.promise_count() > max_promises.max(1 << 16);
        }
        // The cell was just emptied, so there is nothing to drop.
        std::mem::forget(self.write_queue.replace(Some(write_queue)));
        self.add_pending(length);
        if too_many_promises {
            self.refuse_write();
        }
    }

    /// Keeps the whole message for the test to read. Its bytes also go through the write queue, so
    /// that back-pressure works as it does with a socket.
    #[cold]
    fn queue_for_simulated_peer(self: &Rc<Self>, message: Message<'_>, promise: Promise) {
        let (message, (sent, completion)) = (message.into_owned(), Promise::new());
        let bytes = message.as_slice().unwrap_or_default().to_vec();
        completion.listen(move |result| promise.complete(result));
        if let Some(peer) = self.transport.borrow().simulated() {
            peer.outbound.borrow_mut().push_back((message, completion));
        }
        self.queue_parts([&bytes], sent);
    }

    #[inline]
    pub fn flush(self: &Rc<Self>) {
        if let Some(mut write_queue) = self.write_queue.take() {
            write_queue.flush();
            self.write_queue.set(Some(write_queue));
            self.send();
        }
    }

    /// Gives the socket what it will take of the flushed bytes, and completes their promises.
    pub fn send(self: &Rc<Self>) {
        // A listener or a writability hook may flush again. The loop below picks that up.
        if self.set(Flag::Sending, true) {
            return;
        }
        let cx = Context::from_waker(self.waker.get().unwrap_or(Waker::noop()));
        let mut blocked = false;
        while self.phase.get() < Phase::Closed
            && let Some(mut write_queue) = self.write_queue.take()
        {
            if let Some(promise) = write_queue.pop_sent() {
                self.store_write_queue(write_queue);
                promise.succeed();
                continue;
            }
            if !write_queue.has_flushed_bytes() {
                self.store_write_queue(write_queue);
                break;
            }
            let result = write_queue.gather(
                #[inline(always)]
                |slices| self.transport.borrow().poll_write(&cx, slices),
            );
            if let Poll::Ready(Ok(sent)) = result {
                write_queue.advance(sent);
            }
            self.store_write_queue(write_queue);
            match result {
                Poll::Ready(Ok(sent)) => self.record_sent(sent),
                Poll::Ready(Err(error)) => self.abort_with_error(error.into()),
                Poll::Pending => {
                    blocked = true;
                    break;
                }
            }
        }
        self.set(Flag::Sending, false);
        if self.set(Flag::SocketFull, blocked) && !blocked {
            self.wake();
        }
    }

    #[inline]
    fn store_write_queue(&self, write_queue: Box<WriteQueue>) {
        if write_queue.is_empty() {
            write_queue.recycle()
        } else {
            self.write_queue.set(Some(write_queue))
        }
    }

    #[inline]
    fn record_sent(self: &Rc<Self>, bytes: usize) {
        if let Some(extras) = self.extras.get() {
            extras.last_sent.set(extras.last_sent.get().map(|_| self.now()));
            if extras.linger_deadline.get().is_some() {
                self.reset_linger_deadline();
            }
        }
        self.remove_pending(bytes);
    }

    /// Fails the writes that were never sent. Returns how many bytes they had.
    pub fn abandon_writes(self: &Rc<Self>) -> usize {
        let Some((unsent, promises)) =
            self.write_queue.take().map(|write_queue| write_queue.abandon())
        else {
            return 0;
        };
        self.remove_pending(unsent);
        let error = self.closed_error();
        promises.for_each(|promise| promise.fail(error.clone()));
        unsent
    }
}
