//! Stands in for the system calls that a heartbeat makes. No time passes in them.

pub mod thread {
    #[derive(Debug, PartialEq)]
    pub struct Tid;

    impl Tid {
        pub fn current() -> Self {
            Self
        }
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Switches {
        pub voluntary: u64,
        pub involuntary: u64,
    }
}

pub mod procfs {
    use super::thread::Tid;

    #[derive(Debug)]
    pub struct ThreadFiles {
        pub tid: Tid,
    }

    impl ThreadFiles {
        pub fn current(_keep_open: bool) -> Self {
            Self { tid: Tid }
        }
    }

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Schedstat {
        pub run_queue: std::time::Duration,
        pub switches: u64,
    }
}

pub mod usage {
    use std::time::Duration;

    use crate::sys::clock::Stamp;

    #[derive(Clone, Copy, Debug, Default)]
    pub struct Usage {
        pub at: Stamp,
        pub cpu: Duration,
        pub schedstat: super::procfs::Schedstat,
        pub switches: super::thread::Switches,
    }

    impl Usage {
        pub fn read_again(&self, _: &super::procfs::ThreadFiles) -> Self {
            Self { at: Stamp::now(), ..*self }
        }

        pub fn blocks_since(&self, _: &Self) -> u64 {
            0
        }

        pub fn time_since(&self, _: &Self) -> [Duration; 2] {
            [Duration::ZERO; 2]
        }
    }
}

pub mod descriptors {
    #[derive(Debug)]
    pub struct Allowance;

    impl Allowance {
        pub fn take() -> Option<Self> {
            Some(Self)
        }
    }
}

pub mod epoll {
    use std::time::Duration;

    use loom::sync::Mutex;

    use crate::sys::clock::Stamp;

    /// Holds the time at which it fires, while it is armed.
    #[derive(Debug)]
    pub struct TimerFd(pub Mutex<Option<Stamp>>);

    impl TimerFd {
        pub fn new() -> std::io::Result<Self> {
            Ok(Self(Mutex::new(None)))
        }

        pub fn fire_after(&self, delay: Duration) {
            *self.0.lock().unwrap() = Some(Stamp::now() + delay.into());
        }

        pub fn disarm(&self) {
            *self.0.lock().unwrap() = None;
        }
    }

    pub struct EventFd;

    impl EventFd {
        pub fn notify(&self) {}
    }
}

pub mod signal_stack {
    pub struct SignalStack;

    impl SignalStack {
        pub fn install() -> Option<Self> {
            None
        }
    }
}
