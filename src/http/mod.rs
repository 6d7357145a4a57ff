//! hyper on loopwatch's loops.

mod rt;
mod server;

pub use rt::Timer;
pub use server::serve;
