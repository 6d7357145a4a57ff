//! Stands in for the library's clock. It moves only when it is read or set, so each run of a model
//! is the same. loom does not see it, so it orders nothing, unless a model asks for [`Visibility`].

use std::cell::{Cell, RefCell};
use std::ops::{Add, AddAssign, Sub};
use std::rc::Rc;
use std::time::Duration;

use loom::sync::atomic::{AtomicU64, Ordering};

// loom runs all the threads of a model on one of the system's.
thread_local! {
    static NOW: Cell<u64> = const { Cell::new(0) };
    static READINGS: RefCell<Option<Rc<AtomicU64>>> = const { RefCell::new(None) };
}

/// While this lives, whoever sets the clock sees what was stored before any earlier reading of it.
/// That stands for a store reaching the other CPUs within milliseconds.
pub struct Visibility(());

impl Visibility {
    pub fn start() -> Self {
        READINGS.set(Some(Rc::default()));
        Self(())
    }
}

impl Drop for Visibility {
    fn drop(&mut self) {
        READINGS.take();
    }
}

fn synchronise(ordering: Ordering) {
    READINGS.with_borrow(Clone::clone).map(|readings| readings.fetch_add(1, ordering));
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

/// Microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

pub fn set(micros: u64) {
    synchronise(Ordering::Acquire);
    NOW.set(micros);
}

impl Stamp {
    pub fn now() -> Self {
        synchronise(Ordering::Release);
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
