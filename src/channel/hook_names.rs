//! The names under which a handler's hooks stall, such as `auth.read`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::heartbeat::HandlerName;

/// How many handler names in the process get stall names of their own. Later ones share
/// `handler.*`, so that a name made for each connection cannot fill the process's table of names.
const MAX_NAMES: usize = 256;

/// The handler names that have stall names of their own.
static ADMITTED: Mutex<BTreeSet<Box<str>>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// Caches the admitted names, so that adding a handler takes no lock.
    static KNOWN: RefCell<HashMap<Box<str>, Rc<HookNames>>> = RefCell::default();
}

macro_rules! hooks {
    ($($hook:ident $text:literal),*) => {
        #[derive(Clone, Copy)]
        pub enum Hook { $($hook),* }
        const HOOKS: [&str; [$($text),*].len()] = [$($text),*];
    };
}

hooks! {
    Added "added", Removed "removed", Task "task", Registered "registered", Active "active",
    Read "read", ReadComplete "read_complete", Writability "writability_changed",
    User "user_event", InputClosed "input_closed", Draining "draining", Error "error",
    Inactive "inactive", Unregistered "unregistered", Bind "bind", Connect "connect",
    Write "write", Flush "flush", RequestRead "request_read", CloseOutput "close_output",
    Disconnect "disconnect", Deregister "deregister", Close "close"
}

/// A handler's name, and the stall name of each of its hooks.
pub struct HookNames {
    pub handler: Box<str>,
    hooks: [HandlerName; HOOKS.len()],
}

impl HookNames {
    pub fn of(handler: &str) -> Rc<Self> {
        if let Some(known) = KNOWN.with_borrow(|known| known.get(handler).cloned()) {
            return known;
        }
        let admitted = {
            let mut admitted = ADMITTED.lock();
            admitted.contains(handler)
                || (admitted.len() < MAX_NAMES && admitted.insert(handler.into()))
        };
        let prefix = if admitted { handler } else { "handler" };
        let hooks = HOOKS.map(|hook| HandlerName::new(&format!("{prefix}.{hook}")));
        let names = Rc::new(Self { handler: handler.into(), hooks });
        if admitted {
            KNOWN.with_borrow_mut(|known| known.insert(handler.into(), names.clone()));
        }
        names
    }

    #[inline]
    pub fn hook(&self, hook: Hook) -> HandlerName {
        self.hooks[hook as usize]
    }
}
