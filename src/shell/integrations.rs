//! Marks and hooks that nothing reads. The user's own tokio hooks still run.

#[cfg(feature = "tokio")]
/// The watch on a stock tokio. On this system it is always off.
#[path = "../integrations/tokio"]
pub mod tokio {
    mod hooks;
    mod watch;

    pub use hooks::Hooks;
    pub use watch::{TokioWatch, watch, watch_current};

    mod runtime {
        use super::hooks::TurnLength;
        use crate::agent::Watch;
        use crate::heartbeat::Activity;

        pub enum WatchedRuntime {}

        impl WatchedRuntime {
            pub fn attach(_: &tokio::runtime::Handle, _: &Watch, _: TurnLength) {}
        }

        pub fn publish(_: Activity) {}
    }

    mod binding {
        pub fn end_poll() {}
    }
}

pub mod thread {
    use std::marker::PhantomData;

    use crate::agent::{Error, Watch};
    use crate::heartbeat::HandlerName;

    /// A thread that marks its handlers. On this system the marks do nothing.
    #[derive(Debug)]
    #[must_use = "the thread is watched only until this is dropped"]
    pub struct WatchedThread {
        _on_its_thread: PhantomData<*const ()>,
    }

    impl Watch {
        /// Gives the calling thread its marks.
        pub fn register_thread(&self) -> Result<WatchedThread, Error> {
            Ok(WatchedThread { _on_its_thread: PhantomData })
        }
    }

    impl WatchedThread {
        /// Starts a handler.
        pub fn begin(&self, name: impl Into<HandlerName>) {
            let _ = name;
        }

        /// Ends the handler.
        pub fn end(&self) {}

        /// Says that no work is waiting.
        pub fn idle(&self) {}

        /// None, since the watch is off.
        pub fn loop_number(&self) -> Option<usize> {
            None
        }
    }
}
