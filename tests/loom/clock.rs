//! Stands in for the library's clock. It moves only when it is read or set, so each run of a model
//! is the same. loom does not see it, so it orders nothing.

use std::cell::Cell;
use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

// loom runs all the threads of a model on one of the system's.
thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

/// Microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

pub fn set(micros: u64) {
    NOW.set(micros);
}

impl Stamp {
    pub fn now() -> Self {
        Self(NOW.replace(NOW.get() + 1))
    }
}

impl Ticks {
    pub const ZERO: Self = Self(0);

    pub fn duration(self) -> Duration {
        Duration::from_micros(self.0)
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl From<Duration> for Ticks {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros() as u64)
    }
}

macro_rules! arithmetic {
    ($($left:ident $op:ident $method:ident $right:ident $output:ident $by:ident;)*) => {$(
        impl $op<$right> for $left {
            type Output = $output;
            fn $method(self, right: $right) -> $output {
                $output(self.0.$by(right.0))
            }
        }
    )*};
}

arithmetic! {
    Stamp Sub sub Stamp Ticks saturating_sub;
    Stamp Sub sub Ticks Stamp saturating_sub;
    Stamp Add add Ticks Stamp saturating_add;
    Ticks Sub sub Ticks Ticks saturating_sub;
    Ticks Add add Ticks Ticks saturating_add;
}

impl AddAssign for Ticks {
    fn add_assign(&mut self, more: Self) {
        self.0 += more.0;
    }
}
