//! What one row of the table of calls can say.

use crate::record::Cause;

/// A kind of call, and what to do about it.
#[derive(Debug)]
pub struct Row {
    pub advice: &'static str,
    /// Patterns, divided by white space. `std::fs` is every function in or under that module.
    /// `regex:new,build*` is those in it with one of these names, where a final `*` is any ending.
    /// A pattern names no type, because line tables do not record one.
    pub patterns: &'static str,
    /// The cause of a sample that finds the thread running in the call, if that is not `cpu`.
    pub running_is: Option<Cause>,
    /// The cause of one that finds it waiting, if the system call misleads.
    pub waiting_is: Option<Cause>,
    pub is_direct: bool,
    pub is_in_destructor: bool,
    pub runs_own_code: bool,
    when_running: bool,
    when_waiting: bool,
}

impl Row {
    pub const fn new(advice: &'static str, patterns: &'static str) -> Self {
        Self {
            advice,
            patterns,
            running_is: None,
            waiting_is: None,
            is_direct: false,
            is_in_destructor: false,
            runs_own_code: false,
            when_running: true,
            when_waiting: true,
        }
    }

    pub const fn only_running(self) -> Self {
        Self { when_waiting: false, ..self }
    }

    pub const fn only_waiting(self) -> Self {
        Self { when_running: false, ..self }
    }

    pub const fn running_is(self, cause: Cause) -> Self {
        Self { running_is: Some(cause), ..self }
    }

    pub const fn waiting_is(self, cause: Cause) -> Self {
        Self { waiting_is: Some(cause), ..self }
    }

    /// The advice holds only if the application made the call itself. It cannot replace a mutex or
    /// size a map that is inside a library.
    pub const fn direct(self) -> Self {
        Self { is_direct: true, ..self }
    }

    /// A guard's destructor makes this call, so the row comes before the one on freeing.
    pub const fn in_destructor(self) -> Self {
        Self { is_in_destructor: true, ..self }
    }

    /// What the call runs of the application's code is work in its own right, and may be the site.
    pub const fn runs_own_code(self) -> Self {
        Self { runs_own_code: true, ..self }
    }

    /// Whether the row applies to a sample with this cause. A page fault can strike in any call.
    pub fn applies_to(&self, cause: Cause) -> bool {
        match cause {
            Cause::Memory => false,
            Cause::Cpu => self.when_running,
            _ => self.when_waiting,
        }
    }
}
