//! Worker pools for blocking work, which measure their jobs and say how big they should be.
//!
//! ```
//! use loopwatch::pool::Pool;
//!
//! let database = Pool::builder("database").threads(8).downstream_limit(20).build()?;
//! loopwatch::Runtime::new()?.block_on(async {
//!     let rows = database.spawn(|| 2 + 2).await?;
//!     assert_eq!(rows, 4);
//!     std::io::Result::Ok(())
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod default;
pub mod formula;
mod handle;
mod job;
mod ledger;
mod meter;
pub(crate) mod metrics;
mod queue;
mod registry;
pub mod report;
mod settings;
mod shared;
mod sizing;
mod survey;
mod worker;

pub use default::spawn_blocking;
pub(crate) use default::{DefaultPoolGuard, keep_for_the_runtimes};
pub use handle::{Pool, Shutdown};
pub use job::Job;
pub(crate) use settings::Settings;
pub use settings::{Builder, MOST_THREADS, WhenFull};
pub use survey::overview;
