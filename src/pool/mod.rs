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

// Who owns what: a `Pool` (`handle`) owns a `PoolScheduler`, which owns the queue, the statistics
// and the tuner. Each worker thread and each `Job` holds the scheduler too, but only a `Pool` keeps
// it open. `default` owns the default pool. `registry` refers weakly to the others, so that listing
// a pool never keeps it alive.

mod builder;
mod default;
pub mod formula;
mod handle;
mod job;
mod meter;
pub(crate) mod metrics;
mod overview;
mod parker;
mod queue;
mod registry;
pub mod report;
mod reporting;
mod scheduler;
mod settings;
mod sizing;
mod stats;
mod worker;

pub use builder::Builder;
pub use default::spawn_blocking;
pub(crate) use default::{DefaultPoolGuard, keep_for_the_runtimes};
pub use handle::{Pool, Shutdown};
pub use job::Job;
pub use overview::overview;
pub(crate) use settings::Settings;
pub use settings::{MOST_THREADS, WhenFull};
