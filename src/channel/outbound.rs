//! The outbound methods of `Context`, `Pipeline`, `Channel` and `ContextHandle`. The four types
//! differ only in where an operation starts, so one macro defines the methods for all of them.

/// Defines `write`, `flush`, `close` and the rest. The type must have the methods `submit(&self,
/// Operation, Promise)` and `submit_write(&self, Message, Promise)`.
macro_rules! outbound_methods {
    () => {
        /// Queues a message, to be sent by the next flush. A failure goes to the `error` hooks,
        /// except that a closed channel drops the message.
        #[inline(always)]
        pub fn write<'m>(&self, message: impl Into<Message<'m>>) {
            self.submit_write(message.into(), Promise::NONE);
        }

        /// As [`write`](Self::write), for a value that an encoder will turn into bytes.
        #[inline(always)]
        pub fn write_value(&self, value: impl std::any::Any + Send) {
            self.write(Message::lend(&mut Some(value)));
        }

        /// Queues a message. `promise` succeeds when the kernel has all of its bytes.
        #[inline(always)]
        pub fn write_with<'m>(&self, message: impl Into<Message<'m>>, promise: Promise) {
            self.submit_write(message.into(), promise);
        }

        /// Sends what has been written, in as few system calls as it can.
        #[inline]
        pub fn flush(&self) {
            self.submit(Operation::Flush, Promise::NONE);
        }

        /// Writes, then flushes.
        pub fn write_and_flush<'m>(&self, message: impl Into<Message<'m>>) {
            self.write(message);
            self.flush();
        }

        /// Writes, flushes, and says when the kernel has the bytes.
        pub fn send<'m>(&self, message: impl Into<Message<'m>>) -> Completion {
            let sent = Promise::track(|promise| self.write_with(message, promise));
            self.flush();
            sent
        }

        /// Asks for one batch of reads, when auto-read is off.
        pub fn read(&self) {
            self.submit(Operation::RequestRead, Promise::NONE);
        }

        outbound_methods! {
            /// Chooses the local address of a channel that is not yet connected.
            bind, bind_with, Bind(address)
        }
        outbound_methods! {
            /// Connects a channel that is not yet connected. A failure closes it.
            connect, connect_with, Connect(address)
        }
        outbound_methods! {
            /// Sends what has been written, then ends the sending half. Reading goes on.
            close_output, close_output_with, CloseOutput
        }
        outbound_methods! {
            /// Disconnects, which closes the channel.
            disconnect, disconnect_with, Disconnect
        }
        outbound_methods! {
            /// Stops reading for good and fires `unregistered`. The channel stays open.
            deregister, deregister_with, Deregister
        }
        outbound_methods! {
            /// Stops reading, sends what has been written, and closes. Closing again succeeds.
            close, close_with, Close
        }
    };
    ($(#[$doc:meta])* $method:ident, $with:ident, $operation:ident $(($address:ident))?) => {
        $(#[$doc])*
        pub fn $method(&self $(, $address: std::net::SocketAddr)?) -> Completion {
            Promise::track(|promise| self.$with($($address,)? promise))
        }

        #[doc = concat!("As [`", stringify!($method), "`](Self::", stringify!($method), "), with a given promise.")]
        pub fn $with(&self, $($address: std::net::SocketAddr,)? promise: Promise) {
            self.submit(Operation::$operation $(($address))?, promise);
        }
    };
}

pub(super) use outbound_methods;
