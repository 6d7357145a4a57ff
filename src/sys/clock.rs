//! The heartbeat's clock: the CPU's counter where the kernel itself trusts it, else
//! `CLOCK_MONOTONIC`.

use std::io;
use std::ops::{Add, AddAssign, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{arch, check};

/// Without the counter a tick is 256 ns. With it, a tick is about as long, so that 48 bits of them
/// span months.
const TICK_SHIFT: u32 = 8;

static USE_COUNTER: AtomicBool = AtomicBool::new(false);
static NANOS_PER_TICK: LazyLock<f64> = LazyLock::new(calibrate);

#[cfg(test)]
thread_local! {
    /// While this is set, it is the time on the calling thread. A simulation moves it by hand.
    pub static VIRTUAL_TIME: std::cell::Cell<Option<Stamp>> = const { std::cell::Cell::new(None) };
}

/// A moment on the heartbeat's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp(pub u64);

/// The distance between two [`Stamp`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

impl Stamp {
    /// Safe in a signal handler once it has been called outside one.
    #[inline]
    pub fn now() -> Self {
        if USE_COUNTER.load(Ordering::Relaxed) { Self::from_counter() } else { Self::now_slowly() }
    }

    #[inline]
    fn from_counter() -> Self {
        Self(arch::ticks())
    }

    #[inline(never)]
    fn now_slowly() -> Self {
        #[cfg(test)]
        if let Some(now) = VIRTUAL_TIME.get() {
            return now;
        }
        LazyLock::force(&NANOS_PER_TICK);
        if USE_COUNTER.load(Ordering::Relaxed) {
            Self::from_counter()
        } else {
            Self(monotonic().as_nanos() as u64 >> TICK_SHIFT)
        }
    }

    /// The stamp of a time on `CLOCK_MONOTONIC` that is near the present.
    pub fn of_monotonic(reading: Duration) -> Self {
        let (now, monotonic, _) = paired(Self::now);
        now - Ticks::from(monotonic.saturating_sub(reading))
            + Ticks::from(reading.saturating_sub(monotonic))
    }
}

impl Ticks {
    pub const ZERO: Self = Self(0);

    pub fn duration(self) -> Duration {
        Duration::from_nanos((self.0 as f64 * *NANOS_PER_TICK) as u64)
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 * *NANOS_PER_TICK / 1e9
    }
}

impl From<Duration> for Ticks {
    fn from(duration: Duration) -> Self {
        Self((duration.as_secs_f64() * 1e9 / *NANOS_PER_TICK).round() as u64)
    }
}

// All of this arithmetic saturates: counters on two CPUs can disagree by a little.
macro_rules! saturating {
    ($($left:ident $op:ident $method:ident $right:ident = $output:ident by $by:ident;)*) => {$(
        impl $op<$right> for $left {
            type Output = $output;
            #[inline]
            fn $method(self, right: $right) -> $output {
                $output(self.0.$by(right.0))
            }
        }
    )*};
}

saturating! {
    Stamp Sub sub Stamp = Ticks by saturating_sub;
    Stamp Sub sub Ticks = Stamp by saturating_sub;
    Stamp Add add Ticks = Stamp by saturating_add;
    Ticks Sub sub Ticks = Ticks by saturating_sub;
    Ticks Add add Ticks = Ticks by saturating_add;
}

impl AddAssign for Ticks {
    fn add_assign(&mut self, more: Self) {
        *self = *self + more;
    }
}

pub(super) fn read(clock: libc::clockid_t) -> io::Result<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    check(unsafe { libc::clock_gettime(clock, &mut time) })?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

fn monotonic() -> Duration {
    read(libc::CLOCK_MONOTONIC).expect("Linux has a monotonic clock")
}

/// Both clocks at one moment, and how far apart the readings were: the closest of a few tries,
/// since any one may be interrupted.
fn paired(stamp: fn() -> Stamp) -> (Stamp, Duration, Ticks) {
    let pair = |_| {
        let (before, monotonic, after) = (stamp(), monotonic(), stamp());
        (after, monotonic, after - before)
    };
    (0..4).map(pair).min_by_key(|pair| pair.2).expect("there were tries")
}

fn calibrate() -> f64 {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    let is_trusted =
        std::fs::read_to_string(source).is_ok_and(|it| it.trim() == arch::COUNTER_NAME);
    // A tick of a fixed length lets a seeded test run the same on every machine.
    if !is_trusted || cfg!(test) {
        return f64::from(1 << TICK_SHIFT);
    }
    let start = paired(Stamp::from_counter);
    // This is long enough to measure the rate to one part in ten thousand.
    std::thread::sleep(Duration::from_millis(2));
    let end = paired(Stamp::from_counter);
    USE_COUNTER.store(true, Ordering::Relaxed);
    (end.1 - start.1).as_nanos() as f64 / (end.0 - start.0).0 as f64
}
