//! The shell of the API, for every system but Linux on x86-64 or aarch64. It watches nothing.
//!
//! Each module here takes the place of the crate's module of the same name. It compiles that
//! module's portable files by their paths, and stands in for what they need of the rest.
//! `scripts/test-shell` runs it on Linux, and holds its API to the real one.

#![allow(dead_code, reason = "parts of the shared files serve only a running watch")]

pub(crate) mod agent;
pub(crate) mod heartbeat;
pub(crate) mod integrations;
pub(crate) mod sys;
#[cfg(any(feature = "runtime", feature = "tokio"))]
pub mod testing;

/// The tower layer that names stalls. hyper on loopwatch's loops needs Linux.
#[cfg(feature = "tower")]
#[path = "../http"]
pub mod http {
    #[cfg(feature = "axum")]
    mod by_route;
    mod naming;

    #[cfg(feature = "axum")]
    pub use by_route::ByRoute;
    pub use naming::{NameLayer, NameService, NamedBody, NamedResponse};
}

/// The formulas for a pool's size. The pools themselves need Linux.
#[cfg(feature = "runtime")]
#[path = "../pool"]
pub mod pool {
    pub mod formula;
}

/// The stages that name and diagnose a saved report.
#[path = "../watch"]
pub(crate) mod watch {
    mod offline;

    pub use symbols::WORKSPACE;

    mod symbols {
        mod binary;
        mod closure_type;
        mod crates;
        mod debug_files;
        mod declaration;
        mod dwarf;
        mod elf;
        mod inflate;
        mod names;
        mod own_code;
        mod source_path;
        mod split;

        pub use binary::Binary;
        pub use debug_files::DebugFiles;
        pub use elf::OpenFile;
        pub use own_code::{OwnCode, WORKSPACE, crate_of};
    }

    mod diagnosis {
        mod advice;
        mod blame;
        mod calls;
        mod heaviest;
        mod narrowing;
        mod relabel;
        mod shortlist;
        mod site;

        use heaviest::heaviest;
        pub use narrowing::SiteHistory;
        pub use site::explain_again;

        pub mod holder {
            mod waiter;

            pub use waiter::review_holder;
        }
    }
}

pub(crate) mod export {
    use tracing::subscriber::NoSubscriber;

    /// Writes through `tracing` if there is a subscriber, and else to standard error.
    pub fn warn(text: &str) {
        use std::io::Write;
        if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
            let _ = writeln!(std::io::stderr(), "WARN {text}");
        } else {
            tracing::warn!(target: "loopwatch", "{text}");
        }
    }
}

#[path = "../warning"]
pub(crate) mod warning {
    mod plain;

    pub use plain::Plain;
}
