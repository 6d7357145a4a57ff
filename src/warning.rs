//! Writes warnings, and escapes the user's text in them.

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use crate::sys::foreign::RawStderr;

/// Displays the user's text with everything escaped that a terminal or a log parser would act on.
pub struct Plain<'a>(pub &'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_active = |c: char| {
            c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        self.0.chars().try_for_each(|c| {
            if is_active(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// The calling thread's `tracing` subscriber, if it has one.
pub fn current_subscriber() -> Option<Dispatch> {
    tracing::dispatcher::get_default(|current| {
        (!current.is::<NoSubscriber>()).then(|| current.clone())
    })
}

/// Runs `emit` under `subscriber`, or else under the current one. With neither, `text` goes to
/// standard error. This may block. A panic in the subscriber is caught.
pub fn write(text: &str, subscriber: Option<&Dispatch>, emit: impl FnOnce()) {
    match subscriber.cloned().or_else(current_subscriber) {
        Some(subscriber) => {
            let emit = || tracing::dispatcher::with_default(&subscriber, emit);
            let _ = catch_unwind(AssertUnwindSafe(emit));
        }
        // A single write is not interleaved with others in a pipe. If it fails, there is nowhere to
        // report that.
        None => _ = RawStderr.write_all(format!("WARN {text}\n").as_bytes()),
    }
}
