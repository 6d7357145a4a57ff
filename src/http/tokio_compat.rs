//! A tokio runtime beside the loops, for the parts of a router that cannot do without one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

/// Returns the tokio runtime that servers use by default. It is never shut down, since handlers of
/// several servers may share a connection pool that lives on it.
pub fn shared_tokio() -> io::Result<Handle> {
    static SHARED: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut shared = SHARED.lock();
    let start = || Builder::new_multi_thread().thread_name("tokio-beside").enable_all().build();
    let runtime = shared.take().map_or_else(start, Ok)?;
    Ok(shared.insert(runtime).handle().clone())
}

pin_project_lite::pin_project! {
    /// A future that is polled and dropped with a tokio runtime as the current one, if it has one.
    pub struct WithTokio<F> {
        tokio: Option<Handle>,
        #[pin]
        future: Option<F>,
    }

    impl<F> PinnedDrop for WithTokio<F> {
        fn drop(this: Pin<&mut Self>) {
            // A destructor may need tokio too. A database connection, for one, spawns a task as it
            // is dropped.
            let mut this = this.project();
            let _current = this.tokio.as_ref().map(Handle::enter);
            this.future.set(None);
        }
    }
}

impl<F> WithTokio<F> {
    pub fn new(tokio: Option<Handle>, future: F) -> Self {
        Self { tokio, future: Some(future) }
    }
}

impl<F: Future> Future for WithTokio<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _current = this.tokio.as_ref().map(Handle::enter);
        this.future.as_pin_mut().expect("only the drop takes the future").poll(cx)
    }
}
