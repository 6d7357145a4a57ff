//! A channel's settings.

use std::time::Duration;

/// A channel's settings. Give them to a bootstrap, or change them on a live channel.
///
/// ```
/// let options = loopwatch::channel::Options::new().water_marks(128, 256).half_close(true);
/// assert!(options.is_half_close());
/// ```
// Every channel has a copy, so the fields are small and unpadded.
#[repr(C, packed)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(super) low_mark: u32,
    pub(super) high_mark: u32,
    pub(super) max_pending: u32,
    linger_millis: u32,
    auto_read: bool,
    half_close: bool,
    pub(super) pause_when_unwritable: Option<bool>,
}

fn saturate(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

impl Options {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            low_mark: 32 << 10,
            high_mark: 64 << 10,
            max_pending: 64 << 20,
            linger_millis: 30_000,
            auto_read: true,
            half_close: false,
            pause_when_unwritable: None,
        }
    }

    /// The channel turns unwritable when more than `high` bytes are pending, and writable again
    /// when fewer than `low` are. The defaults are 32 and 64 KiB.
    ///
    /// # Panics
    /// If `low` is above `high`.
    #[track_caller]
    pub fn water_marks(self, low: usize, high: usize) -> Self {
        assert!(low <= high, "the low water mark ({low}) is above the high one ({high})");
        Self { low_mark: saturate(low.max(1)), high_mark: saturate(high), ..self }
    }

    /// A write that finds more than this pending, and more than the high water mark, fails and
    /// closes the channel. The default is 64 MiB, and the most is 4 GiB.
    pub fn max_pending_bytes(self, bytes: usize) -> Self {
        Self { max_pending: saturate(bytes), ..self }
    }

    /// How long a closing channel waits for a peer that takes none of what is left to send. The
    /// default is 30 s. With zero, closing drops whatever the kernel will not take at once.
    pub fn linger(self, timeout: Duration) -> Self {
        Self { linger_millis: saturate(timeout.as_nanos().div_ceil(1_000_000)), ..self }
    }

    /// Whether the channel reads without being asked, as it does by default. When off, each
    /// `read()` gives one batch.
    pub fn auto_read(self, on: bool) -> Self {
        Self { auto_read: on, ..self }
    }

    /// Whether the channel stays open for writing after the peer has finished sending. By default
    /// it sends the replies already written, and closes.
    pub fn half_close(self, on: bool) -> Self {
        Self { half_close: on, ..self }
    }

    /// Whether the channel stops reading while it is unwritable, so that a peer which sends and
    /// never reads is held back. By default an accepted channel does and a connecting one does not:
    /// if both ends did, they could wait for each other for ever.
    pub fn pause_when_unwritable(self, on: bool) -> Self {
        Self { pause_when_unwritable: Some(on), ..self }
    }

    /// Whether [`auto_read`](Self::auto_read) is on.
    pub fn is_auto_read(&self) -> bool {
        self.auto_read
    }

    /// Whether [`half_close`](Self::half_close) is on.
    pub fn is_half_close(&self) -> bool {
        self.half_close
    }

    pub(super) fn linger_timeout(&self) -> Duration {
        Duration::from_millis(self.linger_millis.into())
    }

    #[inline]
    pub(super) fn pending_limit(&self) -> usize {
        self.max_pending.max(self.high_mark) as usize
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
