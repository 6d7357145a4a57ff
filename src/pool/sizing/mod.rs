//! Turns measurements into an advised size. Nothing here touches a pool, so the tests run it all on
//! a virtual clock.

mod bounds;
mod explain;
mod kinds;
mod loops;
#[cfg(test)]
mod tests;
mod tuner;

pub use bounds::Limits;
pub use loops::advise_on_loops;
pub use tuner::Tuner;

use super::report::{Advice, Binding, Finding};
use super::stats::Window;

pub fn advise(window: &Window, limits: Limits) -> Advice {
    let Some(inputs) = bounds::inputs(window, limits.allowance.cores) else {
        let (findings, explanation) = (vec![Finding::TooLittleData], explain::no_data(window));
        return Advice { findings, explanation, ..Advice::default() };
    };
    let bounds = bounds::bounds(&inputs, limits);
    let (threads, binding) = bounds.lowest();
    let kinds = kinds::two_kinds(&window.samples).map_or_else(Vec::new, Vec::from);
    let at_a_limit = binding != Binding::Demand && limits.size >= threads;
    let findings = [
        (at_a_limit || inputs.is_waiting_for_keys()).then_some(Finding::MoreThreadsWillNotHelp),
        (!kinds.is_empty()).then_some(Finding::SplitThePool),
    ];
    let findings: Vec<_> = findings.into_iter().flatten().collect();
    Advice {
        threads: Some(threads),
        binding: Some(binding),
        explanation: explain::advice(&inputs, &bounds, &findings, &kinds),
        findings,
        bounds: Some(bounds),
        inputs: Some(inputs),
        kinds,
    }
}
