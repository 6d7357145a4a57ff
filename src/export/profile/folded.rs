//! A profile as folded stacks, which flame graph tools read.

use std::collections::BTreeMap;

use super::{Sample, root_of};

/// Writes a line for each stack: its frames from the handler inwards, and then its microseconds.
pub fn encode(samples: &[Sample]) -> String {
    let mut stacks = BTreeMap::<String, f64>::new();
    for (key, seconds) in samples {
        let mut stack = plain(&root_of(key));
        for frame in key.frames.iter().rev() {
            stack.push(';');
            stack.push_str(&plain(&frame.name()));
        }
        *stacks.entry(stack).or_default() += seconds;
    }
    stacks.iter().map(|(stack, seconds)| format!("{stack} {:.0}\n", seconds * 1e6)).collect()
}

/// Removes separators from a name. The format has no escapes, and Rust's array types contain `;`.
fn plain(name: &str) -> String {
    name.replace(';', ",").replace(char::is_control, " ")
}
