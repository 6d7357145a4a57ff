//! Gathers the reports of all pools, and the advice on loops.

use super::report::Overview;
use super::{registry, reporting, sizing};

/// Returns every pool's figures and advice, and the advice on loops. `/api/pools` serves this.
pub fn overview() -> Overview {
    let pools = registry::all().iter().map(|pool| reporting::report(pool)).collect();
    Overview { version: 1, pools, loops: sizing::advise_on_loops() }
}
