//! What the tests of every area share. It has no `main.rs`, so it is no test target of its own.

#![allow(dead_code, unused_imports, reason = "each test target uses its own part")]

mod child;
mod endpoint;
mod on_drop;
mod program;
mod resources;
mod waiting;

pub use child::*;
pub use endpoint::*;
pub use on_drop::*;
pub use program::*;
pub use resources::*;
pub use waiting::*;
