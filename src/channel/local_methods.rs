//! The methods that `Context` and `Pipeline` share, which work only on the channel's loop. The two
//! types differ only in where an event starts, so one macro defines the methods for both.

/// Defines the `fire_` methods, the channel's accessors and the outbound methods. The type must
/// have a field `core` and a method `links(&self) -> &Links`.
macro_rules! local_methods {
    () => {
        #[inline(always)]
        fn submit(&self, operation: Operation<'_>, promise: Promise) {
            match operation {
                Operation::Flush => dispatch::flush(self.core, self.links()),
                other => dispatch::outbound(self.core, self.links(), other, promise),
            }
        }

        #[inline(always)]
        fn submit_write(&self, message: Message<'_>, promise: Promise) {
            dispatch::write(self.core, self.links(), message, promise);
        }

        outbound_methods!();

        /// Passes a message to the next inbound handler.
        #[inline(always)]
        pub fn fire_read<'m>(&self, message: impl Into<Message<'m>>) {
            dispatch::read(self.core, self.links(), message.into());
        }

        /// Passes a value to the next inbound handler, with no allocation.
        #[inline(always)]
        pub fn fire_value(&self, value: impl std::any::Any + Send) {
            self.fire_read(Message::lend(&mut Some(value)));
        }

        /// Calls the next inbound handler's `read_complete`.
        #[inline]
        pub fn fire_read_complete(&self) {
            dispatch::read_complete(self.core, self.links());
        }

        /// Calls the next inbound handler's `user_event`.
        pub fn fire_user_event(&self, event: Message<'_>) {
            dispatch::inbound(self.core, self.links(), Inbound::User(event));
        }

        /// Calls the next inbound handler's `error`.
        pub fn fire_error(&self, error: impl Into<Error>) {
            dispatch::inbound(self.core, self.links(), Inbound::Error(error.into()));
        }

        /// Calls the next inbound handler's `writability_changed`.
        pub fn fire_writability_changed(&self, writable: bool) {
            dispatch::inbound(self.core, self.links(), Inbound::Writability(writable));
        }

        local_methods! {
            fire_registered "registered" Registered, fire_active "active" Active,
            fire_input_closed "input_closed" InputClosed, fire_draining "draining" Draining,
            fire_inactive "inactive" Inactive, fire_unregistered "unregistered" Unregistered
        }

        /// Whether the channel is connected and has not begun to close.
        #[inline(always)]
        pub fn is_active(&self) -> bool {
            self.core.is_active()
        }

        /// Whether the channel is open and its pending writes are within the water marks.
        #[inline(always)]
        pub fn is_writable(&self) -> bool {
            self.core.is_writable()
        }

        /// Bytes written and not yet given to the kernel.
        pub fn pending_bytes(&self) -> usize {
            self.core.pending.get()
        }

        /// The other end's address, once the channel is connected over IP.
        pub fn peer_addr(&self) -> Option<std::net::SocketAddr> {
            self.core.peer_addr()
        }

        /// This end's address, while the channel is connected over IP.
        pub fn local_addr(&self) -> Option<std::net::SocketAddr> {
            self.core.transport.borrow().local_addr()
        }

        /// Lends the socket, to set or read an option. None if the channel has none.
        pub fn with_socket<R>(&self, visit: impl FnOnce(socket2::SockRef<'_>) -> R) -> Option<R> {
            self.core.transport.borrow().socket().map(|fd| visit((&fd).into()))
        }

        /// The channel's options.
        pub fn options(&self) -> Options {
            self.core.options.get()
        }

        /// Changes the channel's options.
        pub fn set_options(&self, options: Options) {
            self.core.set_options(options);
        }

        /// Turns [`Options::auto_read`] on or off.
        pub fn set_auto_read(&self, on: bool) {
            self.set_options(self.options().auto_read(on));
        }

        /// Closes at once. Writes that the kernel does not have yet fail.
        pub fn abort(&self) {
            self.core.abort(None);
        }
    };
    ($($fire:ident $hook:literal $event:ident),+) => {$(
        #[doc = concat!("Calls the next inbound handler's `", $hook, "`.")]
        pub fn $fire(&self) {
            dispatch::inbound(self.core, self.links(), Inbound::$event);
        }
    )+};
}

pub(super) use local_methods;
