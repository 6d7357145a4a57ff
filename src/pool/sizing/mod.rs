//! From measurements to a size. Nothing here touches a pool, so all of it runs on a virtual clock.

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

use super::ledger::Window;
use super::report::{Advice, Binding, Finding};

pub fn advise(window: &Window, limits: Limits) -> Advice {
    let Some(inputs) = bounds::inputs(window, limits.allowance.cores) else {
        let (findings, explanation) = (vec![Finding::TooLittleData], explain::no_data(window));
        return Advice { findings, explanation, ..Advice::default() };
    };
    let bounds = bounds::bounds(&inputs, limits);
    let (threads, binding) = bounds.least();
    let kinds = kinds::two_kinds(&window.samples).map_or_else(Vec::new, Vec::from);
    let at_a_limit = binding != Binding::Demand && limits.size >= threads;
    let findings = [
        (at_a_limit || inputs.is_held_by_keys()).then_some(Finding::MoreThreadsWillNotHelp),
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
